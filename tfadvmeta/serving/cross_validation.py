"""Chooses a head, its temperature and the threshold of novelty by cross-validation on the support set's features."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import special

from tfadvmeta.encoders.encoder import Features, Tensors
from tfadvmeta.learners.base import MetricLearner
from tfadvmeta.learners.closed_form import DampedRidge, ScaledLearner
from tfadvmeta.models.calibration import fit_temperature
from tfadvmeta.serving.novelty import Novelty, threshold_for

FOLDS = 10
# Holding out one of two images halves a class, which says little about the classifier that has both.
FEWEST_SHOTS = 3
FEWEST_ANSWERS, ENOUGH_ANSWERS = 10, 300
_PRIOR_ANSWERS = 1  # Platt's prior of one answer a class would make a model with many classes far too unsure.


class HeldOut(NamedTuple):
    """Holds what cross-validation found."""

    rows: np.ndarray  # of the support images that were held out
    probabilities: np.ndarray  # [rows, ways], under the chosen head
    temperature: float
    accuracies: tuple[float, ...]  # of the model's own head, and then of the damped ridge if it was a candidate


class FittedHead(NamedTuple):
    model: MetricLearner
    head: Tensors
    novelty: Novelty
    held_out: HeldOut | None  # None if there were too few images


def assign_folds(labels: np.ndarray, groups: np.ndarray, most: int, fewest_shots: int = 2) -> np.ndarray:
    """Returns each image's fold, or -1 if it is never held out. Each class deals its images to the folds in turn.

    `groups` gives each image the first row of its copies, which share a fold. No fold takes all of a class.
    """
    folds, firsts = np.full(len(labels), -1), np.unique(groups)
    for label in np.unique(labels):
        if len(own := firsts[labels[firsts] == label]) >= fewest_shots:
            folds[own] = np.arange(len(own)) % most
    folds = folds[groups]
    for label in np.unique(labels):
        if np.ptp(folds[labels == label]) == 0:  # Its images may all be copies of other classes' images.
            folds[np.isin(groups, groups[labels == label])] = -1
    return folds


def take(features: Features, rows: np.ndarray) -> Features:
    return Features(tf.gather(features.descriptors, rows), tf.gather(features.embedding, rows), ())


class HeadFitter:
    """Fits the model's own head, or a damped ridge where that gets more held-out images right.

    A ridge with a small penalty is no candidate, since it pays for its clean accuracy with robust accuracy. Neither
    is DN4 ever replaced, since adversarial training hardened its descriptors and not the embedding.
    """

    def __init__(self, model: MetricLearner) -> None:
        self._own, self._ridge = model, DampedRidge(model.encoder)
        self._on_embedding = isinstance(model, ScaledLearner)
        self._candidates = [model, *[self._ridge] * (model.head_may_change and self._on_embedding)]

    def fit(self, features: Features, labels: np.ndarray, groups: np.ndarray) -> FittedHead:
        if self._on_embedding:  # which spares copying the descriptors for every fold
            features = features._replace(descriptors=features.descriptors[:, :0])
        members = np.eye(labels.max() + 1, dtype=features.embedding.dtype.as_numpy_dtype)[labels]
        heads, novelty = self._fit_candidates(features, members)
        splits = list(_splits(labels, groups))
        if sum(len(asked) for _, asked in splits) >= FEWEST_ANSWERS:
            answers = [self.answer_fold(features, members, *split) for split in splits]
            *logits, novelties = (np.concatenate(part) for part in zip(*answers, strict=True))
            if np.isfinite(logits).all():
                rows = np.concatenate([asked for _, asked in splits])
                accuracies = tuple(float(np.mean(each.argmax(1) == labels[rows])) for each in logits)
                best = int(np.argmax(accuracies))  # In a tie, the model's own head stays.
                temperature = fit_temperature(logits[best], labels[rows], _PRIOR_ANSWERS)
                held_out = HeldOut(rows, special.softmax(logits[best] / temperature, 1), temperature, accuracies)
                novelty = novelty._replace(threshold=novelty.threshold * threshold_for(novelties))
                return FittedHead(self._candidates[best], heads[best], novelty, held_out)
        # With so few images, the kernel and the means together could give single images' features away.
        return FittedHead(self._own, heads[0], novelty._replace(kernel=tf.zeros_like(novelty.kernel)), None)

    def answer_fold(self, features: Features, members: np.ndarray, kept: np.ndarray, asked: np.ndarray) -> Tensors:
        """Returns each candidate's logits for the rows `asked`, and then their novelty, as fitted on those `kept`."""
        heads, novelty = self._fit_candidates(take(features, kept), tf.gather(members, kept))
        queries = take(features, asked)
        logits = [model.head_logits(head, queries) for model, head in zip(self._candidates, heads, strict=True)]
        return [*logits, novelty.of(self._own.vectors(queries))]

    def _fit_candidates(self, features: Features, members: tf.Tensor) -> tuple[list[Tensors], Novelty]:
        vectors = self._own.vectors(features)
        ridge = self._ridge.fit_head(features._replace(embedding=vectors), members)
        heads = [self._own.fit_head(features, members), ridge][: len(self._candidates)]
        background = self._own.encoder.background if self._on_embedding else None
        return heads, Novelty.fit(vectors, members, ridge[0], background)


def _splits(labels: np.ndarray, groups: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the rows to fit on and the rows to ask about, until there are enough answers. Copies count once."""
    folds, answers = assign_folds(labels, groups, FOLDS, FEWEST_SHOTS), 0
    for fold in np.unique(folds[folds >= 0]):
        asked = np.flatnonzero((folds == fold) & (groups == np.arange(len(groups))))
        asked = asked[:: -(-len(asked) // ENOUGH_ANSWERS)]
        yield np.flatnonzero(folds != fold), asked
        if (answers := answers + len(asked)) >= ENOUGH_ANSWERS:
            return
