"""Finds what `--model` names. Importing this does not import TensorFlow, so a mistyped path is reported at once."""

import os
import warnings
from pathlib import Path

from tfadvmeta.common.files import existing
from tfadvmeta.errors import UserError

SHIPPED_MODELS = ("robust_photos", "robust_cifar_fs")
SHIPPED_FOLDER = Path(__file__).parents[1] / "shipped"
_SHIPPED = "shipped:"  # begins a spelling that no folder can take over
DEFAULT_MODEL = _SHIPPED + SHIPPED_MODELS[0]
_MARKS_OF_A_MODEL = ("config.json", "run.json", "saved_model.pb")


def names_shipped_model(model: str | Path) -> bool:
    """Tells whether `model` means a shipped one. A bare name does not, beside a user's model of that name."""
    name = str(model).removeprefix(_SHIPPED)
    return name in SHIPPED_MODELS and not any(Path(model, mark).is_file() for mark in _MARKS_OF_A_MODEL)


def model_folder(model: str | Path, flag: str = "model") -> Path:
    if names_shipped_model(model):
        return SHIPPED_FOLDER / str(model).removeprefix(_SHIPPED)
    if not isinstance(model, str | os.PathLike):
        raise UserError(f"{flag}: expected a path, not a {type(model).__name__}; api.with_head takes a Keras encoder")
    if str(model) in SHIPPED_MODELS:
        warnings.warn(f"--{flag}={model} is the folder here, not the shipped model, {_SHIPPED}{model}", stacklevel=1)
    if Path(model).suffix in (".onnx", ".tflite", ".keras") and not Path(model).expanduser().exists():
        raise UserError(f"--{flag}={model}: no such file")
    return existing(model, flag)
