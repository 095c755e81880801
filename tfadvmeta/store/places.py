"""Finds what `--model` names. Importing this does not import TensorFlow, so a mistyped path is reported at once."""

from pathlib import Path

from tfadvmeta.files import existing

SHIPPED_MODELS = Path(__file__).parents[1] / "shipped"  # run folders, cut down by scripts/ship_model.py
DEFAULT_MODEL = SHIPPED_MODELS / "robust_cifar_fs"


def names_shipped_model(model: str | Path) -> bool:
    """A user's own folder of that name comes first."""
    return str(model) == DEFAULT_MODEL.name and not Path(model).exists()


def model_folder(model: str | Path, flag: str = "model") -> Path:
    return DEFAULT_MODEL if names_shipped_model(model) else existing(model, flag)
