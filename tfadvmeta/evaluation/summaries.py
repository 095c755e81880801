"""From episodes' records to the figures of the result."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfadvmeta.evaluation.exams import Exam
from tfadvmeta.evaluation.intervals import mean_over_datasets
from tfadvmeta.evaluation.journal import EpisodeRecord
from tfadvmeta.evaluation.result import Accuracy, DatasetResult, PerEpisode, Robust, Summary
from tfadvmeta.evaluation.statistics import f_beta


def _robust(epsilon: float, robust: Accuracy, clean: Accuracy, by_attack: dict[str, float]) -> Robust:
    score = f_beta(clean["accuracy"], robust["accuracy"])
    return {"epsilon": epsilon, **robust, "f_beta": score, "by_attack": by_attack}


def summarise(episodes: PerEpisode, epsilons: Sequence[float], clean: Accuracy, joint: Sequence[Accuracy]) -> Summary:
    robust = [
        _robust(epsilon, figure, clean, {name: float(np.mean(own)) for name, own in by_attack.items()})
        for epsilon, figure, by_attack in zip(epsilons, joint, episodes["by_attack"], strict=True)
    ]
    return {"episodes": len(episodes["clean"]), "clean": clean, "robust": robust, "warnings": []}


def figures(exam: Exam, records: Sequence[EpisodeRecord], epsilons: Sequence[float]) -> dict[str, Any]:
    """The fields of a `DatasetResult` that follow from the answers."""
    clean = [record["correct"] for record in records]
    robust = [[record["standing"][index] for record in records] for index in range(len(epsilons))]
    episodes: PerEpisode = {
        "clean": exam.values(clean),
        "robust": [exam.values(marks) for marks in robust],
        "by_attack": [
            {name: exam.values([record["by_attack"][index][name] for record in records]) for name in names}
            for index, names in enumerate(records[0]["by_attack"])
        ],
    }
    classes = exam.counted([record["classes"] for record in records])
    counted = np.array([exam.counted(marks) for marks in (clean, *robust)])
    fields = {
        **summarise(episodes, epsilons, exam.accuracy(clean), [exam.accuracy(marks) for marks in robust]),
        "interval": exam.interval,
        "per_class": _per_class(classes, counted, exam),
        "per_episode": episodes,
        **exam.details(clean, robust),
    }
    count_tested_images(fields)
    return fields


def count_tested_images(dataset: Mapping[str, Any]) -> None:
    """Where episodes reuse images, gives each row of `per_class` the number of different images among its queries."""
    if draws := dataset.get("per_query"):
        _, counts = np.unique(np.array(draws["labels"])[np.unique(draws["queries"])], return_counts=True)
        for row, count in zip(dataset["per_class"], counts.tolist(), strict=False):
            row["tested_images"] = count


def _per_class(classes: np.ndarray, marks: np.ndarray, exam: Exam) -> list[dict[str, Any]]:
    """The classes that were drawn at least once. `marks` is [clean, then each epsilon][query]."""
    results = []
    for index, count in zip(*np.unique(classes, return_counts=True), strict=True):
        clean, *robust = marks[:, classes == index].mean(1).tolist()
        size = {"queries": int(count), **exam.class_details(index)}
        results.append({"name": exam.class_names[index], **size, "clean": clean, "robust": robust})
    return results


def average(datasets: Sequence[DatasetResult]) -> Summary:
    """Each data set weighs the same. `by_attack` keeps the attacks that ran on all of them."""
    clean = mean_over_datasets([dataset["clean"] for dataset in datasets])
    robust = []
    for rows in zip(*(dataset["robust"] for dataset in datasets), strict=True):
        shared = [name for name in rows[0]["by_attack"] if all(name in row["by_attack"] for row in rows)]
        by_attack = {name: float(np.mean([row["by_attack"][name] for row in rows])) for name in shared}
        robust.append(_robust(rows[0]["epsilon"], mean_over_datasets(rows), clean, by_attack))
    return {
        "episodes": min(dataset["episodes"] for dataset in datasets),
        "clean": clean,
        "robust": robust,
        "warnings": [
            {**warning, "message": f"{dataset['name']}: {warning['message']}"} if len(datasets) > 1 else warning
            for dataset in datasets
            for warning in dataset["warnings"]
        ],
    }
