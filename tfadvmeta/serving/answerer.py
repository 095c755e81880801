"""Presents a model that is adapted already to the evaluator, which expects to adapt one."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfadvmeta.serving.adapted import AdaptedModel

Logits = Callable[[Any, tf.Tensor], tf.Tensor]  # of images, under one fold's number or under each of several


class Answerer:
    """A `Classifier` that answers with `logits(fold, images)`. A task's support label, if it has one, is the fold."""

    def __init__(self, adapted: AdaptedModel, logits: Logits, logits_of_each: Logits | None = None) -> None:
        self._adapted, self.logits = adapted, logits
        self.logits_of_each = logits_of_each  # with which the evaluation pools the photos of several folds
        self.encoder = getattr(adapted.model, "encoder", None)  # from which an attack takes its batch size

    def adapt(self, support_images: tf.Tensor, support_labels: tf.Tensor, ways: int) -> tf.Tensor:
        return tf.reduce_sum(support_labels[:1])

    def embed(self, state: Any, images: tf.Tensor) -> tf.Tensor | None:
        return self._adapted.model.embed(self._adapted.state, images)
