"""Finds what `--model` names. Importing this does not import TensorFlow, so a mistyped path is reported at once."""

import os
import warnings
from pathlib import Path

from tfadvmeta.common.files import existing
from tfadvmeta.errors import UserError

SHIPPED_MODEL = "robust_cifar_fs"
SHIPPED_FOLDER = Path(__file__).parents[1] / "shipped" / SHIPPED_MODEL
DEFAULT_MODEL = f"shipped:{SHIPPED_MODEL}"  # a spelling that no folder can take over
_MARKS_OF_A_MODEL = ("config.json", "run.json", "saved_model.pb")


def names_shipped_model(model: str | Path) -> bool:
    """Tells whether `model` means the shipped one. Its bare name does not, beside a user's model of that name."""
    own = any(Path(SHIPPED_MODEL, name).is_file() for name in _MARKS_OF_A_MODEL)
    return model == DEFAULT_MODEL or (str(model) == SHIPPED_MODEL and not own)


def model_folder(model: str | Path, flag: str = "model") -> Path:
    if names_shipped_model(model):
        return SHIPPED_FOLDER
    if not isinstance(model, str | os.PathLike):
        raise UserError(f"{flag}: expected a path, not a {type(model).__name__}; api.with_head takes a Keras encoder")
    if str(model) == SHIPPED_MODEL:
        warnings.warn(f"--{flag}={model} is the folder here, not the shipped model, {DEFAULT_MODEL}", stacklevel=1)
    return existing(model, flag)
