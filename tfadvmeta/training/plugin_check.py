"""Tries a user's code before a run begins."""

import numpy as np
import tensorflow as tf

from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.setup.parts import RunParts


def try_users_code(config: TrainConfig, parts: RunParts) -> None:
    """Traces the loss without computing it, so that a mistake in it leaves no run folder and starts no sweep."""
    if config.plugins:
        tf.function(parts.objective, autograph=False).get_concrete_function(parts.task(0), np.zeros(2, np.int64))
