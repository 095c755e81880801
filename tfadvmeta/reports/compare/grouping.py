"""Sorts results into entries, each of which holds one method's runs on one test, under one attack at one epsilon."""

import collections
import dataclasses
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tfadvmeta.evaluation.result import DatasetResult, Result, epsilon_indices
from tfadvmeta.reports import wording
from tfadvmeta.reports.compare.labels import attack_labels, dataset_labels, images_of, numbered, task_labels


class Run(NamedTuple):
    model: Any  # the result's `ModelRecord`
    dataset: DatasetResult


class Test(NamedTuple):
    """Holds the labels of what was measured. Two figures compare only if these are equal."""

    dataset: str
    task: str  # such as "5-way 1-shot"; empty for an ordinary classifier
    attack: str
    epsilon: float | None  # an `epsilon_key`; None without an attack


@dataclasses.dataclass(frozen=True)
class Entry:
    method: str
    place: int  # of the method, in the order given
    test: Test
    runs: dict[int | None, DatasetResult]  # by rising training seed
    notes: tuple[str, ...]

    @property
    def first(self) -> DatasetResult:
        return next(iter(self.runs.values()))


@dataclasses.dataclass
class _Method:
    identity: Hashable
    source: str  # the file or folder of its first result
    runs: dict[Test, list[Run]] = dataclasses.field(default_factory=dict)

    def run_names(self) -> list[str]:
        return list(dict.fromkeys(wording.format_model(run.model) for runs in self.runs.values() for run in runs))

    def name(self) -> str:
        """Returns the name that its runs share, or else that of the training method."""
        model = next(iter(self.runs.values()))[0].model
        shared = len(self.run_names()) == 1 or not model["method"]
        return wording.format_model(model if shared else model | {"name": model["method"]})


def group_results(results: Sequence[Result], sources: Sequence[str]) -> list[Entry]:
    """Returns the entries by data set, then by task, then by method. Data sets and methods keep the order given."""
    datasets = [dataset for result in results for dataset in result["datasets"]]
    methods = _methods(results, sources, datasets)
    names = [method.name() for method in methods]
    labels = numbered(
        [
            f"{name} ({each.source})" if names.count(name) > 1 else name
            for name, each in zip(names, methods, strict=True)
        ]
    )
    usual = collections.Counter(map(_episodes_of, datasets))
    entries = [
        _entry(labels[place], place, method, test, usual)
        for place, method in enumerate(methods)
        for test in method.runs
    ]
    order = list(dataset_labels(datasets).values())

    def position(entry: Entry) -> tuple[int, ...]:
        sampling = entry.first["protocol"]["sampling"]
        return order.index(entry.test.dataset), sampling["ways"] * bool(entry.test.task), sampling["shots"]

    return sorted(entries, key=position)


def _methods(results: Sequence[Result], sources: Sequence[str], datasets: Sequence[DatasetResult]) -> list[_Method]:
    """Gathers the runs of one recipe. A model without a recipe gathers only its own results on different tests."""
    of_images, of_task, of_threat = dataset_labels(datasets), task_labels(datasets), attack_labels(datasets)

    def tests(result: Result) -> Iterator[tuple[Test, Run]]:
        for dataset in result["datasets"]:
            for epsilon in epsilon_indices(dataset) or [None]:
                test = Test(of_images[images_of(dataset)], of_task(dataset), of_threat(dataset), epsilon)
                yield test, Run(result["model"], dataset)

    methods: list[_Method] = []
    for place, (result, source) in enumerate(zip(results, sources, strict=True)):
        model, runs = result["model"], dict(tests(result))
        # With --support, the user's photos make the classifier as much as the recipe does.
        seeded = model.get("recipe") and model.get("seed") is not None and "support" not in result["datasets"][0]
        identity = (
            model.get("recipe") if seeded else (model["name"], model["fingerprint"] or place),
            model.get("head"),
        )
        fitting = (each for each in methods if each.identity == identity and (seeded or not each.runs.keys() & runs))
        if (method := next(fitting, None)) is None:
            methods.append(method := _Method(identity, source))
        for test, run in runs.items():
            method.runs.setdefault(test, []).append(run)
    return methods


def _episodes_of(dataset: DatasetResult) -> tuple:
    return tuple(sorted(dataset["protocol"]["sampling"].items()))


def _entry(label: str, place: int, method: _Method, test: Test, usual: Mapping[tuple, int]) -> Entry:
    """Counts a seed, or a set of weights, once. Of its results, the longest on the most usual episodes is kept."""

    def merit(run: Run) -> tuple[int, ...]:
        return usual[_episodes_of(run.dataset)], run.dataset["episodes"], run.model["step"] or 0

    kept: dict[Any, Run] = {}
    notes = []
    for run in sorted(method.runs[test], key=merit, reverse=True):
        seed, weights = run.model.get("seed"), run.model["fingerprint"]
        same = kept.get(seed) or next(
            (each for each in kept.values() if weights and each.model["fingerprint"] == weights), None
        )
        if same is None:
            kept[seed] = run
        elif same.model["fingerprint"] != weights:
            notes.append(
                f"Seed {seed} of {label} was given with different weights. Those of step {same.model['step']} count, "
                f"and those of step {run.model['step']} are left out."
            )
        elif same.model.get("seed") != seed:
            notes.append(f"Seeds {same.model['seed']} and {seed} of {label} have the same weights, which count once.")
    if len(method.run_names()) > 1:
        notes.append(f"The runs of {label} are {', '.join(method.run_names())}, which differ only in their seeds.")
    return Entry(label, place, test, {seed: kept[seed].dataset for seed in sorted(kept)}, tuple(notes))
