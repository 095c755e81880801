"""What every caller of a model needs: a batch size, protection from tiny batches, and errors that can be read."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from tfadvmeta.encoders.encoder import Encoder
from tfadvmeta.encoders.preprocessing import CONVERTING
from tfadvmeta.errors import UserError

# This bounds the memory of a backward pass, and the time for which an interrupt has to wait.
PIXELS_PER_BATCH = 110_000
# An image that the encoder shrinks first still costs memory at its full size, in an attack's copies of it.
INPUT_PIXELS_PER_BATCH = 1_600_000


def batch_size(model: object, image_size: int) -> int:
    """Returns the number of images to give `model` at once, by the pixels that its network sees."""
    encoder = getattr(model, "encoder", None)
    seen = encoder.network.preprocessing.size if isinstance(encoder, Encoder) else None
    return max(1, min(PIXELS_PER_BATCH // (seen or image_size) ** 2, INPUT_PIXELS_PER_BATCH // image_size**2))


def never_alone(function: Callable[..., Any], *batches: tf.Tensor) -> Any:
    """Returns `function(*batches)`, computed on two rows at least. Every output has a row for each row of the batches.

    oneDNN aborts the process on an empty batch, and is many times slower on one image than on two.
    """
    if CONVERTING.get():  # In another runtime, a second image would only double the cost.
        return function(*batches)
    count = tf.shape(batches[0])[0]

    def padded(batch: tf.Tensor) -> tf.Tensor:
        rows = tf.pad(batch, [[0, tf.cast(count == 0, tf.int32)]] + [[0, 0]] * (batch.shape.rank - 1))
        return tf.ensure_shape(tf.concat([rows, rows[: tf.cast(count < 2, tf.int32)]], 0), [None, *batch.shape[1:]])

    # Only the added rows are cut, so that a caller still sees when a model returns the wrong number of rows.
    added = tf.maximum(2 - count, 0)
    return tf.nest.map_structure(lambda part: part[: tf.shape(part)[0] - added], function(*map(padded, batches)))


@contextlib.contextmanager
def in_one_line(failure: str) -> Iterator[None]:
    """Turns a model's error into a `UserError` with its cause, which TensorFlow puts at the end of pages of text."""
    try:
        yield
    except UserError:
        raise
    except (tf.errors.OpError, ValueError, TypeError) as error:
        raise UserError(f"{failure}: {cause_of(error)}") from error


def cause_of(error: Exception) -> str:
    lines = [line.strip() for line in str(getattr(error, "message", error)).splitlines()]
    return next((line for line in reversed(lines) if line and not line.startswith("[[")), type(error).__name__)[:400]
