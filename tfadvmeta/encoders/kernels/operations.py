"""What follows a convolution, as pure functions of tensors, so that they can be fused."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import tensorflow as tf

from tfadvmeta.common.private_api import under_xla
from tfadvmeta.encoders.kernels.fusion import is_large, keep, with_gradient_of

Activation = float | Literal["silu"] | None  # a number is a leaky ReLU's slope


def activate(features: tf.Tensor, activation: Activation) -> tf.Tensor:
    if activation == "silu":
        return features * tf.sigmoid(features)
    if activation is None:
        return features
    return _frugal_leaky_relu(features, activation) if is_large(features) else tf.nn.leaky_relu(features, activation)


def _frugal_leaky_relu(features: tf.Tensor, slope: float) -> tf.Tensor:
    """Its gradient reads the sign from the output, which the next convolution's holds anyway, and not the input."""

    @tf.custom_gradient
    def rectified(features: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        output = tf.nn.leaky_relu(features, slope)
        return output, lambda upstream: tf.raw_ops.LeakyReluGrad(gradients=upstream, features=output, alpha=slope)

    return rectified(features)


def scale_and_shift(
    features: tf.Tensor, scale: tf.Tensor, shift: tf.Tensor, *, pool: bool, activation: Activation
) -> tf.Tensor:
    """Pools first, since only the scale's sign matters to pooling, and the rest then has a quarter of the work."""
    if pool:
        sign = 1 - 2 * tf.cast(scale < 0, scale.dtype)
        features, scale = max_pool(features * sign), scale * sign
    return activate(features * scale + shift, activation)


def normalise(
    features: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, *, epsilon: float, pool: bool, activation: Activation
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Applies batch norm with the batch's own mean and variance, which it also returns."""
    rows = tf.reshape(features, [-1, features.shape[-1]])
    count = tf.cast(tf.shape(rows)[0], rows.dtype)
    mean = keep(tf.reduce_sum(rows, 0) / count)
    # The variance about a constant is exact to any order, and its gradient needs no further sum over the rows.
    centre = tf.stop_gradient(mean)
    variance = keep(tf.reduce_sum(tf.square(rows - centre), 0) / count - tf.square(mean - centre))
    scale = gamma * tf.math.rsqrt(variance + epsilon)
    return scale_and_shift(features, scale, beta - mean * scale, pool=pool, activation=activation), mean, variance


def max_pool(features: tf.Tensor) -> tf.Tensor:
    """Pools 2x2 windows, and drops an odd last row or column. The first of equal values takes the gradient."""
    if not under_xla():
        return tf.nn.max_pool2d(features, 2, 2, "VALID")
    # XLA is slow with the pooling op, and gets its second derivative wrong.
    height, width, channels = features.shape[1] // 2, features.shape[2] // 2, features.shape[3]
    windows = tf.reshape(features[:, : 2 * height, : 2 * width], [-1, height, 2, width, 2, channels])
    corners = [tf.stop_gradient(windows)[:, :, y, :, x] for y in (0, 1) for x in (0, 1)]
    maxima, winner = functools.reduce(tf.maximum, corners), tf.constant(3.0)
    for place in (2, 1, 0):
        winner = tf.where(corners[place] == maxima, float(place), winner)
    won = keep(winner)[:, :, None, :, None] == tf.reshape(tf.range(4.0), [2, 1, 2, 1])
    return keep(with_gradient_of(tf.reduce_sum(tf.where(won, windows, 0), [2, 4]), maxima))
