"""Writes tables and notes as LaTeX that every engine compiles. A name stays text, whatever it contains."""

import itertools
import re
import unicodedata
from collections.abc import Sequence

from tfadvmeta.common.text import printable
from tfadvmeta.reports.tables import Table

_GREEK = "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi".split()  # noqa: SIM905
_GREEK += "mathit{o} pi rho varsigma sigma tau upsilon phi chi psi omega".split()  # noqa: SIM905
_MATHS = {chr(code): name for code, name in enumerate(_GREEK, ord("\N{GREEK SMALL LETTER ALPHA}"))}
_MATHS |= {"±": "pm", "\N{MULTIPLICATION SIGN}": "times", "∞": "infty", "→": "rightarrow", "≤": "leq", "≥": "geq"}
# tabulate's own LaTeX escapes leave out brackets, ligatures, bars and quotation marks.
_ESCAPES = (
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\ these would be its arguments
    | {character: character + "{}" for character in "-'"}  # no ligatures
    | {character: f"$\\{name}$" for character, name in _MATHS.items()}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
    }
)
_OGONEK = "\u0328"  # the one accent of Latin-1 and Latin Extended-A that pdfLaTeX's default fonts lack


def latex_text(text: str) -> str:
    """Letters that pdfLaTeX lacks are set as their code points there, and as themselves in XeLaTeX and LuaLaTeX."""
    parts = []
    for known, run in itertools.groupby(unicodedata.normalize("NFC", printable(text)), _known_to_pdflatex):
        letters = "".join(run)
        if known:
            parts.append("".join(_ESCAPES.get(letter, letter) for letter in letters))
        else:
            codes = " ".join(f"U+{ord(letter):04X}" for letter in letters)
            parts.append(rf"\ifdefined\Umathcode{{{letters}}}\else{{({codes})}}\fi{{}}")
    return re.sub(r"-\{\}(?!-)", "-", "".join(parts))


def as_latex(tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Uses no floats, so that the notes stay under the tables and the whole can go inside the author's own float."""
    needs = r"% Needs \usepackage{booktabs,graphicx}. Names in non-Latin letters need XeLaTeX or LuaLaTeX."
    footnotes = [r"{\footnotesize\raggedright", *(rf"\noindent {latex_text(note)}\par" for note in notes), "}"]
    return "\n\n".join([needs, *map(_table, tables), "\n".join(footnotes)]) + "\n"


def _known_to_pdflatex(letter: str) -> bool:
    parts = unicodedata.normalize("NFD", letter)  # a base letter and its accents
    latin = ord(letter) < 0x180 and parts[0].isascii() and _OGONEK not in parts
    return latin or letter in _ESCAPES or letter in "ßæÆøØœŒłŁ“”\u2013\u2014\u2018\u2019"


def _table(table: Table) -> str:
    def cell(text: str, row: int | None, column: int) -> str:
        text = re.sub(r"(?<![^ (])-(?=\d+\.\d\d)", "$-$", latex_text(text)) if column else latex_text(text)
        return rf"\textbf{{\boldmath {text}}}" if (row, column) in table.bold else text

    def line(cells: Sequence[str], row: int | None = None) -> str:
        return " & ".join(cell(text, row, column) for column, text in enumerate(cells)) + r" \\"

    width = len(table.header)
    return "\n".join(
        [
            rf"\noindent{{\small\bfseries\boldmath {latex_text(table.title)}}}\par\nopagebreak\smallskip",
            r"\noindent\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\setlength{\tabcolsep}{4pt}%",
            rf"\begin{{tabular}}{{{'l' * table.labels}{'r' * (width - table.labels)}}}",
            r"\toprule",
            *(_group_headings(table, number) for number in range(len(table.groups))),
            line(table.header),
            r"\midrule",
            *(line(cells, row) for row, cells in enumerate(table.rows)),
            r"\bottomrule",
            r"\end{tabular}}\par\medskip",
        ]
    )


def _group_headings(table: Table, line: int) -> str:
    spans = [(table.groups[line][columns[0]], columns) for columns in table.spans(line)]
    cells = [rf"\multicolumn{{{len(columns)}}}{{c}}{{{latex_text(text)}}}" for text, columns in spans]
    rules = [rf"\cmidrule(lr){{{columns[0] + 1}-{columns[-1] + 1}}}" for text, columns in spans if text]
    return " & ".join(cells) + " \\\\\n" + " ".join(rules)
