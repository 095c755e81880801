"""What every caller of a model needs: a batch size, protection from tiny batches, and errors that can be read."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from tfadvmeta.encoders.encoder import Encoder, Network
from tfadvmeta.encoders.preprocessing import CONVERTING
from tfadvmeta.errors import UserError

# On a CPU, this bounds the memory of a backward pass, and the time for which an interrupt has to wait.
PIXELS_PER_BATCH = 110_000
# An image that the encoder shrinks first still costs memory at its full size, in an attack's copies of it.
INPUT_PIXELS_PER_BATCH = 1_600_000
# A GPU gets such a batch for each of these bytes. DN4 without tiles, at 19 MB of cosines a query, needs half of them.
GPU_BYTES_PER_BATCH = 2 * 2**30


@functools.cache
def gpu_memory() -> int:
    """Returns the bytes that TensorFlow may use on the smallest GPU, or 0 if there is none."""
    if not tf.config.list_logical_devices("GPU"):
        return 0
    with tf.compat.v1.Session(graph=tf.Graph()) as session:  # TensorFlow 2 has no public way to ask.
        return min(device.memory_limit_bytes for device in session.list_devices() if device.device_type == "GPU")


def _fitting(pixels_on_cpu: int, image_size: int) -> int:
    return max(1, pixels_on_cpu * max(1, gpu_memory() // GPU_BYTES_PER_BATCH) // image_size**2)


def most_held(image_size: int) -> int:
    """Returns the number of images that an attack may keep its copies of."""
    return _fitting(INPUT_PIXELS_PER_BATCH, image_size)


def own_network(model: object) -> Network | None:
    """Returns the network of a model whose encoder is computed here, in TensorFlow."""
    encoder = getattr(model, "encoder", None)
    return encoder.network if isinstance(encoder, Encoder) and not encoder.network.foreign else None


def is_thread_safe(model: object) -> bool:
    """Tells whether several calls may run at once. That is not assumed of a model that may run a user's Python."""
    return bool(own_network(model) or getattr(model, "thread_safe", False))


def batch_size(model: object, image_size: int) -> int:
    """Returns the number of images to give `model` at once, by the pixels that its network sees."""
    encoder = getattr(model, "encoder", None)
    seen = encoder.network.preprocessing.size if isinstance(encoder, Encoder) else None
    # Twice the queries share the cost of a support set that is encoded on each call.
    pixels = PIXELS_PER_BATCH * (2 if getattr(model, "encodes_support_each_call", False) else 1)
    return min(_fitting(pixels, seen or image_size), most_held(image_size))


def in_batches(function: Callable[..., Any], size: int, empty: Any, *columns: tf.Tensor) -> Any:
    """Returns `function(*columns)`, computed in even batches of `size` rows at most. `empty` is its value on none."""
    count = tf.shape(columns[0])[0]
    batches = -(-count // size)

    def add_batch(index: tf.Tensor, done: Any) -> tuple[tf.Tensor, Any]:
        rows = slice(index * count // batches, (index + 1) * count // batches)
        more = function(*(column[rows] for column in columns))
        return index + 1, tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), done, more)

    any_rows = tf.TensorShape([]), tf.nest.map_structure(lambda part: tf.TensorShape([None, *part.shape[1:]]), empty)
    return tf.while_loop(lambda index, _: index < batches, add_batch, (0, empty), any_rows, parallel_iterations=1)[1]


def never_alone(function: Callable[..., Any], *batches: tf.Tensor, model: object = None) -> Any:
    """Returns `function(*batches)`, computed on two rows at least. Every output has a row for each row of the batches.

    oneDNN aborts the process on an empty batch, and convolves one image many times slower than two. So one row will do
    if the `model` that `function` calls is known not to convolve.
    """
    if CONVERTING.get():  # In another runtime, a second image would only double the cost.
        return function(*batches)
    count, network = tf.shape(batches[0])[0], own_network(model)
    fewest = 1 if network and not network.convolves else 2

    def padded(batch: tf.Tensor) -> tf.Tensor:
        rows = tf.pad(batch, [[0, tf.cast(count == 0, tf.int32)]] + [[0, 0]] * (batch.shape.rank - 1))
        rows = tf.concat([rows, rows[: tf.cast(count < fewest, tf.int32)]], 0)
        return tf.ensure_shape(rows, [None, *batch.shape[1:]])

    # Only the added rows are cut, so that a caller still sees when a model returns the wrong number of rows.
    added = tf.maximum(fewest - count, 0)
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
