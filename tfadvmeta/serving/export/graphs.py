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
    """Checks and resizes images."""
    # The slack lets a black-box attack probe just outside the range, and still catches 0 to 255 or normalised pixels.
    images = checked(images, {f"{name} must lie in [0, 1]": tf.reduce_all(tf.abs(images - 0.5) <= 0.75)})
    return squared(images, size, tf.cast(tf.shape(images)[1:3], tf.float32), crop)


def squared(images: tf.Tensor, size: int, extent: tf.Tensor, crop: bool) -> tf.Tensor:
    """Resizes pictures whose height and width are `extent`, which in a reduced JPEG need not be whole pixels.

    The kernel has no negative weights, so a perturbation stays within epsilon.
    """
    if crop:
        margins, sides = (extent - tf.reduce_min(extent)) // 2, tf.shape(images)[1:3]
        top, left = tf.unstack(tf.cast(margins, tf.int32))
        images, extent = images[:, top : sides[0] - top, left : sides[1] - left], extent - 2 * margins

    def resize() -> tf.Tensor:
        return tf.raw_ops.ScaleAndTranslate(
            images=images, size=(size, size), scale=size / extent, translation=(0.0, 0.0), kernel_type="triangle"
        )

    return tf.ensure_shape(tf.cond(tf.reduce_all(extent == size), lambda: images, resize), [None, size, size, 3])
