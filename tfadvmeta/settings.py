"""Dataclass fields that carry their own help and limits, so that flags and Python arguments obey one rule."""

import dataclasses
import difflib
import math
import os
import types
import typing
from collections.abc import Collection, Mapping
from fractions import Fraction
from typing import Any, Self

from tfadvmeta.errors import UserError
from tfadvmeta.files import check_path

_TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_PATHS = "model dataset data_dir run_dir init_from backbone support output report figure results".split()  # noqa: SIM905


def setting(
    default: Any,
    help: str,
    *,
    low: float | None = None,
    high: float | None = None,
    choices: Collection[str] | None = None,
    main: bool = False,
) -> Any:
    """A field of a `Settings` class. `main` puts it in the short `--help`. Limits are inclusive."""
    metadata = {"help": help, "low": low, "high": high, "choices": choices, "main": main}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Converts each field to its annotated type (from text such as "8/255" or "1,2" too) and checks its limits."""

    def __post_init__(self) -> None:
        hints = typing.get_type_hints(type(self))
        for field in dataclasses.fields(self):
            value = _convert(field.name, getattr(self, field.name), hints[field.name])
            if value is not None:
                for item in value if isinstance(value, tuple) else (value,):
                    _check_limits(field, item)
                    if field.name in _PATHS:
                        check_path(item, field.name)
            object.__setattr__(self, field.name, value)

    @classmethod
    def of(cls, base: Self | None, changes: Mapping[str, Any]) -> Self:
        known = [field.name for field in dataclasses.fields(cls)]
        if unknown := set(changes) - set(known):
            raise unknown_setting(min(unknown), known)
        return cls(**changes) if base is None else dataclasses.replace(base, **changes)

    def require(self, *names: str) -> None:
        for name in names:
            if not getattr(self, name):
                raise UserError(f"--{name} is required")


def unknown_setting(name: str, known: list[str]) -> UserError:
    close = difflib.get_close_matches(name, known, n=1)
    return UserError(f"unknown flag --{name}" + (f"; did you mean --{close[0]}?" if close else ""))


def _convert(name: str, value: Any, kind: Any) -> Any:
    if isinstance(kind, types.UnionType):
        return None if value is None or value == "" else _convert(name, value, typing.get_args(kind)[0])
    if typing.get_origin(kind) is tuple:
        if isinstance(value, str):
            value = [item.strip() for item in value.split(",") if item.strip()]
        items = value if isinstance(value, Collection) else [value]
        return tuple(_convert(name, item, typing.get_args(kind)[0]) for item in items)
    if kind is str:
        return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    text = str(value).strip()
    try:
        if kind is bool:
            return _TRUTH[text.lower()]
        above, _, below = text.partition("/")
        number = float(above) / float(below or 1)
        if math.isfinite(number) and (kind is float or number.is_integer()):
            return number if kind is float else int(Fraction(above) / Fraction(below or 1))
    except (KeyError, ValueError, ZeroDivisionError):
        pass
    expected = {bool: "true or false", int: "a whole number", float: "a number such as 0.01 or 8/255"}[kind]
    raise UserError(f"--{name}={value}: expected {expected}")


def _check_limits(field: dataclasses.Field[Any], value: Any) -> None:
    low, high, choices = (field.metadata[key] for key in ("low", "high", "choices"))
    shown = f"--{field.name}={value:g}" if isinstance(value, float) else f"--{field.name}={value}"
    if choices is not None and value not in choices:
        raise UserError(f"{shown}: choose from {', '.join(choices)}")
    if low is not None and value < low:
        raise UserError(f"{shown}: must be at least {low:g}")
    if high is not None and value > high:
        hint = f" (pixels lie in [0, 1]; did you mean {value:g}/255?)" if "epsilon" in field.name else ""
        raise UserError(f"{shown}: must be at most {high:.10g}{hint}")
