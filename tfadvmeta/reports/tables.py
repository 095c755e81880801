"""Writes tables and notes for the terminal and Markdown. A name stays text, whatever it contains."""

import itertools
import re
import textwrap
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tabulate import tabulate

from tfadvmeta.common.text import printable

# Markup, then what would start a link or an emoji.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$#@]|:(?=\S)|(?<=www)\.")
_TERMINAL_WIDTH = 120


class Table(NamedTuple):
    """Holds plain text, which each format escapes."""

    header: list[str]
    rows: list[list[str]]
    title: str = ""
    labels: int = 1  # the number of leading columns that hold names, which are aligned left
    groups: Sequence[Sequence[str]] = ()  # [line][column]: headings above `header`, from the top
    bold: Collection[tuple[int, int]] = ()  # (row, column)

    def spans(self, line: int) -> list[list[int]]:
        """Returns the runs of columns that share their headings in `groups`, from the top down to `line`."""
        runs = itertools.groupby(range(len(self.header)), lambda at: [tier[at] for tier in self.groups[: line + 1]])
        return [list(columns) for _, columns in runs]


def paragraph(text: str) -> str:
    return textwrap.fill(printable(text), 100, subsequent_indent="  ", break_on_hyphens=False)


def markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(text))


def terminal_table(table: Table) -> str:
    """A star stands for bold. A table with groups that is too wide goes on below, with its first columns again."""
    if not table.groups:
        return _terminal_columns(table, range(len(table.header)))
    return "\n\n".join(_terminal_columns(table, columns) for columns in _parts_that_fit(table))


def as_terminal(tables: Sequence[Table], notes: Sequence[str]) -> str:
    blocks = [f"{printable(table.title)}\n{terminal_table(table)}" for table in tables]
    return "\n\n".join([*blocks, "\n".join(map(paragraph, notes))]) + "\n"


def as_markdown(tables: Sequence[Table], notes: Sequence[str]) -> str:
    blocks = [f"### {markdown_text(table.title)}\n\n{_markdown_table(table)}" for table in tables]
    return "\n\n".join([*blocks, *map(markdown_text, notes)]) + "\n"


def _tabulate(header: Sequence[str], rows: Sequence[Sequence[str]], style: str, labels: int) -> str:
    return tabulate(rows, header, style, disable_numparse=True, stralign="right", colalign=["left"] * labels)


def _markdown_table(table: Table) -> str:
    header = [markdown_text(", ".join(filter(None, texts))) for texts in zip(*table.groups, table.header, strict=True)]
    rows = [[*map(markdown_text, row)] for row in table.rows]
    for row, column in table.bold:
        rows[row][column] = f"**{rows[row][column]}**"
    return _tabulate(header, rows, "pipe", table.labels)


def _terminal_columns(table: Table, columns: Sequence[int]) -> str:
    header = ["\n".join(printable(line[at]) for line in [*table.groups, table.header]) for at in columns]
    rows = [
        ["*" * ((number, at) in table.bold) + printable(row[at]) for at in columns]
        for number, row in enumerate(table.rows)
    ]
    return _tabulate(header, rows, "plain", table.labels)


def _parts_that_fit(table: Table) -> Iterator[list[int]]:
    leading, part, *groups = table.spans(len(table.groups))
    for group in groups:
        if max(map(len, _terminal_columns(table, leading + part + group).splitlines())) > _TERMINAL_WIDTH:
            yield leading + part
            part = []
        part = part + group
    yield leading + part
