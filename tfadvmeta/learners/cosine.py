"""Cosine to class means, the usual head for an encoder that was trained without episodes."""

import tensorflow as tf

from tfadvmeta.backbones.encoder import Features, Tensors
from tfadvmeta.learners.closed_form import ScaledLearner


class Cosine(ScaledLearner):
    """logit = 10 · scale · cos(query, mean of the class's unit embeddings)."""

    SHARPNESS = 10.0

    def fit_head(self, support: Features, members: tf.Tensor) -> Tensors:
        sums = tf.matmul(tf.math.l2_normalize(support.embedding, -1), members, transpose_a=True)
        return [self.SHARPNESS * self.scale * tf.math.l2_normalize(sums, 0)]

    def head_logits(self, head: Tensors, features: Features) -> tf.Tensor:
        return tf.matmul(tf.math.l2_normalize(features.embedding, -1), head[0])
