"""Estimates a method's accuracy, and the difference between two methods, from runs trained with several seeds.

Each interval has two parts, which add in squares. Student's t over the runs' means covers the luck of training. The
test's own interval covers the choice of episodes, which the runs share and more seeds therefore do not reduce. The
noise of one run on one episode is in both parts, so the intervals err on the wide side.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import special

from tfadvmeta.evaluation.result import Accuracy, bounds
from tfadvmeta.evaluation.statistics.intervals import between, without_interval

Means = Mapping[int | None, float]  # of each run, by its training seed


def deviation(runs: Sequence[Accuracy]) -> float | None:
    """Returns the sample standard deviation of the runs' accuracies, or None for a single run."""
    return float(np.std([run["accuracy"] for run in runs], ddof=1)) if len(runs) > 1 else None


def mean_over_seeds(runs: Sequence[Accuracy]) -> Accuracy:
    """Returns the mean of the runs. The test's part is the mean of their bounds, as if they all erred alike."""
    if len(runs) == 1:
        return runs[0]
    means, ranges = [run["accuracy"] for run in runs], [*filter(None, map(bounds, runs))]
    if len(ranges) < len(runs):
        return without_interval(float(np.mean(means)))
    return _widened(between(float(np.mean(means)), *np.mean(ranges, axis=0)), _student(means), least=0.0)


def difference_over_seeds(of_models: Accuracy, firsts: Means, others: Means) -> Accuracy:
    """Adds the luck of training to `of_models`, the difference between these very runs on the same episodes.

    Runs with one seed may share their first weights and their training episodes, so equal seeds are paired. Failing
    that, each side brings its own t interval (Banerjee's rule, since Welch's covers too seldom with two or three runs).
    A side with a single run brings none, and then the interval is about that model and not about its method.
    """
    if firsts.keys() == others.keys():
        luck = _student([others[seed] - firsts[seed] for seed in firsts])
    else:
        luck = float(np.hypot(_student([*firsts.values()]), _student([*others.values()])))
    return _widened(of_models, luck, least=-1.0)


def _student(values: Sequence[float]) -> float:
    """Returns half the width of the 95% interval for the values' mean, or 0 for a single value."""
    count = len(values)
    return float(special.stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(count)) if count > 1 else 0.0


def _widened(figure: Accuracy, side: float, least: float) -> Accuracy:
    mean, low, high = figure["accuracy"], figure.get("low"), figure.get("high")
    if low is None or high is None:
        return figure
    return between(mean, max(mean - np.hypot(mean - low, side), least), min(mean + np.hypot(high - mean, side), 1.0))
