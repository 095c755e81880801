"""An encoder with the projection heads that self-supervised training puts on it, and later discards."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfadvmeta.encoders.encoder import Encoder, Tensors

BATCH_NORM_EPSILON = 1e-5


class Layer(NamedTuple):
    """A dense layer, then optionally batch norm and a ReLU."""

    width: int
    normalised: bool = False
    rectified: bool = False


class Projection(NamedTuple):
    vectors: tf.Tensor  # [n, the last layer's width]
    embedding: tf.Tensor  # the encoder's
    moments: Tensors  # the ones that normalised this batch


class ProjectedEncoder:
    """`weights` and `moments` list the encoder's first, and then those of each layer."""

    def __init__(self, encoder: Encoder, layers: Sequence[Layer], seed: int) -> None:
        self.encoder, self.layers = encoder, layers
        self.weights, self.moments = list(encoder.weights), list(encoder.moments)
        random, inputs = np.random.default_rng([seed, 3]), encoder.embedding_size
        for width, normalised, _ in layers:
            self._add(self.weights, "kernel", random.uniform(-1, 1, (inputs, width)) * inputs**-0.5)
            self._add(self.weights, "beta" if normalised else "bias", np.zeros(width))
            if normalised:
                self._add(self.weights, "gamma", np.ones(width))
                self._add(self.moments, "mean", np.zeros(width))
                self._add(self.moments, "variance", np.ones(width))
            inputs = width

    def _add(self, group: list[tf.Variable], name: str, value: np.ndarray) -> None:
        group.append(tf.Variable(value.astype(self.encoder.dtype), name=name, trainable=group is self.weights))

    @property
    def head_variables(self) -> list[tf.Variable]:
        return self.weights[len(self.encoder.weights) :] + self.moments[len(self.encoder.moments) :]

    def weight_count(self, depth: int) -> int:
        """Counts the weights of the encoder and the first `depth` layers."""
        return len(self.encoder.weights) + sum(2 + layer.normalised for layer in self.layers[:depth])

    def __call__(
        self, weights: Tensors, moments: Tensors | None, images: tf.Tensor, seed: tf.Tensor, depth: int | None = None
    ) -> Projection:
        """With no `moments`, the batch's own are measured. `depth` stops after that many layers."""
        values, given = iter(weights), iter(moments or ())
        held = None if moments is None else list(itertools.islice(given, len(self.encoder.moments)))
        features = self.encoder(list(itertools.islice(values, len(self.encoder.weights))), held, images, seed)
        vectors, used = features.embedding, list(features.moments)
        for layer in self.layers[:depth]:
            vectors, shift = tf.matmul(vectors, next(values)), next(values)
            if layer.normalised:
                mean, variance = tf.nn.moments(vectors, 0) if moments is None else (next(given), next(given))
                vectors = (vectors - mean) * (next(values) * tf.math.rsqrt(variance + BATCH_NORM_EPSILON))
                used += [mean, variance]
            vectors = tf.nn.relu(vectors + shift) if layer.rectified else vectors + shift
        return Projection(vectors, features.embedding, used)
