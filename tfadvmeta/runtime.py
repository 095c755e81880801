"""Starts TensorFlow quietly, on its fast path, and with arithmetic that repeats."""

import contextlib
import contextvars
import functools
import gc
import importlib
import os
import secrets
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

from tfadvmeta.common import private_api

P = ParamSpec("P")
T = TypeVar("T")

# TensorFlow and Keras import these wherever they are installed, for converters, plots and audio that no command uses.
_OPTIONAL_IMPORTS = ("jax", "matplotlib", "pandas", "scipy.signal", "sklearn")
_IN_A_COMMAND = contextvars.ContextVar("in_a_command", default=False)


def as_a_command() -> contextlib.AbstractContextManager[None]:
    """Says that the process runs only a command, so that `start` may leave out what a user's program might need."""
    return scoped(_IN_A_COMMAND, True)


def start() -> None:
    """Sets TensorFlow up. The fast CPU kernels need this call to precede its import. The user's own variables win."""
    first = "tensorflow" not in sys.modules
    if first:
        os.environ["KERAS_BACKEND"] = "tensorflow"
        # Off by default on processors without AVX-512, where it is still much the faster for gradients.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # or it takes all of every GPU's memory at once
    quiet = first and os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"
    with without_stderr() if quiet else contextlib.nullcontext():
        with _lean_imports() if first and _IN_A_COMMAND.get() else contextlib.nullcontext():
            tf = importlib.import_module("tensorflow")
            importlib.import_module("keras")
        if quiet:
            tf.get_logger().setLevel("ERROR")
        _ask_for_exact_arithmetic(tf)


@contextlib.contextmanager
def _lean_imports() -> Iterator[None]:
    """Hides the optional packages for now, and keeps the garbage collector from ever searching what is imported."""
    hidden = [name for name in _OPTIONAL_IMPORTS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import raise ImportError
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]


@contextlib.contextmanager
def without_stderr() -> Iterator[None]:
    """The native libraries write to the descriptor while loading, before they read the log level."""
    terminal = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)


def _ask_for_exact_arithmetic(tf: Any) -> None:
    # TF32 keeps 10 bits of a pixel's mantissa, which rounds a small perturbation by a large part of itself.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    if "TF_DETERMINISTIC_OPS" in os.environ or not tf.config.list_physical_devices("GPU"):
        return
    # With determinism on, the user's own random ops would raise unless there is a global seed. Ours never read it.
    if not private_api.has_global_seed():
        tf.random.set_seed(secrets.randbits(31))
    tf.config.experimental.enable_op_determinism()


def deterministic_if_possible(function: Callable[P, T]) -> Callable[P, T]:
    """Decorates the first use of a user's model. If that has an op with no deterministic kernel, it runs without."""

    @functools.wraps(function)
    def attempt(*arguments: P.args, **options: P.kwargs) -> T:
        tf = importlib.import_module("tensorflow")
        try:
            return function(*arguments, **options)
        except Exception as error:
            cause = error.__cause__ or error
            if not isinstance(cause, tf.errors.OpError) or "determinis" not in cause.message.lower():
                raise
        warnings.warn("The model has an op with no deterministic kernel, so two runs may differ.", stacklevel=2)
        private_api.disable_op_determinism()
        return function(*arguments, **options)

    return attempt


@contextlib.contextmanager
def scoped(variable: contextvars.ContextVar[Any], value: Any) -> Iterator[None]:
    """Sets a mode that holds while something is traced, on this thread alone."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
