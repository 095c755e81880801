import math

import pytest
from reports.built_results import CLEAN, EPSILON, ROBUST, compared, dataset, fingerprint, result
from scipy import stats

from tfadvmeta.reports.compare.layout import lay_out

BETTER = (0.6, 0.6, 0.4, 0.8)  # than ROBUST by 0.1, 0.2, 0.1, 0.2


def test_a_difference_has_the_interval_of_a_paired_test():
    better, worse = BETTER * 10, ROBUST * 10
    size = {"clean": CLEAN * 10, "ways": 50}  # so many answers that the allowance for unseen ones is small
    first, other = compared(result("a", robust={EPSILON: worse}, **size), result("b", robust={EPSILON: better}, **size))
    low, high = stats.ttest_rel(better, worse).confidence_interval()
    assert first.robust_difference is None
    assert other.robust_difference == pytest.approx(
        {"accuracy": 0.15, "ci95": high - 0.15, "low": low, "high": high}, abs=5e-5
    )
    assert other.clean_difference["accuracy"] == 0 < other.clean_difference["high"] < 0.002
    assert other.notes == ()


def test_every_result_is_set_against_the_first():
    rows = compared(result("a", robust={EPSILON: BETTER}), result("b"), result("c"))
    assert [row.robust_difference["accuracy"] for row in rows[1:]] == pytest.approx([-0.15, -0.15])


def test_a_shorter_result_is_paired_as_far_as_it_goes():
    other = compared(result("a"), result("b", clean=CLEAN[:1], robust={EPSILON: BETTER[:1]}))[1]
    assert other.robust_difference == {"accuracy": pytest.approx(0.1), "ci95": None, "low": None, "high": None}
    assert "first 1 episode," in other.notes[0]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"seed": 1}, "--seed is 1 here and 0 there"),
        ({"ways": 3}, "--ways is 3"),
        ({"shots": 1}, "--shots is 1"),
        ({"queries": 9}, "--queries is 9"),
        ({"split": "val", "data_fingerprint": "other"}, "with a: --split is val"),
        ({"image_size": 84, "data_fingerprint": "other"}, "with a: --image_size is 84"),
        ({"data_fingerprint": "other"}, "images or classes differ"),
        ({"name": "cars"}, "lacks --dataset=cars"),
    ],
)
def test_other_episodes_are_not_paired(change, said):
    rows = compared(result("a"), result("b", dataset(**change)))
    (other,) = (row for row in rows if row.model == "b")
    assert (other.clean_difference, other.robust_difference) == (None, None)
    assert said in other.notes[0]
    assert ["not paired"] * 2 in [line[-2:] for table in lay_out(rows)[0] for line in table.rows]


@pytest.mark.parametrize(
    "odd", [{"seed": 1}, {"shots": 1}, {"attack": "pgd"}, {"robust": {0.01: ROBUST}}, {"name": "x"}]
)
def test_an_odd_first_result_does_not_stop_the_others_being_paired(odd):
    last = compared(result("odd", dataset(**odd)), result("a"), result("b", robust={EPSILON: BETTER}))[-1]
    assert (last.model, last.baseline, last.notes) == ("b", "a", ())
    assert last.robust_difference["accuracy"] == pytest.approx(0.15)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"attack": "pgd"}, "--attack is pgd here and worst there"),
        ({"norm": "l2"}, "--norm is l2"),
        ({"target": "support"}, "--target is support"),
        ({"attack_steps": 7}, "--attack_steps is 7 here and unset there"),
        ({"paper": "mdat"}, "--protocol is mdat"),
        ({"robust": {4 / 255: BETTER}}, "lacks --epsilon=4/255"),
    ],
)
def test_another_threat_pairs_only_clean_accuracy(change, said):
    other = compared(result("a"), result("b", **change))[1]
    assert other.clean_difference["accuracy"] == 0
    assert other.robust_difference is None
    assert said in other.notes[0]


def test_epsilons_are_matched_by_value_and_data_by_content():
    first = result("a", robust={4 / 255: CLEAN, EPSILON: ROBUST})
    moved = dataset("moved", robust={0.03137254902: BETTER}, data_fingerprint=fingerprint("birds"))
    assert compared(first, result("b", moved))[-1].robust_difference["accuracy"] == pytest.approx(0.15)


def test_equal_names_are_told_apart():
    assert [row.model for row in compared(result("run"), result("run"))] == ["run (0.json)", "run (1.json)"]
    twins = result("a", dataset("test", data_fingerprint="x"), dataset("test", data_fingerprint="y"))
    assert [row.dataset for row in compared(twins)] == ["test #1", "test #2", None]


def test_the_summary_averages_only_complete_rows():
    flat = {"clean": (0.5,) * 4, "robust": {EPSILON: (0.1,) * 4}}
    rows = compared(
        result("a", dataset(), dataset("cars", **flat)),
        result("b", dataset("cars", **flat), dataset(robust={EPSILON: BETTER})),
        result("c"),
    )
    table = lay_out(rows)[0][0]
    assert table.groups == [["", "birds", "birds", "Cars", "Cars", "Average", "Average"]]
    assert table.rows == [
        ["a", "75.00", "45.00", "50.00", "10.00", "62.50", "27.50"],
        ["b", "75.00", "60.00", "50.00", "10.00", "62.50", "35.00"],
        ["c", "75.00", "45.00", "", "", "", ""],
    ]
    parts = [row.robust_difference for row in rows if row.model == "b" and row.dataset]
    width = math.hypot(*(part["high"] - part["accuracy"] for part in parts)) / 2
    assert (rows[-1].robust_difference["accuracy"], rows[-1].robust_difference["high"]) == pytest.approx(
        (0.075, 0.075 + width)
    )


def test_caveats_travel_with_their_figures():
    doubtful = result("b", warnings=["gradient_masking"], note="5 of 50 classes", attack="fgsm")
    tables, notes = lay_out(compared(doubtful))
    assert tables[0].rows[0][0] == "b (1, 2, 3)"
    assert notes[0] == "Accuracy is in %, with its 95% interval over episodes in brackets."
    assert notes[1].startswith("(1) WARNING (gradient_masking)")
    assert "5 of 50 classes" in notes[2]
    assert "Only fgsm was run" in notes[3]


def test_a_result_without_an_attack_has_no_robust_columns():
    tables, _ = lay_out(compared(*(result(name, robust={}, attack="none") for name in "ab")))
    assert [table.header for table in tables] == [
        ["Method", "Clean"],
        ["model", "attack", "episodes", "clean", "against", "clean diff"],
    ]
    # Student's 3.18² / (40 + 3.18²): equal answers on 40 queries do not make two models equal.
    assert tables[1].rows[1][-1] == "0.00 (-20.20 to +20.20)"
