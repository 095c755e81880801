"""The parts that exported graphs share. Their resizing agrees with `data.decoding`."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tfadvmeta.learners.neighbours import without_xla


def images_spec(name: str) -> tf.TensorSpec:
    return tf.TensorSpec([None, None, None, 3], tf.float32, name)


def traced(function: Callable[..., Any], *specs: Any) -> Any:
    return tf.function(function, specs, autograph=False)


def traced_for_serving(function: Callable[..., Any], *specs: Any) -> Any:
    return traced(without_xla()(function), *specs)


def checked(value: Any, conditions: Mapping[str, tf.Tensor], *details: tf.Tensor) -> Any:
    """`value`, once every condition holds. The keys are the errors' messages."""
    failures = [tf.debugging.Assert(holds, [message, *details]) for message, holds in conditions.items()]
    with tf.control_dependencies(failures):
        return tf.nest.map_structure(tf.identity, value)


def never_alone(function: Callable[[tf.Tensor], tf.Tensor], images: tf.Tensor) -> tf.Tensor:
    """oneDNN aborts the process on an empty batch, and is many times slower on one image than on two."""
    count = tf.shape(images)[0]
    padded = tf.pad(images, [[0, tf.cast(count == 0, tf.int32)], [0, 0], [0, 0], [0, 0]])
    padded = tf.concat([padded, padded[: tf.cast(count < 2, tf.int32)]], 0)
    return function(tf.ensure_shape(padded, [None, *images.shape[1:]]))[:count]


def from_pixels(images: tf.Tensor, size: int, name: str) -> tf.Tensor:
    """The kernel has no negative weights, so a perturbation within epsilon stays within epsilon."""
    # The slack lets a black-box attack probe just outside the range, and still catches 0 to 255 or normalised pixels.
    images = checked(images, {f"{name} must lie in [0, 1]": tf.reduce_all(tf.abs(images - 0.5) <= 0.75)})
    same = tf.reduce_all(tf.shape(images)[1:3] == size)
    resized = tf.cond(same, lambda: images, lambda: tf.image.resize(images, (size, size), antialias=True))
    return tf.ensure_shape(resized, [None, size, size, 3])
