"""Schedules of the learning rate and the training radius, over the fraction of a run that is done."""

import math
from collections.abc import Callable, Sequence

from tfadvmeta.errors import UserError

_CURVES: dict[str, Callable[[float], float]] = {
    "constant": lambda _: 1.0,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
}


def schedule_factor(schedule: Sequence[str], done: float, flag: str = "schedule") -> float:
    try:
        return _factor(list(schedule), done)
    except (ValueError, IndexError):
        raise UserError(
            f"--{flag}={','.join(schedule)}: expected constant, cosine, linear, or fractions of the run with "
            "factors, such as 0.5:0.1,0.75:0.01; any of them may follow warm:FRACTION"
        ) from None


def _factor(entries: list[str], done: float) -> float:
    warm = float(entries.pop(0).removeprefix("warm:")) if entries[0].startswith("warm:") else 0.0
    if not 0 <= warm < 1:
        raise ValueError
    rising = min(done / warm, 1.0) if warm else 1.0
    if curve := _CURVES.get(",".join(entries)):
        return rising * curve(max(done - warm, 0) / (1 - warm))
    changes = [(float(start), float(factor)) for start, factor in (entry.split(":") for entry in entries)]
    if not changes or not all(0 <= start <= 1 and 0 <= factor < math.inf for start, factor in changes):
        raise ValueError
    return rising * max((change for change in changes if change[0] <= done), default=(0.0, 1.0))[1]
