"""Saves and restores a run's state, so that the loss of any one file loses nothing that cannot be made again.

Renaming `latest.npz` into place commits a checkpoint, and the one before becomes `previous.npz`. Both hold only what
training changes. `frozen.npz` holds the rest, and `best_STEP.npz` the weights that validated best; each is written
once. The run's model is made from these files, and stands in for the last two if they are lost.
"""

import contextlib
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfadvmeta.common.files import read_json
from tfadvmeta.errors import UserError
from tfadvmeta.models.checkpoints import Checkpoint, Damaged
from tfadvmeta.models.folder import FORMAT_VERSION, Description
from tfadvmeta.training.run_folder import RunFolder


class CheckpointSaver:
    """`frozen` names the variables that training never changes. `upgrade` renames an older checkpoint's arrays."""

    def __init__(
        self,
        run: RunFolder,
        description: Description,
        model: Mapping[str, tf.Variable],
        others: Mapping[str, tf.Variable],
        frozen: Collection[str] = (),
        upgrade: Callable[[Checkpoint], Checkpoint] = lambda checkpoint: checkpoint,
    ) -> None:
        self.run, self._description, self._upgrade = run, description, upgrade
        self._model, self.variables = model, {**model, **others}
        self._frozen = {name: self.variables[name] for name in frozen}
        self._changing = {name: variable for name, variable in self.variables.items() if name not in frozen}
        self.unrestored = set(frozen)  # the frozen variables that no file has given a value
        self._best: Checkpoint | None = None
        self._whole: set[Path] = set()  # the files that are written once, and are known to be on the disk
        self._needed: Path | None = None  # the best file that the latest checkpoint refers to
        self._published_step = -1

    def choose(self, record: Mapping[str, Any]) -> None:
        """Makes the model, as it is now, the best one from the next `save` on."""
        self._best = Checkpoint.of({name: v for name, v in self._model.items() if name in self._changing}, record)
        self._whole.discard(self.run.best(record["step"]))

    def save(self, record: Mapping[str, Any]) -> None:
        run, best, latest = self.run, self._best, Checkpoint.of(self._changing, record)
        best_file = best and run.best(best.record["step"])
        if self._frozen and run.frozen not in self._whole:
            Checkpoint.of(self._frozen, {}).write(run.frozen)
        if best and best_file:
            latest.record["best"] = best.record
            if best_file not in self._whole:
                best.write(best_file)
        latest.write(run.latest, keep_old_as=run.previous)
        del latest  # a copy of every variable, which would add to the run's peak memory while the model is written
        run.model.write_description(self._description)
        self._publish(record["step"])
        for path in set(run.path.glob("best*.npz")) - {best_file, self._needed}:
            path.unlink()
        self._whole, self._needed = {run.frozen, best_file or run.frozen}, best_file

    def restore(self) -> dict[str, Any] | None:
        """Sets the variables, repairs the model, and returns the record. It returns None if the run has not begun."""
        if (latest := self._read_latest()) is None:
            return None
        run, model = self.run, self._read(self.run.model.weights)
        latest.assign_to(self._changing, run.latest)
        for source in filter(None, [latest, self._read(run.frozen), model]):
            found = self.unrestored & source.arrays.keys()
            source.assign_to({name: self._frozen[name] for name in found}, run.frozen)
            self.unrestored -= found
        if self.unrestored & self._model.keys():
            raise UserError(f"{run.frozen} and {run.model.weights} are both lost; use a new --run_dir")
        if record := latest.record.get("best"):
            self._needed = run.best(record["step"])
            # A version 1 checkpoint holds the best weights itself.
            held = {name.removeprefix("best/"): a for name, a in latest.arrays.items() if name.startswith("best/")}
            self._best = Checkpoint(held, record) if held else self._read(self._needed) or model
            if not self._best:
                raise UserError(f"{self._needed} and {run.model.weights} are both lost; use a new --run_dir")
        self._published_step = model.record["step"] if model else -1
        self._publish(latest.record["step"])
        try:
            read_json(run.model.config, FORMAT_VERSION)
        except UserError:
            run.model.write_description(self._description)
        return latest.record

    def _read(self, path: Path) -> Checkpoint | None:
        with contextlib.suppress(Damaged, FileNotFoundError):
            checkpoint = self._upgrade(Checkpoint.read(path))
            self._whole.add(path)
            return checkpoint
        return None

    def _read_latest(self) -> Checkpoint | None:
        run = self.run
        if latest := self._read(run.latest):
            return latest
        if not (run.latest.exists() or run.previous.exists() or run.model.exists()):
            return None
        fault = f"{run.latest} is {'damaged' if run.latest.exists() else 'missing'}"
        if not (previous := self._read(run.previous)):
            advice = f", with --init_from={run.path} to start from its model" if run.model.exists() else ""
            raise UserError(f"{fault}, and there is no earlier state to resume; use a new --run_dir{advice}")
        print(f"warning: {fault}; going back to previous.npz, from step {previous.record['step']}", file=sys.stderr)
        previous.write(run.latest)
        return previous

    def _publish(self, step: int) -> None:
        """Writes the best model, or else the latest. After going back, a run keeps a later one until it catches up."""
        chosen = self._best or Checkpoint({}, {"step": step})
        if chosen.record["step"] != self._published_step <= step:
            arrays = Checkpoint.of(self._model, {}).arrays
            arrays |= {name: chosen.arrays[name] for name in arrays.keys() & chosen.arrays.keys()}
            Checkpoint(arrays, chosen.record).write(self.run.model.weights)
            self._published_step = chosen.record["step"]
