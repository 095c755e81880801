"""Finds what `--model` names. Importing this does not import TensorFlow, so a mistyped path is reported at once."""

from pathlib import Path

from tfadvmeta.files import existing


def model_folder(model: str | Path, flag: str = "model") -> Path:
    return existing(model, flag)
