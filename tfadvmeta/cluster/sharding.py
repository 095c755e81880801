"""Deals a step's tasks to the devices of a cluster, and keeps every copy of the model alike."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfadvmeta.cluster.workers import Cluster
from tfadvmeta.errors import UserError

_BROADCAST_ROW = 2**18  # numbers in each exchange


@dataclasses.dataclass(frozen=True)
class Sharding:
    """Says which worker computes each task of a step."""

    tasks: int  # of a step
    devices: Sequence[int]  # how many each worker has

    def share(self, worker: int) -> list[int]:
        """Returns a worker's positions in a step. Every worker's first device is served before any second one."""
        owners = [owner for row in range(max(self.devices)) for owner, has in enumerate(self.devices) if row < has]
        return [position for position in range(self.tasks) if owners[position % len(owners)] == worker]

    def describe(self) -> str | None:
        total, workers = sum(self.devices), len(self.devices)
        if total == 1:
            return None
        place = f"{total} devices" + (f" on {workers} workers" if workers > 1 else "")
        if self.tasks < total:
            return f"Training on {self.tasks} of {place}. A run with --tasks_per_step={total} would use them all."
        below = self.tasks // total * total
        uneven = f" Some wait for others; --tasks_per_step={below} or {below + total} would divide evenly."
        return f"Sharing {self.tasks} tasks a step among {place}." + (uneven if below < self.tasks else "")


def require_alike(cluster: Cluster, settings: Mapping[str, Any]) -> None:
    chief, *others = cluster.gather(dict(settings))
    for index, other in enumerate(others, 1):
        for name in chief:
            if other.get(name) != chief[name]:
                raise UserError(
                    f"worker {index} has {name} {other.get(name)}, and the chief {chief[name]}; give all the same "
                    "flags and data, or set TF_CONFIG={} for separate runs"
                )


def broadcast(cluster: Cluster, variables: Sequence[tf.Variable]) -> None:
    """Gives every worker the chief's values, so that only the chief needs to see the run folder."""
    if cluster.count == 1:
        return
    sizes = [variable.shape.num_elements() for variable in variables]
    rows = np.zeros((-(-sum(sizes) // _BROADCAST_ROW), _BROADCAST_ROW))
    parts = np.split(rows.reshape(-1), np.cumsum(sizes))[:-1]
    if cluster.is_chief:
        for part, variable in zip(parts, variables, strict=True):
            part[:] = np.ravel(variable.numpy())
    for row in rows:
        row[:] = cluster.sum(tf.constant(row))
    for part, variable in zip(parts, variables, strict=True):
        variable.assign(part.reshape(variable.shape).astype(variable.dtype.as_numpy_dtype))


def copier(first: Mapping[str, tf.Variable], *others: Mapping[str, tf.Variable]) -> Callable[[], None]:
    """Returns a function that gives the other devices the first one's values."""

    def copy() -> None:
        for other in others:
            for name, variable in other.items():
                variable.assign(first[name])

    return tf.function(copy, autograph=False) if others else copy
