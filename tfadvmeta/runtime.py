"""Starts TensorFlow quietly and on its fast path."""

import contextlib
import contextvars
import importlib
import os
import sys
from collections.abc import Iterator
from typing import Any


def start() -> None:
    """Call before anything imports TensorFlow; afterwards it changes nothing. The user's own variables win."""
    if "tensorflow" in sys.modules:
        return
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # Off by default on processors without AVX-512, where it is still much the faster for gradients.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # or it takes all of every GPU's memory at once
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        return
    # The native libraries write to the descriptor while loading, before they read the log level.
    terminal = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), 2)
        importlib.import_module("tensorflow").get_logger().setLevel("ERROR")
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)


def under_xla() -> bool:
    """Whether the code being traced will be compiled as a whole."""
    return importlib.import_module("tensorflow").__internal__.get_enclosing_xla_context() is not None


@contextlib.contextmanager
def scoped(variable: contextvars.ContextVar[Any], value: Any) -> Iterator[None]:
    """For a mode that holds while something is traced, on this thread alone."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
