"""Writes a comparison as CSV, in fractions as the JSON has them."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from tfadvmeta.common.text import inert, printable
from tfadvmeta.evaluation.result import bounds
from tfadvmeta.reports.compare.rows import Row
from tfadvmeta.reports.compare.summary import Column, best_of, by_method, cells_of, seed_count, summary_parts


def details_as_csv(rows: Sequence[Row]) -> str:
    """Gives a line to each row."""
    best = {column: best_of(cells) for column, cells in cells_of([row for row in rows if not row.published]).items()}
    records = [_record(row, best) for row in rows]
    return _written([list(records[0]), *(list(record.values()) for record in records)])


def summary_as_csv(rows: Sequence[Row]) -> str:
    """Gives a line to each method. A column of the summary becomes three: the mean, its deviation, and 1 if best."""
    parts = summary_parts(rows)
    tables = [cells_of(part) for part in parts]
    columns = list(dict.fromkeys(column for table in tables for column in table))
    names = [", ".join(filter(None, column.headings())).replace("ε =", "epsilon") for column in columns]
    header = [_cell(name + ending) for name in names for ending in ("", ", deviation", ", best")]
    lines = [["source", "model", "seeds", *header, "notes"]]
    for part, table in zip(parts, tables, strict=True):
        for own in by_method(part):
            line: list[Any] = [_source(own[0]), own[0].model, None if own[0].published else seed_count(own)]
            for column in columns:
                cell = table.get(column, {}).get(own[0].model)
                if cell and "verdict" not in cell.figure:
                    line += [cell.figure["accuracy"], cell.deviation, int(own[0].model in best_of(table[column]))]
                else:
                    line += [None] * 3
            notes = " ".join(dict.fromkeys(note for row in own for note in row.caveats))
            lines.append([*map(_cell, line), _cell(notes)])
    return _written(lines)


def _written(lines: Sequence[Sequence[Any]]) -> str:
    """Text is quoted, so that a semicolon in a name starts no new cell."""
    file = io.StringIO()
    csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(lines)
    return file.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return round(value, 6) + 0.0  # adding 0.0 turns -0.0 into 0.0
    return inert(printable(value)) if isinstance(value, str) else value


def _source(row: Row) -> str:
    return "paper" if row.published else "measured"


def _record(row: Row, best: dict[Column, set[str]]) -> dict[str, Any]:
    means, ranges = dict[str, Any](), dict[str, Any]()
    for name in ("clean", "robust", "clean_difference", "robust_difference"):
        figure = None if "verdict" in (getattr(row, name) or ()) else getattr(row, name)  # The notes say why.
        means[name], means[f"{name}_ci95"] = figure and figure["accuracy"], figure and figure["ci95"]
        ranges[f"{name}_low"], ranges[f"{name}_high"] = (figure and bounds(figure)) or (None, None)
    record: dict[str, Any] = {"source": _source(row), "model": row.model}
    record |= {"dataset": "average" if row.dataset is None else row.dataset, "attack": row.attack}
    record |= {"epsilon": None, "episodes": row.episodes, **means, "f_beta": row.f_beta(), "notes": " ".join(row.notes)}
    # Later columns come last, so that programs which count columns find the others where they were.
    record |= {**ranges, "task": row.task, "seeds": None if row.published else row.seeds, "against": row.baseline}
    clean = Column(row.dataset, row.task)
    for name, column in {"clean": clean, "robust": clean._replace(attack=row.attack, epsilon=row.epsilon)}.items():
        ranked = means[name] is not None and not row.published
        record[f"{name}_deviation"] = getattr(row, f"{name}_deviation") if ranked else None
        record[f"{name}_best"] = int(row.model in best[column]) if ranked else None
    return {name: _cell(value) for name, value in record.items()} | {"epsilon": row.epsilon}
