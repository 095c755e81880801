"""What an encoder does to an image in [0, 1] before its network sees it. Attacks work on the image before this."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf


class Preprocessing(NamedTuple):
    """Resizes images to `size`, if it is given, and then maps each pixel to (pixel - mean) / deviation."""

    size: int | None = None
    mean: float | tuple[float, ...] = 0.0
    deviation: float | tuple[float, ...] = 1.0

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        if self.size not in (None, images.shape[1]):
            # Two products, since XLA cannot compile TensorFlow's antialiased resize.
            weights = tf.constant(_bilinear_weights(images.shape[1], self.size), images.dtype)
            images = tf.einsum("xw,nywc->nyxc", weights, tf.einsum("yh,nhwc->nywc", weights, images))
        return images if (self.mean, self.deviation) == (0, 1) else (images - self.mean) / self.deviation


def _bilinear_weights(side: int, size: int) -> np.ndarray:
    """Returns Pillow's antialiased filter, [size, side]. No weight is negative, so it never enlarges a perturbation."""
    scale = side / size
    distances = np.abs(np.arange(side) + 0.5 - scale * (np.arange(size)[:, None] + 0.5))
    weights = np.maximum(1 - distances / max(scale, 1), 0)
    return weights / weights.sum(1, keepdims=True)
