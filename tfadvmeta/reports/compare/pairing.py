"""Takes the differences between two results, episode by episode or image by image, or says why it cannot."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfadvmeta.evaluation.result import Accuracy, DatasetResult, answers, epsilon_indices, is_ordinary
from tfadvmeta.evaluation.statistics import intervals
from tfadvmeta.reports.wording import count, format_epsilon, unit

_FLAG_OF_FIELD = {"paper": "protocol"}


class Pairing(NamedTuple):
    """Holds a result minus the first one. A difference is None where the two do not measure the same thing."""

    clean: Accuracy | None = None
    robust: Accuracy | None = None
    note: str | None = None


def pair(first: DatasetResult, other: DatasetResult, epsilon: float | None) -> Pairing:
    """Returns `other` minus `first`. `epsilon` is one of `other`'s, as an `epsilon_key`, or None for no attack."""
    threats = _different_flags(first["protocol"]["threat"], other["protocol"]["threat"])
    if samplings := _different_sampling(first, other):
        return Pairing(note=f"Not paired with the first result: {'; '.join(samplings + threats)}.")
    shared = min(first["episodes"], other["episodes"])
    notes = []
    if first["episodes"] != other["episodes"]:
        notes.append(f"Differences are over the first {count(shared, unit(first))}, which both results have.")
    by_query = "per_query" in first and "per_query" in other
    if not by_query and ("per_query" in first or "per_query" in other):
        notes.append("The differences' intervals cover the choice of episodes, not that of the images.")
    firsts, others = answers(first, by_query), answers(other, by_query)

    def difference(at: float | None) -> Accuracy:
        return intervals.for_result(first, np.subtract(others[at][:shared], firsts[at][:shared]), difference=True)

    robust = None
    if threats:
        notes.append(f"Robust accuracy is not paired with the first result: {'; '.join(threats)}.")
    elif any("verdict" in row for each in (first, other) for row in each["robust"]):
        notes.append("Robust accuracy is not paired, since one of the two is not established.")
    elif epsilon in epsilon_indices(first):
        robust = difference(epsilon)
    elif epsilon is not None:
        notes.append(f"Robust accuracy is not paired: the first result lacks --epsilon={format_epsilon(epsilon)}.")
    return Pairing(difference(None), robust, " ".join(notes) or None)


def _different_sampling(first: DatasetResult, other: DatasetResult) -> list[str]:
    if is_ordinary(first) != is_ordinary(other):
        return ["one is an ordinary classifier's, and the other is on few-shot episodes"]
    firsts, others = dict(first["protocol"]["sampling"]), dict(other["protocol"]["sampling"])
    if is_ordinary(first):
        del firsts["ways"], others["ways"]  # the images are the same, whatever other classes a model knows
    same_images = firsts.pop("data_fingerprint") == others.pop("data_fingerprint")
    # Another split or size changes the fingerprint too, and says more.
    explained = any(firsts[name] != others[name] for name in ("split", "image_size"))
    images = [] if same_images or explained else ["the data set's images or classes differ"]
    return images + _different_flags(firsts, others)


def _different_flags(first: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    def shown(value: Any) -> str:
        return "unset" if value is None else str(value)

    return [
        f"--{_FLAG_OF_FIELD.get(name, name)} is {shown(other.get(name))} here and {shown(first.get(name))} there"
        for name in {**first, **other}
        if first.get(name) != other.get(name)
    ]
