"""Differences between two results, episode by episode, and the reasons why some cannot be taken."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfadvmeta.evaluation.result import Accuracy, DatasetResult, Summary
from tfadvmeta.evaluation.summaries import mean_accuracy
from tfadvmeta.evaluation.table import format_epsilon
from tfadvmeta.reports.wording import count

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


def pair(first: DatasetResult, other: DatasetResult, epsilon: float | None) -> Pairing:
    """`epsilon` is one of `other`'s, as an `epsilon_key`, or None if it met no attack."""
    threats = _differences(first["protocol"]["threat"], other["protocol"]["threat"])
    if samplings := _sampling_differences(first, other):
        return Pairing(note=f"Not paired with the first result: {'; '.join(samplings + threats)}.")
    shared = min(first["episodes"], other["episodes"])
    notes = []
    if first["episodes"] != other["episodes"]:
        notes.append(f"Differences are over the first {count(shared, 'episode')}, which both results have.")

    def difference(firsts: Sequence[float], others: Sequence[float]) -> Accuracy:
        return mean_accuracy(np.subtract(others[:shared], firsts[:shared]).tolist())

    robust, indices = None, epsilon_indices(first)
    if threats:
        notes.append(f"Robust accuracy is not paired with the first result: {'; '.join(threats)}.")
    elif epsilon in indices:
        own = other["per_episode"]["robust"][epsilon_indices(other)[epsilon]]
        robust = difference(first["per_episode"]["robust"][indices[epsilon]], own)
    elif epsilon is not None:
        notes.append(f"Robust accuracy is not paired: the first result lacks --epsilon={format_epsilon(epsilon)}.")
    clean = difference(first["per_episode"]["clean"], other["per_episode"]["clean"])
    return Pairing(clean, robust, " ".join(notes) or None)


def _sampling_differences(first: DatasetResult, other: DatasetResult) -> list[str]:
    firsts, others = dict(first["protocol"]["sampling"]), dict(other["protocol"]["sampling"])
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
