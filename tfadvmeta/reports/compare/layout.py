"""Sets out a comparison's rows as titled tables with numbered notes."""

from collections.abc import Iterable, Iterator, Sequence

from tfadvmeta.evaluation.result import Accuracy
from tfadvmeta.reports.compare.as_csv import details_as_csv, summary_as_csv
from tfadvmeta.reports.compare.rows import Row, grouped
from tfadvmeta.reports.compare.summary import by_method, summary_parts, summary_table
from tfadvmeta.reports.compare.titles import title_of
from tfadvmeta.reports.latex import as_latex
from tfadvmeta.reports.tables import Table, as_markdown, as_terminal
from tfadvmeta.reports.wording import format_accuracy, format_epsilon, percent


class Footnotes:
    """Numbers the notes in the order of their first use. Those in `general` hold for all, and get no number."""

    def __init__(self, general: Sequence[str]) -> None:
        self._general, self._numbers = general, dict[str, int]()

    def cite(self, notes: Iterable[str]) -> str:
        own = (note for note in notes if note not in self._general)
        cited = {self._numbers.setdefault(note, len(self._numbers) + 1) for note in own}
        return f" ({', '.join(map(str, sorted(cited)))})" if cited else ""

    def lines(self) -> list[str]:
        return [*self._general, *(f"({number}) {note}" for note, number in self._numbers.items())]


def format_comparison(rows: Sequence[Row], table_format: str, tables: str = "all") -> str:
    if table_format == "csv":
        return summary_as_csv(rows) if tables == "summary" else details_as_csv(rows)
    return {"terminal": as_terminal, "markdown": as_markdown, "latex": as_latex}[table_format](*lay_out(rows, tables))


def lay_out(rows: Sequence[Row], tables: str = "all") -> tuple[list[Table], list[str]]:
    """Returns the tables that `tables` asks for ("summary", "details" or "all"), and the notes that go under them."""
    measured = [row for row in rows if not row.published]
    methods = by_method(measured)
    # The details of one model on one task say all that its summary would.
    lone = len(grouped(measured, lambda row: (row.model, row.dataset, row.task))) == 1 and measured[0].seeds == 1
    footnotes = Footnotes(_general_caveats(methods))
    shown: list[Table] = []
    legend: list[str] = []
    if tables == "summary" or (tables == "all" and not lone):
        # On one data set, the details already have the papers' figures side by side.
        across = tables == "summary" or len({row.dataset for row in rows}) > 1
        shown += _summaries(rows if across else measured, footnotes)
        legend += _summary_legend(measured, shown[0])
    if tables != "summary":
        shown += _details(rows, footnotes)
        legend += _details_legend(measured)
    if len(methods) > 1 and any(row.seeds == 1 for row in measured):
        legend.append(
            "A row with one seed is one trained model. Its differences are between models, not between methods: "
            "another seed may change their size and sign."
        )
    if len(measured) < len(rows):
        legend.append("Papers' figures are never paired; their F0.5 and averages are computed from their accuracies.")
    return shown, [" ".join(legend), *footnotes.lines()]


def _general_caveats(methods: Sequence[Sequence[Row]]) -> list[str]:
    first, *others = ([note for row in rows for note in row.caveats] for rows in methods)
    return [note for note in dict.fromkeys(first) if others and all(note in notes for notes in others)]


def _summaries(rows: Sequence[Row], footnotes: Footnotes) -> Iterator[Table]:
    def label(own: Sequence[Row]) -> str:
        name = f"paper: {own[0].model}" if own[0].published else title_of(own[0].model)
        return name + footnotes.cite(note for row in own for note in row.caveats)

    spread = ", mean ± standard deviation over training seeds" * any(row.seeds > 1 for row in rows)
    for part in summary_parts(rows):
        yield summary_table(part, "accuracy in %" + (", as the papers give it" if part[0].published else spread), label)


def _summary_legend(rows: Sequence[Row], table: Table) -> Iterator[str]:
    sizes = sorted({row.episodes for row in rows if row.episodes})
    units = " or ".join(dict.fromkeys(row.unit + "s" * (sizes[-1] > 1) for row in rows))
    yield f"Each model met {f'{sizes[0]:,} to ' * (len(sizes) > 1)}{sizes[-1]:,} test {units}."
    if any(row.robust for row in rows):
        yield "The radius ε is for pixels in [0, 1], in L-infinity unless L2 is named."
    if table.bold:
        yield "The highest mean of each column is marked, whether or not its lead is significant."
    if table.bold and (any(row.collapsed for row in rows) or len({row.may_know_test for row in rows}) > 1):
        yield "A model that collapsed, or that may know the test's classes when others do not, is not ranked."


def _details_legend(rows: Sequence[Row]) -> Iterator[str]:
    over = " or ".join(dict.fromkeys(row.interval for row in rows if row.interval))
    seeded = " and a row's training seeds" * any(row.seeds > 1 for row in rows)
    yield f"Accuracy is in %, with its 95% interval over {over}{seeded} in brackets."
    if any(row.baseline for row in rows):
        unit = rows[0].unit
        yield f"A diff is a row minus the one that it is set against, {unit} by {unit}, in points."
        yield "If its interval includes 0, these results do not tell the two apart."


def _details(rows: Sequence[Row], footnotes: Footnotes) -> Iterator[Table]:
    for of_task in grouped(rows, lambda row: (row.dataset, row.task)):
        first = of_task[0]
        name = "Average over the data sets" if first.dataset is None else first.dataset
        ordered = sorted(of_task, key=lambda row: (row.epsilon or 0, row.published))
        for group in grouped(ordered, lambda row: row.epsilon):
            threat = "no attack" if group[0].epsilon is None else f"epsilon {format_epsilon(group[0].epsilon)}"
            yield _accuracies(", ".join(filter(None, [name, first.task, threat])), group, footnotes)
            if corrupted := [row for row in group if row.by_corruption]:
                yield _corruptions(f"{name}, by corruption, {threat}", corrupted)


def _difference(row: Row, difference: Accuracy | None) -> str:
    if difference is None:
        return "not paired" if row.place else ""
    return format_accuracy(difference, signed=True)


def _accuracies(title: str, rows: Sequence[Row], footnotes: Footnotes) -> Table:
    units = " or ".join(dict.fromkeys(f"{row.unit}s" for row in rows if not row.published or rows[0].published))
    seeded, compared = any(row.seeds > 1 for row in rows), any(row.place for row in rows)
    lines = []
    for row in rows:
        cells = {"model": "paper: " * row.published + row.model + footnotes.cite(row.notes), "attack": row.attack}
        if seeded:
            cells["seeds"] = "" if row.published else str(row.seeds)
        cells |= {units: str(row.episodes or ""), "clean": format_accuracy(row.clean)}
        if row.robust:
            cells |= {"robust": format_accuracy(row.robust), "F0.5": percent(row.f_beta())}
        if compared:
            cells |= {"against": row.baseline or "", "clean diff": _difference(row, row.clean_difference)}
        if compared and row.robust:
            cells["robust diff"] = _difference(row, row.robust_difference)
        lines.append(list(cells.values()))
    return Table(list(cells), lines, title, labels=2)


def _corruptions(title: str, rows: Sequence[Row]) -> Table:
    """Returns a table with a column for each row, which holds its means over the severities."""
    columns = [{name: format_accuracy(figure) for name, figure in row.by_corruption.items()} for row in rows]
    names = sorted(dict.fromkeys(name for column in columns for name in column), key=lambda name: "mean of" in name)
    lines = [[name, *(column.get(name, "") for column in columns)] for name in names]
    return Table(["corruption", *(row.model for row in rows)], lines, title)
