"""Shares a sweep's runs among the processes that were given the same command, by a lock for each run."""

import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import filelock

from tfadvmeta.common.text import first_few
from tfadvmeta.errors import UserError
from tfadvmeta.sweeps.folder import label
from tfadvmeta.training.run_folder import RunFolder


class Outcome(NamedTuple):
    failures: dict[str, str]  # the cause, by the run's label
    left_to_others: list[RunFolder]

    def require_success(self, total: int) -> None:
        if self.failures:
            first, cause = next(iter(self.failures.items()))
            others = f" The others are {first_few(list(self.failures)[1:])}." * (len(self.failures) > 1)
            raise UserError(f"{len(self.failures)} of {total} runs failed. {first}: {cause.rstrip('.')}.{others}")


def share(runs: Sequence[RunFolder], job: str, work: Callable[[RunFolder], None], wait: bool) -> Outcome:
    """Calls `work` on each run that no other process holds for that `job`, and goes on after a failure.

    It then comes back to the others, whose process may have died. With `wait`, it waits for them.
    """
    failures, waiting = {}, list(runs)
    for blocking in (False, wait):
        held = []
        for run in waiting:
            run.path.parent.mkdir(parents=True, exist_ok=True)
            try:
                lock = filelock.FileLock(run.path.with_name(f".{run.path.name}.{job}.lock")).acquire(blocking=blocking)
            except filelock.Timeout:
                held.append(run)
                continue
            with lock:
                try:
                    work(run)
                except UserError as error:
                    failures[label(run)] = str(error)
                    print(f"warning: {label(run)} failed: {error}", file=sys.stderr, flush=True)
        waiting = held
    return Outcome(failures, waiting)
