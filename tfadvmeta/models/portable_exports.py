"""Loads one of our ONNX or LiteRT exports as a `Classifier`."""

import dataclasses

import tensorflow as tf

from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.models.foreign import FunctionClassifier
from tfadvmeta.models.runtimes import ModelFile
from tfadvmeta.models.saved_models import INFO_FILE, read_info


def load_portable_export(file: ModelFile) -> tuple[Classifier, ModelInfo]:
    info = read_info(file.metadata.get(INFO_FILE, ""), file.path)
    if info.calibration:  # The file's logits are divided by the temperature already.
        info = dataclasses.replace(info, calibration=info.calibration | {"temperature": 1.0})
    flat_logits, novelty = file.function("logits"), file.function("novelty")

    def logits(state: None, images: tf.Tensor) -> tf.Tensor:
        return tf.reshape(flat_logits(images), [-1, len(info.class_names)])

    def both(images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return logits(None, images), tf.reshape(novelty(images), [-1])

    return FunctionClassifier(logits, logits_and_novelty=both), info
