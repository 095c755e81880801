"""The whole of `evaluate`: settings in, result out."""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from tfadvmeta import __version__
from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.data.episodes import EpisodeSampler, EpisodeShape
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.messages import first_few
from tfadvmeta.data.sources import class_keys, default_image_size, load_split
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation import summaries
from tfadvmeta.evaluation.analysis import analyse
from tfadvmeta.evaluation.config import EvaluateConfig
from tfadvmeta.evaluation.inspection import Check
from tfadvmeta.evaluation.journal import Journal
from tfadvmeta.evaluation.result import FORMAT_VERSION, Result
from tfadvmeta.evaluation.trial import Trial
from tfadvmeta.evaluation.victim import Victim
from tfadvmeta.files import write_text
from tfadvmeta.store.models import load_model


def run_evaluation(config: EvaluateConfig, model: Classifier | None = None, info: ModelInfo | None = None) -> Result:
    """Evaluates `model`, described by `info`, or else `config.model`. Writes `config.output`."""
    started = time.perf_counter()
    _require_writable(config)
    source = config.model if model is None else None
    if model is None:
        config.require("model")
        model, info = load_model(str(config.model))
    info = info or ModelInfo()
    trials = _prepare_trials(model, info, config)
    episodes = config.episode_count(max(trial.image_size for trial in trials))

    def say(text: str) -> None:
        if config.progress:
            tqdm.write(text, sys.stderr)

    journals = _run_episodes(trials, episodes, config, say)
    datasets = []
    for trial, journal in zip(trials, journals, strict=True):
        datasets.append(trial.result([journal.records[number] for number in range(episodes)]))
        if config.analysis or config.report:
            say(f"Analysing {datasets[-1]['name']}: curves, loss surfaces, CKA and the gallery")
            datasets[-1]["analysis"] = analyse(trial, datasets[-1])
    result: Result = {
        "format_version": FORMAT_VERSION,
        "tfadvmeta_version": __version__,
        "model": {
            "name": info.name,
            "source": source,
            "method": info.method,
            "dataset": info.dataset,
            "epsilon": info.epsilon,
            "step": info.step,
            "fingerprint": info.fingerprint,
        },
        **summaries.average(datasets),
        "seconds": round(time.perf_counter() - started, 1),
        "datasets": datasets,
    }
    if config.output:
        write_text(Path(config.output).expanduser(), json.dumps(result, indent=1, allow_nan=False) + "\n")
    for journal in journals:
        journal.discard()
    return result


def _require_writable(config: EvaluateConfig) -> None:
    given = {"output": config.output, "report": config.report}
    paths = {flag: Path(value).expanduser() for flag, value in given.items() if value}
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise UserError(f"--output and --report are both {config.output}; give each its own file")
    for flag, path in paths.items():
        if path.is_dir():
            raise UserError(f"--{flag}={path}: is a folder; name a file")
        try:
            tempfile.TemporaryFile(dir=next(parent for parent in path.resolve().parents if parent.exists())).close()
        except OSError as error:
            raise UserError(f"--{flag}={path}: cannot be written ({error.strerror})") from None


def _load_datasets(config: EvaluateConfig, info: ModelInfo) -> list[ImageSet]:
    names = config.dataset or ((info.dataset,) if info.dataset else ())
    if not names:
        raise UserError(f"--dataset is required: {info.name} does not say what it was trained on")
    if Path(",".join(names)).exists():
        names = (",".join(names),)
    return [
        load_split(
            name,
            config.split,
            data_dir=config.data_dir or info.data_dir,
            image_size=config.image_size or info.image_size or default_image_size(name),
        )
        for name in dict.fromkeys(names)
    ]


def _overlap_checks(image_set: ImageSet, info: ModelInfo, config: EvaluateConfig) -> list[Check]:
    known = set(info.train_classes)
    seen = [name for name, key in zip(image_set.class_names, class_keys(image_set), strict=True) if key in known]
    overlap = (
        f"the model was trained on {len(seen)} of the {len(image_set.class_names)} {image_set.split} classes "
        f"of {image_set.name} ({first_few(seen)})"
    )
    if seen and not config.allow_overlap:
        raise UserError(f"{overlap}; pass --allow_overlap to go on")
    return [Check("class_overlap", False, overlap, "These are not few-shot figures.")] if seen else []


def _prepare_trials(model: Classifier, info: ModelInfo, config: EvaluateConfig) -> list[Trial]:
    shape = EpisodeShape(config.ways, config.shots, config.query_count())
    inspected: dict[int, tuple[Victim, list[Check]]] = {}
    trials = []
    for image_set in _load_datasets(config, info):
        overlap = _overlap_checks(image_set, info, config)
        trials.append(Trial(model, info, EpisodeSampler(image_set, shape, config.seed), config, inspected))
        trials[-1].note(overlap)
    return trials


def _run_episodes(
    trials: list[Trial], episodes: int, config: EvaluateConfig, say: Callable[[str], None]
) -> list[Journal]:
    seconds = sum(trial.estimated_seconds(episodes) for trial in trials)
    names = ", ".join(trial.sampler.image_set.name for trial in trials)
    say(f"{trials[0].plan.attack} on {episodes} episodes of {names}: roughly {tqdm.format_interval(seconds)} left")
    if config.checks and trials[0].epsilons:
        say("Trying the attacks on a small sample")
        for trial in trials:
            trial.check_attacks()
    journals = [trial.open_journal() for trial in trials]
    # Data sets take turns, so that the time left is soon right although they differ in cost.
    waiting = [
        (trial, journal, number)
        for number in range(episodes)
        for trial, journal in zip(trials, journals, strict=True)
        if number not in journal.records
    ]
    total = episodes * len(trials)
    if len(waiting) < total:
        say(f"Resuming: {total - len(waiting)} of {total} episodes are done")
    bar = tqdm(
        waiting,
        total=total,
        initial=total - len(waiting),
        unit="episode",
        smoothing=0.05,
        mininterval=0.2 if sys.stderr.isatty() else 30,
        maxinterval=60,
        leave=False,
        disable=not config.progress,
    )
    try:
        for trial, journal, number in bar:
            journal.add(trial.run_episode(number))
    except KeyboardInterrupt:
        bar.close()
        say("The finished episodes are kept: the same command resumes")
        raise
    return journals
