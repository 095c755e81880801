"""The one bridge from TensorFlow to every other framework, by way of NumPy arrays."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

# From a function's arguments and `weights`, to the gradients of sum(weights * output) in the arguments of floats.
Gradients = Callable[..., Sequence[Any]]


def bridged(forward: Callable[..., Any], find_gradients: Callable[[], Gradients | None]) -> Callable[..., tf.Tensor]:
    """Turns a function of arrays into a function of tensors, which returns float32 of an unknown shape.

    `find_gradients` is called only when a gradient is needed. If it returns None, TensorFlow's usual error follows.
    """
    lock = threading.Lock()  # TensorFlow calls from several threads at once, which few models can bear.

    def run(function: Callable[..., Sequence[Any]], tensors: Sequence[tf.Tensor], count: int) -> list[tf.Tensor]:
        def on_copies(*arrays: np.ndarray) -> list[np.ndarray]:
            with lock:  # The arrays share TensorFlow's memory, and the function may write to them.
                return [np.asarray(part, np.float32) for part in function(*map(np.array, arrays))]

        return tf.nest.flatten(tf.numpy_function(on_copies, tensors, [tf.float32] * count))

    @tf.custom_gradient
    def call(*inputs: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        def backward(weights: tf.Tensor) -> list[tf.Tensor | None]:
            if not (gradients := find_gradients()):
                raise LookupError("the model gives no gradients")
            found = iter(run(gradients, [*inputs, weights], sum(each.dtype.is_floating for each in inputs)))
            return [tf.ensure_shape(next(found), each.shape) if each.dtype.is_floating else None for each in inputs]

        return run(lambda *arrays: [forward(*arrays)], inputs, 1)[0], backward

    return lambda *inputs: call(*map(tf.convert_to_tensor, inputs))
