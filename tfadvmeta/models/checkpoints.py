"""A checkpoint is one file of named arrays with a JSON record: `.safetensors` for a model, `.npz` for a trainer."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
import tensorflow as tf

from tfadvmeta.common.files import check_format, replacing
from tfadvmeta.errors import UserError

FORMAT_VERSION = 2
_STEP = ":step"  # ends the name of the array that an 8-bit kernel is multiplied by


class Damaged(UserError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path}: the checkpoint is damaged; if it is a run's, the command that trained it repairs it")


class Checkpoint(NamedTuple):
    arrays: dict[str, np.ndarray]
    record: dict[str, Any]

    @classmethod
    def of(cls, variables: Mapping[str, tf.Variable], record: Mapping[str, Any]) -> "Checkpoint":
        return cls({name: np.asarray(variable) for name, variable in variables.items()}, dict(record))

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        """Reads the whole file, and raises `Damaged` unless its checksums hold."""
        with path.open("rb") as file:
            try:
                if path.suffix == ".npz":
                    arrays = dict(np.load(file, allow_pickle=False))
                    found = cls(arrays, json.loads(str(arrays.pop("record"))))
                else:
                    found = _read_safetensors(path)
            except MemoryError:
                raise
            except Exception:  # zipfile, NumPy and safetensors raise many kinds, by where the damage lies
                raise Damaged(path) from None
        check_format(path, found.record, FORMAT_VERSION)
        return found

    def write(self, path: Path, keep_old_as: Path | None = None) -> None:
        """No file is replaced until the new one is whole."""
        record = json.dumps(self.record | {"format_version": FORMAT_VERSION})
        with replacing(path, keep_old_as) as scratch:
            if path.suffix == ".npz":
                np.savez(scratch, record=record, **self.arrays)  # type: ignore[arg-type]
            else:
                # One key, since safetensors orders several at random, and equal models should be equal files.
                metadata = {"tfadvmeta": _checksum(self.arrays, record) + record}
                scratch.write_bytes(safetensors.numpy.save(self.arrays, metadata))

    def quantised(self) -> "Checkpoint":
        """Rounds each kernel to 8 bits, with a step for each output channel. The file is then a quarter as large."""
        arrays = dict(self.arrays)
        for name, array in self.arrays.items():
            if array.ndim > 1 and array.size > array.shape[-1]:
                step = np.maximum(np.abs(array).reshape(-1, array.shape[-1]).max(0), 1e-30) / np.float32(127)
                arrays |= {name: np.rint(array / step).astype(np.int8), name + _STEP: step}
        return self._replace(arrays=arrays)

    def assign_to(self, variables: Mapping[str, tf.Variable], source: object) -> None:
        """Sets every variable, or none if one of them has no array of its name and shape. Errors name `source`."""
        for name, variable in variables.items():
            if name not in self.arrays:
                raise UserError(f"{source}: it has no weight {name}, so it belongs to another model")
            if (found := self.arrays[name].shape) != variable.shape:
                raise UserError(f"{source}: its {name} has shape {found}, where this model needs {variable.shape}")
        for name, variable in variables.items():
            variable.assign(self.arrays[name])


def _read_safetensors(path: Path) -> Checkpoint:
    with safetensors.safe_open(path, "numpy") as file:
        arrays, text = {name: file.get_tensor(name) for name in file.keys()}, file.metadata()["tfadvmeta"]  # noqa: SIM118
    if _checksum(arrays, text[64:]) != text[:64]:
        raise Damaged(path)
    for name in [name for name in arrays if name + _STEP in arrays]:
        arrays[name] = arrays[name] * arrays.pop(name + _STEP)
    return Checkpoint(arrays, json.loads(text[64:]))


def _checksum(arrays: Mapping[str, np.ndarray], record: str) -> str:
    """Returns 64 characters. The safetensors format has no checksum of its own."""
    digest = hashlib.sha256(record.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()
