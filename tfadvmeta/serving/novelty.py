"""Scores how unlike all the classes an image is, from summaries of the classes and never from single images."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

ANSWERED_SHARE = 0.95  # of the images of known classes, whose novelty is then at most 1


class Novelty(NamedTuple):
    """The novelty is the cosine distance to the nearest class mean, which a high ridge score lowers.

    The distance finds images of another kind. The score helps with new classes of the same kind.
    """

    directions: tf.Tensor  # [features, ways], the class means at unit length
    kernel: tf.Tensor  # [features, ways], of a ridge regression on the one-hot labels
    threshold: tf.Tensor  # [], the unit in which the novelty is given

    @classmethod
    def fit(cls, vectors: tf.Tensor, members: tf.Tensor, kernel: tf.Tensor) -> "Novelty":
        sums = tf.matmul(tf.math.l2_normalize(vectors, -1), members, transpose_a=True)
        return cls(tf.math.l2_normalize(sums, 0), kernel, tf.ones((), vectors.dtype))

    def of(self, vectors: tf.Tensor) -> tf.Tensor:
        distance = 1 - tf.reduce_max(tf.matmul(tf.math.l2_normalize(vectors, -1), self.directions), 1)
        score = tf.clip_by_value(tf.reduce_max(tf.matmul(vectors, self.kernel), 1), 0, 1)
        return distance * tf.exp(-score) / self.threshold


def threshold_for(held_out: np.ndarray) -> float:
    """Returns the conformal quantile of held-out images' novelties, or the largest where they are too few for it."""
    rank = min(int(np.ceil(ANSWERED_SHARE * (len(held_out) + 1))), len(held_out))
    return max(float(np.sort(held_out)[rank - 1]), 1e-6)  # A smaller distance is rounding.
