"""A Keras model as a pure function of its weights, batch-norm moments and randomness."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from tfadvmeta.backbones.layers import BatchNorm, measuring

Tensors = Sequence[tf.Tensor]


class Features(NamedTuple):
    descriptors: tf.Tensor  # [n, positions, channels]
    embedding: tf.Tensor  # [n, features]
    moments: Tensors  # the ones that normalised this batch


class Encoder:
    """Owns copies of the model's variables, so the model itself is never changed.

    The embedding is the flattened map if `flatten`, and otherwise its mean over positions. `white` is the value
    that a white pixel has at the model's input.
    """

    def __init__(self, model: keras.Model, image_size: int, flatten: bool, white: float = 1.0) -> None:
        self._model, self.image_size, self._flatten, self.white = model, image_size, flatten, white
        layers = list(model._flatten_layers())
        moments = {id(v) for layer in layers if isinstance(layer, BatchNorm) for v in (layer.mean, layer.variance)}
        frozen = {id(variable) for variable in model.non_trainable_weights}
        others = model.non_trainable_variables
        self._moment_slots = [slot for slot, variable in enumerate(others) if id(variable) in moments]
        self._seed_slots = [slot for slot, variable in enumerate(others) if id(variable) not in frozen]
        self.is_random = bool(self._seed_slots)
        self.weights = [tf.Variable(v.numpy(), name=v.name) for v in model.trainable_variables]
        self.untrained = [tf.Variable(v.numpy(), name=v.name, trainable=False) for v in others]
        self.moments = [self.untrained[slot] for slot in self._moment_slots]
        shape = model(keras.Input((image_size, image_size, 3))).shape
        self.channels, self.dtype = shape[-1], model.variable_dtype
        self.positions = shape[1] * shape[2] if len(shape) == 4 else 1
        self.embedding_size = self.channels * (self.positions if flatten else 1)

    def __call__(
        self, weights: Tensors, moments: Tensors | None, images: tf.Tensor, seed: tf.Tensor | None = None
    ) -> Features:
        """With no `moments`, the batch's own are measured. With a `seed`, dropout is on."""
        others = list(self.untrained)
        for slot, value in zip(self._moment_slots, moments or (), strict=False):
            others[slot] = value
        if seed is not None:
            for slot in self._seed_slots:
                others[slot] = tf.cast(tf.random.fold_in(seed, slot, alg="philox"), others[slot].dtype)
        images = tf.ensure_shape(images, [None, self.image_size, self.image_size, 3])
        images = images if self.white == 1 else self.white * images
        with measuring(moments is None):
            output, others = self._model.stateless_call(weights, others, images, training=seed is not None)
        descriptors = tf.reshape(output, [-1, self.positions, self.channels])
        embedding = tf.reshape(output, [-1, self.embedding_size]) if self._flatten else tf.reduce_mean(descriptors, 1)
        return Features(descriptors, embedding, [others[slot] for slot in self._moment_slots])
