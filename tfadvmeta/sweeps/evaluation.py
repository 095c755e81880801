"""Evaluates every finished run of a sweep, and keeps the results in each run's `results` folder."""

import contextlib
import dataclasses
import json
import re
import sys
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tfadvmeta import __version__
from tfadvmeta.cluster.workers import Cluster
from tfadvmeta.common.files import write_text
from tfadvmeta.common.text import first_few
from tfadvmeta.data.cache import digest_of
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.config import EvaluateConfig
from tfadvmeta.evaluation.job import chosen_test_sets, run_evaluation
from tfadvmeta.evaluation.origin import origin_of
from tfadvmeta.evaluation.result import FORMAT_VERSION, Result, read_result
from tfadvmeta.evaluation.robustness.verdicts import require_robust
from tfadvmeta.evaluation.running import say
from tfadvmeta.learners.config import HEADS
from tfadvmeta.models.loading import load_model
from tfadvmeta.sweeps import processes
from tfadvmeta.sweeps.folder import final_progress, label, runs_in
from tfadvmeta.sweeps.sharing import share
from tfadvmeta.training.run_folder import RunFolder

# No result depends on these. The model and the data count by their content instead.
_FREE_SETTINGS = {"model", "dataset", "data_dir", "progress", "require_robust"}


def is_sweep(model: str | None) -> bool:
    return bool(model and runs_in(Path(model).expanduser()))


def evaluate_sweep(configs: list[EvaluateConfig], on_result: Callable[[str, Result], None]) -> None:
    """Gives `on_result` the run's label and a result for each finished run, each data set and each of `configs`."""
    config = configs[0]
    for flag in ("output", "report", "support"):
        if getattr(config, flag):
            raise UserError(f"--{flag} is for one model; a sweep keeps its own results, which tfadvmeta compare reads")
    runs = runs_in(Path(str(config.model)).expanduser())
    if not (finished := [run for run in runs if final_progress(run)]):
        raise UserError(f"--model={config.model}: no run of the sweep has finished")
    if unfinished := [label(run) for run in runs if run not in finished]:
        print(f"warning: left out, since their training has not finished: {first_few(unfinished)}", file=sys.stderr)
    datasets: list[tuple[str, ...]] = [(name,) for name in dict.fromkeys(config.dataset_names())] or [()]
    tests = [each.replace(dataset=dataset, require_robust=None) for dataset in datasets for each in configs]

    def evaluate(run: RunFolder) -> None:
        requests = _requests(run, [test.replace(model=run.path) for test in tests])
        stored = {result.get("request") for _, result in _stored(run)}
        if missing := {request: dict(test) for request, test in requests.items() if request not in stored}:
            say(config, f"{label(run)}:")
            if processes.can_repeat_this_one():
                processes.call_in_new_process(_evaluate_alone, missing)
            else:
                _evaluate_alone(missing)
        results = {result.get("request"): result for _, result in _stored(run)}
        for request in requests:
            on_result(label(run), results[request])
        for request in requests:
            require_robust(results[request], config.require_robust)

    share(finished, "evaluate", evaluate, wait=True).require_success(len(finished))


def _requests(run: RunFolder, tests: list[EvaluateConfig]) -> dict[str, EvaluateConfig]:
    """Returns each test under a digest of all that its result depends on, and sets aside results of other weights."""
    first = tests[0]
    model, info = load_model(run.path, first.head, first.image_size, first.crop, first)
    origin = origin_of(first.model, info.name)
    own = load_model(run.path)[1].fingerprint if first.head else info.fingerprint
    for path, result in _stored(run):
        record = result["model"]
        # Another head has another fingerprint, so such a result is judged by its recipe and step alone.
        same_weights = record.get("head") or record["fingerprint"] == own
        if "request" in result and not (
            same_weights and (record["step"], record["recipe"]) == (info.step, origin.recipe)
        ):
            path.replace(path.with_suffix(".outdated"))
    described = dataclasses.asdict(info) | {"dataset": None, "data_dir": None}
    if code := run.model.read_description().architecture.plugins | HEADS.origins(first.head):
        # Code that came from no plugin has no digest, so its results are never used again.
        described["code"] = {part: origin["digest"] or uuid.uuid4().hex for part, origin in code.items()}
    requests = {}
    for test in tests:
        settings = {name: value for name, value in test if name not in _FREE_SETTINGS}
        data = [[each.image_set.name, len(each), each.identity()] for each, _ in chosen_test_sets(model, info, test)]
        requests[digest_of([__version__, FORMAT_VERSION, origin, described, settings, data])] = test
    return requests


def _evaluate_alone(requests: dict[str, dict[str, Any]]) -> None:
    for request, settings in requests.items():
        result = run_evaluation(EvaluateConfig(**settings), cluster=Cluster())
        result["request"] = request
        path = RunFolder(settings["model"]).results / _file_name(result)
        write_text(path, json.dumps(result, indent=1, allow_nan=False) + "\n")


def _file_name(result: Result) -> str:
    """A result replaces one that measured the same thing on other episodes, and stands beside any other."""
    (dataset,) = result["datasets"]
    sampling, threat = dataset["protocol"]["sampling"], dataset["protocol"]["threat"]
    epsilons = [row["epsilon"] for row in dataset["robust"]]
    measured = digest_of([dataset["name"], {**sampling, "seed": None}, threat, epsilons, result["model"]["head"]])
    name = re.sub(r"[^\w-]+", "_", Path(dataset["name"]).name).strip("_")[:40]
    return f"{name}_{sampling['split']}_{sampling['shots']}shot_{threat['attack']}_{measured[:6]}.json"


def _stored(run: RunFolder) -> Iterator[tuple[Path, Result]]:
    for path in sorted(run.results.glob("[!.]*.json")):
        with contextlib.suppress(UserError):  # a damaged result is made again
            yield path, read_result(path)
