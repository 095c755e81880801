"""Keeps a run's checkpoints, so that the loss of any one file loses nothing that cannot be made again.

`latest.npz` holds all of a run's state, the best weights included, so one rename commits it. `best.npz` is an extract
of it, and `previous.npz` is the state before.
"""

import sys
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfadvmeta.errors import UserError
from tfadvmeta.store.checkpoints import Checkpoint, Damaged, read_checkpoint
from tfadvmeta.store.run_folder import RunFolder

_BEST = "best_"


class Keeper:
    def __init__(self, run: RunFolder, model: Mapping[str, tf.Variable], rest: Mapping[str, tf.Variable]) -> None:
        self.run, self._model, self.variables = run, model, {**model, **rest}
        self._best: Checkpoint | None = None
        self._best_step_on_disk = 0

    def choose(self, record: Mapping[str, Any]) -> None:
        """Makes the model, as it is now, the best of the next `save`."""
        self._best = Checkpoint.of(self._model, record)

    def save(self, record: Mapping[str, Any]) -> None:
        latest = Checkpoint.of(self.variables, record)
        if self._best:
            latest.arrays.update({_BEST + name: array for name, array in self._best.arrays.items()})
            latest.record["best"] = self._best.record
        latest.write(self.run.latest, keep_old_as=self.run.previous)
        self._extract_best(record["step"])

    def restore(self) -> dict[str, Any] | None:
        """Sets the variables, repairs the folder, and returns the record. None where the run has not begun."""
        if (latest := self._read_latest()) is None:
            return None
        latest.assign_to(self.variables)
        if "best" in latest.record:
            self._best = Checkpoint({name: latest.arrays[_BEST + name] for name in self._model}, latest.record["best"])
        if self.run.best.exists():
            try:
                on_disk = read_checkpoint(self.run.best, self._model)
                self._best, self._best_step_on_disk = self._best or on_disk, on_disk.record["step"]
            except Damaged:
                if not self._best:
                    raise Damaged(self.run.best, "; move it away to go on without it") from None
                _warn(f"{self.run.best} is damaged; it is written again from {self.run.latest.name}")
        self._extract_best(latest.record["step"])
        return latest.record

    def _read_latest(self) -> Checkpoint | None:
        run = self.run
        try:
            return read_checkpoint(run.latest, self.variables)
        except (Damaged, FileNotFoundError) as error:
            fault = f"{run.latest} is {'damaged' if isinstance(error, Damaged) else 'missing'}"
        if not any(path.exists() for path in (run.latest, run.previous, run.best)):
            return None
        try:
            previous = read_checkpoint(run.previous, self.variables)
        except (Damaged, FileNotFoundError):
            advice = f", with --init_from={run.path} to start from {run.best.name}" if run.best.exists() else ""
            raise UserError(f"{fault}, and there is no earlier state to resume; use a new --run_dir{advice}") from None
        _warn(f"{fault}; going back to {run.previous.name}, from step {previous.record['step']}")
        previous.write(run.latest)
        return previous

    def _extract_best(self, step: int) -> None:
        """A run that had to go back leaves a later best alone until it has caught up with it."""
        if self._best and self._best.record["step"] != self._best_step_on_disk <= step:
            self._best.write(self.run.best)
            self._best_step_on_disk = self._best.record["step"]


def _warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr)
