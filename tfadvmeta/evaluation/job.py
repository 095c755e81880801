"""Runs the whole of `evaluate`, from its settings to its result."""

import datetime
import functools
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tfadvmeta import __version__
from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.cluster.workers import Cluster, join
from tfadvmeta.common.files import public_name, write_text
from tfadvmeta.common.outputs import check_outputs
from tfadvmeta.data.sources import default_image_size
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.analysis import analyse
from tfadvmeta.evaluation.config import EvaluateConfig
from tfadvmeta.evaluation.evaluator import Evaluator
from tfadvmeta.evaluation.journal import Journal
from tfadvmeta.evaluation.origin import origin_of
from tfadvmeta.evaluation.result import FORMAT_VERSION, Result
from tfadvmeta.evaluation.robustness.inspection import Check, inspect
from tfadvmeta.evaluation.robustness.verdicts import withheld
from tfadvmeta.evaluation.running import run_episodes, say
from tfadvmeta.evaluation.statistics import summaries
from tfadvmeta.evaluation.test_sets.build import build_test_sets
from tfadvmeta.evaluation.test_sets.kinds import TestSet
from tfadvmeta.models.loading import load_model, reframed
from tfadvmeta.models.names import DEFAULT_MODEL


class Prepared(NamedTuple):
    model: Classifier
    info: ModelInfo
    test_sets: list[tuple[TestSet, list[Check]]]


def run_evaluation(
    config: EvaluateConfig,
    model: Classifier | None = None,
    info: ModelInfo | None = None,
    with_support: Callable[[Classifier, ModelInfo, EvaluateConfig], Prepared] | None = None,
    cluster: Cluster | None = None,
) -> Result:
    """Evaluates `model`, described by `info`, or else `config.model`. `with_support` adapts it to `config.support`.

    Every worker of a cluster gets the result, and the chief writes `config.output`.
    """
    started = time.perf_counter()
    with cluster or join() as cluster:
        if not cluster.is_chief:
            config = config.replace(progress=False)
        if model is None:
            config = config.replace(model=config.model or (config.support and DEFAULT_MODEL))
            config.require("model")
            models = cluster.on_each_device(
                lambda: load_model(str(config.model), config.head, config.image_size, config.crop, config)
            )
        elif config.head:
            raise UserError(f"--head={config.head} needs a run folder; api.with_head puts a head on an encoder")
        else:
            # The caller's own object stays where it is, and may not bear being called from several threads.
            models, config = [(model, reframed(info or ModelInfo(), crop=config.crop))], config.replace(model=None)
        if cluster.is_chief:
            check_outputs({"output": config.output, "report": config.report}, _data_places(models[0][1], config))
        if config.support:
            assert with_support
            prepared = cluster.in_parallel([functools.partial(with_support, *each, config) for each in models])
        else:
            test_sets = chosen_test_sets(*models[0], config)
            prepared = [Prepared(*each, test_sets) for each in models]
        replicas = cluster.in_parallel([functools.partial(_evaluators, *each, config) for each in prepared])
        journals = run_episodes(replicas, config, cluster)
        return cluster.on_chief(lambda: _conclude(replicas[0], journals, config, started))


def _conclude(evaluators: list[Evaluator], journals: list[Journal], config: EvaluateConfig, started: float) -> Result:
    datasets, info = [], evaluators[0].info
    for evaluator, journal in zip(evaluators, journals, strict=True):
        datasets.append(evaluator.result([journal.records[number] for number in range(len(evaluator.test_set))]))
        if config.analysis or config.report:
            say(config, f"Analysing {datasets[-1]['name']}: curves, loss surfaces, CKA and the gallery")
            datasets[-1]["analysis"] = analyse(evaluator, datasets[-1])
    origin = origin_of(config.model, info.name)
    result: Result = {
        "format_version": FORMAT_VERSION,
        "tfadvmeta_version": __version__,
        "date": datetime.date.today().isoformat(),
        "model": {
            "name": origin.name,
            "source": config.model and public_name(config.model),
            "method": info.method,
            "dataset": info.dataset and public_name(info.dataset),
            "epsilon": info.epsilon,
            "step": info.step,
            "fingerprint": info.fingerprint,
            "head": info.head if config.support else config.head,
            "seed": origin.seed,
            "recipe": origin.recipe,
        },
        **summaries.average(datasets),
        "seconds": round(time.perf_counter() - started, 1),
        "datasets": datasets,
    }
    result = withheld(result)
    if config.output:
        write_text(Path(config.output).expanduser().resolve(), json.dumps(result, indent=1, allow_nan=False) + "\n")
    for journal in journals:
        journal.discard()
    return result


def _data_places(info: ModelInfo, config: EvaluateConfig) -> list[str | Path | None]:
    names, data_dir = config.dataset_names() or (info.dataset,), config.data_dir or info.data_dir
    return [*names, *(Path(data_dir or ".", name) for name in names if name), data_dir, config.support]


def chosen_test_sets(model: Classifier, info: ModelInfo, config: EvaluateConfig) -> list[tuple[TestSet, list[Check]]]:
    """Returns each test set with the checks on its overlap with the training data."""
    names = config.dataset_names() or ((info.dataset,) if info.dataset else ())
    if not names:
        raise UserError(f"--dataset is required: {info.name} does not say what it was trained on")
    sizes = {name: config.image_size or info.image_size or default_image_size(name) for name in names}
    return build_test_sets(sizes, info, config, getattr(model, "max_ways", None))


def _evaluators(
    model: Classifier, info: ModelInfo, test_sets: list[tuple[TestSet, list[Check]]], config: EvaluateConfig
) -> list[Evaluator]:
    inspected, evaluators = {}, []
    for test_set, overlap in test_sets:
        if test_set.image_size not in inspected:  # The model is traced once for each image size.
            inspected[test_set.image_size] = inspect(model, info, test_set[0], config.norm)
        evaluators.append(Evaluator(*inspected[test_set.image_size], info, test_set, config))
        evaluators[-1].note(overlap)
    return evaluators
