"""Estimates means with their 95% intervals, for each way in which a test's answers depend on one another."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from tfadvmeta.evaluation.config import USUAL_QUERIES, USUAL_WAYS
from tfadvmeta.evaluation.result import Accuracy, DatasetResult, Draws, bounds, is_ordinary

Values = Sequence[float] | np.ndarray
Outcomes = Sequence[Sequence[int]] | np.ndarray  # [episode][query]: 1 if right, or one model's less another's
Z = 1.96
MOST_VERSIONS = 5  # an image's corrupted versions are worth at most so many independent answers


def without_interval(mean: float) -> Accuracy:
    return {"accuracy": mean, "ci95": None, "low": None, "high": None}


def for_result(dataset: DatasetResult, values: Values, *, difference: bool = False) -> Accuracy:
    """Returns the mean of a stored result's `answers`, or of their differences, with the interval that suits it."""
    values, sampling = np.asarray(values, float), dataset["protocol"]["sampling"]
    if values.ndim == 2:
        return over_reused_images(values, dataset["per_query"], difference=difference)
    if is_ordinary(dataset):
        return over_images(values, difference=difference)
    return over_episodes(values, sampling["ways"], sampling["queries"], difference=difference)


def over_episodes(
    values: Values, ways: int = USUAL_WAYS, queries: int = USUAL_QUERIES, *, difference: bool = False
) -> Accuracy:
    """Returns an interval that takes the data set as given. With many episodes it is the few-shot literature's."""
    mean, count = float(np.mean(values)), len(values)
    if count < 2:
        return without_interval(mean)
    return from_variance(mean, float(np.var(values, ddof=1)) / count, count, ways, queries, difference=difference)


def from_variance(
    mean: float, variance: float, episodes: int, ways: int, queries: int, *, difference: bool = False
) -> Accuracy:
    """Returns Korn and Graubard's interval, which is the exact binomial one for the effective number of answers.

    `variance` is that of the mean. Few episodes estimate it badly, so Student's quantile lowers the effective number.
    """
    quantile, answers = float(special.stdtrit(episodes - 1, 0.975)), episodes * ways * queries
    if difference:
        return _symmetric(mean, variance, answers, quantile, episodes * ways, difference)
    effective = min(answers, mean * (1 - mean) / variance) if variance > 0 and 0 < mean < 1 else answers
    low, high = _clopper_pearson(mean, effective * (Z / quantile) ** 2)
    return _allowing_for_unseen(mean, low, high, episodes * ways, difference)


def over_images(values: Values, *, difference: bool = False) -> Accuracy:
    """Returns the interval for independent images. A value is 1 or 0, or the mean over an image's versions."""
    if difference or len(values) < 2:
        return over_episodes(values, 1, 1, difference=difference)
    if np.isin(values, (0, 1)).all():
        mean = float(np.mean(values))
        return between(mean, *_clopper_pearson(mean, len(values)))
    return over_episodes(values, 1, MOST_VERSIONS)


def over_left_out_images(values: Values) -> Accuracy:
    """Returns the interval for images that were each answered by a classifier made from the others.

    Two images that mislead each other's classifier fail together, which can double the variance.
    """
    mean = float(np.mean(values))
    return between(mean, *_clopper_pearson(mean, len(values) / 2)) if len(values) > 1 else without_interval(mean)


def mean_over_datasets(parts: Sequence[Accuracy]) -> Accuracy:
    """Returns the mean of independent estimates. The lower sides of their intervals add in squares, as do the upper."""
    means, ranges = np.array([part["accuracy"] for part in parts]), [*filter(None, map(bounds, parts))]
    mean = float(means.mean())
    if len(ranges) < len(parts):
        return without_interval(mean)
    if len(parts) == 1:
        return between(mean, *ranges[0])
    below, above = np.linalg.norm(np.array(ranges) - means[:, None], axis=0) / len(parts)
    return between(mean, mean - below, mean + above)


def over_reused_images(outcomes: Outcomes, draws: Draws, *, difference: bool = False) -> Accuracy:
    """Returns the interval for episodes that share images. It also holds for other images of the same classes."""
    outcomes = np.asarray(outcomes, float)
    mean, episodes = float(outcomes.mean()), len(outcomes)
    if episodes < 2:
        return without_interval(mean)
    labels = np.asarray(draws["labels"])
    support, queries = np.asarray(draws["support"][:episodes]), np.asarray(draws["queries"][:episodes])
    class_means = np.bincount(labels[queries].ravel(), outcomes.ravel()) / np.bincount(labels[queries].ravel()).clip(1)
    residuals = outcomes - class_means[labels[queries]]
    of_episodes = outcomes.mean(1).var(ddof=1) / episodes
    of_images = _jackknife_variance(residuals, labels, support, queries)
    # The jackknife is noisy where images seldom meet again, so the plainer variance between query images is its floor.
    asked = len(np.unique(queries))
    freedom = max(asked - len(np.unique(labels[queries])), 1)
    of_queries = np.square(np.bincount(queries.ravel(), residuals.ravel()) / outcomes.size).sum() * asked / freedom
    already_counted = min(np.square(residuals / outcomes.size).sum(), of_episodes)
    variance = of_episodes + max(of_images, of_queries - already_counted, 0)
    quantile = float(special.stdtrit(min(episodes - 1, max(freedom, 2)), 0.975))
    groups = min(asked, episodes * len(np.unique(labels[queries[0]])))
    return _symmetric(mean, variance, asked, quantile, groups, difference)


def between(mean: float, low: float, high: float) -> Accuracy:
    return {"accuracy": mean, "ci95": float(max(mean - low, high - mean)), "low": float(low), "high": float(high)}


def _allowing_for_unseen(mean: float, low: float, high: float, groups: int, difference: bool) -> Accuracy:
    """Widens an interval to allow for groups of answers with the opposite outcome, too rare to have been met.

    The queries of one class in one episode share their support images, so their outcomes are correlated.
    """
    least, unseen = -1.0 if difference else 0.0, 1 - 0.05 ** (1 / groups)
    low, high = min(low, mean - unseen * (mean - least)), max(high, mean + unseen * (1 - mean))
    return between(mean, max(low, least), min(high, 1.0))


def _clopper_pearson(mean: float, answers: float) -> tuple[float, float]:
    right, wrong = mean * answers, (1 - mean) * answers
    low = special.betaincinv(right, wrong + 1, 0.025) if right > 0 else 0.0
    return low, special.betaincinv(right + 1, wrong, 0.975) if wrong > 0 else 1.0


def _jackknife_variance(residuals: np.ndarray, labels: np.ndarray, support: np.ndarray, queries: np.ndarray) -> float:
    """Returns the variance that would remain after endless episodes, because the images are a sample.

    Leaving an image out removes its answers as a query and every answer of the episodes that it supports. The shift
    that this gives the mean is a sum over episodes. Its square holds each episode's own noise, which would swamp it
    in a large data set, so only the products of different episodes are kept.
    """
    sizes, variance = np.bincount(labels[labels >= 0]), 0.0
    for label in np.unique(labels[queries]):
        episodes = (labels[queries] == label).any(1)
        own, size = labels[queries[episodes]] == label, sizes[label]
        supporting = support[episodes][labels[support[episodes]] == label].reshape(len(own), -1)
        shots = supporting.shape[1]
        if size == shots + 1:
            # Every answer for this class rests on all its images, so their spread is unknown: take the largest.
            variance += (own.sum() / residuals.size) ** 2 / 4
            continue
        # The shares of the answers, for this class and for the others, that do not involve a given image.
        kept = np.where(own, 1 - (shots + 1) / size, 1 - shots / size * episodes.mean())
        shifts = residuals[episodes] / kept / residuals.size
        parts = np.hstack([shifts[own].reshape(len(own), -1), shifts.sum(1, keepdims=True).repeat(shots, 1)])
        images = np.hstack([queries[episodes][own].reshape(len(own), -1), supporting])
        all_products = np.square(np.bincount(images.ravel(), parts.ravel())).sum() - parts.sum() ** 2 / size
        own_products = np.square(parts).sum() - np.square(parts.sum(1)).sum() / size
        variance += (size - 1) / size * (all_products - own_products)
    return variance


def _symmetric(mean: float, variance: float, images: int, quantile: float, groups: int, difference: bool) -> Accuracy:
    """Returns an interval around the mean that has a width even at no variance: 20 right out of 20 is not ± 0.

    An accuracy gets the longer side of Wilson's interval, h² = quantile² (variance + (|2 mean - 1| h - h²) / images).
    A difference gets that side's length at no variance, added in squares.
    """
    weight = quantile**2 / images
    if difference:
        side = np.hypot(quantile * np.sqrt(variance), weight / (1 + weight))
    else:
        centre = weight * abs(2 * mean - 1) / 2
        side = (centre + np.sqrt(centre**2 + (1 + weight) * quantile**2 * variance)) / (1 + weight)
    return _allowing_for_unseen(mean, mean - side, mean + side, groups, difference)
