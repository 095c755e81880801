"""Seeds make one row, and its intervals hold the true value as often as they claim."""

import csv

import numpy as np
import pytest
from reports.built_results import EPSILON, ROBUST, compared, dataset, result, run
from scipy import special, stats

from tfadvmeta.reports.compare.layout import format_comparison, lay_out

MANY = {"ways": 1000, "queries": 1000}  # so many answers that a steady episode has next to no interval


def steady(name, levels, seeds=None, **settings):
    """Runs that score the same on every episode, so that only training varies."""
    return [
        run(name, seed, clean=[level] * 50, robust={EPSILON: [level / 2] * 50}, **MANY | settings)
        for seed, level in zip(seeds or range(len(levels)), levels, strict=True)
    ]


def sides(figure):
    return figure["low"], figure["high"]


def test_seeds_make_one_row_with_students_interval():
    levels = [0.50, 0.53, 0.54]
    (row,) = compared(*steady("a", levels))
    assert (row.seeds, row.clean["accuracy"]) == (3, pytest.approx(np.mean(levels)))
    assert (row.clean_deviation, row.robust_deviation) == pytest.approx((stats.tstd(levels), stats.tstd(levels) / 2))
    assert sides(row.clean) == pytest.approx(stats.ttest_1samp(levels, 0).confidence_interval(), abs=1e-5)


def test_equal_seeds_are_paired_and_others_bring_their_own_intervals():
    firsts, others = [0.50, 0.53, 0.54], [0.52, 0.56, 0.55]
    paired = compared(*steady("a", firsts), *reversed(steady("b", others)))[1].clean_difference
    assert sides(paired) == pytest.approx(stats.ttest_rel(others, firsts).confidence_interval(), abs=1e-5)
    apart = compared(*steady("a", firsts), *steady("b", others, [3, 4, 5]))[1].clean_difference
    assert apart["ci95"] == pytest.approx(stats.t.ppf(0.975, 2) * np.hypot(*stats.sem([firsts, others], 1)), abs=1e-5)


def test_shared_episodes_do_not_average_out():
    (one,), (five,) = compared(run("a", 0)), compared(*(run("a", seed) for seed in range(5)))
    assert sides(five.clean) == pytest.approx(sides(one.clean))


def test_a_lucky_run_is_lucky_on_every_data_set():
    def on(names, method, levels):
        return [
            run(method, seed, *(dataset(name, clean=[level] * 50, robust={}, **MANY) for name in names))
            for seed, level in enumerate(levels)
        ]

    *_, alone, _, average = compared(*on("wxyz", "a", [0.5, 0.53, 0.54]), *on("wxyz", "b", [0.56, 0.52, 0.55]))
    assert (alone.dataset, average.dataset) == ("z", None)
    assert sides(average.clean) == pytest.approx(sides(alone.clean), abs=1e-5)
    assert sides(average.clean_difference) == pytest.approx(sides(alone.clean_difference), abs=1e-5)


def simulate(random, seeds, luck, shared_luck=0.0, episodes=30):
    """Returns the rows of two methods, whose true accuracies are 0.5 and 0.54.

    On the probit scale, a run, an episode, and a method's way with that episode each add normal noise.
    """
    hardness, of_seed = random.normal(0, 0.2, episodes), random.normal(0, shared_luck, 10)
    results = []
    for name, truth, own_seeds, own_luck in zip("ab", (0.5, 0.54), seeds, luck, strict=True):
        centre = special.ndtri(truth) * np.sqrt(1 + 0.2**2 + 0.08**2 + own_luck**2 + shared_luck**2)
        scores = centre + hardness + random.normal(0, 0.08, episodes)
        for seed in own_seeds:
            right = random.binomial(75, special.ndtr(scores + of_seed[seed] + random.normal(0, own_luck)))
            results.append(run(name, seed, clean=right / 75, robust={}, queries=15))
    return compared(*results)


@pytest.mark.parametrize(
    ("seeds", "luck", "shared_luck"),
    [
        (([0, 1, 2], [0, 1, 2]), (0.1, 0.1), 0.0),
        (([0, 1, 2], [0, 1, 2]), (0.03, 0.03), 0.1),
        (([0, 1], [0, 1]), (0.0, 0.2), 0.0),
        (([0, 1], [2, 3, 4, 5]), (0.2, 0.02), 0.0),
        (([0, 1, 2, 3, 4], [0, 1, 2, 3, 4]), (0.0, 0.0), 0.0),
    ],
)
def test_the_intervals_cover_the_methods_true_accuracy_and_difference(seeds, luck, shared_luck):
    random, trials = np.random.default_rng(0), 200
    others = [simulate(random, seeds, luck, shared_luck)[1] for _ in range(trials)]
    for name, truth in [("clean", 0.54), ("clean_difference", 0.04)]:
        low, high = np.transpose([sides(getattr(row, name)) for row in others])
        assert ((low <= truth) & (truth <= high)).sum() >= stats.binom.ppf(0.01, trials, 0.95)
        # They are no wider than twice Student's interval with the fewest seeds.
        spread = np.std([getattr(row, name)["accuracy"] for row in others])
        assert np.mean(high - low) / 2 < 2 * stats.t.ppf(0.975, len(seeds[0]) - 1) * spread


def test_one_seed_a_row_is_said_to_compare_models():
    said = "between models, not between methods"
    assert said in lay_out(compared(run("a", 0), run("b", 0), run("b", 1)))[1][0]
    assert said not in lay_out(compared(*steady("a", [0.5, 0.6]), *steady("b", [0.5, 0.6])))[1][0]


def test_a_run_counts_once():
    first, second = steady("a", [0.5, 0.6])
    earlier, relabelled = steady("a", [0.1, 0.6], [0, 7])
    earlier["model"] |= {"fingerprint": "other", "step": 5}
    relabelled["model"]["fingerprint"] = second["model"]["fingerprint"]
    other_episodes = steady("a", [0.9], queries=3)[0]
    row, apart = compared(other_episodes, first, first, second, relabelled, earlier)
    assert (row.seeds, row.clean["accuracy"]) == (2, pytest.approx(0.55))
    assert row.notes == ("Seeds 1 and 7 of a (0.json) have the same weights, which count once.",)
    assert (apart.model, apart.seeds, apart.clean["accuracy"]) == ("a (5.json)", 1, pytest.approx(0.1))


def test_only_a_recipe_and_its_head_make_a_method():
    headed = run("a", 1)
    headed["model"]["head"] = "ridge"
    rows = compared(
        run("a", 0), run("a", 2, recipe="other"), headed, result("old"), result("old"), run("renamed", 3, recipe="a")
    )
    assert [(row.model, row.seeds) for row in rows] == [
        ("a (0.json)", 2),
        ("a (1.json)", 1),
        ("a with the ridge head", 1),
        ("old (3.json)", 1),
        ("old (4.json)", 1),
    ]
    assert "The runs of a (0.json) are a, renamed" in rows[0].notes[0]


def test_a_method_that_was_trained_for_each_data_set_has_one_row():
    runs = [run(name, seed, dataset(data), recipe=name + data) for data in "xy" for name in "ab" for seed in (0, 1)]
    (table,), notes = lay_out(compared(*runs), "summary")
    assert [line[:2] for line in table.rows] == [["a", "2"], ["b", "2"]] and all(map(all, table.rows))
    assert "different training runs" in notes[1]


def test_a_row_that_met_two_attacks_is_not_said_to_have_met_one():
    (table,), notes = lay_out(compared(run("a", 0), run("a", 0, attack="pgd")), "summary")
    assert len(table.rows) == 1 and "Only pgd was run for the figures under pgd." in notes[1]


def test_one_doubted_seed_leaves_its_row_in_doubt_and_unranked():
    doubted = run("a", 1, warnings=["no_gradients"])
    doubted["datasets"][0]["robust"][0]["verdict"] = "not established"
    low = [run(name, 0, robust={EPSILON: [level] * 4}) for name, level in [("b", 0.2), ("c", 0.1)]]
    rows = compared(run("a", 0), doubted, *low)
    (table,), notes = lay_out(rows, "summary")
    assert (table.rows[0][-1], table.bold) == ("not established", {(1, 3)})
    assert "WARNING (no_gradients) on birds, seed 1:" in notes[1]
    assert (rows[1].robust_difference, rows[2].baseline) == (None, "b")


@pytest.mark.parametrize(
    "change",
    [
        {"robust": {4 / 255: (0.9,) * 4}},
        {"attack": "fgsm"},
        {"attack_steps": 3},
        {"square_queries": 1},
        {"paper": "mdat"},
        {"norm": "l2"},
        {"target": "support"},
        {"ways": 2},
        {"shots": 20},
        {"split": "val"},
        {"image_size": 84},
        {"data_fingerprint": "other"},
        {"note": "5 of 50 classes"},
        {"warnings": ["class_overlap"]},
        {"warnings": ["collapsed"]},
    ],
    ids=str,
)
def test_what_does_not_compare_is_not_ranked(change):
    easy = result("easy", **{"robust": {EPSILON: (0.9,) * 4}} | change)
    (table,), _ = lay_out(compared(easy, result("a"), result("b", robust={EPSILON: np.add(ROBUST, 0.1)})), "summary")
    assert [table.rows[row][column] for row, column in table.bold] == ["55.00"]
    headings = list(zip(*table.groups, table.header, strict=True))
    assert len(set(headings)) == len(headings)


def test_every_format_marks_the_best():
    rows = compared(*steady("a", [0.5, 0.6]), *steady("b", [0.7, 0.74]))
    texts = {name: format_comparison(rows, name, "summary") for name in ("terminal", "markdown", "latex", "csv")}
    assert " *72.00 ± 2.83" in texts["terminal"] and " 55.00 ± 7.07" in texts["terminal"]
    assert " **72.00 ± 2.83** |" in texts["markdown"] and "Worst, ε = 8/255 |" in texts["markdown"]
    assert r"\textbf{\boldmath 72.00 $\pm$ 2.83}" in texts["latex"] and r"$\varepsilon$ = 8/255" in texts["latex"]
    _, first, other = csv.reader(texts["csv"].splitlines())
    assert (first[1:6], other[1:6]) == (["a", "2", "0.55", "0.070711", "0"], ["b", "2", "0.72", "0.028284", "1"])


def test_a_wide_summary_goes_on_below_in_the_terminal():
    names = [f"data set {number}" for number in range(8)]
    text = format_comparison(compared(result("a", *map(dataset, names))), "terminal", "summary")
    assert max(map(len, text.splitlines())) <= 120 and text.count("Method") > 1
    assert all(text.count(name) == 2 for name in names) and text.count("45.00") == 9
