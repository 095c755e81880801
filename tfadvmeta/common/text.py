"""Users' names and lists, made fit for a message, a terminal or a spreadsheet."""

from collections.abc import Sequence


def first_few(items: Sequence[str], limit: int = 5) -> str:
    """Returns a list that is short enough for a one-line message."""
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def printable(text: str) -> str:
    """Escapes control characters, so that a name from a user's files cannot send commands to the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def inert(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
