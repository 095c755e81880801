"""The text of `--help` and `--helpfull`."""

import textwrap
from collections.abc import Mapping

from tfadvmeta.common.settings import Settings, declared

_MOST_CHOICES = 15  # a longer list is described in a table of its own


def takes_plugins(kind: type[Settings]) -> bool:
    """`--plugin` is no setting, so that nothing which stores settings can name a file to execute."""
    return bool({"model", "method"} & kind.model_fields.keys())


def help_text(kind: type[Settings], usage: str, full: bool) -> str:
    """Describes the main flags, or with `full` all of them."""
    rows = {}
    for name, field in kind.model_fields.items():
        text, choices = str(field.description), declared(field)["choices"]
        if choices and len(choices) <= _MOST_CHOICES:
            text += f" One of: {', '.join(choices)}."
        if field.default not in (None, "", ()):
            default = ",".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
            text += f" [{default:.4g}]" if isinstance(default, float) else f" [{default}]"
        if full or declared(field)["main"]:
            rows[f"--{name}"] = text
    more = len(kind.model_fields) - len(rows)
    if takes_plugins(kind) and (full or "method" in kind.model_fields):
        rows["--plugin"] = "A Python file to execute, which registers your own terms, methods, heads and encoders."
    return described(usage.strip() + "\n", rows) + f"\n\n--helpfull lists {more} more flags." * bool(more)


def described(title: str, rows: Mapping[str, str]) -> str:
    """Returns a title, and under it names beside their descriptions."""
    indent = max(map(len, rows)) + 4
    lines = (
        textwrap.fill(text, 118, initial_indent=f"  {name}".ljust(indent), subsequent_indent=" " * indent)
        for name, text in rows.items()
    )
    return "\n".join([title, *lines])
