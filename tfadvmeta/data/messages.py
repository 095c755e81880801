"""Wording shared by the data layer's errors."""

from collections.abc import Sequence


def first_few(items: Sequence[str], limit: int = 5) -> str:
    """A list short enough for a one-line message."""
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest
