"""Reads a result file, and refuses one whose parts disagree, as after an edit by hand."""

from collections.abc import Iterator
from pathlib import Path

from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.result import DatasetResult, Result, read_result
from tfadvmeta.reports.wording import NORMS, TARGETS


def load_result(path: Path) -> Result:
    result = read_result(path)
    if not result["datasets"]:
        raise UserError(f"{path}: result.datasets is empty")
    for index, dataset in enumerate(result["datasets"]):
        for fault in _faults(dataset, len(result["robust"])):
            raise UserError(f"{path}: result.datasets[{index}].{fault}")
    return result


def _faults(dataset: DatasetResult, epsilons: int) -> Iterator[str]:
    episodes, threat = dataset["per_episode"], dataset["protocol"]["threat"]
    series = [episodes["clean"], *episodes["robust"]]
    if not dataset["episodes"] or any(len(values) != dataset["episodes"] for values in series):
        yield "per_episode should have one value for each episode"
    if not all(0 <= value <= 1 for values in series for value in values):
        yield "per_episode should hold fractions from 0 to 1"
    lengths = {len(dataset["robust"]), len(episodes["robust"]), *(len(row["robust"]) for row in dataset["per_class"])}
    if lengths != {epsilons}:
        yield "robust, per_episode and per_class should have one entry for each epsilon"
    if threat["norm"] not in NORMS or threat["target"] not in TARGETS or dataset["protocol"]["sampling"]["ways"] < 2:
        yield "protocol has a norm, target or number of ways that evaluate does not offer"
    for surface in dataset["analysis"]["loss_surfaces"] if "analysis" in dataset else []:
        if {len(surface["offsets"])} != {len(surface["loss"]), *map(len, surface["loss"])} or not surface["offsets"]:
            yield "analysis.loss_surfaces should have one value for each pair of offsets"
