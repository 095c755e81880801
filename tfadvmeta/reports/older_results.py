"""Gives a result of format 1 or 2 the intervals and counts that `evaluate` would give it now."""

import numpy as np

from tfadvmeta.evaluation.result import DatasetResult, Result
from tfadvmeta.evaluation.statistics import intervals, summaries
from tfadvmeta.reports.compare.pairing import answers, estimate


def recompute(result: Result) -> None:
    """The rows of single corruptions and the curve of a folder or of images keep theirs, for lack of their answers."""
    for dataset in result["datasets"]:
        by_query = "per_query" in dataset
        for index, figure in [(None, dataset["clean"]), *enumerate(dataset["robust"])]:
            figure.update(estimate(dataset, answers(dataset, index, by_query)))
        if "corruptions" in dataset:
            main = dataset["corruptions"]["means"][0]
            main["clean"], main["robust"] = dataset["clean"], [*dataset["robust"]]
        summaries.count_tested_images(dataset)
        if "analysis" in dataset and dataset.get("interval", "episodes") == "episodes":
            _recompute_curve(dataset)
    average = summaries.average(result["datasets"])
    result["clean"], result["robust"] = average["clean"], average["robust"]


def _recompute_curve(dataset: DatasetResult) -> None:
    curve, sampling = dataset["analysis"]["accuracy_curve"], dataset["protocol"]["sampling"]
    for point in curve["points"]:
        if point["ci95"] is not None and curve["episodes"] > 1:
            variance, shape = np.square(point["ci95"] / intervals.Z), (sampling["ways"], sampling["queries"])
            point.update(intervals.from_variance(point["accuracy"], variance, curve["episodes"], *shape))
