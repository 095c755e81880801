"""Settings that carry their own help and limits, so that flags and Python arguments obey the same rules."""

import contextlib
import difflib
import os
import typing
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

import pydantic
from pydantic.fields import FieldInfo

from tfadvmeta.common.files import check_path
from tfadvmeta.errors import UserError

# By the start of pydantic's error type. The braces are filled from the error's context.
_COMPLAINTS = {
    "greater_than_equal": "must be at least {ge:g}",
    "less_than_equal": "must be at most {le:.10g}",
    "too_long": "takes at most {max_length} values",
    "bool": "expected true or false",
    "int": "expected a whole number",
    "f": "expected a number such as 0.01 or 8/255",
    "": "expected text",
}


def setting(
    default: Any,
    help: str,
    *,
    low: float | None = None,
    high: float | None = None,
    choices: Collection[str] | None = None,
    main: bool = False,
    path: bool = False,
) -> Any:
    """Declares a field of a `Settings` class. Limits are inclusive, and `main` lists it in the short `--help`."""
    extra: dict[str, Any] = {"low": low, "high": high, "choices": choices, "main": main, "path": path}
    return pydantic.Field(default, description=help, ge=low, le=high, json_schema_extra=extra)


def declared(field: FieldInfo) -> dict[str, Any]:
    """Returns the keyword arguments that `setting` was given for a field."""
    return typing.cast(dict[str, Any], field.json_schema_extra)


class Settings(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True):
    """Each value may also be given as text, such as "8/255" or "1,2". A bad one raises `UserError`."""

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except pydantic.ValidationError as error:
            raise _user_error(error.errors()[0], values, type(self).model_fields) from None

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _read(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        name = str(info.field_name)
        field = cls.model_fields[name]
        if typing.get_origin(field.annotation) is not tuple:
            unset = type(None) in typing.get_args(field.annotation) and value in (None, "")
            return None if unset else _read_one(name, value, field)
        if isinstance(value, str):
            value = _split(value)
        return [_read_one(name, item, field) for item in (value if isinstance(value, Collection) else [value])]

    @classmethod
    def of(cls, base: Self | None, changes: Mapping[str, Any]) -> Self:
        """Returns `base`, or else the defaults, with some settings changed."""
        return cls(**dict(base or {}) | dict(changes))

    def replace(self, **changes: Any) -> Self:
        return self.of(self, changes)

    def require(self, *names: str) -> None:
        for name in names:
            if not getattr(self, name):
                raise UserError(f"--{name} is required")


def is_list(value: Any) -> bool:
    """Tells whether a setting that usually has one value was given a list, as a collection or with commas."""
    return "," in value if isinstance(value, str) else isinstance(value, Collection)


def listed_values(name: str, value: Any) -> list[Any]:
    """Returns the values of such a setting, which may be just one."""
    if not is_list(value):
        return [value]
    if not (values := _split(value) if isinstance(value, str) else list(value)):
        raise UserError(f"--{name}: the list is empty")
    return values


def _split(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def unknown_setting(name: str, known: Iterable[str]) -> UserError:
    close = difflib.get_close_matches(name, known, n=1)
    return UserError(f"unknown flag --{name}" + (f"; did you mean --{close[0]}?" if close else ""))


def _read_one(name: str, value: Any, field: FieldInfo) -> Any:
    value, choices = os.fspath(value) if isinstance(value, os.PathLike) else value, declared(field)["choices"]
    if choices and value not in choices:
        raise UserError(f"--{name}={value}: choose from {', '.join(choices)}")
    if isinstance(value, str) and declared(field)["path"]:
        check_path(value, name)
    if isinstance(value, str) and str not in (field.annotation, *typing.get_args(field.annotation)):
        above, _, below = value.partition("/")
        with contextlib.suppress(ValueError, ZeroDivisionError):  # pydantic then says what it expected
            return value if value.isdecimal() else float(above) / float(below or 1)
    return value


def _user_error(error: Mapping[str, Any], values: Mapping[str, Any], known: Iterable[str]) -> UserError:
    if error["type"] == "value_error":
        return UserError(str(error["ctx"]["error"]))
    name = error["loc"][0]
    if error["type"] == "extra_forbidden":
        return unknown_setting(name, known)
    complaint = next(text for kind, text in _COMPLAINTS.items() if error["type"].startswith(kind))
    if name == "epsilon" and error["type"] == "less_than_equal":
        complaint += f" (pixels lie in [0, 1]; did you mean {values[name]}/255?)"
    return UserError(f"--{name}={str(values[name])[:80]}: {complaint.format(**error.get('ctx', {}))}")
