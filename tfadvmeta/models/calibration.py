"""Fits, on validation tasks, the temperature at which a model's softmax is the probability of being right.

It differs severalfold between shapes of task, so it is also fitted with other shots and with two ways. A record is
{"temperature", "ways", "shots", "other_shots": [shots, temperature], "two_ways": temperature}, or a first part of it.
A model that is adapted to a support set has {"temperature", "on_support": whether that set measured it}.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import optimize, special

from tfadvmeta.classifier import Classifier
from tfadvmeta.data.episodes import Episode

# How many tasks the other shapes are fitted on. Fewer give too rough a temperature to extrapolate from.
FEWEST_TASKS, MOST_TASKS = 8, 200
_USUAL_SHOTS = 5


class Calibrator:
    """Fits the classifier's temperatures with its current weights. `tasks` is the sequence that validation uses."""

    def __init__(self, classifier: Classifier, tasks: Any) -> None:
        def classify(support_images: tf.Tensor, support_labels: tf.Tensor, query_images: tf.Tensor) -> tf.Tensor:
            ways = tf.reduce_max(support_labels) + 1
            return classifier.logits(classifier.adapt(support_images, support_labels, ways), query_images)

        images = tf.TensorSpec([None, None, None, 3])
        self._classify = tf.function(classify, [images, tf.TensorSpec([None], tf.int32), images], autograph=False)
        self._tasks = tasks

    def fit(self, logits: Sequence[Any]) -> dict[str, Any] | None:
        """Returns the record, given the clean logits of each task. Returns None if any logit is not finite."""
        try:
            return self._record(logits)
        except FloatingPointError:
            return None

    def _record(self, logits: Sequence[Any]) -> dict[str, Any]:
        shape, count = self._tasks.shape, len(logits)
        labels = np.concatenate([self._tasks[number].query_labels for number in range(count)])
        record: dict[str, Any] = {"temperature": fit_temperature(np.concatenate(logits), labels)}
        if not shape.shots or count < FEWEST_TASKS:
            return record
        # A third of the queries, and two of the ways, keep the cost below that of validation's own clean pass.
        queries = -(-shape.queries // 3)
        shots = 1 if shape.shots > 1 else min(_USUAL_SHOTS, 1 + shape.queries - queries)
        record |= {"ways": shape.ways, "shots": shape.shots}
        if shots != shape.shots:
            record["other_shots"] = [shots, self._temperature_at(shape.ways, shots, queries, count)]
        if shape.ways > 2:
            record["two_ways"] = self._temperature_at(2, shape.shots, shape.queries, count)
        return record

    def _temperature_at(self, ways: int, shots: int, queries: int, count: int) -> float:
        classes, logits = np.arange(ways, dtype=np.int32), []
        for number in range(min(count, MOST_TASKS)):
            members = [_class_images(self._tasks[number], label) for label in range(ways)]
            support = np.concatenate([images[:shots] for images in members])
            query_images = np.concatenate([images[-queries:] for images in members])
            logits.append(self._classify(support, classes.repeat(shots), query_images))
        return fit_temperature(np.concatenate(logits), np.tile(classes.repeat(queries), len(logits)))


def _class_images(episode: Episode, label: int) -> np.ndarray:
    support = episode.support_images[episode.support_labels == label]
    return np.concatenate([support, episode.query_images[episode.query_labels == label]])


def fit_temperature(logits: np.ndarray, labels: np.ndarray, prior: float | None = None) -> float:
    """Minimises cross-entropy against Platt's targets, with which a few right answers do not make a model certain.

    The targets count `prior` further answers that are spread evenly, by default one for each class.
    """
    if not np.isfinite(logits).all():
        raise FloatingPointError
    count, ways = logits.shape
    prior = prior or ways
    targets = (count * np.eye(ways)[labels] + prior / ways) / (count + prior)
    spread = float(np.ptp(logits, axis=1).mean()) or 1.0

    def loss(log_factor: float) -> float:
        return -np.sum(targets * special.log_softmax(logits.astype(np.float64) / (spread * np.exp(log_factor)), 1))

    return spread * float(np.exp(optimize.minimize_scalar(loss, bounds=(-8, 8), method="bounded").x))


def temperature_for(record: Mapping[str, Any], shots: Sequence[int]) -> float:
    """Returns the temperature for classes with these numbers of support images.

    Like the noise in a class's mean, it is linear in 1 / shots. It follows a power of the ways. Beyond what was
    measured both are limited, so as to err towards low confidence.
    """
    temperature = fitted = record["temperature"]
    if "other_shots" in record:
        other_shots, other = record["other_shots"]
        position = (np.mean(1 / np.asarray(shots)) - 1 / record["shots"]) / (1 / other_shots - 1 / record["shots"])
        temperature = max(fitted + position * (other - fitted), 0.5 * min(fitted, other))
    if "two_ways" in record:
        power = np.log(record["two_ways"] / fitted) / np.log(2 / record["ways"])
        growth = len(shots) / record["ways"]
        temperature *= growth ** (np.clip(power, -0.5, 0) if growth > 1 else power)
    return float(temperature)
