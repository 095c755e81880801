"""A checkpoint is one NumPy archive of named variables and a JSON record, replaced atomically."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfadvmeta.errors import UserError
from tfadvmeta.files import check_format, replacing

FORMAT_VERSION = 1


def save_checkpoint(path: Path, variables: Mapping[str, tf.Variable], record: Mapping[str, Any]) -> None:
    arrays = {name: variable.numpy() for name, variable in variables.items()}
    with replacing(path) as scratch:
        np.savez(scratch, record=json.dumps({"format_version": FORMAT_VERSION, **record}), **arrays)


def load_checkpoint(path: Path, variables: Mapping[str, tf.Variable]) -> dict[str, Any]:
    """Sets the variables and returns the record."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            record = json.loads(str(archive["record"]))
            check_format(path, record, FORMAT_VERSION)
            for name, variable in variables.items():
                variable.assign(archive[name])
    except UserError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, EOFError):
        raise UserError(f"{path}: the checkpoint is damaged, or belongs to another model") from None
    return record
