"""Scores how unlike all the classes an image is, from summaries of the classes and never from single images."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfadvmeta.learners.closed_form import solve_ridge

ANSWERED_SHARE = 0.95  # of the images of known classes, whose novelty is then at most 1
# The background weighs as much as this many images. It and the penalty were chosen on validation photos.
BACKGROUND_IMAGES, PENALTY = 100, 0.5


class Novelty(NamedTuple):
    """The novelty is the cosine distance to the nearest class mean, which a high ridge score lowers.

    The distance finds images of another kind. The score helps with new classes of the same kind.
    """

    directions: tf.Tensor  # [features, ways], the class means at unit length
    kernel: tf.Tensor  # [features, ways], of a ridge regression from unit vectors to the one-hot labels
    threshold: tf.Tensor  # [], the unit in which the novelty is given

    @classmethod
    def fit(cls, vectors: tf.Tensor, members: tf.Tensor, kernel: tf.Tensor, background: np.ndarray | None) -> "Novelty":
        """Fits the summaries to the support set's `vectors` and one-hot labels `members`.

        The score comes from a regression against the encoder's `background`, or else from a ridge head's `kernel`.
        """
        units = tf.math.l2_normalize(vectors, -1)
        sums = tf.matmul(units, members, transpose_a=True)
        if background is None:
            kernel *= tf.reduce_mean(tf.norm(vectors, axis=-1))
        else:  # The background's images join the regression as members of no class.
            gram = tf.matmul(units, units, transpose_a=True) + BACKGROUND_IMAGES * background
            kernel = solve_ridge(gram, PENALTY, sums)
            kernel = 2 * kernel + 0.75 * tf.reduce_sum(kernel, 1, keepdims=True)  # The sum says "one of these".
        return cls(tf.math.l2_normalize(sums, 0), kernel, tf.ones((), vectors.dtype))

    def of(self, vectors: tf.Tensor) -> tf.Tensor:
        units = tf.math.l2_normalize(vectors, -1)
        distance = 1 - tf.reduce_max(tf.matmul(units, self.directions), 1)
        return distance * tf.exp(-tf.reduce_max(tf.matmul(units, self.kernel), 1)) / self.threshold


def threshold_for(held_out: np.ndarray) -> float:
    """Returns the conformal quantile of held-out images' novelties, or the largest where they are too few for it."""
    rank = min(int(np.ceil(ANSWERED_SHARE * (len(held_out) + 1))), len(held_out))
    return max(float(np.sort(held_out)[rank - 1]), 1e-6)  # A smaller distance is rounding.
