"""Prototypes and ridge regression (R2D2): linear heads in closed form, with a learned scale on the logits."""

import tensorflow as tf

from tfadvmeta.backbones.encoder import Encoder, Features, Tensors
from tfadvmeta.learners.base import MetricLearner


class ScaledLearner(MetricLearner):
    def __init__(self, encoder: Encoder, transductive: bool = False) -> None:
        super().__init__(encoder, transductive)
        self.scale = self.own["scale"] = tf.Variable(1.0, dtype=encoder.dtype)


class Prototypes(ScaledLearner):
    """logit = -scale · ‖query - class mean‖² / features."""

    def fit_head(self, support: Features, members: tf.Tensor) -> Tensors:
        means = tf.matmul(members / tf.reduce_sum(members, 0), support.embedding, transpose_a=True)
        return [means, tf.convert_to_tensor(self.scale)]

    def head_logits(self, head: Tensors, features: Features) -> tf.Tensor:
        means, scale = head
        return -scale * tf.reduce_mean(tf.square(features.embedding[:, None] - means), -1)


class Ridge(ScaledLearner):
    """logits = scale · Q Sᵀ (S Sᵀ + 50 I)⁻¹ Y."""

    PENALTY = 50.0

    def fit_head(self, support: Features, members: tf.Tensor) -> Tensors:
        rows = support.embedding
        gram = tf.matmul(rows, rows, transpose_b=True) + self.PENALTY * tf.eye(tf.shape(rows)[0], dtype=rows.dtype)
        duals = tf.linalg.cholesky_solve(tf.linalg.cholesky(gram), members)  # `solve` would raise on NaN
        return [self.scale * tf.matmul(rows, duals, transpose_a=True)]

    def head_logits(self, head: Tensors, features: Features) -> tf.Tensor:
        return tf.matmul(features.embedding, head[0])
