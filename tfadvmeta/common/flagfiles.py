"""Flagfiles and presets, expanded to plain arguments.

absl's own reader keeps quotes and byte-order marks, and looks for a nested file in the working directory.
"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfadvmeta.common.files import check_path, read_text
from tfadvmeta.common.settings import is_list, listed_values
from tfadvmeta.errors import UserError

PRESETS = Path(__file__).parents[1] / "presets"
_QUOTES = ('""', "''", "“”", "‘’")
_TAIL = r"(?:\#.*|//\s.*|\\)"  # a comment, or the backslash that continued a shell's line
_GAP = rf"\s+(?!\s|{_TAIL}$)"
_LINE = re.compile(
    rf"""--?(?P<name>\w[\w-]*)(?:(?:\s*=(?:{_GAP})?|{_GAP})(?P<value>"[^"]*"|'[^']*'|.*?))?(?:\s+{_TAIL})?"""
)


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.cfg"))


def preset_summary(name: str) -> str:
    """Returns the comment on the first line of the preset's flagfile."""
    return read_text(PRESETS / f"{name}.cfg").partition("\n")[0].removeprefix("# ")


def preset_settings(name: str) -> dict[str, str]:
    flags = (flag.removeprefix("--").partition("=") for flag in expand([f"--preset={name}"]))
    return {name: value if equals else "true" for name, equals, value in flags}


def alternatives(arguments: Sequence[str]) -> tuple[dict[str, list[str]], bool]:
    """Returns the arguments once for each of a list of presets or flagfiles, and whether there is such a list.

    They come under that preset's or file's name. Without a list, it is the name of the last one, or empty.
    """
    files, direct = _separated(arguments)
    lists = [index for index, (_, value) in enumerate(files) if is_list(value) and not os.path.isfile(value)]  # noqa: PTH113
    if len(lists) > 1:
        raise UserError("only one --preset or --flagfile may be a list")
    if not lists:
        return {Path(files[-1][1]).stem if files else "": list(arguments)}, False
    (index,), found = lists, {}
    flag, values = files[index]
    for value in dict.fromkeys(listed_values(flag.removeprefix("--"), values)):
        if (name := Path(value).stem) in found:
            raise UserError(f"{flag}={values}: two are called {name}, and a sweep names its runs after them")
        found[name] = [*map("=".join, [*files[:index], (flag, value), *files[index + 1 :]]), *direct]
    return found, True


def _separated(arguments: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """Returns each `--flagfile` and `--preset` with its value, and the other arguments."""
    remaining, files, direct = iter(arguments), [], []
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if name in ("--flagfile", "--preset"):
            files.append((name, value if equals else next(remaining, "")))
        else:
            direct.append(argument)
    return files, direct


def expand(
    arguments: Sequence[str], folder: Path = Path(), parents: tuple[Path, ...] = (), read: list[Path] | None = None
) -> Iterator[str]:
    """Yields the flags in each `--flagfile` and `--preset`, and then the other arguments, which therefore win.

    The files are added to `read`.
    """
    files, direct = _separated(arguments)
    for name, value in files:
        if name == "--preset" and value not in preset_names():
            raise UserError(f"--preset={value}: choose from {', '.join(preset_names())}")
        check_path(value if value.startswith("~") else folder / value, "flagfile")
        path = PRESETS / f"{value}.cfg" if name == "--preset" else folder / Path(value).expanduser()
        if path.resolve() in parents:
            raise UserError(f"{path}: the flagfile includes itself")
        if read is not None:
            read.append(path)
        yield from expand(list(_read(path)), path.parent, (*parents, path.resolve()), read)
    yield from direct


def _read(path: Path) -> Iterator[str]:
    if not (text := read_text(path)).strip():
        raise UserError(f"{path}: the flagfile is empty")
    for number, raw in enumerate(text.splitlines(), 1):
        line = raw.strip()
        if not line or line.startswith(("#", "//")):
            continue
        match = _LINE.fullmatch(line)
        if not match:
            raise UserError(f"{path}, line {number}: expected --name=value, found {line[:60]!r}")
        name, value = match["name"].lower(), match["value"]
        if value and len(value) > 1 and value[0] + value[-1] in _QUOTES:
            value = value[1:-1]
        elif value and re.search(r"\s--\w", value):
            raise UserError(f"{path}, line {number}: put each flag on a line of its own")
        elif value and (value.startswith(('"', "“")) or value.endswith((";", ",,"))):
            raise UserError(f"{path}, line {number}: {value[:60]!r} has an open quote or a stray separator")
        yield f"--{name}" if value is None else f"--{name}={value}"
