"""Turns several results into rows of figures, one for each result, data set and epsilon."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from tfadvmeta.evaluation.result import Accuracy, DatasetResult, Result, epsilon_indices, epsilon_key, is_ordinary
from tfadvmeta.evaluation.statistics.intervals import mean_over_datasets, without_interval
from tfadvmeta.evaluation.statistics.metrics import f_beta
from tfadvmeta.reports import wording
from tfadvmeta.reports.compare.pairing import Pairing, pair
from tfadvmeta.reports.compare.papers import published_figures

Entries = dict[int, DatasetResult]  # the results on one data set, by their place on the command line


@dataclasses.dataclass(frozen=True, kw_only=True)
class Row:
    model: str
    dataset: str | None  # None: the average over all data sets
    attack: str
    epsilon: float | None  # None without an attack
    clean: Accuracy
    robust: Accuracy | None
    episodes: int | None = None
    unit: str = "episode"  # what `episodes` counts
    interval: str | None = None  # what the intervals are over
    by_corruption: dict[str, Accuracy] = dataclasses.field(default_factory=dict)  # robust, if there is an attack
    clean_difference: Accuracy | None = None
    robust_difference: Accuracy | None = None
    notes: tuple[str, ...] = ()
    published: bool = False
    baseline: bool = False

    def f_beta(self) -> float | None:
        established = self.robust and "verdict" not in self.robust
        return f_beta(self.clean["accuracy"], self.robust["accuracy"]) if self.robust and established else None


def by_series(rows: Sequence[Row]) -> list[list[Row]]:
    """Groups the rows that show one model and attack on different data sets."""
    series: dict[tuple, list[Row]] = {}
    for row in rows:
        series.setdefault((row.model, row.published, row.attack, row.epsilon), []).append(row)
    return list(series.values())


def compare_results(results: Sequence[Result], files: Sequence[str], papers: bool = False) -> list[Row]:
    names = [wording.format_model(result["model"]) for result in results]
    labels = _numbered(
        [f"{name} ({file})" if names.count(name) > 1 else name for name, file in zip(names, files, strict=True)]
    )
    datasets = _match_datasets(results)
    rows: list[Row] = []
    for name, entries in datasets.items():
        measured = [row for place in entries for row in _measured(labels[place], name, entries, place)]
        published = list(_published(name, entries, {row.epsilon for row in measured})) if papers else []
        if papers and not published:
            absent = f"The papers give no figures for {name}."
            measured = [dataclasses.replace(row, notes=(*row.notes, absent)) for row in measured]
        rows += measured + published
    return [*rows, *_averages(rows, len(datasets))] if len(datasets) > 1 else rows


def _numbered(names: Sequence[str]) -> list[str]:
    return [f"{name} #{place}" if names.count(name) > 1 else name for place, name in enumerate(names, 1)]


def _match_datasets(results: Sequence[Result]) -> dict[str, Entries]:
    """Groups the data sets by their images, since a folder may have moved, and failing that by their name."""

    def images(dataset: DatasetResult) -> str:
        return dataset["protocol"]["sampling"]["data_fingerprint"]

    groups: list[tuple[DatasetResult, Entries]] = []
    for place, result in enumerate(results):
        for dataset in result["datasets"]:
            free = [(first, entries) for first, entries in groups if place not in entries]
            matches = [entries for first, entries in free if images(first) == images(dataset)]
            matches += [entries for first, entries in free if first["name"] == dataset["name"]]
            if matches:
                matches[0][place] = dataset
            else:
                groups.append((dataset, {place: dataset}))
    names = _numbered([first["name"] for first, _ in groups])
    return {name: entries for name, (_, entries) in zip(names, groups, strict=True)}


def _measured(label: str, name: str, entries: Entries, place: int) -> Iterator[Row]:
    dataset = entries[place]
    warnings = [f"WARNING ({found['code']}) on {dataset['name']}: {found['message']}" for found in dataset["warnings"]]
    corruptions = dataset["corruptions"]["each"] + dataset["corruptions"]["means"] if "corruptions" in dataset else []
    for epsilon, index in epsilon_indices(dataset).items() or [(None, None)]:
        if 0 not in entries:
            pairing = Pairing(note=f"Not paired: the first result lacks --dataset={name}.")
        else:
            pairing = pair(entries[0], dataset, epsilon) if place else Pairing()
        yield Row(
            model=label,
            dataset=name,
            attack=wording.attack_label(dataset["protocol"]["threat"]),
            epsilon=epsilon,
            clean=dataset["clean"],
            robust=None if index is None else dataset["robust"][index],
            episodes=dataset["episodes"],
            unit=wording.unit(dataset),
            interval=wording.interval_over(dataset),
            by_corruption={
                wording.corruption_label(row): row["clean"] if index is None else row["robust"][index]
                for row in corruptions
            },
            clean_difference=pairing.clean,
            robust_difference=pairing.robust,
            notes=tuple(filter(None, [pairing.note, *warnings, *wording.caveats(dataset)])),
            baseline=not place,
        )


def _published(dataset: str, entries: Entries, measured_epsilons: set[float | None]) -> Iterator[Row]:
    """Yields the papers' rows at the epsilons that were measured. A paper that has none of them gives its largest."""
    kinds = {is_ordinary(entry) for entry in entries.values()}
    figures = [figure for figure in published_figures() if figure.dataset == dataset and figure.ordinary in kinds]
    for figure in figures:
        epsilon = figure.epsilon and epsilon_key(figure.epsilon)
        offered = {epsilon_key(other.epsilon) for other in figures if other.paper == figure.paper and other.epsilon}
        if epsilon is None or epsilon in (offered & measured_epsilons or {max(offered)}):
            yield Row(
                model=figure.method,
                dataset=dataset,
                attack=figure.attack,
                epsilon=epsilon,
                clean=without_interval(figure.clean / 100),
                robust=None if figure.robust is None else without_interval(figure.robust / 100),
                notes=(f"Published, not measured here. {figure.source}.",),
                unit="image" if figure.ordinary else "episode",
                published=True,
            )


def _averages(rows: Sequence[Row], dataset_count: int) -> Iterator[Row]:
    """Yields an average for each series that has every data set, since means over different ones do not compare."""

    def mean(parts: Sequence[Accuracy | None]) -> Accuracy | None:
        verdict: Any = {key: value for part in parts for key, value in (part or {}).items() if key == "verdict"}
        return mean_over_datasets([*filter(None, parts)]) | verdict if all(parts) else None

    for parts in by_series(rows):
        if len(parts) == dataset_count:
            yield dataclasses.replace(
                parts[0],
                dataset=None,
                episodes=parts[0].episodes if len({row.episodes for row in parts}) == 1 else None,
                clean=mean_over_datasets([row.clean for row in parts]),
                robust=mean([row.robust for row in parts]),
                clean_difference=mean([row.clean_difference for row in parts]),
                robust_difference=mean([row.robust_difference for row in parts]),
                notes=tuple(dict.fromkeys(note for row in parts for note in row.notes)),
            )
