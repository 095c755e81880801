"""What an encoder does to an image in [0, 1] before its network sees it. Attacks work on the image before this."""

import contextvars
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

CONVERTING = contextvars.ContextVar("converting", default=False)  # a graph is being traced for ONNX or LiteRT


class Preprocessing(NamedTuple):
    """Resizes images to `size`, if it is given, and then maps each pixel to (pixel - mean) / deviation.

    The filter is Pillow's bilinear one. It has no negative weights, so it never enlarges a perturbation.
    """

    size: int | None = None
    mean: float | tuple[float, ...] = 0.0
    deviation: float | tuple[float, ...] = 1.0

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        if self.size not in (None, images.shape[1]):
            images = resized(images, _antialiased_weights(images.shape[1], self.size, lambda x: np.maximum(1 - x, 0)))
        return images if (self.mean, self.deviation) == (0, 1) else (images - self.mean) / self.deviation


def resized(maps: tf.Tensor, weights: np.ndarray) -> tf.Tensor:
    """Applies a filter [new side, side] to square maps. XLA compiles this, unlike TensorFlow's antialiased resize."""
    (size, side), channels, matrix = weights.shape, maps.shape[-1], tf.constant(weights.T, maps.dtype)
    # Each product moves its axis to the end, which spares transposing a large image.
    for rest in (side * channels, channels * size):
        maps = tf.matmul(tf.reshape(maps, [-1, side, rest]), matrix, transpose_a=True)
    return tf.transpose(tf.reshape(maps, [-1, channels, size, size]), [0, 2, 3, 1])


def bicubic_weights(side: int, size: int, antialias: bool) -> np.ndarray:
    """Returns PyTorch's bicubic filter, [size, side]."""
    if antialias:
        return _antialiased_weights(side, size, functools.partial(_cubic, a=-0.5))
    taps = np.arange(-2, side + 2)  # those beyond the edges repeat the outermost pixel
    weights = _cubic(np.abs(taps + 0.5 - side / size * (np.arange(size)[:, None] + 0.5)), a=-0.75)
    return weights @ np.eye(side)[taps.clip(0, side - 1)]


def _antialiased_weights(side: int, size: int, kernel: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    scale = side / size
    weights = kernel(np.abs(np.arange(side) + 0.5 - scale * (np.arange(size)[:, None] + 0.5)) / max(scale, 1))
    return weights / weights.sum(1, keepdims=True)


def _cubic(x: np.ndarray, a: float) -> np.ndarray:
    """Evaluates the kernel of Keys (1981) at the distances x."""
    return np.where(x < 1, ((a + 2) * x - a - 3) * x**2 + 1, np.where(x < 2, a * (x - 1) * (x - 2) ** 2, 0))
