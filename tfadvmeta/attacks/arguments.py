"""Checks the images, model and labels that a caller gives to a stand-alone attack."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfadvmeta.attacks.balls import Ball
from tfadvmeta.attacks.outputs import are_probabilities, as_logits, as_rows, only_output
from tfadvmeta.attacks.pgd import differentiate
from tfadvmeta.common import private_api
from tfadvmeta.errors import UserError

ModelFn = Callable[[tf.Tensor], Any]


def require(condition: bool | tf.Tensor, complaint: str) -> tf.Operation | None:
    """Raises `UserError`. What a graph learns only as it runs raises `InvalidArgumentError`, in the same words."""
    if tf.is_symbolic_tensor(condition):
        return tf.debugging.Assert(tf.reduce_all(condition), [complaint])
    if not np.all(condition):
        raise UserError(complaint)
    return None


def _rows_for(tensor: tf.Tensor, batch: tf.Tensor, complaint: str) -> tf.Tensor:
    """Returns `tensor` once it is known to have a row for each of `batch`, and at most one further axis.

    Axes of length 1 are harmless, as in [n, 1, 1, classes]. So is a missing first axis, in a batch of one.
    """
    count = tf.shape(batch)[0]
    if batch.shape[:1].is_fully_defined() and tensor.shape.rank and tensor.shape[0]:
        require(batch.shape[0] in (1, tensor.shape[0]), complaint)  # Or tracing would fail first, and obscurely.
    shape = tf.concat([tf.shape(tensor), [1]], 0)
    axes = tf.reduce_sum(tf.cast(shape > 1, tf.int32))
    check = require(tf.where(count == 1, axes <= 1, (shape[0] == count) & (axes <= 2)), complaint)
    with tf.control_dependencies([check] if check else []):
        return tf.identity(tensor)


def read_images(x: Any) -> tf.Tensor:
    """Returns float32 images of any layout whose first axis is the batch."""
    images = _numbers(x, "x: expected an array of images of one size")
    if images.dtype in (tf.uint8, tf.uint16):
        raise UserError(f"x: pixels lie in [0, 1], and these are {images.dtype.name}; divide by {images.dtype.max}")
    if images.shape.rank in (0, 1) or (images.shape.rank == 3 and images.shape[-1] in (1, 3, 4)):
        raise UserError(f"x has shape {images.shape}, with no batch axis; pass one image as x[None]")
    images = tf.cast(images, tf.float32)
    require((images >= 0) & (images <= 1), "x: pixels lie in [0, 1]; normalise inside model_fn")
    return images


def logits_function(model_fn: ModelFn, images: tf.Tensor) -> tuple[Callable[[Any], tf.Tensor], tf.Tensor]:
    """Returns a function from this model's outputs to logits [n, classes], and the logits of `images`."""
    try:
        answer = model_fn(images)
    except (ValueError, tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
        raise UserError(f"model_fn failed on x of shape {images.shape}; check its batch and channel axes") from error
    outputs, count = only_output(answer), tf.shape(images)[0]
    if not outputs.dtype.is_floating:
        raise UserError(f"model_fn returns {outputs.dtype.name}; it has to return logits or probabilities")
    misfit = f"model_fn returns shape {outputs.shape} for x of shape {images.shape}; expected [images, classes]"
    probabilities = are_probabilities(_rows_for(outputs, images, misfit), count)
    may_be_single = (outputs.shape.rank or 0) < 2 or outputs.shape[-1] in (1, None)
    if may_be_single and private_api.keras_logits(outputs) is None:
        unsure = probabilities & (tf.size(outputs) == count)
        probabilities = tf.cond(unsure, lambda: _stays_a_probability(model_fn, images), lambda: probabilities)

    def to_logits(answer: Any) -> tf.Tensor:
        return as_logits(only_output(answer), count, probabilities)

    return to_logits, to_logits(answer)


def _stays_a_probability(model_fn: ModelFn, images: tf.Tensor) -> tf.Tensor:
    """Tells a single probability from a logit that lies in [0, 1] by chance, which can be pushed out of it."""
    count = tf.shape(images)[0]
    _, gradient = differentiate(lambda batch: as_rows(only_output(model_fn(batch)), count), images, "zero")
    pushed = [
        only_output(model_fn(Ball(1.0).ascend(images, gradient, images, step))) for step in (-1.0, -0.1, 0.1, 1.0)
    ]
    return tf.reduce_all([are_probabilities(outputs, count) for outputs in pushed])


def read_labels(y: Any, logits: tf.Tensor) -> tf.Tensor:
    """Returns int32 [n] from class numbers [n] or [n, 1], one-hot rows, or one class number for all images."""
    labels = tf.cast(_numbers(y, "y: expected class numbers or one-hot rows"), tf.float32)
    count, classes = tf.unstack(tf.shape(logits))
    misfit = f"y has shape {labels.shape}; expected a class number, or a one-hot row of all classes, for each image"
    labels = tf.fill([count], labels) if labels.shape.rank == 0 else labels
    rows = as_rows(_rows_for(labels, logits, misfit), count)
    numbered = tf.shape(rows)[1] == 1
    require(numbered | (tf.shape(rows)[1] == classes), misfit)
    require(numbered | are_probabilities(rows, count), "y: each one-hot row has to add up to 1")
    numbers = tf.where(numbered, rows[:, 0], tf.cast(tf.argmax(rows, 1), tf.float32))
    require(numbers == tf.round(numbers), "y: class numbers are whole numbers")
    in_range = (numbers >= 0) & (numbers < tf.cast(classes, tf.float32))
    require(in_range, "y: class numbers run from 0 to one less than the model's number of classes")
    return tf.cast(numbers, tf.int32)


def _numbers(value: Any, complaint: str) -> tf.Tensor:
    try:
        tensor = tf.convert_to_tensor(value)
    except (ValueError, TypeError, tf.errors.InvalidArgumentError):
        raise UserError(complaint) from None
    require(tensor.dtype != tf.string, complaint)
    return tensor
