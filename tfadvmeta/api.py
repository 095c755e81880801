"""The jobs as functions. Keyword arguments are the command line's flags; bad input raises `UserError`.

Import this before TensorFlow, or call `tfadvmeta.runtime.start()` first, to get the fast CPU kernels.
"""

import dataclasses
from pathlib import Path
from typing import Any

from tfadvmeta import runtime

runtime.start()

import keras

from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.errors import UserError
from tfadvmeta.flagfiles import preset_settings
from tfadvmeta.serving.config import ExportConfig
from tfadvmeta.serving.export import export_model
from tfadvmeta.store.models import load_run
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.job import run_training
from tfadvmeta.training.loop import Progress


def train(preset: str | None = None, *, config: TrainConfig | None = None, **settings: Any) -> Progress:
    """Trains or resumes a run. `backbone` may be any Keras model from images in [0, 1] to features."""
    network = settings.pop("backbone") if isinstance(settings.get("backbone"), keras.Model) else None
    return run_training(TrainConfig.of(config, (preset_settings(preset) if preset else {}) | settings), network)


def export(model: str | Path, output: str | Path) -> None:
    """Writes a run's model as a SavedModel."""
    export_model(*load_run(model), Path(output).expanduser())
