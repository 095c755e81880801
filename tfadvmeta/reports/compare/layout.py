"""A comparison's rows as titled tables with numbered notes, in plain text that each format then escapes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tfadvmeta.evaluation.result import Accuracy
from tfadvmeta.reports.compare.rows import Row
from tfadvmeta.reports.terminal import format_accuracy, format_epsilon, percent


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 2  # the first columns, which hold text


class Layout(NamedTuple):
    tables: list[Table]
    notes: list[str]


class _Footnotes:
    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def label(self, rows: Sequence[Row]) -> str:
        """The model of `rows`, with the numbers of their notes."""
        cited = {self.numbers.setdefault(note, len(self.numbers) + 1) for row in rows for note in row.notes}
        marks = f" ({', '.join(map(str, sorted(cited)))})" if cited else ""
        return "paper: " * rows[0].published + rows[0].model + marks


def lay_out(rows: Sequence[Row]) -> Layout:
    footnotes = _Footnotes()
    datasets = list(dict.fromkeys(row.dataset for row in rows))
    compared = any(not row.baseline and not row.published for row in rows)
    tables = []
    for dataset in datasets:
        for group in _by_epsilon(row for row in rows if row.dataset == dataset):
            title = f"Average of {len(datasets) - 1} data sets" if dataset is None else dataset
            tables.append(_figures(title, group, compared, footnotes))
            if corrupted := [row for row in group if row.by_corruption]:
                tables.append(_corruptions(corrupted))
    for group in _by_epsilon(rows):
        measured = [row.series() for row in group if not row.published]
        if len(set(measured)) < len(measured):
            tables.append(_cross_domain(group, datasets, footnotes))
    over = " or ".join(dict.fromkeys(row.interval for row in rows if row.interval))
    legend = [f"Accuracy in %, with its 95% interval over {over}."]
    if compared:
        legend.append(
            f"A diff is a result minus the first one, {rows[0].unit} by {rows[0].unit}, in points. "
            f"If its interval includes 0, these {rows[0].unit}s do not tell the two apart."
        )
    if any(row.published for row in rows):
        legend.append("Papers' figures are never paired; their F0.5 and averages are computed from their accuracies.")
    return Layout(tables, [" ".join(legend), *(f"({number}) {note}" for note, number in footnotes.numbers.items())])


def _by_epsilon(rows: Iterable[Row]) -> list[list[Row]]:
    groups: dict[float | None, list[Row]] = {}
    for row in sorted(rows, key=lambda row: (row.epsilon or 0, row.published)):
        groups.setdefault(row.epsilon, []).append(row)
    return list(groups.values())


def _at(epsilon: float | None) -> str:
    return "no attack" if epsilon is None else f"epsilon {format_epsilon(epsilon)}"


def _difference(row: Row, difference: Accuracy | None) -> str:
    if difference is None:
        return "" if row.baseline or row.published else "not paired"
    return format_accuracy(difference, signed=True)


def _figures(title: str, rows: Sequence[Row], compared: bool, footnotes: _Footnotes) -> Table:
    units = " or ".join(dict.fromkeys(f"{row.unit}s" for row in rows if not row.published or rows[0].published))

    def cells(row: Row) -> dict[str, str]:
        shown = {"model": footnotes.label([row]), "attack": row.attack, units: str(row.episodes or "")}
        shown["clean"] = format_accuracy(row.clean)
        if row.robust:
            shown |= {"robust": format_accuracy(row.robust), "F0.5": percent(row.f_beta() or 0)}
        if compared:
            shown["clean diff"] = _difference(row, row.clean_difference)
        if compared and row.robust:
            shown["robust diff"] = _difference(row, row.robust_difference)
        return shown

    lines = [cells(row) for row in rows]
    return Table(f"{title}, {_at(rows[0].epsilon)}", list(lines[0]), [list(line.values()) for line in lines])


def _corruptions(rows: Sequence[Row]) -> Table:
    """A column for each result, with its mean over the severities."""
    columns = [{name: format_accuracy(figure) for name, figure in row.by_corruption.items()} for row in rows]
    names = sorted(dict.fromkeys(name for column in columns for name in column), key=lambda name: "mean of" in name)
    lines = [[name, *(column.get(name, "") for column in columns)] for name in names]
    return Table(
        f"{rows[0].dataset}, by corruption, {_at(rows[0].epsilon)}",
        ["corruption", *(row.model for row in rows)],
        lines,
        1,
    )


def _cross_domain(rows: Sequence[Row], datasets: Sequence[str | None], footnotes: _Footnotes) -> Table:
    def cell(row: Row) -> str:
        return " / ".join(percent(figure["accuracy"]) for figure in (row.clean, row.robust) if figure)

    lines = []
    for series in dict.fromkeys(row.series() for row in rows):
        own = [row for row in rows if row.series() == series]
        if own[0].published and len(own) == 1:
            continue  # it says nothing across data sets, and already stands in that one's table
        cells = {row.dataset: cell(row) for row in own}
        lines.append([footnotes.label(own), own[0].attack, *(cells.get(dataset, "") for dataset in datasets)])
    title = f"Across data sets, {_at(rows[0].epsilon)}: clean{' / robust' if rows[0].robust else ''}"
    return Table(title, ["model", "attack", *("average" if name is None else name for name in datasets)], lines)
