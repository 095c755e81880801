"""A first block's 3x3 convolution and 2x2 max-pooling, as one matrix product on the images' 4x4 patches.

That block has the largest map and the fewest inputs. So the map's batch-norm moments are cheaper to compute from the
patches' own, and they then fold into the kernel. The map is read once, and is not kept for the gradient.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import fft

from tfadvmeta.encoders.kernels import fusion

CORNERS = 4  # of a pooling window
_MOST_CHANNELS = 4


def pays_off(images: tf.Tensor, kernel: tf.Tensor) -> bool:
    _, height, width, channels = images.shape
    fits = kernel.shape[0] == 3 and channels <= _MOST_CHANNELS
    return fits and fusion.pays_off(images) and height % 2 == width % 2 == 0


def extract(images: tf.Tensor) -> tf.Tensor:
    """Returns the pixels that each pooling window depends on, as [n, height / 2, width / 2, 16 * channels]."""
    return fusion.fused(_extract, images)


def moments(patches: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the mean and the variance of each channel of the convolution, before pooling."""
    # Neighbouring pixels are alike, so an edge filter's variance would cancel in their covariance. In a basis of
    # frequencies it does not.
    basis = functools.reduce(np.kron, [fft.dct(np.eye(size), norm="ortho") for size in (4, 4, kernel.shape[2])])
    basis = tf.constant(basis, kernel.dtype)
    rows, matrix = (
        tf.reshape(patches, [-1, basis.shape[0]]) @ basis,
        tf.matmul(basis, _matrix(kernel), transpose_a=True),
    )
    centre = tf.reduce_mean(rows, 0, keepdims=True)
    centred = rows - tf.stop_gradient(centre)  # as in `normalise`, the term after the product keeps this exact
    shift = centre - tf.stop_gradient(centre)
    covariance = tf.matmul(centred, centred, transpose_a=True) / rows.shape[0] - tf.transpose(shift) * shift
    means = tf.reshape(centre @ matrix, [CORNERS, -1])
    variances = tf.reshape(tf.reduce_sum(matrix * (covariance @ matrix), 0), [CORNERS, -1])
    mean = tf.reduce_mean(means, 0)
    return mean, tf.reduce_mean(variances + tf.square(means - mean), 0)


def convolve_and_pool(patches: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Computes `max_pool(tf.nn.conv2d(images, kernel, 1, "SAME"))`. The first of equal values takes the gradient."""
    *grid, size = patches.shape
    corners = tf.reshape(tf.reshape(patches, [-1, size]) @ _matrix(kernel), [-1, CORNERS, kernel.shape[-1]])
    maxima, winners = _maxima_and_winners(tf.stop_gradient(corners))

    @tf.custom_gradient
    def pooled(_: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        return tf.identity(maxima), lambda upstream: _route(upstream, winners)

    return tf.reshape(pooled(corners), [*grid, -1])


def _extract(images: tf.Tensor) -> tf.Tensor:
    count, height, width, channels = images.shape
    padded = tf.pad(tf.reshape(images, [count, height, -1]), [[0, 0], [1, 1], [channels, channels]])
    pairs = tf.reshape(padded, [count, height // 2 + 1, 2, width // 2 + 1, 2 * channels])
    rows = [pairs[:, y // 2 : y // 2 + height // 2, y % 2] for y in range(4)]
    return tf.concat([half for row in rows for half in (row[:, :, :-1], row[:, :, 1:])], -1)


def _matrix(kernel: tf.Tensor) -> tf.Tensor:
    """Places the kernel at each corner of a patch, which gives [16 * channels, 4 * filters]."""
    placed = [tf.pad(kernel, [[y, 1 - y], [x, 1 - x], [0, 0], [0, 0]]) for y in (0, 1) for x in (0, 1)]
    return tf.reshape(tf.concat(placed, -1), [-1, CORNERS * kernel.shape[-1]])


@fusion.compiled
def _maxima_and_winners(corners: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    maxima, winners = corners[:, 0], tf.constant(0, tf.int8)
    for place in range(1, CORNERS):
        winners = tf.where(corners[:, place] > maxima, tf.constant(place, tf.int8), winners)
        maxima = tf.maximum(maxima, corners[:, place])
    return maxima, winners


def _route(values: tf.Tensor, winners: tf.Tensor) -> tf.Tensor:
    """Moves [rows, filters] to the winning corners, or back. Each is the other's gradient, to any order."""

    @tf.custom_gradient
    def linear(values: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        return _routed(tf.stop_gradient(values), winners), lambda upstream: _route(upstream, winners)

    return linear(values)


@fusion.compiled
def _routed(values: tf.Tensor, winners: tf.Tensor) -> tf.Tensor:
    won = winners[:, None] == tf.constant(np.arange(CORNERS)[:, None], tf.int8)
    if values.shape.rank == 2:
        return tf.where(won, values[:, None], 0)
    return tf.reduce_sum(tf.where(won, values, 0), 1)
