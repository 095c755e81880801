"""Sets out a comparison's rows as titled tables with numbered notes, or as CSV."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

from tfadvmeta.common.text import inert, printable
from tfadvmeta.evaluation.result import Accuracy, bounds
from tfadvmeta.reports.compare.rows import Row, by_series
from tfadvmeta.reports.tables import Table, as_latex, as_markdown, as_terminal
from tfadvmeta.reports.wording import format_accuracy, format_epsilon, percent

Footnotes = dict[str, int]  # the number of each note, in the order of first use


def format_comparison(rows: Sequence[Row], table_format: str) -> str:
    if table_format == "csv":
        return _as_csv(rows)
    return {"terminal": as_terminal, "markdown": as_markdown, "latex": as_latex}[table_format](*lay_out(rows))


def lay_out(rows: Sequence[Row]) -> tuple[list[Table], list[str]]:
    """Returns the tables, and the notes that go under them."""
    footnotes: Footnotes = {}
    datasets = list(dict.fromkeys(row.dataset for row in rows))
    compared = any(not row.baseline and not row.published for row in rows)
    tables = []
    for dataset in datasets:
        for group in _by_epsilon(row for row in rows if row.dataset == dataset):
            title = f"Average of {len(datasets) - 1} data sets" if dataset is None else dataset
            tables.append(_accuracies(title, group, compared, footnotes))
            if corrupted := [row for row in group if row.by_corruption]:
                tables.append(_corruptions(corrupted))
    for group in _by_epsilon(rows):
        if any(len(series) > 1 and not series[0].published for series in by_series(group)):
            tables.append(_cross_domain(group, datasets, footnotes))
    over = " or ".join(dict.fromkeys(row.interval for row in rows if row.interval))
    legend = f"Accuracy in %, with its 95% interval over {over}."
    if compared:
        legend += f" A diff is a result minus the first one, {rows[0].unit} by {rows[0].unit}, in points."
        legend += f" If its interval includes 0, these {rows[0].unit}s do not tell the two apart."
    if any(row.published for row in rows):
        legend += " Papers' figures are never paired; their F0.5 and averages are computed from their accuracies."
    return tables, [legend, *(f"({number}) {note}" for note, number in footnotes.items())]


def _by_epsilon(rows: Iterable[Row]) -> list[list[Row]]:
    groups: dict[float | None, list[Row]] = {}
    for row in sorted(rows, key=lambda row: (row.epsilon or 0, row.published)):
        groups.setdefault(row.epsilon, []).append(row)
    return list(groups.values())


def _label(rows: Sequence[Row], footnotes: Footnotes) -> str:
    """Returns the rows' model with the numbers of their notes. New notes are added to `footnotes`."""
    cited = {footnotes.setdefault(note, len(footnotes) + 1) for row in rows for note in row.notes}
    numbers = f" ({', '.join(map(str, sorted(cited)))})" if cited else ""
    return "paper: " * rows[0].published + rows[0].model + numbers


def _at(epsilon: float | None) -> str:
    return "no attack" if epsilon is None else f"epsilon {format_epsilon(epsilon)}"


def _difference(row: Row, difference: Accuracy | None) -> str:
    if difference is None:
        return "" if row.baseline or row.published else "not paired"
    return format_accuracy(difference, signed=True)


def _accuracies(title: str, rows: Sequence[Row], compared: bool, footnotes: Footnotes) -> Table:
    units = " or ".join(dict.fromkeys(f"{row.unit}s" for row in rows if not row.published or rows[0].published))
    lines = []
    for row in rows:
        cells = {"model": _label([row], footnotes), "attack": row.attack, units: str(row.episodes or "")}
        cells["clean"] = format_accuracy(row.clean)
        if row.robust:
            cells |= {"robust": format_accuracy(row.robust), "F0.5": percent(row.f_beta())}
        if compared:
            cells["clean diff"] = _difference(row, row.clean_difference)
        if compared and row.robust:
            cells["robust diff"] = _difference(row, row.robust_difference)
        lines.append(list(cells.values()))
    return Table(list(cells), lines, f"{title}, {_at(rows[0].epsilon)}", labels=2)


def _corruptions(rows: Sequence[Row]) -> Table:
    """Returns a table with a column for each result, which holds its means over the severities."""
    columns = [{name: format_accuracy(figure) for name, figure in row.by_corruption.items()} for row in rows]
    names = sorted(dict.fromkeys(name for column in columns for name in column), key=lambda name: "mean of" in name)
    lines = [[name, *(column.get(name, "") for column in columns)] for name in names]
    title = f"{rows[0].dataset}, by corruption, {_at(rows[0].epsilon)}"
    return Table(["corruption", *(row.model for row in rows)], lines, title)


def _cross_domain(rows: Sequence[Row], datasets: Sequence[str | None], footnotes: Footnotes) -> Table:
    def cell(row: Row) -> str:
        figures = filter(None, (row.clean, row.robust))
        return " / ".join(str(figure.get("verdict") or percent(figure["accuracy"])) for figure in figures)

    lines = []
    for series in by_series(rows):
        if len(series) > 1 or not series[0].published:  # a paper's only figure says nothing across data sets
            cells = {row.dataset: cell(row) for row in series}
            lines.append([_label(series, footnotes), series[0].attack, *(cells.get(name, "") for name in datasets)])
    title = f"Across data sets, {_at(rows[0].epsilon)}: clean{' / robust' if rows[0].robust else ''}"
    return Table(["model", "attack", *("average" if name is None else name for name in datasets)], lines, title, 2)


def _as_csv(rows: Sequence[Row]) -> str:
    """Gives fractions, as the JSON does. Text is quoted, so that a semicolon in a name starts no new cell."""
    file, records = io.StringIO(), [_csv_record(row) for row in rows]
    writer = csv.DictWriter(file, records[0], lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(records)
    return file.getvalue()


def _csv_record(row: Row) -> dict[str, Any]:
    def cell(value: Any) -> Any:
        return inert(printable(value)) if isinstance(value, str) else value if value is None else round(value, 6) + 0.0

    means, ranges = {}, {}
    for name in ("clean", "robust", "clean_difference", "robust_difference"):
        figure = None if "verdict" in (getattr(row, name) or ()) else getattr(row, name)  # The notes say why.
        means[name], means[f"{name}_ci95"] = figure and cell(figure["accuracy"]), figure and cell(figure["ci95"])
        ranges[f"{name}_low"], ranges[f"{name}_high"] = map(cell, (figure and bounds(figure)) or (None, None))
    source, dataset = "paper" if row.published else "measured", "average" if row.dataset is None else row.dataset
    record = {"source": source, "model": cell(row.model), "dataset": cell(dataset), "attack": cell(row.attack)}
    record |= {"epsilon": row.epsilon, "episodes": row.episodes, **means, "f_beta": cell(row.f_beta())}
    # The bounds come last, so that programs which count columns find the others where they were.
    return {**record, "notes": cell(" ".join(row.notes)), **ranges}
