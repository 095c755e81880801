import re

import numpy as np
import pytest
from reports.built_results import ROBUST, compared, dataset, result

from tfadvmeta.data.benchmarks.registry import BENCHMARKS
from tfadvmeta.evaluation.statistics.metrics import f_beta
from tfadvmeta.reports.compare.layout import lay_out
from tfadvmeta.reports.compare.papers import published_figures

PUBLISHED = list(published_figures())


def printed(shared, paper, table):
    """The rows of figures under a table's caption."""
    text = (shared / "papers" / paper).read_text(encoding="utf-8")
    body = re.split(r"\nTable \d+[.:]", re.split(rf"\nTable {table}[.:]", text)[1])[0]
    rows = []
    for line in body.splitlines():
        cells = [cell.split() for cell in line.split("\t") if re.fullmatch(r"(\d+\.\d\d ?)+", cell)]
        # The text of one table holds five rows in one line, column by column.
        rows += [list(map(float, row)) for row in zip(*cells, strict=True) if len(row) > 1]
    return rows


def ours(table, paper):
    methods = {}
    for figure in PUBLISHED:
        if figure.source.startswith(f"Table {table} ") and f"({paper}):" in figure.source:
            methods.setdefault(figure.method, []).append(figure)
    return list(methods.values())


@pytest.mark.parametrize("table", [2, 3, 4, 5])
def test_mdat_tables_match_the_paper(shared, table):
    rows = [[figures[0].clean, *(figure.robust for figure in figures)] for figures in ours(table, "MDAT")]
    assert rows == [[row[0], *row[1::2]] for row in printed(shared, "mdat.txt", table)]


UNSEEN = ["mini_imagenet", "tiered_imagenet", "cub", "flower", "cars"]
PARTS = ["one encoder, no cosine term", "one encoder", "no cosine term", "class-wise attack"]
FIRST_ORDER = ["MAVRL, FOMAML, 3-step training", "MAVRL, FOMAML, 7-step training"]
# Each table's columns, with None for an average, and the labels of its rows.
SUPPLEMENT = {
    6: ([*UNSEEN, None, "cifar_fs"], [*(f"MAVRL, {part}" for part in PARTS), "MAVRL"]),
    7: ([*UNSEEN, None, "cifar_fs"], ["R-MAML", "MAVRL, Ours-MAML", "MAVRL"]),
    8: (
        UNSEEN,
        [
            *("MAVRL, MAML(θ), 3-step training", FIRST_ORDER[0], "MAVRL, 3-step training", "AQ, 3-step training"),
            *("MAVRL, MAML(θ), 7-step training", FIRST_ORDER[1], "MAVRL", "AQ"),
        ],
    ),
    9: ([*UNSEEN, None], ["MAVRL, KL consistency", "MAVRL, contrastive consistency", "MAVRL"]),
    10: (
        ["cifar_fs", "mini_imagenet", "cub", "flower", "cars", None],
        ["AQ, trained on tiered_imagenet", "MAVRL, trained on tiered_imagenet"],
    ),
    11: (["eurosat", "isic", "crop_disease", None], ["AQ", "MAVRL"]),
    12: (["cifar_fs", "mini_imagenet", "tiered_imagenet", "cub", "cars"], [*np.repeat(FIRST_ORDER, 3)]),
}


def test_every_few_shot_figure_of_the_supplement_is_there_and_no_other(shared):
    expected = set()
    for table, (datasets, labels) in SUPPLEMENT.items():
        attacks = [("PGD-20", 8 / 255), ("PGD-40", 8 / 255), ("PGD-20, radius 300, step size 8/2550", 1)]
        lines = [line[-2 * len(datasets) :] for line in printed(shared, "mavrl_supplement.txt", table)]
        for number, (label, line) in enumerate(zip(labels, lines, strict=True)):
            attack = attacks[number % 3 if table == 12 else 0]
            cells = zip(datasets, line[::2], line[1::2], strict=True)
            expected |= {(label, name, *attack, clean, robust) for name, clean, robust in cells if name}
    assert {figure[:6] for figure in PUBLISHED if figure.paper == "MAVRL" and figure.shots} == expected


def test_the_ablations_rows_give_the_f_scores_that_the_paper_prints():
    scores = [[f_beta(figure.clean, figure.robust) for figure in row] for row in ours(6, "MDAT")]
    assert np.array(scores) == pytest.approx(np.array([[64.08, 60.24, 57.22], [65.29, 60.48, 56.16]]), abs=0.01)


def test_a_label_names_one_figure():
    keys = [(figure.method, figure.dataset, figure.attack, figure.epsilon, figure.shots) for figure in PUBLISHED]
    assert len(set(keys)) == len(keys)


def test_the_whole_class_and_fine_tuning_tables_match_the_paper(shared):
    rows = [[figures[0].clean, *(figure.robust for figure in figures)] for figures in ours(1, "MDAT")]
    assert rows == [[row[0], *row[1::2]] for row in printed(shared, "mdat.txt", 1)[:2]]
    rows = [
        [value for pgd, auto in zip(row[::2], row[1::2], strict=True) for value in (pgd.clean, pgd.robust, auto.robust)]
        for row in ours(13, "MAVRL")
    ]
    assert rows == printed(shared, "mavrl_supplement.txt", 13)
    text = (shared / "papers" / "mavrl_supplement.txt").read_text(encoding="utf-8").partition("\nTable 14:")[2]
    found = re.findall(r"\t(ACL|ROCL|MAVRL)[^\t]*\t(\d\d\.\d\d)", text)
    assert {(row.method.upper(), f"{row.clean:.2f}") for (row,) in ours(14, "MAVRL")} == set(found)


def test_every_figure_belongs_to_a_benchmark():
    by_class = {name for name, known in BENCHMARKS.items() if known.splits}
    by_image = {name for name, known in BENCHMARKS.items() if known.split_sizes}
    assert {figure.dataset for figure in PUBLISHED if figure.shots} <= by_class
    assert {figure.dataset for figure in PUBLISHED if not figure.shots} <= by_image


def test_an_ordinary_classifier_and_a_few_shot_model_each_meet_their_own_tables():
    for shots, table in [(0, "Table 13"), (5, "Table 7")]:
        rows = compared(result("a", dataset("cub", shots=shots)), papers=True)
        assert table in rows[1].notes[0] and all(("Table 13" in row.notes[0]) == (not shots) for row in rows[1:])
    (table,), _ = lay_out(compared(result("a", dataset("cifar10_c", shots=0, robust={})), papers=True))
    assert table.rows[-1] == ["paper: MAVRL (1)", "none", "", "67.90"]


def test_a_papers_row_is_marked_and_never_paired():
    results = [result(name, dataset("fc100", robust={0.007: ROBUST})) for name in "ab"]
    (table,), notes = lay_out(compared(*results, papers=True), "details")
    assert ["paper: MDAT (1)", "FGSM", "", "55.12", "30.92", "47.66", "", "", ""] in table.rows
    assert all(words in notes[1] for words in ("not measured here", "Table 4", "DN4", "FGSM", "32 px"))


def test_a_papers_figure_keeps_its_own_epsilon():
    tables, _ = lay_out(compared(result("a", dataset("fc100")), papers=True))
    assert [(table.title, len(table.rows)) for table in tables] == [
        ("fc100, 5-way 5-shot, epsilon 0.01", 10),
        ("fc100, 5-way 5-shot, epsilon 8/255", 1),
    ]


def test_the_large_radius_is_shown_only_beside_one():
    for epsilon, expected in [(1, 1), (4 / 255, 8 / 255)]:
        rows = compared(result("a", dataset("cifar_fs", robust={epsilon: ROBUST})), papers=True)
        assert [*{row.epsilon for row in rows[1:]}] == pytest.approx([expected])


def test_a_papers_average_is_over_the_data_sets_shown():
    names = ("mini_imagenet", "tiered_imagenet", "cub", "flower", "cars")
    tables, _ = lay_out(compared(result("a", *map(dataset, names)), papers=True))
    (table,) = (table for table in tables if "PGD-20, ε = 8/255" in table.header)
    (mavrl,) = (row for row in table.rows if row[0].startswith("paper: MAVRL ("))
    assert not table.bold
    assert mavrl[-2:] == ["50.12", "28.20"]  # the paper prints 50.32, which its own five figures do not give


def test_data_without_published_figures_is_said_to_have_none():
    assert "no figures for birds" in compared(result(), papers=True)[0].notes[0]
