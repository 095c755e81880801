"""3x3 convolution by Winograd's F(4x4, 3x3), which takes a quarter of the multiplications.

It is made of matrix products alone, so TensorFlow differentiates it to any order. Its rounding error is about 2e-5
of the output's deviation, so only training uses it.
"""

import functools

import numpy as np
import tensorflow as tf

TILE, SPAN = 4, 6
_POINTS = (0, 1, -1, 2, -0.5)  # and infinity; these round less than the textbook's 2 and -2


def _powers(count: int) -> np.ndarray:
    """Evaluates a polynomial of `count` coefficients at the points."""
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


@functools.cache
def _transforms(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For the kernel, the input and the output. The last two span a whole axis, so they also pad, tile and crop."""
    tiles = -(-side // TILE)
    inward, outward = np.zeros((SPAN, tiles, TILE * tiles + 2)), np.zeros((TILE * tiles, SPAN, tiles))
    for tile, start in enumerate(range(0, side, TILE)):
        inward[:, tile, start : start + SPAN] = np.linalg.inv(_powers(SPAN)).T
        outward[start : start + TILE, :, tile] = _powers(TILE).T
    kernel = np.kron(_powers(3), _powers(3))
    return kernel, inward.reshape(SPAN * tiles, -1)[:, 1 : side + 1], outward.reshape(-1, SPAN * tiles)[:side]


def pays_off(features: tf.Tensor, kernel: tf.Tensor) -> bool:
    """On a CPU. The transforms cost more as the map grows, and the saving as the channels do.

    A small batch does not repay the time and memory of a wide layer's transformed kernel, four times the plain one.
    """
    count, height, width, channels = features.shape
    fits = kernel.shape[0] == 3 and height == width >= TILE
    return fits and channels >= max(32, 3 * height) and (count or 0) * height * width >= 4 * channels


def convolve(features: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """`tf.nn.conv2d(features, kernel, 1, "SAME")` for square maps."""
    side, (_, _, channels, filters) = features.shape[1], kernel.shape
    of_kernel, inward, outward = (tf.constant(matrix, kernel.dtype) for matrix in _transforms(side))
    kernel = tf.reshape(tf.matmul(of_kernel, tf.reshape(kernel, [9, -1])), [SPAN, 1, SPAN, channels, filters])
    spectrum = _along_both_axes(inward, tf.transpose(features, [1, 2, 0, 3]))
    spectrum = tf.matmul(tf.reshape(spectrum, [SPAN, inward.shape[0] // SPAN, SPAN, -1, channels]), kernel)
    output = tf.reshape(_along_both_axes(outward, spectrum), [side, side, -1, filters])
    return tf.transpose(output, [2, 0, 1, 3])


def _along_both_axes(matrix: tf.Tensor, maps: tf.Tensor) -> tf.Tensor:
    """[before, before, ...] to [after, after, -1], for a matrix [after, before]."""
    after, before = matrix.shape
    return tf.matmul(matrix[None], tf.reshape(tf.matmul(matrix, tf.reshape(maps, [before, -1])), [after, before, -1]))
