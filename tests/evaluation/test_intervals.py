"""Intervals against SciPy's, and their coverage on simulated folders whose true accuracy is known.

`pytest -s -m slow tests/evaluation/test_intervals.py` prints the manual's table.
"""

import numpy as np
import pytest
from scipy import stats

from tfadvmeta.evaluation.statistics.intervals import over_images, over_reused_images
from tfadvmeta.evaluation.statistics.metrics import ci95


class World:
    """Classes are clouds in 8 dimensions, with a tenth of outliers. Two nearest-mean models see 8 and 5 of them."""

    def __init__(self, classes, ways, shots, spread):
        self.random = np.random.default_rng(0)
        self.centres, self.ways, self.shots, self.spread = self.random.normal(size=(classes, 8)), ways, shots, spread

    def images(self, labels):
        scale = self.spread * np.where(self.random.random((*labels.shape, 1)) < 0.1, 2.5, 1)
        return self.centres[labels] + scale * self.random.normal(size=(*labels.shape, 8))

    def classes(self, episodes):
        return self.random.random((episodes, len(self.centres))).argsort(1)[:, : self.ways]

    def marks(self, images):
        """From [episode][way][support, then queries]: the first model's, and its lead over the second."""
        means, queries = images[:, :, : self.shots].mean(2), images[:, :, self.shots :]
        gaps = np.square(queries[..., None, :] - means[:, None, None])
        first, second = (gaps[..., :seen].sum(-1).argmin(-1) == np.arange(self.ways)[:, None] for seen in (8, 5))
        return first.reshape(len(images), -1), (first.astype(int) - second).reshape(len(images), -1)

    def truth(self):
        """On new images for every episode."""
        return [
            marks.mean() for marks in self.marks(self.images(self.classes(20000)[..., None].repeat(self.shots + 2, 2)))
        ]

    def folder(self, sizes, queries, episodes):
        sizes, classes = np.array(sizes), self.classes(episodes)
        labels = np.arange(len(sizes)).repeat(sizes)
        lots = self.random.random((*classes.shape, sizes.max())) + (np.arange(sizes.max()) >= sizes[classes, None])
        rows = lots.argsort(-1)[..., : self.shots + queries] + (sizes.cumsum() - sizes)[classes, None]
        support, asked = (part.reshape(episodes, -1) for part in np.split(rows, [self.shots], -1))
        return self.marks(self.images(labels)[rows]), {"labels": labels, "support": support, "queries": asked}


def coverage(sizes, ways, shots, queries, episodes, spread, folders):
    """[accuracy, difference][ours, the papers']: the share of intervals that hold the truth, and their width."""
    world = World(len(sizes), ways, shots, spread)
    truth, found = np.array(world.truth()), []
    for _ in range(folders):
        both, draws = world.folder(sizes, queries, episodes)
        found.append([])
        for lead, marks in enumerate(both):
            ours, papers = over_reused_images(marks, draws, difference=bool(lead)), ci95(marks.mean(1))
            mean = ours["accuracy"]
            found[-1].append([[mean, ours["low"], ours["high"]], [mean, mean - papers, mean + papers]])
    (means, lows, highs), truth = np.moveaxis(found, -1, 0), truth[:, None]
    widths = (highs - lows).mean(0) / 2
    return ((lows <= truth) & (truth <= highs)).mean(0), widths / np.quantile(np.abs(means - truth), 0.95, 0)


def test_a_small_folders_interval_covers_the_truth_where_the_papers_does_not():
    covered, width = coverage([4, 8, 12], 3, 2, 2, 100, spread=1.2, folders=200)
    assert covered[:, 0].min() >= 0.94 and covered[:, 1].max() < 0.5
    assert width[0, 0] < 1.6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "shape", "episodes", "widest"),
    [
        ([3, 3], (2, 1, 2), 100, 3),
        ([2, 9, 9], (3, 1, 1), 100, 2.5),
        ([4, 8, 12], (3, 2, 2), 100, 1.6),
        ([4, 8, 12], (3, 2, 2), 10, 1.7),
        ([10] * 5, (5, 5, 5), 100, 1.5),
        ([10] * 5, (5, 1, 9), 100, 1.5),
        ([6] * 20, (5, 3, 3), 100, 1.5),
        ([60] * 10, (5, 5, 15), 100, 1.3),
    ],
)
def test_coverage_from_tiny_folders_to_large(sizes, shape, episodes, widest):
    covered, width = np.mean([coverage(sizes, *shape, episodes, spread, 500) for spread in (0.8, 1.8)], 0)
    print(sizes, shape, episodes, f"covered {covered.round(3).tolist()}, width {width[:, 0].round(2)}")
    assert covered[:, 0].min() >= 0.935 and width[0, 0] < widest


@pytest.mark.slow
@pytest.mark.parametrize("episodes", [2, 4, 10, 20, 120, 600])
def test_a_folders_interval_covers_at_every_default_from_chance_to_nearly_no_errors(episodes):
    folders = 300 if episodes < 100 else 100
    covered = np.array([coverage([20] * 8, 5, 5, 15, episodes, spread, folders)[0][:, 0] for spread in (0.3, 1.2, 9)])
    print(episodes, "episodes: [spread][accuracy, difference]", covered.round(3).tolist())
    assert covered.mean(0).min() >= 0.94 and covered.min() >= 0.95 - 2.5 * np.sqrt(0.95 * 0.05 / folders)


def test_support_images_count_although_no_query_repeats():
    # One of ten support images spoils every episode that it is in, and each query is new.
    random, episodes = np.random.default_rng(0), 2000
    support = random.integers(10, size=(episodes, 1))
    labels = np.zeros(10 + episodes, int)
    draws = {"labels": labels, "support": support, "queries": 10 + np.arange(episodes)[:, None]}
    found = over_reused_images(support > 0, draws)
    assert found["ci95"] == pytest.approx(1.96 * np.sqrt(0.1 * 0.9 / 10), rel=0.15)


def test_episodes_that_share_no_image_get_the_papers_interval():
    random = np.random.default_rng(0)
    marks = random.random((400, 6)) < random.uniform(0.2, 0.8, (400, 1))
    support, queries = np.split(np.arange(400 * 8).reshape(400, 8), [2], 1)
    found = over_reused_images(marks, {"labels": np.arange(400 * 8) % 2, "support": support, "queries": queries})
    assert found["ci95"] == pytest.approx(ci95(marks.mean(1)), rel=0.03)


@pytest.mark.parametrize(("right", "images"), [(20, 20), (0, 7), (13, 40), (500, 1000)])
def test_the_interval_over_images_is_the_exact_binomial_one(right, images):
    low, high = stats.binomtest(right, images).proportion_ci(method="exact")
    found = over_images(np.arange(images) < right)
    assert (found["low"], found["high"]) == pytest.approx((low, high))
    assert found["ci95"] == pytest.approx(max(high - right / images, right / images - low), rel=1e-3)


@pytest.mark.parametrize(("images", "gain", "loss"), [(30, 0.15, 0), (30, 0.2, 0.2), (200, 0.02, 0), (1000, 0.1, 0.05)])
def test_a_paired_difference_over_images_covers_the_truth(images, gain, loss):
    draws = np.random.default_rng(0).choice([1, -1, 0], (1000, images), p=[gain, loss, 1 - gain - loss])
    found = [over_images(values, difference=True) for values in draws]
    assert np.mean([figure["low"] <= gain - loss <= figure["high"] for figure in found]) >= 0.935
