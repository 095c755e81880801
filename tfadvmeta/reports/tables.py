"""Writes tables and notes for the terminal, Markdown and LaTeX. A name stays text, whatever it contains."""

import re
import textwrap
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tabulate import tabulate

from tfadvmeta.common.text import printable

# Markup, then what would start a link or an emoji.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$#@]|:(?=\S)|(?<=www)\.")
# tabulate's own LaTeX escapes leave out brackets, ligatures, bars and quotation marks.
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\ these would be its arguments
    | {character: character + "{}" for character in "-'"}  # no ligatures
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "±": r"$\pm$",
    }
)


class Table(NamedTuple):
    """Holds plain text, which each format escapes."""

    header: list[str]
    rows: list[list[str]]
    title: str = ""
    labels: int = 1  # the number of leading columns that hold names, which are aligned left


def paragraph(text: str) -> str:
    return textwrap.fill(printable(text), 100, subsequent_indent="  ", break_on_hyphens=False)


def markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(text))


def latex_text(text: str) -> str:
    return re.sub(r"-\{\}(?!-)", "-", printable(text).translate(_LATEX))


def terminal_table(table: Table) -> str:
    return _tabulate(table, "plain", printable)


def as_terminal(tables: Sequence[Table], notes: Sequence[str]) -> str:
    blocks = [f"{printable(table.title)}\n{terminal_table(table)}" for table in tables]
    return "\n\n".join([*blocks, "\n".join(map(paragraph, notes))]) + "\n"


def as_markdown(tables: Sequence[Table], notes: Sequence[str]) -> str:
    blocks = [f"### {markdown_text(table.title)}\n\n{_tabulate(table, 'pipe', markdown_text)}" for table in tables]
    return "\n\n".join([*blocks, *map(markdown_text, notes)]) + "\n"


def as_latex(tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Uses no floats, so that the notes stay under the tables and the whole can go inside the author's own float."""
    needs = r"% Needs \usepackage{booktabs,graphicx}. Names in non-Latin letters need XeLaTeX or LuaLaTeX."
    footnotes = [r"{\footnotesize\raggedright", *(rf"\noindent {latex_text(note)}\par" for note in notes), "}"]
    return "\n\n".join([needs, *map(_latex_table, tables), "\n".join(footnotes)]) + "\n"


def _tabulate(table: Table, style: str, escape: Callable[[str], str]) -> str:
    header, *rows = ([*map(escape, row)] for row in [table.header, *table.rows])
    return tabulate(rows, header, style, disable_numparse=True, stralign="right", colalign=["left"] * table.labels)


def _latex_table(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        model, *figures = map(latex_text, cells)
        return " & ".join([model, *(re.sub(r"(?<![^ (])-(?=\d+\.\d\d)", "$-$", figure) for figure in figures)]) + r" \\"

    width = len(table.header)
    return "\n".join(
        [
            r"\noindent\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{'l' * table.labels}{'r' * (width - table.labels)}}}",
            rf"\multicolumn{{{width}}}{{l}}{{\textbf{{{latex_text(table.title)}}}}} \\",
            r"\toprule",
            line(table.header),
            r"\midrule",
            *map(line, table.rows),
            r"\bottomrule",
            r"\end{tabular}}\par\bigskip",
        ]
    )
