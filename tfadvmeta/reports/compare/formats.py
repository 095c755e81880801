"""A comparison as terminal text, Markdown, CSV or LaTeX. In each, a name stays text whatever it contains."""

import csv
import io
import re
from collections.abc import Callable, Sequence

from tfadvmeta.common.text import inert, printable
from tfadvmeta.evaluation.result import Accuracy, bounds
from tfadvmeta.reports.compare.layout import Table, lay_out
from tfadvmeta.reports.compare.rows import Row
from tfadvmeta.reports.terminal import columns, paragraph

# Markup, then what would start a link or an emoji.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$#@]|:(?=\S)|(?<=www)\.")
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
_FIGURES = ("clean", "robust", "clean_difference", "robust_difference")


def markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(text))


def latex_text(text: str) -> str:
    return re.sub(r"-\{\}(?!-)", "-", printable(text).translate(_LATEX))


def spreadsheet_text(text: str) -> str:
    return inert(printable(text))


def as_terminal(rows: Sequence[Row]) -> str:
    tables, notes = lay_out(rows)
    lines = []
    for table in tables:
        cells = [[printable(cell) for cell in row] for row in [table.header, *table.rows]]
        lines += [printable(table.title), *columns(cells), ""]
    return "\n".join([*lines, *(line for note in notes for line in paragraph(note))]) + "\n"


def as_markdown(rows: Sequence[Row]) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(markdown_text, cells))} |"

    tables, notes = lay_out(rows)
    blocks = []
    for table in tables:
        rule = line([*["---"] * table.labels, *["---:"] * (len(table.header) - table.labels)])
        blocks += [f"### {markdown_text(table.title)}", "\n".join([line(table.header), rule, *map(line, table.rows)])]
    return "\n\n".join([*blocks, *map(markdown_text, notes)]) + "\n"


def _tabular(table: Table) -> str:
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


def as_latex(rows: Sequence[Row]) -> str:
    """No floats, so that the notes stay under the tables and the whole can go inside the author's own float."""
    tables, notes = lay_out(rows)
    needs = r"% Needs \usepackage{booktabs,graphicx}. Names in non-Latin letters need XeLaTeX or LuaLaTeX."
    footnotes = [r"{\footnotesize\raggedright", *(rf"\noindent {latex_text(note)}\par" for note in notes), "}"]
    return "\n\n".join([needs, *map(_tabular, tables), "\n".join(footnotes)]) + "\n"


def as_csv(rows: Sequence[Row]) -> str:
    """One line a row, in fractions like the JSON. Text is quoted, so a semicolon in a name starts no new cell."""

    def number(value: float | None) -> float | None:
        return None if value is None else round(value, 6) + 0.0

    def with_interval(figure: Accuracy | None) -> list[float | None]:
        return [number(figure["accuracy"]), number(figure["ci95"])] if figure else [None, None]

    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    figure_names = [name + ending for name in _FIGURES for ending in ("", "_ci95")]
    header = ["source", "model", "dataset", "attack", "epsilon", "episodes", *figure_names, "f_beta", "notes"]
    # The bounds come last, so that programs which count columns find the others where they were.
    writer.writerow([*header, *(name + ending for name in _FIGURES for ending in ("_low", "_high"))])
    for row in rows:
        source, dataset = "paper" if row.published else "measured", "average" if row.dataset is None else row.dataset
        figures = [value for name in _FIGURES for value in with_interval(getattr(row, name))]
        names = map(spreadsheet_text, [source, row.model, dataset, row.attack])
        notes = spreadsheet_text(" ".join(row.notes))
        ranges = [(figure and bounds(figure)) or (None, None) for figure in (getattr(row, name) for name in _FIGURES)]
        ends = [number(bound) for both in ranges for bound in both]
        writer.writerow([*names, row.epsilon, row.episodes, *figures, number(row.f_beta()), notes, *ends])
    return file.getvalue()


FORMATS: dict[str, Callable[[Sequence[Row]], str]] = {
    "terminal": as_terminal,
    "markdown": as_markdown,
    "csv": as_csv,
    "latex": as_latex,
}
