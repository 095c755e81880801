"""Prototypes, ridge regression (R2D2) and cosine: heads in closed form, with a learned scale on the logits."""

import tensorflow as tf

from tfadvmeta.encoders.encoder import Encoder, Features, Tensors
from tfadvmeta.learners.balance import balanced_rounds, extra_noise, means_and_variance, reliability, shrunk
from tfadvmeta.learners.base import MetricLearner

MOST_DUAL_ROWS = 2000


class ScaledLearner(MetricLearner):
    def __init__(self, encoder: Encoder, transductive: bool = False) -> None:
        super().__init__(encoder, transductive)
        self.scale = self.own["head/scale"] = tf.Variable(1.0, dtype=encoder.dtype)


class Prototypes(ScaledLearner):
    """The logit is -scale · ‖query - class mean‖² / features."""

    def fit_head(self, support: Features, members: tf.Tensor) -> Tensors:
        means, variance = means_and_variance(support.embedding, members)
        # The noise in a mean puts it further from every query.
        noise = variance * extra_noise(members) / support.embedding.shape[-1]
        return [means, tf.convert_to_tensor(self.scale), noise, reliability(support.embedding, members)]

    def head_logits(self, head: Tensors, features: Features) -> tf.Tensor:
        means, scale, noise, reliabilities = head
        distances = tf.reduce_mean(tf.square(features.embedding[:, None] - means), -1)
        return shrunk(-scale * (distances - noise), reliabilities)


class Ridge(ScaledLearner):
    """The logits are scale · Q Sᵀ (S Sᵀ + 50 I)⁻¹ Y, averaged over support sets of equal classes.

    Weighting the rows would not do: with more features than rows, the fit is nearly exact whatever the weights.
    """

    PENALTY = 50.0

    def penalty(self, embedding: tf.Tensor, members: tf.Tensor) -> tf.Tensor | float:
        return self.PENALTY

    def fit_head(self, support: Features, members: tf.Tensor) -> Tensors:
        rounds = balanced_rounds(members)
        chosen = tf.reshape(rounds, [tf.shape(rounds)[0], -1])
        rows, targets = tf.gather(support.embedding, chosen), tf.gather(members, chosen)
        share = tf.cast(tf.shape(rows)[1] / tf.shape(members)[0], rows.dtype)  # a round's, of the rows and the penalty
        penalty = share * self.penalty(support.embedding, members)
        many_rows = (support.embedding.shape[0] or 0) > MOST_DUAL_ROWS > rows.shape[-1]
        if many_rows:  # The same kernel then comes from a smaller system.
            gram = tf.matmul(rows, rows, transpose_a=True)
            kernels = solve_ridge(gram, penalty, tf.matmul(rows, targets, transpose_a=True))
        else:
            duals = solve_ridge(tf.matmul(rows, rows, transpose_b=True), penalty, targets)
            kernels = tf.matmul(rows, duals, transpose_a=True)
        kernel = tf.reduce_mean(kernels, 0)
        return [shrunk(self.scale * kernel, reliability(support.embedding, members))]

    def head_logits(self, head: Tensors, features: Features) -> tf.Tensor:
        return tf.matmul(features.embedding, head[0])


class DampedRidge(Ridge):
    """A ridge whose penalty is the total variance of the support set, whatever the scale of the encoder's features.

    A small penalty gives weight to the directions in which images hardly vary, and an attack moves along those. This
    one grows with large classes, so that more images do not undo it.
    """

    USUAL_SHOTS = 10

    def penalty(self, embedding: tf.Tensor, members: tf.Tensor) -> tf.Tensor:
        variance, square = (
            tf.reduce_mean(tf.reduce_sum(tf.square(embedding - centre), 1))
            for centre in (tf.reduce_mean(embedding, 0), 0)
        )
        growth = tf.maximum(tf.reduce_mean(tf.reduce_sum(members, 0)) / self.USUAL_SHOTS, 1)
        return growth * tf.maximum(variance, 1e-4 * square + 1e-12)  # Images that are all alike have no variance.


def solve_ridge(gram: tf.Tensor, penalty: tf.Tensor | float, targets: tf.Tensor) -> tf.Tensor:
    """Returns (gram + penalty · I)⁻¹ targets."""
    factor = tf.linalg.cholesky(gram + penalty * tf.eye(tf.shape(gram)[-1], dtype=gram.dtype))
    return tf.linalg.cholesky_solve(factor, targets)  # `solve` would raise on NaN


class Cosine(ScaledLearner):
    """The logit is 10 · scale · cos(query, mean of the class's unit embeddings). It suits pretrained encoders."""

    SHARPNESS = 10.0

    def fit_head(self, support: Features, members: tf.Tensor) -> Tensors:
        units = tf.math.l2_normalize(support.embedding, -1)
        means, variance = means_and_variance(units, members)
        # The noise in a mean makes it longer, which would lower a small class's cosine to every query.
        squares = tf.reduce_sum(tf.square(means), 1)
        squares = tf.maximum(squares - variance * extra_noise(members), squares / 4)
        kernel = self.SHARPNESS * self.scale * tf.transpose(means) * tf.math.rsqrt(tf.maximum(squares, 1e-12))
        return [shrunk(kernel, reliability(units, members))]

    def head_logits(self, head: Tensors, features: Features) -> tf.Tensor:
        return tf.matmul(tf.math.l2_normalize(features.embedding, -1), head[0])
