"""Learners whose head is a trained linear layer."""

import numpy as np
import tensorflow as tf

from tfadvmeta.encoders.encoder import Encoder, Features, Tensors
from tfadvmeta.learners.base import Learner, State, read


class LinearHeadLearner(Learner):
    def __init__(self, encoder: Encoder, outputs: int, seed: list[int], transductive: bool = False) -> None:
        super().__init__(encoder, transductive)
        bound = encoder.embedding_size**-0.5
        kernel = np.random.default_rng(seed).uniform(-bound, bound, (encoder.embedding_size, outputs))
        self.head = [tf.Variable(value.astype(encoder.dtype)) for value in (kernel, np.zeros(outputs))]
        self.own = dict(zip(("head/kernel", "head/bias"), self.head, strict=True))

    def head_logits(self, head: Tensors, features: Features) -> tf.Tensor:
        kernel, bias = head
        return tf.matmul(features.embedding, kernel) + bias


class Linear(LinearHeadLearner):
    """An ordinary classifier. It ignores the support set, so a batch of plain images is an episode that has none."""

    def __init__(self, encoder: Encoder, classes: int, seed: int = 0) -> None:
        super().__init__(encoder, classes, [seed, 2])

    def adapt(
        self, support_images: tf.Tensor, support_labels: tf.Tensor, ways: int | tf.Tensor, seed: tf.Tensor | None = None
    ) -> State:
        encoder = self.encoder
        shapes = ((0, encoder.positions, encoder.channels), (0, encoder.embedding_size))
        descriptors, embedding = (tf.zeros(shape, encoder.dtype) for shape in shapes)
        return State(read(self.head), Features(descriptors, embedding, ()))
