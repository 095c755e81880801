"""Loads one of our ONNX or LiteRT exports as a `Classifier`."""

import dataclasses
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.models.bridge import bridged
from tfadvmeta.models.foreign import FunctionClassifier
from tfadvmeta.models.runtimes import ModelFile
from tfadvmeta.models.saved_models import INFO_FILE, read_info


def load_portable_export(file: ModelFile) -> tuple[Classifier, ModelInfo]:
    info = read_info(file.metadata.get(INFO_FILE, ""), file.path)
    if info.calibration:  # The file's logits are divided by the temperature already.
        info = dataclasses.replace(info, calibration=info.calibration | {"temperature": 1.0})
    ways, flat_logits, novelty = len(info.class_names), file.function("logits"), file.function("novelty")
    one_pass = bridged(lambda images: np.column_stack(file.run_all(images, ["logits", "novelty"])), lambda: None)

    def logits(state: None, images: tf.Tensor) -> tf.Tensor:
        return tf.reshape(flat_logits(images), [-1, ways])

    @tf.custom_gradient
    def side_by_side(images: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        """One pass gives both outputs, but their gradients are rebuilt for one output at a time."""

        def backward(weights: tf.Tensor) -> tf.Tensor:
            with tf.GradientTape() as tape:
                tape.watch(images)
                columns = tf.concat([logits(None, images), tf.reshape(novelty(images), [-1, 1])], 1)
            return tape.gradient(columns, images, weights)

        return tf.reshape(one_pass(images), [-1, ways + 1]), backward

    def both(images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        columns = side_by_side(images)
        return columns[:, :-1], columns[:, -1]

    return FunctionClassifier(logits, logits_and_novelty=both), info
