"""A checkpoint is one NumPy archive of named variables and a JSON record, replaced atomically."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfadvmeta.errors import UserError
from tfadvmeta.files import check_format, replacing

FORMAT_VERSION = 1


class Damaged(UserError):
    def __init__(self, path: Path, advice: str = "") -> None:
        super().__init__(f"{path}: the checkpoint is damaged, or belongs to another model{advice}")


class Checkpoint(NamedTuple):
    arrays: dict[str, np.ndarray]
    record: dict[str, Any]

    @classmethod
    def of(cls, variables: Mapping[str, tf.Variable], record: Mapping[str, Any]) -> "Checkpoint":
        return cls({name: variable.numpy() for name, variable in variables.items()}, dict(record))

    def write(self, path: Path, keep_old_as: Path | None = None) -> None:
        """No file is replaced until the new one is whole."""
        with replacing(path) as scratch:
            record = json.dumps({"format_version": FORMAT_VERSION, **self.record})
            np.savez(scratch, record=record, **self.arrays)  # type: ignore[arg-type]
            if keep_old_as and path.exists():
                with replacing(keep_old_as) as copy:
                    shutil.copyfile(path, copy)

    def assign_to(self, variables: Mapping[str, tf.Variable]) -> None:
        for name, variable in variables.items():
            variable.assign(self.arrays[name])


def read_checkpoint(path: Path, variables: Mapping[str, tf.Variable]) -> Checkpoint:
    """All of it, so that every checksum is tried. It must hold a value for each of `variables`."""
    with path.open("rb") as file:
        try:
            with np.load(file, allow_pickle=False) as archive:
                arrays = dict(archive)
            record = json.loads(str(arrays.pop("record")))
        except MemoryError:
            raise
        except Exception:  # zipfile and NumPy raise many kinds, by where the damage lies
            raise Damaged(path) from None
    check_format(path, record, FORMAT_VERSION)
    if not all(name in arrays and variable.shape == arrays[name].shape for name, variable in variables.items()):
        raise Damaged(path)
    return Checkpoint(arrays, record)


def load_checkpoint(path: Path, variables: Mapping[str, tf.Variable]) -> dict[str, Any]:
    """Sets the variables and returns the record."""
    try:
        checkpoint = read_checkpoint(path, variables)
    except Damaged:
        raise Damaged(path, "; the command that trained the run repairs it from the others") from None
    checkpoint.assign_to(variables)
    return checkpoint.record
