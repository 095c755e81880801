"""The temperature at which a model's softmax is the chance of being right, fitted on validation tasks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import optimize, special

from tfadvmeta.classifier import Classifier


class Calibrator:
    """`tasks` is validation's `EpisodeSampler` or `ImageChunks`. It reads the variables as they are at each call."""

    def __init__(self, classifier: Classifier, tasks: Any) -> None:
        self._classifier, self._tasks = classifier, tasks

    def fit(self, logits: Sequence[Any]) -> dict[str, Any] | None:
        """`logits[n]` are the clean ones of `tasks[n]`, as arrays or lists. None where they are not all finite."""
        labels = np.concatenate([self._tasks[number].query_labels for number in range(len(logits))])
        scores = np.concatenate(logits, dtype=np.float64)
        if not np.isfinite(scores).all():
            return None
        return {"shots": [self._tasks.shape.shots], "temperatures": [fit_temperature(scores, labels)]}


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Minimises cross-entropy against Platt's targets, with which a few right answers do not make a model certain."""
    count, ways = logits.shape
    targets = (count * np.eye(ways)[labels] + 1) / (count + ways)
    spread = float(np.ptp(logits, axis=1).mean()) or 1.0

    def loss(log_factor: float) -> float:
        return -np.sum(targets * special.log_softmax(logits / (spread * np.exp(log_factor)), 1))

    return spread * float(np.exp(optimize.minimize_scalar(loss, bounds=(-8, 8), method="bounded").x))
