"""An ordinary classifier: one linear layer over a fixed list of classes."""

import numpy as np
import tensorflow as tf

from tfadvmeta.backbones.encoder import Encoder, Features, Tensors
from tfadvmeta.learners.base import Learner, State, read


class Linear(Learner):
    """It ignores the support set, so a batch of plain images is an episode that has none."""

    def __init__(self, encoder: Encoder, classes: int, seed: int = 0) -> None:
        super().__init__(encoder)
        bound = encoder.embedding_size**-0.5
        kernel = np.random.default_rng([seed, 2]).uniform(-bound, bound, (encoder.embedding_size, classes))
        self.head = [tf.Variable(value.astype(encoder.dtype)) for value in (kernel, np.zeros(classes))]
        self.own = dict(zip(("class_kernel", "class_bias"), self.head, strict=True))

    def adapt(
        self, support_images: tf.Tensor, support_labels: tf.Tensor, ways: int | tf.Tensor, seed: tf.Tensor | None = None
    ) -> State:
        encoder = self.encoder
        shapes = ((0, encoder.positions, encoder.channels), (0, encoder.embedding_size))
        descriptors, embedding = (tf.zeros(shape, encoder.dtype) for shape in shapes)
        return State(
            read(encoder.weights), read(encoder.moments), read(self.head), Features(descriptors, embedding, [])
        )

    def head_logits(self, head: Tensors, features: Features) -> tf.Tensor:
        kernel, bias = head
        return tf.matmul(features.embedding, kernel) + bias
