"""Reads a classifier's outputs, in any of their usual forms, as logits [n, classes].

Log-probabilities are logits already. A single output scores class 1 of two.
"""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfadvmeta.common import private_api
from tfadvmeta.errors import UserError

_LEAST_PROBABILITY = 1e-36  # Its reciprocal, which is the derivative of the logarithm, still fits in float32.


def only_output(outputs: Any) -> tf.Tensor:
    """Picks the part of a dict or tuple that is named `logits`, or else its only part."""
    named = outputs.get("logits") if isinstance(outputs, Mapping) else getattr(outputs, "logits", None)
    parts = tf.nest.flatten(outputs if named is None else named)
    if len(parts) != 1:
        raise UserError(f"the model returns {len(parts)} tensors; it has to return the logits alone")
    return tf.convert_to_tensor(parts[0])


def as_rows(outputs: tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
    """Returns float32 [count, outputs of an image]."""
    return tf.reshape(tf.cast(outputs, tf.float32), [count, -1])


def are_probabilities(outputs: tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
    """Tells whether all lie in [0, 1], and each image's add up to 1 where it has several."""
    rows, rounding = as_rows(outputs, count), 1e-4 if outputs.dtype.size >= 4 else 1e-2
    add_up = (tf.shape(rows)[1] == 1) | (tf.abs(tf.reduce_sum(rows, 1, keepdims=True) - 1) <= rounding)
    return tf.reduce_all((rows >= 0) & (rows <= 1 + rounding) & add_up)


def by_class(rows: tf.Tensor, probabilities: bool | tf.Tensor) -> tf.Tensor:
    """Gives a single output the column of class 0, which is 1 - p or a logit of 0."""
    missing = rows[:, : tf.cast(tf.shape(rows)[1] == 1, tf.int32)]
    return tf.concat([tf.where(probabilities, 1 - missing, 0.0), rows], 1)


def as_logits(outputs: tf.Tensor, count: int | tf.Tensor, probabilities: bool | tf.Tensor) -> tf.Tensor:
    # Keras's softmax and sigmoid keep their logits, whose gradient survives however confident the model is.
    if (logits := private_api.keras_logits(outputs)) is not None:
        return by_class(as_rows(logits, count), False)
    columns = by_class(as_rows(outputs, count), probabilities)
    # The inner `where` keeps the logarithm of a logit, and so NaN, out of the gradient.
    logs = tf.math.log(tf.where(probabilities, tf.where(columns < 0, 0.0, columns), 1.0) + _LEAST_PROBABILITY)
    return tf.where(probabilities, logs, columns)
