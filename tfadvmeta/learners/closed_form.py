"""Prototypes and ridge regression (R2D2): linear heads in closed form, with a learned scale on the logits."""

import tensorflow as tf

from tfadvmeta.backbones.encoder import Encoder, Features, Tensors
from tfadvmeta.learners.base import MetricLearner
from tfadvmeta.learners.shots import balanced_rounds, extra_noise, means_and_variance, steadied, trust


class ScaledLearner(MetricLearner):
    def __init__(self, encoder: Encoder, transductive: bool = False) -> None:
        super().__init__(encoder, transductive)
        self.scale = self.own["scale"] = tf.Variable(1.0, dtype=encoder.dtype)


class Prototypes(ScaledLearner):
    """logit = -scale · ‖query - class mean‖² / features."""

    def fit_head(self, support: Features, members: tf.Tensor) -> Tensors:
        means, variance = means_and_variance(support.embedding, members)
        # The noise in a mean puts it further from every query.
        handicaps = variance * extra_noise(members) / support.embedding.shape[-1]
        return [means, tf.convert_to_tensor(self.scale), handicaps, trust(support.embedding, members)]

    def head_logits(self, head: Tensors, features: Features) -> tf.Tensor:
        means, scale, handicaps, class_trust = head
        distances = tf.reduce_mean(tf.square(features.embedding[:, None] - means), -1)
        return steadied(-scale * (distances - handicaps), class_trust)


class Ridge(ScaledLearner):
    """logits = scale · Q Sᵀ (S Sᵀ + 50 I)⁻¹ Y, averaged over support sets of equal classes.

    Weighting the rows would not do: with more features than rows, the fit is nearly exact whatever the weights.
    """

    PENALTY = 50.0

    def fit_head(self, support: Features, members: tf.Tensor) -> Tensors:
        rounds = balanced_rounds(members)
        chosen = tf.reshape(rounds, [tf.shape(rounds)[0], -1])
        rows, targets = tf.gather(support.embedding, chosen), tf.gather(members, chosen)
        share = tf.cast(tf.shape(rows)[1] / tf.shape(members)[0], rows.dtype)  # a round's, of the rows and the penalty
        gram = tf.matmul(rows, rows, transpose_b=True) + share * self.PENALTY * tf.eye(
            tf.shape(rows)[1], dtype=rows.dtype
        )
        duals = tf.linalg.cholesky_solve(tf.linalg.cholesky(gram), targets)  # `solve` would raise on NaN
        kernel = tf.reduce_mean(tf.matmul(rows, duals, transpose_a=True), 0)
        return [steadied(self.scale * kernel, trust(support.embedding, members))]

    def head_logits(self, head: Tensors, features: Features) -> tf.Tensor:
        return tf.matmul(features.embedding, head[0])
