"""Reads a result file, and refuses one whose parts disagree, as after an edit by hand."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.result import DatasetResult, Result, read_result
from tfadvmeta.reports.older_results import recompute
from tfadvmeta.reports.terminal import INTERVALS
from tfadvmeta.reports.wording import NORMS, TARGETS


def load_result(path: Path) -> Result:
    result = read_result(path)
    if not result["datasets"]:
        raise UserError(f"{path}: result.datasets is empty")
    for index, dataset in enumerate(result["datasets"]):
        for fault in _faults(dataset, len(result["robust"])):
            raise UserError(f"{path}: result.datasets[{index}].{fault}")
    if result["format_version"] < 3:
        recompute(result)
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
    if dataset["protocol"]["sampling"]["queries"] < 1:
        yield "protocol should have at least one query a class"
    if dataset.get("interval", "episodes") not in INTERVALS:
        yield f"interval should be one of {', '.join(INTERVALS)}"
    if "per_query" in dataset and not _draws_fit(dataset, epsilons):
        yield "per_query should hold the images and answers of each episode"
    if "corruptions" in dataset:
        found = dataset["corruptions"]
        if {len(row["robust"]) for row in (*found["each"], *found["means"])} != {epsilons} or not found["means"]:
            yield "corruptions should have a mean, and one entry for each epsilon"
    for surface in dataset["analysis"]["loss_surfaces"] if "analysis" in dataset else []:
        if {len(surface["offsets"])} != {len(surface["loss"]), *map(len, surface["loss"])} or not surface["offsets"]:
            yield "analysis.loss_surfaces should have one value for each pair of offsets"


def _draws_fit(dataset: DatasetResult, epsilons: int) -> bool:
    kept, sampling = dataset["per_query"], dataset["protocol"]["sampling"]
    labels, ways, shots, queries = np.array(kept["labels"]), sampling["ways"], sampling["shots"], sampling["queries"]
    tables = [
        (kept["support"], shots),
        *((rows, queries) for rows in (kept["queries"], kept["clean"], *kept["robust"])),
    ]
    if len(kept["robust"]) != epsilons or min(shots, queries) < 1:
        return False
    if any([*map(len, rows)] != [ways * each] * dataset["episodes"] for rows, each in tables):
        return False
    images = np.hstack([kept["support"], kept["queries"]])
    if not np.isin(images, np.flatnonzero((labels >= 0) & (labels < len(labels)))).all():
        return False
    classes = np.sort(labels[kept["support"]])[:, ::shots]
    drawn = [(kept["support"], shots), (kept["queries"], queries)]
    return all((np.sort(labels[rows]) == classes.repeat(each, 1)).all() for rows, each in drawn)
