"""Small XLA programs inside a plain graph.

On a CPU, XLA's convolutions are slower than oneDNN's, but it turns a chain of element-wise operations into one pass
over memory. It compiles anew for each shape, which only a training step repays.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfadvmeta.common.private_api import under_xla
from tfadvmeta.runtime import scoped

FEWEST_VALUES = 2**16  # in one call; below this, starting the program costs what it saves
FEWEST_VALUES_IN_ALL = 2**26  # over all calls, to repay about a second of compiling
LARGE = 2**20  # values; from here on, the memory that a gradient holds matters more than a little time
_CALLS = contextvars.ContextVar("calls", default=0)
_KEEP = contextvars.ContextVar[Callable[[tf.Tensor], tf.Tensor]]("keep", default=lambda value: value)

compiled = functools.partial(tf.function, jit_compile=True, autograph=False)


def fusing(calls: int) -> contextlib.AbstractContextManager[None]:
    """Says that what is traced within this will run `calls` times at the same shapes."""
    return scoped(_CALLS, calls)


def pays_off(values: tf.Tensor) -> bool:
    size = tf.TensorShape(values.shape).num_elements() or 0
    return size >= FEWEST_VALUES and size * _CALLS.get() >= FEWEST_VALUES_IN_ALL and not under_xla()


def is_large(values: tf.Tensor) -> bool:
    return pays_off(values) and values.shape.num_elements() >= LARGE


def fused(function: Callable[..., Any], *inputs: tf.Tensor, sized_by: tf.Tensor | None = None, **options: Any) -> Any:
    """Calls `function`, compiled if `sized_by`, or else the first input, is large enough."""
    if pays_off(inputs[0] if sized_by is None else sized_by):
        return _program(function, **options)(inputs)
    return function(*inputs, **options)


def keep(value: tf.Tensor) -> tf.Tensor:
    """Marks a value that a fused function's gradient should be given, where it would otherwise compute it again."""
    return _KEEP.get()(value)


@tf.custom_gradient
def with_gradient_of(formula: tf.Tensor, value: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
    """Returns `value` with the gradient of `formula`, which equals it. XLA then never computes the formula."""
    return tf.identity(value), lambda upstream: (upstream, None)


@functools.cache
def _program(function: Callable[..., Any], **options: Any) -> "_Program":
    return _Program(lambda inputs, _: function(*inputs, **options))


class _Program:
    """A compiled function of inputs and constants. Its gradient is another, and so on to any order."""

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self._function, self._compiled = function, compiled(self._outputs_and_kept)
        self._backward = functools.cache(lambda: _Program(self._gradient))

    def __call__(self, inputs: Any, constants: Any = ()) -> Any:
        @tf.custom_gradient
        def call(*inputs: Any) -> tuple[Any, Callable[..., Any]]:
            outputs, kept = self._compiled(tf.nest.map_structure(tf.stop_gradient, inputs), constants)
            return outputs, lambda *upstream: self._backward()((inputs, upstream), (constants, kept))

        return call(*inputs)

    def _outputs_and_kept(self, inputs: Any, constants: Any) -> tuple[Any, list[tf.Tensor]]:
        kept = []

        def note(value: tf.Tensor) -> tf.Tensor:
            kept.append(value)
            return value

        with scoped(_KEEP, note):
            return self._function(inputs, constants), kept

    def _gradient(self, inputs_and_upstream: Any, constants_and_kept: Any) -> list[tf.Tensor]:
        (inputs, upstream), (constants, kept) = inputs_and_upstream, constants_and_kept
        sources, remaining = tf.nest.flatten(inputs), iter(kept)
        with tf.GradientTape() as tape, scoped(_KEEP, lambda formula: with_gradient_of(formula, next(remaining))):
            tape.watch([source for source in sources if source.dtype.is_floating])
            outputs = tf.nest.flatten(self._function(inputs, constants))
        gradients = tape.gradient(outputs, sources, list(upstream), tf.UnconnectedGradients.ZERO)
        return [tf.convert_to_tensor(gradient) for gradient in gradients]
