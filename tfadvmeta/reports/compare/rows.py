"""Turns several results into rows of figures, one for each method, data set, task, attack and epsilon."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from tfadvmeta.evaluation.config import DEFAULT_EPSILON
from tfadvmeta.evaluation.result import Accuracy, DatasetResult, Result, epsilon_indices, epsilon_key, is_ordinary
from tfadvmeta.evaluation.statistics import seeds
from tfadvmeta.evaluation.statistics.intervals import mean_over_datasets, without_interval
from tfadvmeta.evaluation.statistics.metrics import f_beta
from tfadvmeta.reports import wording
from tfadvmeta.reports.compare.grouping import Entry, group_results
from tfadvmeta.reports.compare.labels import few_shot_label
from tfadvmeta.reports.compare.pairing import Difference, Pairing, pair
from tfadvmeta.reports.compare.papers import published_figures

T = TypeVar("T")
_OVERLAPS = ("class_overlap", "image_overlap")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Row:
    model: str
    dataset: str | None  # None: the average over all data sets
    task: str
    attack: str
    epsilon: float | None  # None without an attack
    clean: Accuracy
    robust: Accuracy | None
    place: int = 0  # of the method, in the order given
    seeds: int = 1
    clean_deviation: float | None = None  # between the seeds
    robust_deviation: float | None = None
    episodes: int | None = None  # the fewest of any run
    unit: str = "episode"  # what `episodes` counts
    interval: str | None = None  # what the test's part of the intervals is over
    by_corruption: dict[str, Accuracy] = dataclasses.field(default_factory=dict)  # robust, if there is an attack
    baseline: str | None = None  # the model that the differences are from
    clean_difference: Accuracy | None = None
    robust_difference: Accuracy | None = None
    caveats: tuple[str, ...] = ()  # on the accuracies
    pairing_notes: tuple[str, ...] = ()  # on the differences
    published: bool = False
    may_know_test: bool = False  # its encoder is pretrained, or it was trained on some of the test's classes or images
    collapsed: bool = False

    @property
    def notes(self) -> tuple[str, ...]:
        return self.pairing_notes + self.caveats

    def f_beta(self) -> float | None:
        established = self.robust and "verdict" not in self.robust
        return f_beta(self.clean["accuracy"], self.robust["accuracy"]) if self.robust and established else None


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Returns the items that share a key, in the order of their first appearance."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def compare_results(results: Sequence[Result], sources: Sequence[str], papers: bool = False) -> list[Row]:
    """`sources` names the file or folder of each result, to tell apart methods of one name."""
    entries = group_results(results, sources)
    paired = []
    for entry in entries:
        earlier = [first for first in entries if first.place < entry.place]
        paired.append((entry, pair(entry, earlier) if earlier else Pairing()))
    rows: list[Row] = []
    for group in grouped(paired, lambda each: each[0].test.dataset):
        measured = [_measured([each]) for each in group]
        published = list(_published([entry for entry, _ in group])) if papers else []
        if papers and not published:
            absent = f"The papers give no figures for {measured[0].dataset}."
            measured = [dataclasses.replace(row, caveats=(*row.caveats, absent)) for row in measured]
        rows += measured + published
    return [*rows, *_averages(paired, [row for row in rows if row.published])]


def _measured(paired: Sequence[tuple[Entry, Pairing]]) -> Row:
    """Returns the row of one entry, or the average of a method's entries on several data sets.

    A lucky run is lucky on every data set, so each run is averaged over the data sets before the runs are compared.
    """
    entries, pairings = zip(*paired, strict=True)
    entry, runs = entries[0], [run for each in entries for run in each.runs.values()]
    epsilon = entry.test.epsilon

    def by_seed(at: float | None) -> list[Accuracy]:
        return [_over_datasets([_figure(each.runs[seed], at) for each in entries]) for seed in entry.runs]

    clean, robust = by_seed(None), None if epsilon is None else by_seed(epsilon)
    one_baseline = len({pairing.baseline for pairing in pairings}) == 1
    codes = {found["code"] for run in runs for found in run["warnings"]}
    sizes = {min(run["episodes"] for run in each.runs.values()) for each in entries}
    return Row(
        model=entry.method,
        dataset=entry.test.dataset if len(entries) == 1 else None,
        task=entry.test.task,
        attack=entry.test.attack,
        epsilon=epsilon,
        clean=seeds.mean_over_seeds(clean),
        robust=_with_verdict(seeds.mean_over_seeds(robust), robust) if robust else None,
        place=entry.place,
        seeds=len(entry.runs),
        clean_deviation=seeds.deviation(clean),
        robust_deviation=seeds.deviation(robust or []),
        episodes=sizes.pop() if len(sizes) == 1 else None,
        unit=wording.unit(entry.first),
        interval=wording.interval_over(*runs),
        by_corruption=_by_corruption(runs, epsilon) if len(entries) == 1 else {},
        baseline=pairings[0].baseline if one_baseline else None,
        clean_difference=_difference([pairing.clean for pairing in pairings]) if one_baseline else None,
        robust_difference=_difference([pairing.robust for pairing in pairings]) if one_baseline else None,
        caveats=tuple(dict.fromkeys(note for each in entries for note in _caveats(each))),
        pairing_notes=tuple(dict.fromkeys(pairing.note for pairing in pairings if pairing.note)),
        may_know_test=any(run.get("pretrained") for run in runs) or not codes.isdisjoint(_OVERLAPS),
        collapsed="collapsed" in codes,
    )


def _figure(run: DatasetResult, epsilon: float | None, corruption: Any = None) -> Accuracy:
    """Returns the clean or robust accuracy of a run, or of one of its corruptions."""
    figures = corruption or run
    return figures["clean"] if epsilon is None else figures["robust"][epsilon_indices(run)[epsilon]]


def _with_verdict(mean: Accuracy, parts: Sequence[Accuracy]) -> Accuracy:
    """A mean is not established if one of its parts is not."""
    verdict: Any = {key: value for part in parts for key, value in part.items() if key == "verdict"}
    return mean | verdict


def _over_datasets(parts: Sequence[Accuracy]) -> Accuracy:
    return parts[0] if len(parts) == 1 else _with_verdict(mean_over_datasets(parts), parts)


def _difference(parts: Sequence[Difference | None]) -> Accuracy | None:
    """Returns the mean of the differences on one data set or more, if the baseline has the same runs on each."""
    found = [part for part in parts if part]
    if len(found) < len(parts) or any(part.firsts.keys() != found[0].firsts.keys() for part in found):
        return None
    of_models, *sides = zip(*found, strict=True)
    firsts, others = ({seed: float(np.mean([means[seed] for means in side])) for seed in side[0]} for side in sides)
    return seeds.difference_over_seeds(_over_datasets(of_models), firsts, others)


def _by_corruption(runs: Sequence[DatasetResult], epsilon: float | None) -> dict[str, Accuracy]:
    figures: dict[str, list[Accuracy]] = {}
    for run in runs:
        for row in run["corruptions"]["each"] + run["corruptions"]["means"] if "corruptions" in run else []:
            figures.setdefault(wording.corruption_label(row), []).append(_figure(run, epsilon, row))
    return {name: seeds.mean_over_seeds(each) for name, each in figures.items()}


def _caveats(entry: Entry) -> Iterator[str]:
    warned: dict[tuple[str, str], list[str]] = {}
    for seed, run in entry.runs.items():
        for found in run["warnings"]:
            warned.setdefault((found["code"], found["message"]), []).append(str(seed))
    for (code, message), numbers in warned.items():
        which = f", seed {' and '.join(numbers)}" if len(numbers) < len(entry.runs) else ""
        yield f"WARNING ({code}) on {entry.first['name']}{which}: {message}"
    yield from entry.notes


def _published(entries: Sequence[Entry]) -> Iterator[Row]:
    """Yields the papers' rows at the epsilons that were measured, or else at the one that is nearest to 8/255."""
    name, kinds = entries[0].first["name"], {is_ordinary(entry.first) for entry in entries}
    measured_epsilons = {entry.test.epsilon for entry in entries}
    figures = [figure for figure in published_figures() if figure.dataset == name and (not figure.shots) in kinds]
    for figure in figures:
        epsilon = figure.epsilon and epsilon_key(figure.epsilon)
        offered = {epsilon_key(other.epsilon) for other in figures if other.paper == figure.paper and other.epsilon}
        if epsilon is None or epsilon in (offered & measured_epsilons or {min(offered, key=_distance_from_usual)}):
            yield Row(
                model=figure.method,
                dataset=entries[0].test.dataset,
                task=few_shot_label(5, figure.shots) if figure.shots else "",
                attack=figure.attack,
                epsilon=epsilon,
                clean=without_interval(figure.clean / 100),
                robust=None if figure.robust is None else without_interval(figure.robust / 100),
                caveats=(f"Published, not measured here. {figure.source}.",),
                unit="episode" if figure.shots else "image",
                published=True,
            )


def _distance_from_usual(epsilon: float) -> float:
    return abs(epsilon - DEFAULT_EPSILON["linf"])


def _averages(paired: Sequence[tuple[Entry, Pairing]], published: Sequence[Row]) -> Iterator[Row]:
    """Yields an average where the same runs met every data set of a task, since other means do not compare."""

    def complete(task: str, datasets: int) -> bool:
        return 1 < datasets == len({entry.test.dataset for entry, _ in paired if entry.test.task == task})

    for group in grouped(paired, lambda each: (each[0].method, each[0].test._replace(dataset=""), *each[0].runs)):
        if complete(group[0][0].test.task, len(group)):
            yield _measured(group)
    for rows in grouped(published, lambda row: (row.model, row.task, row.attack, row.epsilon)):
        if complete(rows[0].task, len(rows)):
            robust = [row.robust for row in rows if row.robust]
            yield dataclasses.replace(
                rows[0],
                dataset=None,
                clean=mean_over_datasets([row.clean for row in rows]),
                robust=mean_over_datasets(robust) if robust else None,
                caveats=tuple(dict.fromkeys(note for row in rows for note in row.caveats)),
            )
