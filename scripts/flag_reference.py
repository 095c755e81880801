"""Writes docs/flags.md from the commands' settings classes: python scripts/flag_reference.py"""

import dataclasses
import importlib
import re
from pathlib import Path
from typing import Any

from tfadvmeta.settings import Settings

PAGE = Path(__file__).resolve().parents[1] / "docs" / "flags.md"
COMMANDS = ("train", "finetune", "evaluate", "compare", "predict", "export")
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
    return "\n".join([INTRODUCTION, *map(_section, COMMANDS)])


def _section(command: str) -> str:
    module = importlib.import_module(f"tfadvmeta.{command}")
    (kind,) = (value for value in vars(module).values() if isinstance(value, type) and issubclass(value, Settings))
    usage = str(module.__doc__).strip()
    fields = sorted(dataclasses.fields(kind), key=lambda field: (not field.metadata["main"], field.name))
    table = ["| Flag | Default | Values | Meaning |", "|---|---|---|---|", *map(_row, fields)]
    return "\n".join([f"## {command}", "", "```text", usage, "```", "", *table, ""])


def _row(field: dataclasses.Field[Any]) -> str:
    name = f"**`--{field.name}`**" if field.metadata["main"] else f"`--{field.name}`"
    default = "" if field.default in (None, "", ()) else f"`{_shown(field.default)}`"
    meaning = re.sub(r"[|<*\\]", r"\\\g<0>", field.metadata["help"])
    return f"| {name} | {default} | {_values(field)} | {meaning} |"


def _values(field: dataclasses.Field[Any]) -> str:
    low, high, choices = (field.metadata[key] for key in ("low", "high", "choices"))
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
