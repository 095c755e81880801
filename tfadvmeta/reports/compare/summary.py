"""Sets out the table for a paper: methods as rows, data sets and tasks as columns, and each column's best marked."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tfadvmeta.evaluation.result import Accuracy
from tfadvmeta.reports.compare.rows import Row, grouped
from tfadvmeta.reports.compare.titles import attack_title, title_of
from tfadvmeta.reports.tables import Table
from tfadvmeta.reports.wording import format_epsilon, percent


class Column(NamedTuple):
    """Names what a column's figures measure. Figures that do not compare are never in one column."""

    dataset: str | None
    task: str
    attack: str | None = None  # None for clean accuracy
    epsilon: float | None = None

    def headings(self) -> list[str]:
        """Returns the data set, the task and the attack."""
        threat = f"{attack_title(self.attack)}, ε = {format_epsilon(self.epsilon or 0)}" if self.attack else "Clean"
        return ["Average" if self.dataset is None else title_of(self.dataset), self.task, threat]


class Cell(NamedTuple):
    row: Row
    figure: Accuracy
    deviation: float | None

    def text(self) -> str:
        if verdict := self.figure.get("verdict"):
            return str(verdict)
        return percent(self.figure["accuracy"]) + ("" if self.deviation is None else f" ± {percent(self.deviation)}")


Cells = dict[Column, dict[str, Cell]]  # [column][method]


def cells_of(rows: Sequence[Row]) -> Cells:
    """A method that met several attacks gives the clean accuracy that rests on the most seeds and episodes."""
    cells: Cells = {}
    for group in grouped(rows, lambda row: (row.dataset, row.task)):
        clean = Column(group[0].dataset, group[0].task)
        fullest = (max(own, key=lambda row: (row.seeds, row.episodes or 0)) for own in grouped(group, _model))
        cells[clean] = {row.model: Cell(row, row.clean, row.clean_deviation) for row in fullest}
        for attacked in grouped(group, lambda row: row.attack):
            for row in sorted(attacked, key=lambda row: row.epsilon or 0):
                if row.robust:
                    column = clean._replace(attack=row.attack, epsilon=row.epsilon)
                    cells.setdefault(column, {})[row.model] = Cell(row, row.robust, row.robust_deviation)
    return cells


def best_of(column: dict[str, Cell]) -> set[str]:
    """Returns the methods with the highest mean as it is printed, if they beat one that they compare with."""
    rivals = [cell for cell in column.values() if not (cell.row.published or cell.row.collapsed)]
    rivals = [cell for cell in rivals if not cell.row.may_know_test] or rivals
    means = {cell.row.model: float(percent(cell.figure["accuracy"])) for cell in rivals if "verdict" not in cell.figure}
    best = {method for method, mean in means.items() if mean == max(means.values())}
    return best if len(best) < len(means) else set()


def by_method(rows: Sequence[Row]) -> list[list[Row]]:
    return grouped(sorted(rows, key=lambda row: row.place), _model)


def summary_parts(rows: Sequence[Row]) -> list[list[Row]]:
    """Returns the measured rows, and then the papers' rows for each attack, which have their own clean figures."""
    return grouped(sorted(rows, key=lambda row: row.published), lambda row: row.published and row.attack)


def seed_count(rows: Sequence[Row]) -> str:
    counts = sorted({row.seeds for row in rows})
    return f"{counts[0]} to " * (len(counts) > 1) + str(counts[-1])


def summary_table(rows: Sequence[Row], title: str, label: Callable[[Sequence[Row]], str]) -> Table:
    """`label` gives the name of a method, with the numbers of its notes, from its rows."""
    cells, methods = cells_of(rows), by_method(rows)
    seeded = any(row.seeds > 1 for row in rows)
    leading = ["Method", "Seeds"] if seeded else ["Method"]
    lines = [
        [label(own), seed_count(own)][: len(leading)]
        + [column[own[0].model].text() if own[0].model in column else "" for column in cells.values()]
        for own in methods
    ]
    bold = {
        (line, place)
        for place, best in enumerate(map(best_of, cells.values()), len(leading))
        for line, own in enumerate(methods)
        if own[0].model in best
    }
    *tiers, header = zip(*(column.headings() for column in cells), strict=True)
    shared = [tier[0] for tier in tiers if len(set(tier)) == 1 and tier[0]]
    groups = [[""] * len(leading) + [*tier] for tier in tiers if len(set(tier)) > 1]
    title = f"{', '.join(shared)}: {title}" if shared else title[0].upper() + title[1:]
    return Table([*leading, *header], lines, title, groups=groups, bold=bold)


def _model(row: Row) -> str:
    return row.model
