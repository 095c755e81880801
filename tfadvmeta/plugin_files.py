"""Executes the files that `--plugin` names. Nothing else ever does, and no flagfile or run can name one."""

import contextlib
import functools
import importlib.util
import os
import sys
import textwrap
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from tfadvmeta import runtime
from tfadvmeta.common.files import check_path
from tfadvmeta.common.registry import LOADED, LOADING, REGISTRIES, Plugin
from tfadvmeta.common.settings import listed_paths
from tfadvmeta.common.text import printable
from tfadvmeta.errors import UserError

T = TypeVar("T")
Place: TypeAlias = str | os.PathLike[str]


def read_plugins(places: Place | Iterable[Place] | None) -> list[Plugin]:
    each = [places] if isinstance(places, str | os.PathLike) else places or ()
    return [_read(name) for place in each for name in listed_paths("plugin", os.fspath(place))]


def _read(name: str) -> Plugin:
    check_path(name, "plugin")
    path = Path(name).expanduser()
    if not path.is_file():
        raise UserError(f"--plugin={name}: no such file")
    try:
        return Plugin(str(path.resolve()), importlib.util.decode_source(path.read_bytes()))
    except (SyntaxError, UnicodeDecodeError):
        raise UserError(f"--plugin={name}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise UserError(f"--plugin={name}: {error.strerror}") from None


@contextlib.contextmanager
def loaded(plugins: Iterable[Plugin]) -> Iterator[None]:
    """What the plugins register is known within this block. An error in their code becomes a `UserError`."""
    with contextlib.ExitStack() as stack:
        for plugin in plugins:
            if plugin.path not in (other.path for other in LOADED):
                LOADED.append(plugin)
                stack.callback(_unload, plugin)
                _execute(plugin)
        with _errors_located():
            yield


def taking_plugins(function: Callable[..., T]) -> Callable[..., T]:
    """Gives a function the keyword `plugin`: one file or a list, which are loaded for the length of the call."""

    @functools.wraps(function)
    def call(*arguments: Any, plugin: Place | Iterable[Place] | None = None, **settings: Any) -> T:
        with loaded(read_plugins(plugin)):
            return function(*arguments, **settings)

    return call


def _execute(plugin: Plugin) -> None:
    runtime.start()
    module = types.ModuleType(f"tfadvmeta_plugin_{plugin.digest}")
    sys.modules[module.__name__] = module  # where dataclasses look for it
    module.__file__ = plugin.path
    try:
        code = compile(plugin.source, plugin.path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        raise _error_at(plugin.path, getattr(error, "lineno", None) or 1, error) from None
    LOADING.append(plugin)
    try:
        with _errors_located((Exception, SystemExit)):
            exec(code, vars(module))
    finally:
        LOADING.pop()


def _unload(plugin: Plugin) -> None:
    LOADED.remove(plugin)
    for registry in REGISTRIES:
        registry.forget(plugin)


@contextlib.contextmanager
def _errors_located(kinds: tuple[type[BaseException], ...] = (Exception,)) -> Iterator[None]:
    """Names the innermost line of a plugin that an error passed through. Any other error is left as it is."""
    try:
        yield
    except kinds as error:
        paths = {plugin.path for plugin in LOADED}
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in paths]
        if not frames:
            raise
        raise _error_at(frames[-1].filename, frames[-1].lineno, error) from error


def _error_at(path: str, line: int | None, error: BaseException) -> UserError:
    cause = error.msg if isinstance(error, SyntaxError) else error
    text = str(cause) if isinstance(error, UserError) else f"{type(error).__name__}: {cause}"
    return UserError(f"{path}, line {line}: {printable(textwrap.shorten(text, 300))}")
