"""Finds what `--model` names. Importing this does not import TensorFlow, so a mistyped path is reported at once."""

from pathlib import Path

from tfadvmeta.files import existing

SHIPPED_MODEL = "robust_cifar_fs"
SHIPPED_FOLDER = Path(__file__).parents[1] / "shipped" / SHIPPED_MODEL  # a run, cut down by scripts/ship_model.py


def names_shipped_model(model: str | Path) -> bool:
    """A user's own folder of that name comes first."""
    return str(model) == SHIPPED_MODEL and not Path(model).is_dir()


def model_folder(model: str | Path, flag: str = "model") -> Path:
    return SHIPPED_FOLDER if names_shipped_model(model) else existing(model, flag)
