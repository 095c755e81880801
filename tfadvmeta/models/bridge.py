"""The one bridge from TensorFlow to every other framework, by way of NumPy arrays."""

import contextlib
import contextvars
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfadvmeta.runtime import scoped

# From a function's arguments and `weights`, to the gradients of sum(weights * output) in the arguments of floats.
Gradients = Callable[..., Sequence[Any]]
# From `weights` to those gradients in the arguments that were asked for.
Pullback = Callable[[np.ndarray], Sequence[Any]]
# From a function's arguments and the places of some of them, to its pullback and, if that took a pass, its output.
Differentiate = Callable[[Sequence[np.ndarray], Sequence[int]], tuple[Pullback, Any]]

_QUERIES_ONLY = contextvars.ContextVar("queries_only", default=False)


def in_queries_only() -> contextlib.AbstractContextManager[None]:
    """What is traced within this has a gradient in its last argument alone, which spares a support set's."""
    return scoped(_QUERIES_ONLY, True)


def bridged(forward: Callable[..., Any], find_gradients: Callable[[], Gradients | None]) -> Callable[..., tf.Tensor]:
    """Turns a function of arrays into a function of tensors, which returns float32 of an unknown shape.

    `find_gradients` is called only when a gradient is needed. If it returns None, TensorFlow's usual error follows.
    """

    def find() -> Differentiate | None:
        if not (gradients := find_gradients()):
            return None
        return lambda arrays, places: (lambda weights: gradients(*arrays, weights)[-len(places) :], None)

    return bridged_with_pullback(forward, find)


def bridged_with_pullback(
    forward: Callable[..., Any], find: Callable[[], Differentiate | None]
) -> Callable[..., tf.Tensor]:
    """Does what `bridged` does, for a framework whose backward pass can reuse its forward pass."""
    lock = threading.Lock()  # TensorFlow calls from several threads at once, which few models can bear.

    def run(function: Callable[..., Sequence[Any]], tensors: Sequence[tf.Tensor], count: int) -> list[tf.Tensor]:
        def locked(*arrays: np.ndarray) -> list[np.ndarray]:
            with lock:
                return [np.asarray(part, np.float32) for part in function(*arrays)]

        return tf.nest.flatten(tf.numpy_function(locked, tensors, [tf.float32] * count))

    @tf.custom_gradient
    def call(*inputs: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        places = [place for place, each in enumerate(inputs) if each.dtype.is_floating]
        passes = _Passes(forward, places[-1:] if _QUERIES_ONLY.get() else places)

        def backward(weights: tf.Tensor) -> list[tf.Tensor | None]:
            passes.differentiate = find()
            if not passes.differentiate:
                raise LookupError("the model gives no gradients")
            found = dict(zip(passes.places, run(passes.backward, [weights, *inputs], len(passes.places)), strict=True))
            return [tf.ensure_shape(found[n], each.shape) if n in found else None for n, each in enumerate(inputs)]

        return run(passes.forward, inputs, 1)[0], backward

    return lambda *inputs: call(*map(tf.convert_to_tensor, inputs))


class _Passes:
    """One call in a graph. Once its gradient has been traced, the forward pass keeps what the backward pass needs."""

    def __init__(self, function: Callable[..., Any], places: Sequence[int]) -> None:
        self._function, self.places = function, places
        self.differentiate: Differentiate | None = None
        self._kept: tuple[list[np.ndarray], Pullback] | None = None

    def forward(self, *arrays: np.ndarray) -> list[Any]:
        output = self._kept = None
        if self.differentiate:
            pullback, output = self.differentiate(_copies(arrays), self.places)
            self._kept = _copies(arrays), pullback
        return [self._function(*_copies(arrays)) if output is None else output]

    def backward(self, weights: np.ndarray, *arrays: np.ndarray) -> Sequence[Any]:
        assert self.differentiate
        kept, self._kept = self._kept, None
        # An eager call has kept nothing, and another thread's forward pass may have come in between.
        if not (kept and all(map(np.array_equal, kept[0], arrays))):
            return self.differentiate(_copies(arrays), self.places)[0](np.array(weights))
        return kept[1](np.array(weights))


def _copies(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    return list(map(np.array, arrays))  # The arrays share TensorFlow's memory, and a model may write to them.
