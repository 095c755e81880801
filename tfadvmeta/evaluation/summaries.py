"""From episodes' records to the figures of the result."""

from collections.abc import Sequence

import numpy as np

from tfadvmeta.evaluation.journal import EpisodeRecord
from tfadvmeta.evaluation.result import Accuracy, ClassResult, DatasetResult, PerEpisode, Robust, Summary
from tfadvmeta.evaluation.statistics import ci95, f_beta


def mean_accuracy(per_episode: Sequence[float]) -> Accuracy:
    return {"accuracy": float(np.mean(per_episode)), "ci95": ci95(per_episode)}


def per_episode(records: Sequence[EpisodeRecord]) -> PerEpisode:
    queries, first = len(records[0]["correct"]), records[0]["by_attack"]
    return {
        "clean": [sum(record["correct"]) / queries for record in records],
        "robust": [[sum(record["standing"][index]) / queries for record in records] for index in range(len(first))],
        "by_attack": [
            {name: [record["by_attack"][index][name] / queries for record in records] for name in names}
            for index, names in enumerate(first)
        ],
    }


def _robust(epsilon: float, robust: Accuracy, clean: Accuracy, by_attack: dict[str, float]) -> Robust:
    score = f_beta(clean["accuracy"], robust["accuracy"])
    return {"epsilon": epsilon, **robust, "f_beta": score, "by_attack": by_attack}


def summarise(episodes: PerEpisode, epsilons: Sequence[float]) -> Summary:
    clean = mean_accuracy(episodes["clean"])
    robust = [
        _robust(epsilon, mean_accuracy(joint), clean, {name: float(np.mean(own)) for name, own in by_attack.items()})
        for epsilon, joint, by_attack in zip(epsilons, episodes["robust"], episodes["by_attack"], strict=True)
    ]
    return {"episodes": len(episodes["clean"]), "clean": clean, "robust": robust, "warnings": []}


def per_class(records: Sequence[EpisodeRecord], class_names: Sequence[str]) -> list[ClassResult]:
    """The classes that were drawn at least once."""
    classes = np.concatenate([record["classes"] for record in records])
    marks = np.concatenate([[record["correct"], *record["standing"]] for record in records], axis=1)
    results: list[ClassResult] = []
    for index, count in zip(*np.unique(classes, return_counts=True), strict=True):
        clean, *robust = marks[:, classes == index].mean(1).tolist()
        results.append({"name": class_names[index], "queries": int(count), "clean": clean, "robust": robust})
    return results


def mean_over_datasets(parts: Sequence[Accuracy]) -> Accuracy:
    """Data sets are sampled independently, so their variances add."""
    widths = [part["ci95"] for part in parts if part["ci95"] is not None]
    width = float(np.linalg.norm(widths)) / len(parts) if len(widths) == len(parts) else None
    return {"accuracy": float(np.mean([part["accuracy"] for part in parts])), "ci95": width}


def average(datasets: Sequence[DatasetResult]) -> Summary:
    """Each data set weighs the same. `by_attack` keeps the attacks that ran on all of them."""
    clean = mean_over_datasets([dataset["clean"] for dataset in datasets])
    robust = []
    for rows in zip(*(dataset["robust"] for dataset in datasets), strict=True):
        shared = [name for name in rows[0]["by_attack"] if all(name in row["by_attack"] for row in rows)]
        by_attack = {name: float(np.mean([row["by_attack"][name] for row in rows])) for name in shared}
        robust.append(_robust(rows[0]["epsilon"], mean_over_datasets(rows), clean, by_attack))
    return {
        "episodes": datasets[0]["episodes"],
        "clean": clean,
        "robust": robust,
        "warnings": [
            {**warning, "message": f"{dataset['name']}: {warning['message']}"} if len(datasets) > 1 else warning
            for dataset in datasets
            for warning in dataset["warnings"]
        ],
    }
