"""Loads one of our ONNX or LiteRT exports as a `Classifier`."""

import dataclasses
import functools

import numpy as np
import tensorflow as tf

from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.models.bridge import Gradients, bridged
from tfadvmeta.models.foreign import FunctionClassifier
from tfadvmeta.models.runtimes import ModelFile
from tfadvmeta.models.saved_models import INFO_FILE, read_info


def load_portable_export(file: ModelFile) -> tuple[Classifier, ModelInfo]:
    info = read_info(file.metadata.get(INFO_FILE, ""), file.path)
    if info.calibration:  # The file's logits are divided by the temperature already.
        info = dataclasses.replace(info, calibration=info.calibration | {"temperature": 1.0})
    ways, flat_logits = len(info.class_names), file.function("logits")
    side_by_side = bridged(
        lambda images: np.column_stack(file.run_all(images, ["logits", "novelty"])),
        functools.cache(lambda: _gradients_of_both(file)),
    )

    def logits(state: None, images: tf.Tensor) -> tf.Tensor:
        return tf.reshape(flat_logits(images), [-1, ways])

    def both(images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        columns = tf.reshape(side_by_side(images), [-1, ways + 1])
        return columns[:, :-1], columns[:, -1]

    return FunctionClassifier(logits, logits_and_novelty=both), info


def _gradients_of_both(file: ModelFile) -> Gradients | None:
    """Returns the gradients of a matrix whose last column is the novelty, and whose others are the logits."""
    if not ((of_logits := file.gradients("logits")) and (of_novelty := file.gradients("novelty"))):
        return None
    return lambda images, weights: [of_logits(images, weights[:, :-1])[0] + of_novelty(images, weights[:, -1])[0]]
