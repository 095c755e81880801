"""How often the intervals over episodes and over images hold a known truth. test_intervals.py does that for folders.

`pytest -s -m slow tests/evaluation/test_interval_coverage.py` prints the manual's table.
"""

import numpy as np
import pytest
from scipy import special, stats

from tfadvmeta.evaluation.config import EvaluateConfig
from tfadvmeta.evaluation.statistics import intervals
from tfadvmeta.evaluation.statistics.metrics import ci95

# The log-odds of a right answer: their mean, and their deviations between episodes and between an episode's classes.
# The last two are like attacks on the support set, under which whole episodes fall.
MODELS = [(centre, 0.3, 0.8) for centre in (-8, -6, -4, -2, 0, 1, 3, 5, 8)] + [(-4, 1, 1), (0, 1.5, 1.5)]


def episodes_of(model, shape, random):
    """Returns the accuracies of 5-way episodes of 15 queries a class, for a model and for a slightly better one."""
    centre, of_episodes, of_classes = model
    odds = centre + of_episodes * random.normal(size=(*shape, 1)) + of_classes * random.normal(size=(*shape, 5))
    chances = special.expit([odds, odds + random.normal(0.2, 0.3, odds.shape)])
    # They meet the same queries, so they differ only on as many as their chances do.
    worse, better = chances.min(0), chances.max(0)
    both = random.binomial(15, worse)
    one = random.binomial(15 - both, (better - worse) / (1 - worse))
    return (both + one * (chances == better)).mean(-1) / 15


def true_accuracies(model):
    normal = stats.norm.ppf((np.arange(20000) + 0.5) / 20000)
    centre, spread = model[0], np.hypot(*model[1:])
    return [
        special.expit(centre + gain + np.hypot(spread, noise) * normal).mean() for gain, noise in [(0, 0), (0.2, 0.3)]
    ]


def share_holding(truth, figures, least=0):
    assert all(least <= figure["low"] <= figure["accuracy"] <= figure["high"] <= 1 for figure in figures)
    return np.mean([figure["low"] <= truth <= figure["high"] for figure in figures])


def episode_coverage(models, episodes, runs):
    """Returns [model][accuracy, difference, average of two models, average of five runs, the papers' interval]."""
    random, rows, earlier = np.random.default_rng(episodes), [], None
    for model in models:
        (first, second), (truth, other_truth) = episodes_of(model, (runs, episodes), random), true_accuracies(model)
        figures = [intervals.over_episodes(values, 5, 15) for values in first]
        gains = [intervals.over_episodes(values, 5, 15, difference=True) for values in second - first]
        earlier_truth, earlier_figures = earlier or (truth, figures[::-1])
        pairs = [*map(intervals.mean_over_datasets, zip(figures, earlier_figures, strict=True))]
        fives = [intervals.mean_over_datasets([figures[k] for k in random.choice(runs, 5)]) for _ in range(runs)]
        rows.append(
            [
                share_holding(truth, figures),
                share_holding(other_truth - truth, gains, least=-1),
                share_holding((truth + earlier_truth) / 2, pairs),
                share_holding(truth, fives),
                np.mean([abs(values.mean() - truth) <= ci95(values) for values in first]),
            ]
        )
        earlier = truth, figures
    return np.array(rows)


def test_two_episodes_cover_where_the_papers_interval_does_not():
    covered = episode_coverage([MODELS[1], MODELS[4], MODELS[7]], 2, runs=400)
    assert covered[:, :4].min() >= 0.94 and covered[:, 4].max() < 0.75


@pytest.mark.slow
@pytest.mark.parametrize("episodes", [2, 4, 10, 20, 100, 120, 600])
def test_episodes_cover_at_every_default_size(episodes):
    runs = 1000 if episodes < 600 else 500
    covered = episode_coverage(MODELS, episodes, runs)
    print(episodes, "episodes: mean", covered.mean(0).round(3), "least", covered.min(0).round(3))
    assert covered[:, :4].mean(0).min() >= 0.945
    assert covered[:, :4].min() >= 0.95 - 3.5 * np.sqrt(0.95 * 0.05 / runs)


@pytest.mark.parametrize("episodes", [100, 120, 600])
@pytest.mark.parametrize("centre", [-2, -1, 0, 1, 2])
def test_many_episodes_agree_with_the_papers_to_a_tenth_of_a_point(episodes, centre):
    values = episodes_of((centre, 0.3, 0.8), (episodes,), np.random.default_rng(0))[0]
    found, side = intervals.over_episodes(values, 5, 15), ci95(values)
    assert (found["low"], found["high"]) == pytest.approx((values.mean() - side, values.mean() + side), abs=0.001)
    assert (found["high"] - found["low"]) / 2 == pytest.approx(side, abs=0.0005)


@pytest.mark.parametrize("images", [10, 40, 50, 200, 1000])
def test_images_cover_whatever_the_true_accuracy(images):
    """The coverage is summed over every possible outcome, so this is exact."""
    counts, truths = np.arange(images + 1), np.linspace(0, 1, 1001)[:, None]
    figures = [intervals.over_images(counts[1:] <= right) for right in counts]
    lows, highs = np.array([[figure["low"], figure["high"]] for figure in figures]).T
    assert (lows.min(), highs.max()) == (0, 1)
    assert (stats.binom.pmf(counts, images, truths) * ((lows <= truths) & (truths <= highs))).sum(1).min() >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize("images", [10, 40, 50, 200, 1000])
def test_corruptions_and_paired_images_cover(images):
    random, runs, versions, differences = np.random.default_rng(images), 1000, [], []
    for shape in [(0.02, 2), (0.3, 0.3), (5, 5), (2, 0.1)]:
        values = random.binomial(75, random.beta(*shape, (runs, images))) / 75
        versions.append(share_holding(shape[0] / sum(shape), [*map(intervals.over_images, values)]))
    for gain, loss in [(0.002, 0), (0.02, 0), (0.15, 0), (0.1, 0.05), (0.3, 0.3), (0.6, 0), (0.9, 0.05), (0.99, 0)]:
        values = random.choice([1, -1, 0], (runs, images), p=[gain, loss, 1 - gain - loss])
        figures = [intervals.over_images(row, difference=True) for row in values]
        differences.append(share_holding(gain - loss, figures, least=-1))
    print(images, "images: corruptions", np.round(versions, 3), "differences", np.round(differences, 3))
    assert min(versions + differences) >= 0.93 and np.mean(differences) >= 0.945


def test_no_default_has_so_few_episodes_that_the_interval_says_nothing():
    assert EvaluateConfig(attack="autoattack").episode_count(84) == 4
    assert EvaluateConfig(attack="autoattack").episode_count(32) == 10
