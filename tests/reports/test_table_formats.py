import csv
import functools
import io
import re
import shutil
import subprocess

import pytest
from reports.built_results import CLEAN, EPSILON, compared, dataset, result

from tfadvmeta.reports.compare.layout import format_comparison
from tfadvmeta.reports.latex import latex_text
from tfadvmeta.reports.tables import markdown_text
from tfadvmeta.reports.terminal import format_result

FORMATS = [functools.partial(format_comparison, table_format=name) for name in ("terminal", "markdown", "csv", "latex")]
as_terminal, as_markdown, as_csv, as_latex = FORMATS
AWKWARD = ["<b>&_%", "=1+1", "a|b", "$x$", "[1]*", "\\end{tabular}#~^", "a\nb\x1b[2J", "--`'\"é"]


def named(name):
    """The name as a model's, a data set's and a class's in a warning, with a negative difference."""
    first = dataset(name, robust={EPSILON: CLEAN})
    other = dataset(name, warnings=["class_overlap"], class_name=name)
    return compared(result("first", first, dataset("other")), result(name, other, dataset("other")))


@pytest.mark.parametrize(
    ("name", "markdown", "latex"),
    [
        ("<b>&_%", r"\<b\>\&\_%", r"\textless{}b\textgreater{}\&\_\%"),
        ("a|b", r"a\|b", r"a\textbar{}b"),
        ("$x$", r"\$x\$", r"\$x\$"),
        ("[a](http://b)", r"\[a\](http\://b)", "{[}a{]}(http://b)"),
        ("a\nb", r"a\\nb", r"a\textbackslash{}nb"),
        ("a--b-c", "a--b-c", "a-{}-b-c"),
        ("猫 λé", "猫 λé", r"\ifdefined\Umathcode{猫}\else{(U+732B)}\fi{} $\lambda$é"),
    ],
)
def test_escapes(name, markdown, latex):
    assert (markdown_text(name), latex_text(name)) == (markdown, latex)
    assert f"### {markdown}, 5-way 5-shot, epsilon" in as_markdown(named(name))
    assert f"\n{latex} (1) & worst" in as_latex(named(name))


@pytest.mark.parametrize(
    "name", [*AWKWARD, "", "\\|", "猫\u202e\udc80", "".join(map(chr, range(256)))], ids=lambda name: ascii(name[:9])
)
def test_no_name_breaks_a_table_or_reaches_the_terminal_as_a_command(name):
    rows = named(name)
    for render in FORMATS:
        assert render(rows).replace("\n", "").isprintable()
    for block in as_markdown(rows).strip().split("\n\n"):
        assert len({re.sub(r"\\.", "", line).count("|") for line in block.split("\n")}) == 1
    assert [len(line) for line in csv.reader(io.StringIO(as_csv(rows)))] == [31] * (len(rows) + 1)


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1+1"])
def test_csv_disarms_formulas_and_leaves_negative_numbers(name):
    row = list(csv.DictReader(io.StringIO(as_csv(named(name))), quoting=csv.QUOTE_NONNUMERIC))[1]
    assert row["model"] == row["dataset"] == f"'{name}"
    assert (row["clean"], row["robust"], row["robust_difference"]) == (0.75, 0.45, -0.3)
    assert row["f_beta"] == pytest.approx(1.25 * 0.75 * 0.45 / (0.25 * 0.75 + 0.45), abs=1e-6)
    assert 0 < row["clean_low"] < 0.75 < row["clean_high"] < 1
    assert -1 < row["robust_difference_low"] < -0.3 < row["robust_difference_high"] < 0
    assert row["notes"].startswith("WARNING (class_overlap)")


def test_the_terminal_shows_names_as_they_are_and_differences_with_their_sign():
    assert re.search(r"\n<b>&_% \(1\) +worst .* -30\.00 \(-\S+ to -\S+\)", as_terminal(named("<b>&_%")))
    assert "+30.00 (+" in as_terminal(compared(result("a"), result("b", robust={EPSILON: CLEAN})))


@pytest.mark.parametrize("name", ["007", "1e3", "1.50", "1,000", "nan", "True"])
def test_a_name_that_looks_like_a_number_stays_as_it_is(name):
    content = result(name, dataset(name))
    assert f"\n{name}  " in as_terminal(compared(content)) and f"\n| {name} " in as_markdown(compared(content))
    assert f"\n{name}  " in format_result(content)


def test_latex_sets_every_minus_of_a_difference_as_a_minus():
    assert re.search(r"\$-\$30\.00 \(\$-\$\S+ to \$-\$\S+\)", as_latex(named("a")))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    body = "".join(as_latex(named(name)) for name in AWKWARD) + as_latex(
        compared(result("a", dataset("cub")), papers=True)
    )
    body += as_latex(named("猫 кот 🐈 e\u0301")) + latex_text(
        " ".join(map(chr, [*range(0x400), *range(0x2010, 0x2270)]))
    )
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "tables.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="utf-8")
    run = subprocess.run(["pdflatex", "-interaction=nonstopmode", "tables.tex"], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0, run.stdout
