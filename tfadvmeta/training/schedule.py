"""Learning-rate schedules, over the fraction of a run that is done."""

import math
from collections.abc import Sequence

from tfadvmeta.errors import UserError


def rate_factor(schedule: Sequence[str], done: float) -> float:
    if tuple(schedule) == ("constant",):
        return 1.0
    if tuple(schedule) == ("cosine",):
        return (1 + math.cos(math.pi * done)) / 2
    try:
        changes = [(float(start), float(factor)) for start, factor in (entry.split(":") for entry in schedule)]
    except ValueError:
        changes = []
    if not changes or not all(0 <= start <= 1 and 0 <= factor < math.inf for start, factor in changes):
        raise UserError(
            f"--schedule={','.join(schedule)}: expected constant, cosine, or fractions of the run with factors, "
            "such as 0.5:0.1,0.75:0.01"
        )
    return max((change for change in changes if change[0] <= done), default=(0.0, 1.0))[1]
