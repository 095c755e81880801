"""Differences between two results, episode by episode or image by image, and the reasons why some cannot be taken."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfadvmeta.evaluation.result import Accuracy, DatasetResult, Summary
from tfadvmeta.evaluation.statistics import intervals
from tfadvmeta.reports.terminal import count, format_epsilon, is_ordinary, unit

_FLAG_OF_FIELD = {"paper": "protocol"}


class Pairing(NamedTuple):
    """A result minus the first one. A difference is None where the two do not measure the same thing."""

    clean: Accuracy | None = None
    robust: Accuracy | None = None
    note: str | None = None


def epsilon_key(epsilon: float) -> float:
    """The same for 8/255 and for its decimals written out."""
    return float(f"{epsilon:.9g}")


def epsilon_indices(summary: Summary) -> dict[float, int]:
    return {epsilon_key(row["epsilon"]): index for index, row in enumerate(summary["robust"])}


def answers(dataset: DatasetResult, index: int | None, by_query: bool) -> np.ndarray:
    """Returns [episode] or [episode][query]: the clean answers, or those at the epsilon of this index."""
    kept = dataset["per_query"] if by_query else dataset["per_episode"]
    return np.array(kept["clean"] if index is None else kept["robust"][index], float)


def estimate(dataset: DatasetResult, values: np.ndarray, *, difference: bool = False) -> Accuracy:
    """Returns the mean of `answers`, or of their differences, with the interval that suits this test."""
    if values.ndim == 2:
        return intervals.over_reused_images(values, dataset["per_query"], difference=difference)
    if is_ordinary(dataset):
        return intervals.over_images(values, difference=difference)
    sampling = dataset["protocol"]["sampling"]
    return intervals.over_episodes(values, sampling["ways"], sampling["queries"], difference=difference)


def pair(first: DatasetResult, other: DatasetResult, epsilon: float | None) -> Pairing:
    """`epsilon` is one of `other`'s, as an `epsilon_key`, or None if it met no attack."""
    threats = _differences(first["protocol"]["threat"], other["protocol"]["threat"])
    if samplings := _sampling_differences(first, other):
        return Pairing(note=f"Not paired with the first result: {'; '.join(samplings + threats)}.")
    shared = min(first["episodes"], other["episodes"])
    notes = []
    if first["episodes"] != other["episodes"]:
        notes.append(f"Differences are over the first {count(shared, unit(first))}, which both results have.")
    by_query = "per_query" in first and "per_query" in other
    if not by_query and ("per_query" in first or "per_query" in other):
        notes.append("The differences' intervals cover the choice of episodes, not that of the images.")

    def difference(first_index: int | None, other_index: int | None) -> Accuracy:
        gains = answers(other, other_index, by_query)[:shared] - answers(first, first_index, by_query)[:shared]
        return estimate(first, gains, difference=True)

    robust, indices = None, epsilon_indices(first)
    if threats:
        notes.append(f"Robust accuracy is not paired with the first result: {'; '.join(threats)}.")
    elif epsilon in indices:
        robust = difference(indices[epsilon], epsilon_indices(other)[epsilon])
    elif epsilon is not None:
        notes.append(f"Robust accuracy is not paired: the first result lacks --epsilon={format_epsilon(epsilon)}.")
    return Pairing(difference(None, None), robust, " ".join(notes) or None)


def _sampling_differences(first: DatasetResult, other: DatasetResult) -> list[str]:
    if is_ordinary(first) != is_ordinary(other):
        return ["one is an ordinary classifier's, and the other is on few-shot episodes"]
    firsts, others = dict(first["protocol"]["sampling"]), dict(other["protocol"]["sampling"])
    if is_ordinary(first):
        del firsts["ways"], others["ways"]  # the images are the same, whatever other classes a model knows
    same_images = firsts.pop("data_fingerprint") == others.pop("data_fingerprint")
    # Another split or size changes the fingerprint too, and says more.
    explained = any(firsts[name] != others[name] for name in ("split", "image_size"))
    images = [] if same_images or explained else ["the data set's images or classes differ"]
    return images + _differences(firsts, others)


def _differences(first: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    def shown(value: Any) -> str:
        return "unset" if value is None else str(value)

    return [
        f"--{_FLAG_OF_FIELD.get(name, name)} is {shown(other.get(name))} here and {shown(first.get(name))} there"
        for name in {**first, **other}
        if first.get(name) != other.get(name)
    ]
