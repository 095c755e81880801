"""Sorts results into entries, each of which holds one method's runs on one test, under one attack at one epsilon."""

import collections
import dataclasses
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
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
    seeded: bool  # its identity is a recipe, and not one model
    runs: dict[Test, list[Run]] = dataclasses.field(default_factory=dict)
    joined: bool = False  # see `_joined`

    def models(self) -> list[Any]:
        return [run.model for runs in self.runs.values() for run in runs]

    def takes(self, model: Any, tests: Collection[Test]) -> bool:
        """Other weights of a seed that it has, such as an earlier checkpoint's, are no further seed."""
        if not self.seeded:
            return self.runs.keys().isdisjoint(tests)
        return all(own["fingerprint"] == model["fingerprint"] for own in self.models() if own["seed"] == model["seed"])

    def run_names(self) -> list[str]:
        return list(dict.fromkeys(map(wording.format_model, self.models())))

    def name(self) -> str:
        """Returns the name that its runs share, or else that of the training method."""
        model = self.models()[0]
        shared = len(self.run_names()) == 1 or not model["method"]
        return wording.format_model(model if shared else model | {"name": model["method"]})


def group_results(results: Sequence[Result], sources: Sequence[str]) -> list[Entry]:
    """Returns the entries by data set, then by task, then by method. Data sets and methods keep the order given."""
    datasets = [dataset for result in results for dataset in result["datasets"]]
    methods = _joined(_methods(results, sources, datasets))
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
        seeded = None not in (model.get("recipe"), model.get("seed")) and "support" not in result["datasets"][0]
        identity = (
            model.get("recipe") if seeded else (model["name"], model["fingerprint"] or place),
            model.get("head"),
        )
        fitting = [each for each in methods if each.identity == identity and each.takes(model, runs.keys())]
        if (method := max(fitting, key=lambda each: each.source == source, default=None)) is None:
            methods.append(method := _Method(identity, source, seeded))
        for test, run in runs.items():
            method.runs.setdefault(test, []).append(run)
    return methods


def _joined(methods: Sequence[_Method]) -> list[_Method]:
    """Joins recipes of one name and method that never met the same data set and task, as when each set has a sweep."""

    def complements(first: _Method, other: _Method) -> bool:
        tasks = [{(test.dataset, test.task) for test in each.runs} for each in (first, other)]
        alike = len({(each.name(), each.models()[0]["method"]) for each in (first, other)}) == 1
        return first.seeded and other.seeded and alike and not tasks[0] & tasks[1]

    joined: list[_Method] = []
    for method in methods:
        if first := next((each for each in joined if complements(each, method)), None):
            first.runs, first.joined = first.runs | method.runs, True
        else:
            joined.append(method)
    return joined


def _episodes_of(dataset: DatasetResult) -> tuple:
    return tuple(sorted(dataset["protocol"]["sampling"].items()))


def _entry(label: str, place: int, method: _Method, test: Test, usual: Mapping[tuple, int]) -> Entry:
    """Counts a seed, or a set of weights, once. Of its results, the longest on the most usual episodes is kept."""

    def merit(run: Run) -> tuple[int, int]:
        return usual[_episodes_of(run.dataset)], run.dataset["episodes"]

    kept: dict[Any, Run] = {}
    several = len({run.dataset["protocol"]["threat"]["attack"] for runs in method.runs.values() for run in runs}) > 1
    notes = wording.caveats(*(run.dataset for run in method.runs[test]), among_others=several)
    for run in sorted(method.runs[test], key=merit, reverse=True):
        seed, weights = run.model.get("seed"), run.model["fingerprint"]
        twins = [other for other in kept if weights and other != seed and kept[other].model["fingerprint"] == weights]
        if twins:
            notes.append(f"Seeds {twins[0]} and {seed} of {label} have the same weights, which count once.")
        else:
            kept.setdefault(seed, run)
    if len(method.run_names()) > 1:
        notes.append(f"The runs of {label} are {', '.join(method.run_names())}.")
    if method.joined:
        notes.append("A row's figures on different data sets or tasks may come from different training runs.")
    return Entry(label, place, test, {seed: kept[seed].dataset for seed in sorted(kept)}, tuple(dict.fromkeys(notes)))
