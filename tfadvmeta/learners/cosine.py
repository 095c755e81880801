"""Cosine to class means, the usual head for an encoder that was trained without episodes."""

import tensorflow as tf

from tfadvmeta.backbones.encoder import Features, Tensors
from tfadvmeta.learners.closed_form import ScaledLearner
from tfadvmeta.learners.shots import extra_noise, means_and_variance, steadied, trust


class Cosine(ScaledLearner):
    """logit = 10 · scale · cos(query, mean of the class's unit embeddings)."""

    SHARPNESS = 10.0

    def fit_head(self, support: Features, members: tf.Tensor) -> Tensors:
        units = tf.math.l2_normalize(support.embedding, -1)
        means, variance = means_and_variance(units, members)
        # The noise in a mean makes it longer, which would lower a small class's cosine to every query.
        squares = tf.reduce_sum(tf.square(means), 1)
        squares = tf.maximum(squares - variance * extra_noise(members), squares / 4)
        kernel = self.SHARPNESS * self.scale * tf.transpose(means) * tf.math.rsqrt(tf.maximum(squares, 1e-12))
        return [steadied(kernel, trust(units, members))]

    def head_logits(self, head: Tensors, features: Features) -> tf.Tensor:
        return tf.matmul(tf.math.l2_normalize(features.embedding, -1), head[0])
