"""Holds the parts that exported graphs share. Their resizing agrees with `data.images.decoding`."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf


def images_spec(name: str) -> tf.TensorSpec:
    return tf.TensorSpec([None, None, None, 3], tf.float32, name)


def traced(function: Callable[..., Any], *specs: Any) -> Any:
    return tf.function(function, specs, autograph=False)


def checked(value: Any, conditions: Mapping[str, tf.Tensor], *details: tf.Tensor) -> Any:
    """Returns `value`, once every condition holds. The keys are the errors' messages."""
    failures = [tf.debugging.Assert(holds, [message, *details]) for message, holds in conditions.items()]
    with tf.control_dependencies(failures):
        return tf.nest.map_structure(tf.identity, value)


def from_pixels(images: tf.Tensor, size: int, name: str, crop: bool) -> tf.Tensor:
    """Checks and resizes images. The kernel has no negative weights, so a perturbation stays within epsilon."""
    # The slack lets a black-box attack probe just outside the range, and still catches 0 to 255 or normalised pixels.
    images = checked(images, {f"{name} must lie in [0, 1]": tf.reduce_all(tf.abs(images - 0.5) <= 0.75)})
    if crop:
        sides = tf.shape(images)[1:3]
        top, left = tf.unstack((sides - tf.reduce_min(sides)) // 2)
        images = images[:, top : sides[0] - top, left : sides[1] - left]
    same = tf.reduce_all(tf.shape(images)[1:3] == size)
    resized = tf.cond(same, lambda: images, lambda: tf.image.resize(images, (size, size), antialias=True))
    return tf.ensure_shape(resized, [None, size, size, 3])
