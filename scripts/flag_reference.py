"""Writes docs/reference/flags.md from the commands' settings classes: python scripts/flag_reference.py"""

import importlib
import re
from pathlib import Path

from pydantic.fields import FieldInfo

from tfadvmeta.__main__ import JOBS
from tfadvmeta.common.settings import Settings, declared

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference" / "flags.md"
INTRODUCTION = """\
# Flags

`python scripts/flag_reference.py` writes this page from the code. Each flag is shown with its default, if it has a
fixed one, and with its choices or range. The main flags are bold. The functions of `tfadvmeta.api` take the flags as
keywords.

Numbers may be fractions, such as `8/255`. Lists are separated by commas. A switch is `--name` or `--noname`.

`--flagfile=FILE` reads a UTF-8 file with one flag on each line and comments after `#`. It may name another flagfile,
relative to itself. `--preset=NAME` reads the package's `flags/NAME.cfg`. Typed flags win over both.

Every job but `compare` takes [`--plugin=FILE`](../how_to/add_a_method.md), which executes that file and must be typed.
"""
CHOICES_LISTED_IN = {
    ("train", "method"): "methods.md",
    ("train", "learner"): "methods.md#learners-and-backbones",
    ("evaluate", "attack"): "evaluation.md#attacks",
}


def page() -> str:
    return "\n".join([INTRODUCTION, *map(_section, JOBS)])


def settings_of(job: str) -> dict[str, FieldInfo]:
    values = vars(importlib.import_module(f"tfadvmeta.{job}")).values()
    (kind,) = (value for value in values if isinstance(value, type) and issubclass(value, Settings))
    return kind.model_fields


def _section(job: str) -> str:
    fields, lines = settings_of(job), [f"## {job}", ""]
    if job != "finetune":
        names = sorted(fields, key=lambda name: (not declared(fields[name])["main"], name))
        return "\n".join([*lines, *(_item(job, name, fields[name]) for name in names), ""])
    shared = settings_of("train")
    changed = [name for name in sorted(shared) if shared[name].default != fields[name].default]
    defaults = ", ".join(f"`{_with_default(name, fields[name])}`" for name in changed)
    lines += [f"It takes the flags of [train](#train), with these defaults: {defaults}. It adds its own:", ""]
    return "\n".join([*lines, *(_item(job, name, fields[name]) for name in fields if name not in shared), ""])


def _item(job: str, name: str, field: FieldInfo) -> str:
    flag = f"`{_with_default(name, field)}`"
    text = re.sub(r"[<*\\]", r"\\\g<0>", str(field.description))
    if link := CHOICES_LISTED_IN.get((job, name)):
        text += f" ([choices]({link}))"
    elif choices := declared(field)["choices"]:
        text += f" ({', '.join(f'`{choice}`' for choice in choices)})"
    elif (high := declared(field)["high"]) is not None and f"{high:,}" not in text:
        text += f" ({_shown(declared(field)['low'])} to {_shown(high)})"
    return f"- **{flag}**: {text}" if declared(field)["main"] else f"- {flag}: {text}"


def _with_default(name: str, field: FieldInfo) -> str:
    return f"--{name}" if field.default in (None, "", ()) else f"--{name}={_shown(field.default)}"


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_shown, value))
    if isinstance(value, float):
        levels = round(value * 255)
        return f"{levels}/255" if value == levels / 255 and 0 < levels < 50 else f"{value:g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
