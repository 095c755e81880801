"""Means with their 95% intervals, for each way in which a test's answers depend on one another."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from tfadvmeta.evaluation.result import Accuracy, Draws
from tfadvmeta.evaluation.statistics import ci95

Values = Sequence[float] | np.ndarray
Marks = Sequence[Sequence[int]] | np.ndarray  # [episode][query]: 1 if right, or one model's mark less another's
Z = 1.96


def over_episodes(values: Values) -> Accuracy:
    """The few-shot literature's interval, which takes the data set as given."""
    return {"accuracy": float(np.mean(values)), "ci95": ci95(values)}


def over_images(values: Values, *, difference: bool = False) -> Accuracy:
    """From one value for each of some independent images."""
    mean, count = float(np.mean(values)), len(values)
    width = _half_width(mean, float(np.var(values)) / count, count, Z, difference) if count > 1 else None
    return {"accuracy": mean, "ci95": width}


def over_reused_images(marks: Marks, draws: Draws, *, difference: bool = False) -> Accuracy:
    """For episodes that share images. It covers the accuracy on other images of the same classes."""
    marks = np.asarray(marks, float)
    mean, episodes = float(marks.mean()), len(marks)
    if episodes < 2:
        return {"accuracy": mean, "ci95": None}
    labels = np.asarray(draws["labels"])
    support, queries = np.asarray(draws["support"][:episodes]), np.asarray(draws["queries"][:episodes])
    class_means = np.bincount(labels[queries].ravel(), marks.ravel()) / np.bincount(labels[queries].ravel()).clip(1)
    residuals = marks - class_means[labels[queries]]
    of_episodes = marks.mean(1).var(ddof=1) / episodes
    of_images = _jackknife_variance(residuals, labels, support, queries)
    # The jackknife is noisy where images seldom meet again, so the plainer variance between query images is its floor.
    asked = len(np.unique(queries))
    freedom = max(asked - len(np.unique(labels[queries])), 1)
    of_queries = np.square(np.bincount(queries.ravel(), residuals.ravel()) / marks.size).sum() * asked / freedom
    already_counted = min(np.square(residuals / marks.size).sum(), of_episodes)
    variance = of_episodes + max(of_images, of_queries - already_counted, 0)
    quantile = float(special.stdtrit(min(episodes - 1, max(freedom, 2)), 0.975))
    return {"accuracy": mean, "ci95": _half_width(mean, variance, asked, quantile, difference)}


def _jackknife_variance(residuals: np.ndarray, labels: np.ndarray, support: np.ndarray, queries: np.ndarray) -> float:
    """The variance that would remain after endless episodes, because the images are a sample.

    Leaving an image out removes its answers as a query and every answer of the episodes that it supports. The shift
    that this gives the mean is a sum over episodes. Its square holds each episode's own luck, which would swamp it in
    a large data set, so only the products of different episodes are kept.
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


def _half_width(mean: float, variance: float, images: int, quantile: float, difference: bool) -> float:
    """Allows for a share of images, none of which was met, with another outcome: 20 right out of 20 is not ± 0.

    An accuracy gets the longer side of Wilson's interval, h² = quantile² (variance + (|2 mean - 1| h - h²) / images).
    A difference gets that side's length at no variance, added in squares.
    """
    weight = quantile**2 / images
    if difference:
        return float(np.hypot(quantile * np.sqrt(variance), weight / (1 + weight)))
    centre = weight * abs(2 * mean - 1) / 2
    return float((centre + np.sqrt(centre**2 + (1 + weight) * quantile**2 * variance)) / (1 + weight))
