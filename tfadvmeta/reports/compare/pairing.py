"""Chooses each entry's baseline, and takes their differences episode by episode, or says why it cannot."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfadvmeta.evaluation.result import Accuracy, DatasetResult, answers, is_ordinary
from tfadvmeta.evaluation.statistics import intervals
from tfadvmeta.evaluation.statistics.seeds import Means
from tfadvmeta.reports.compare.grouping import Entry
from tfadvmeta.reports.wording import count, format_epsilon, unit

_FLAG_OF_FIELD = {"paper": "protocol"}


class Difference(NamedTuple):
    of_models: Accuracy  # between these very runs, so its interval covers only the test
    firsts: Means
    others: Means


class Pairing(NamedTuple):
    """Holds an entry minus `baseline`. A difference is None where the two do not measure the same thing."""

    baseline: str | None = None
    clean: Difference | None = None
    robust: Difference | None = None
    note: str | None = None


def pair(entry: Entry, earlier: Sequence[Entry]) -> Pairing:
    """Sets `entry` against the first of the other methods' `earlier` entries with which the most can be paired."""
    candidates = [first for first in earlier if first.test.dataset == entry.test.dataset]
    candidates = candidates or [first for first in earlier if first.first["name"] == entry.first["name"]]
    if not candidates:
        return Pairing(note=f"Not paired: each earlier method lacks --dataset={entry.first['name']}.")

    def distance(first: Entry) -> tuple[bool, ...]:
        obstacles = _clean_obstacles(first, entry), _robust_obstacles(first, entry)
        return bool(obstacles[0]), first.test.task != entry.test.task, bool(obstacles[1]), first.test != entry.test

    first = min(candidates, key=distance)
    if obstacles := _clean_obstacles(first, entry):
        return Pairing(note=f"Not paired with {first.method}: {'; '.join(obstacles)}.")
    runs = [*first.runs.values(), *entry.runs.values()]
    shared = min(run["episodes"] for run in runs)
    by_query = all("per_query" in run for run in runs)
    notes = []
    if any(run["episodes"] > shared for run in runs):
        notes.append(f"Differences are over the first {count(shared, unit(entry.first))}, which all the results have.")
    if not by_query and any("per_query" in run for run in runs):
        notes.append("The differences' intervals cover the choice of episodes, not that of the images.")

    def difference(epsilon: float | None) -> Difference:
        firsts, others = (
            {seed: np.array(answers(run, by_query)[epsilon][:shared]) for seed, run in side.runs.items()}
            for side in (first, entry)
        )
        gains = np.mean([*others.values()], axis=0) - np.mean([*firsts.values()], axis=0)
        means = ({seed: float(values.mean()) for seed, values in side.items()} for side in (firsts, others))
        return Difference(intervals.for_result(first.first, gains, difference=True), *means)

    robust = None
    if entry.test.epsilon is not None:
        if obstacles := _robust_obstacles(first, entry):
            notes.append(f"Robust accuracy is not paired with {first.method}: {'; '.join(obstacles)}.")
        else:
            robust = difference(entry.test.epsilon)
    return Pairing(first.method, difference(None), robust, " ".join(notes) or None)


def _clean_obstacles(first: Entry, other: Entry) -> list[str]:
    for entry in (first, other):
        if any(_different_sampling(entry.first, run) for run in entry.runs.values()):
            return [f"the runs of {entry.method} were not all tested with one --seed and --queries"]
    return _different_sampling(first.first, other.first)


def _robust_obstacles(first: Entry, other: Entry) -> list[str]:
    if threats := _different_flags(first.first["protocol"]["threat"], other.first["protocol"]["threat"]):
        return threats
    if first.test.epsilon != other.test.epsilon:
        return [f"it lacks --epsilon={format_epsilon(other.test.epsilon or 0)}"]
    doubted = any("verdict" in row for each in (first, other) for run in each.runs.values() for row in run["robust"])
    return ["one of the two is not established"] if doubted else []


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
