"""Loads a result file for display: refuses one whose parts disagree, and brings an older format up to date."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.result import DatasetResult, Result, answers, epsilon_key, read_result
from tfadvmeta.evaluation.robustness.verdicts import marked
from tfadvmeta.evaluation.statistics import intervals, summaries


def load_result(path: Path) -> Result:
    result = read_result(path)
    for index, dataset in enumerate(result["datasets"]):
        for fault in _faults(dataset, len(result["robust"])):
            raise UserError(f"{path}: result.datasets[{index}].{fault}")
    if result["format_version"] < 3:
        for dataset in result["datasets"]:
            _recompute(dataset)
        average = summaries.average(result["datasets"])
        result["clean"], result["robust"] = average["clean"], average["robust"]
    return marked(result)


def _faults(dataset: DatasetResult, epsilons: int) -> Iterator[str]:
    episodes = dataset["per_episode"]
    parts: list[Any] = [dataset, episodes, *dataset["per_class"]]
    if any(len(values) != dataset["episodes"] for values in (episodes["clean"], *episodes["robust"])):
        yield "per_episode should have one value for each episode"
    if any(len(part["robust"]) != epsilons for part in parts):
        yield "robust, per_episode and per_class should have one entry for each epsilon"
    if "per_query" in dataset and not _draws_fit(dataset, epsilons):
        yield "per_query should hold the images and answers of each episode"
    found = dataset.get("corruptions")
    if found and any(len(row["robust"]) != epsilons for row in (*found["each"], *found["means"])):
        yield "corruptions should have one entry for each epsilon"
    review = dataset.get("support")
    if review and {len(review["classes"])} != {
        len(review["confusion"]),
        *map(len, review["confusion"]),
        len(review["shots"]),
    }:
        yield "support should have shots, a row and a column of confusion for each class"
    for surface in dataset["analysis"]["loss_surfaces"] if "analysis" in dataset else []:
        if {len(surface["offsets"])} != {len(surface["loss"]), *map(len, surface["loss"])}:
            yield "analysis.loss_surfaces should have one value for each pair of offsets"


def _draws_fit(dataset: DatasetResult, epsilons: int) -> bool:
    kept, sampling = dataset["per_query"], dataset["protocol"]["sampling"]
    labels, ways, shots, queries = np.array(kept["labels"]), sampling["ways"], sampling["shots"], sampling["queries"]
    drawn = [(kept["support"], shots), (kept["queries"], queries)]
    tables = drawn + [(rows, queries) for rows in (kept["clean"], *kept["robust"])]
    if len(kept["robust"]) != epsilons or shots < 1:
        return False
    if any([*map(len, rows)] != [ways * each] * dataset["episodes"] for rows, each in tables):
        return False
    images = np.hstack([kept["support"], kept["queries"]])
    if not np.isin(images, np.flatnonzero((labels >= 0) & (labels < len(labels)))).all():
        return False
    classes = np.sort(labels[kept["support"]])[:, ::shots]
    return all((np.sort(labels[rows]) == classes.repeat(each, 1)).all() for rows, each in drawn)


def _recompute(dataset: DatasetResult) -> None:
    """Gives a result of format 1 or 2 the intervals and counts that `evaluate` would give it now.

    Single corruptions, and the curve of a folder or of plain images, keep theirs, since their answers were not stored.
    """
    stored = answers(dataset, "per_query" in dataset)
    dataset["clean"] = intervals.for_result(dataset, stored[None])
    for robust in dataset["robust"]:
        robust.update(intervals.for_result(dataset, stored[epsilon_key(robust["epsilon"])]))
    if "corruptions" in dataset:
        dataset["corruptions"]["means"][0].update({"clean": dataset["clean"], "robust": [*dataset["robust"]]})
    summaries.count_tested_images(dataset)
    if "analysis" in dataset and dataset.get("interval", "episodes") == "episodes":
        curve, sampling = dataset["analysis"]["accuracy_curve"], dataset["protocol"]["sampling"]
        for point in curve["points"]:
            if point["ci95"] is not None and curve["episodes"] > 1:
                variance, shape = np.square(point["ci95"] / intervals.Z), (sampling["ways"], sampling["queries"])
                point.update(intervals.from_variance(point["accuracy"], variance, curve["episodes"], *shape))
