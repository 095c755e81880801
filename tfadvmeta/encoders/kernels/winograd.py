"""3x3 convolution by Winograd's F(4x4, 3x3), which takes a quarter of the multiplications.

Its transforms are linear, so each one's gradient is its transpose, to any order. Its rounding error is about 2e-5 of
the output's deviation, so only training uses it.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfadvmeta.common.private_api import xla_operations
from tfadvmeta.encoders.kernels import fusion

TILE, SPAN = 4, 6
_POINTS = (0, 1, -1, 2, -0.5)  # and infinity; these round less than the textbook's 2 and -2

Bands = dict[int, np.ndarray]  # a matrix for each offset to the tile that it reads


def _powers(count: int) -> np.ndarray:
    """Evaluates a polynomial of `count` coefficients at the points."""
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


# A span is a tile with one pixel of each neighbour.
_THREE_TILES = np.pad(np.linalg.inv(_powers(SPAN)).T.round(14), [(0, 0), (TILE - 1, TILE - 1)])
_TO_SPECTRUM: dict[str, Bands] = {
    "input": dict(zip((-1, 0, 1), np.split(_THREE_TILES, 3, 1), strict=True)),
    "output": {0: _powers(TILE)},
}
_OF_KERNEL = np.kron(_powers(3), _powers(3))


def pays_off(features: tf.Tensor, kernel: tf.Tensor) -> bool:
    """Tells whether it is the faster. A small batch does not repay the transformed kernel, which is 4 times larger."""
    count, height, width, channels = features.shape
    fits = kernel.shape[0] == 3 and height == width >= TILE and channels >= 32
    return fits and fusion.pays_off(features) and count * height * width >= 2 * channels


def convolve(features: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Computes `tf.nn.conv2d(features, kernel, 1, "SAME")` for square maps."""
    side, (_, _, channels, filters) = features.shape[1], kernel.shape
    kernel = tf.matmul(tf.constant(_OF_KERNEL, kernel.dtype), tf.reshape(kernel, [9, -1]))
    product = _frugal_product if fusion.is_large(features) else _product
    return _transform(product(features, tf.reshape(kernel, [SPAN**2, channels, filters])), "output", side)


def _product(features: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    return tf.matmul(_transform(features, "input", features.shape[1]), kernel)


@tf.custom_gradient
def _frugal_product(features: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
    """Its gradient transforms the features again, since their spectrum is 2.25 times their size."""
    side = features.shape[1]

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.control_dependencies([upstream]):  # or TensorFlow would merge the two transforms
            spectrum = _transform(tf.identity(features), "input", side)
        of_features = _transform(tf.matmul(upstream, kernel, transpose_b=True), "input", side)
        return of_features, tf.matmul(spectrum, upstream, transpose_a=True)

    return _product(features, kernel), gradients


def _transform(values: tf.Tensor, kind: str, side: int) -> tf.Tensor:
    """Maps [n, side, side, channels] to their spectrum [36, tiles, channels], or a spectrum by the transpose."""

    @tf.custom_gradient
    def linear(values: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        compiled = _to_spectrum if values.shape.rank == 4 else _from_spectrum
        return compiled(tf.stop_gradient(values), kind, side), lambda upstream: _transform(upstream, kind, side)

    return linear(values)


@fusion.compiled
def _to_spectrum(maps: tf.Tensor, kind: str, side: int) -> tf.Tensor:
    tiles, channels, bands = -(-side // TILE), maps.shape[-1], _TO_SPECTRUM[kind]
    if spare := -side % TILE:
        maps = _stored(tf.pad(maps, [[0, 0], [0, spare], [0, spare], [0, 0]]))
    rows = _stored(_mix(bands, tf.unstack(tf.reshape(maps, [-1, tiles, TILE, tiles, TILE, channels]), axis=2), 1, 2))
    columns = [tf.transpose(column, [2, 0, 1, 3, 4]) for column in tf.unstack(rows, axis=4)]
    return tf.reshape(_mix(bands, columns, 3, 1), [SPAN**2, -1, channels])


@fusion.compiled
def _from_spectrum(spectrum: tf.Tensor, kind: str, side: int) -> tf.Tensor:
    tiles, channels = -(-side // TILE), spectrum.shape[-1]
    bands = {-offset: matrix.T for offset, matrix in _TO_SPECTRUM[kind].items()}
    spectrum = tf.reshape(spectrum, [SPAN, SPAN, -1, tiles, tiles, channels])
    rows = _stored(_mix(bands, tf.unstack(spectrum, axis=1), 3, 4))
    maps = tf.reshape(_mix(bands, tf.unstack(rows), 1, 2), [-1, tiles * TILE, tiles * TILE, channels])
    return maps[:, :side, :side]


def _mix(bands: Bands, parts: list[tf.Tensor], tile_axis: int, new_axis: int) -> tf.Tensor:
    """Each row of the bands gives one weighted sum of `parts`, along a new axis. XLA makes it one vectorised loop."""
    rank, tiles, terms = parts[0].shape.rank, parts[0].shape[tile_axis], []
    for offset, matrix in bands.items():
        for weights, part in zip(matrix.T, parts, strict=True):
            if weights.any() and abs(offset) < tiles:
                column = tf.constant(weights, part.dtype, [len(weights), *[1] * (rank - new_axis)])
                terms.append(column * tf.expand_dims(_shifted(part, offset, tile_axis), new_axis))
    return functools.reduce(tf.add, terms)


def _shifted(values: tf.Tensor, offset: int, axis: int) -> tf.Tensor:
    """Returns `values[index + offset]` along an axis, with zeros past its ends."""
    low, high = np.zeros((2, values.shape.rank), np.int32)
    low[axis], high[axis] = -offset, offset
    return tf.ensure_shape(xla_operations().pad(values, tf.zeros([], values.dtype), low, high, 0 * low), values.shape)


def _stored(values: tf.Tensor) -> tf.Tensor:
    """Keeps XLA from fusing both axes into one loop, which would compute each of these values six times."""
    return xla_operations().optimization_barrier(values)[0]
