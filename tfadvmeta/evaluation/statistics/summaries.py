"""Computes a result's accuracies from the records of its episodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfadvmeta.evaluation.journal import EpisodeRecord
from tfadvmeta.evaluation.result import Accuracy, DatasetResult, PerEpisode, Robust, Summary
from tfadvmeta.evaluation.statistics.intervals import mean_over_datasets
from tfadvmeta.evaluation.statistics.metrics import f_beta
from tfadvmeta.evaluation.test_sets.kinds import TestSet


def _robust(epsilon: float, robust: Accuracy, clean: Accuracy, by_attack: dict[str, float]) -> Robust:
    score = f_beta(clean["accuracy"], robust["accuracy"])
    return {"epsilon": epsilon, **robust, "f_beta": score, "by_attack": by_attack}


def summarise(episodes: PerEpisode, epsilons: Sequence[float], clean: Accuracy, joint: Sequence[Accuracy]) -> Summary:
    robust = [
        _robust(epsilon, figure, clean, {name: float(np.mean(own)) for name, own in by_attack.items()})
        for epsilon, figure, by_attack in zip(epsilons, joint, episodes["by_attack"], strict=True)
    ]
    return {"episodes": len(episodes["clean"]), "clean": clean, "robust": robust, "warnings": []}


def figures(test_set: TestSet, records: Sequence[EpisodeRecord], epsilons: Sequence[float]) -> dict[str, Any]:
    """Returns the fields of a `DatasetResult` that follow from the answers."""
    clean = [record["correct"] for record in records]
    robust = [[record["survived"][index] for record in records] for index in range(len(epsilons))]
    episodes: PerEpisode = {
        "clean": test_set.values(clean),
        "robust": [test_set.values(outcomes) for outcomes in robust],
        "by_attack": [
            {name: test_set.values([record["by_attack"][index][name] for record in records]) for name in names}
            for index, names in enumerate(records[0]["by_attack"])
        ],
    }
    classes = test_set.counted([record["classes"] for record in records])
    counted = np.array([test_set.counted(outcomes) for outcomes in (clean, *robust)])
    fields = {
        **summarise(episodes, epsilons, test_set.accuracy(clean), [test_set.accuracy(outcomes) for outcomes in robust]),
        "interval": test_set.interval,
        "per_class": _per_class(classes, counted, test_set),
        "per_episode": episodes,
        **test_set.details(clean, robust),
        **test_set.mistakes(records),
    }
    count_tested_images(fields)
    return fields


def count_tested_images(dataset: Mapping[str, Any]) -> None:
    """Where episodes reuse images, gives each row of `per_class` the number of different images among its queries."""
    if draws := dataset.get("per_query"):
        _, counts = np.unique(np.array(draws["labels"])[np.unique(draws["queries"])], return_counts=True)
        for row, count in zip(dataset["per_class"], counts.tolist(), strict=False):
            row["tested_images"] = count


def _per_class(classes: np.ndarray, outcomes: np.ndarray, test_set: TestSet) -> list[dict[str, Any]]:
    """Returns a row for each class that was drawn. `outcomes` is [clean, then each epsilon][query]."""
    results = []
    for index, count in zip(*np.unique(classes, return_counts=True), strict=True):
        clean, *robust = outcomes[:, classes == index].mean(1).tolist()
        size = {"queries": int(count), **test_set.class_details(index)}
        results.append({"name": test_set.class_names[index], **size, "clean": clean, "robust": robust})
    return results


def average(datasets: Sequence[DatasetResult]) -> Summary:
    """Returns the unweighted mean over data sets. `by_attack` keeps the attacks that ran on all of them."""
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
