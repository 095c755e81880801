"""Writes docs/flags.md from the commands' settings classes: python scripts/flag_reference.py"""

import importlib
import re
from pathlib import Path
from typing import Any

from tfadvmeta.__main__ import JOBS
from tfadvmeta.common.settings import Settings, declared

PAGE = Path(__file__).resolve().parents[1] / "docs" / "flags.md"
INTRODUCTION = """\
# Flags

`python scripts/flag_reference.py` writes this page from the code. `--help` lists a command's main flags, which are
bold here, and `--helpfull` all of them. The functions of `tfadvmeta.api` take them as keyword arguments.

Numbers may be fractions, such as `8/255`. Lists are separated by commas. A switch is `--name` or `--noname`.

`--flagfile=FILE` reads flags from a file, and `--preset=NAME` from `flags/NAME.cfg`. Typed flags win over both. A
flagfile has one `--name=value` on each line, with quotes if you like, and comments after `#` or `//`. It may name
another flagfile, relative to itself, whose flags its own then override.
"""


def page() -> str:
    return "\n".join([INTRODUCTION, *map(_section, JOBS)])


def _section(command: str) -> str:
    module = importlib.import_module(f"tfadvmeta.{command}")
    (kind,) = (value for value in vars(module).values() if isinstance(value, type) and issubclass(value, Settings))
    usage = str(module.__doc__).strip()
    fields, title = kind.model_fields, ""
    if command == "finetune":  # which would otherwise repeat fifty rows
        shared = importlib.import_module("tfadvmeta.train").TrainConfig.model_fields
        fields = {name: field for name, field in fields.items() if repr(field) != repr(shared.get(name))}
        title = "It takes every flag of [train](#train) too. These are its own, or differ.\n\n"
    names = sorted(fields, key=lambda name: (not declared(fields[name])["main"], name))
    table = [
        "| Flag | Default | Values | Meaning |",
        "|---|---|---|---|",
        *(_row(name, fields[name]) for name in names),
    ]
    return "\n".join([f"## {command}", "", "```text", usage, "```", "", title + "\n".join(table), ""])


def _row(name: str, field: Any) -> str:
    flag = f"**`--{name}`**" if declared(field)["main"] else f"`--{name}`"
    default = "" if field.default in (None, "", ()) else f"`{_shown(field.default)}`"
    meaning = re.sub(r"[|<*\\]", r"\\\g<0>", field.description)
    return f"| {flag} | {default} | {_values(field)} | {meaning} |"


def _values(field: Any) -> str:
    low, high, choices = (declared(field)[key] for key in ("low", "high", "choices"))
    if choices:
        return ", ".join(f"`{choice}`" for choice in choices)
    if high is None:
        return "" if low is None else f"{_shown(low)} or more"
    return f"up to {_shown(high)}" if low is None else f"{_shown(low)} to {_shown(high)}"


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_shown, value))
    if isinstance(value, float):
        levels = round(value * 255)
        return f"{levels}/255" if value == levels / 255 and 0 < levels < 50 else f"{value:g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
