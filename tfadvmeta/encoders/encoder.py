"""An encoder: a Keras network as a pure function of its weights, batch-norm moments and randomness."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfadvmeta.common.private_api import all_layers
from tfadvmeta.encoders.layers import BatchNorm, measuring
from tfadvmeta.encoders.preprocessing import Preprocessing

Tensors = Sequence[tf.Tensor]


class Network(NamedTuple):
    """A Keras model, with all that an encoder has to know about it.

    The model returns vectors [n, channels], tokens [n, tokens, channels] or a map [n, height, width, channels].
    With its `own` pooling, it returns the embedding [n, channels] as a second output.
    """

    model: keras.Model
    preprocessing: Preprocessing = Preprocessing()
    pooling: Literal["mean", "flatten", "own"] = "mean"  # how the positions become one embedding
    # We built it, so its layers' names are the same in every process, and nobody else holds its variables.
    built_here: bool = False
    mixed_precision: bool = False  # its layers can compute in 16 bits
    convolves: bool = True  # false where it is known to have matrix products alone
    foreign: bool = False  # it calls a network whose weights it does not hold, so it cannot be saved


class Features(NamedTuple):
    descriptors: tf.Tensor  # [n, positions, channels]
    embedding: tf.Tensor  # [n, features]
    moments: Tensors  # the ones that normalised this batch


class Encoder:
    """Maps images in [0, 1] to `Features`. It never changes a user's model: it copies the weights, unless `frozen`.

    An encoder that `stores_moments` keeps running batch-norm moments from training. Any other is normalised by each
    support set's own. A `frozen` one is never trained, and keeps to its stored moments in training too.
    """

    background: np.ndarray | None = None  # the mean outer product of varied images' unit embeddings, where it is known

    def __init__(self, network: Network, image_size: int, *, stores_moments: bool = True, frozen: bool = False) -> None:
        self.network, self.image_size, self.stores_moments, self.frozen = network, image_size, stores_moments, frozen
        model, names = network.model, dict(_weight_names(network))
        groups = (model.trainable_variables, others := model.non_trainable_variables)
        self.weights, self.untrained = ([_hold(v, copy=not (frozen or network.built_here)) for v in g] for g in groups)
        pairs = zip([*groups[0], *others], self.weights + self.untrained, strict=True)
        self.variables = {names[id(theirs)]: ours for theirs, ours in pairs if id(theirs) in names}
        norms = [layer for layer in all_layers(model) if isinstance(layer, BatchNorm)]
        moments = {id(variable) for layer in norms for variable in (layer.mean, layer.variance)}
        self._moment_slots = [slot for slot, variable in enumerate(others) if id(variable) in moments]
        self._seed_slots = [slot for slot, variable in enumerate(others) if id(variable) not in names]
        self.moments, self.is_random = [self.untrained[slot] for slot in self._moment_slots], bool(self._seed_slots)
        side = network.preprocessing.size or image_size
        _, *grid, self.channels = tf.nest.flatten(model(keras.Input((side, side, 3))))[0].shape
        self.positions, self.dtype = math.prod(grid), model.variable_dtype
        self.embedding_size = self.channels * (self.positions if network.pooling == "flatten" else 1)

    def __call__(
        self, weights: Tensors, moments: Tensors | None, images: tf.Tensor, seed: tf.Tensor | None = None
    ) -> Features:
        """Empty `weights` or `moments` stand for its own, and None measures the batch's. A `seed` turns dropout on."""
        others = list(self.untrained)
        for slot, value in zip(self._moment_slots, moments or (), strict=False):
            others[slot] = value
        for slot in self._seed_slots:
            state = others[slot]
            fresh = tf.zeros(state.shape) if seed is None else tf.random.fold_in(seed, slot, alg="philox")
            others[slot] = tf.cast(fresh, state.dtype)
        images = self.network.preprocessing(tf.ensure_shape(images, [None, self.image_size, self.image_size, 3]))
        with measuring(moments is None):
            output, others = self.network.model.stateless_call(
                weights or self.weights, others, images, training=seed is not None
            )
        return Features(*self._pooled(output), [others[slot] for slot in self._moment_slots])

    def _pooled(self, output: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        positions, *own_embedding = tf.nest.flatten(output)
        descriptors = tf.reshape(positions, [-1, self.positions, self.channels])
        if own_embedding:
            return descriptors, own_embedding[0]
        flatten = self.network.pooling == "flatten"
        return descriptors, tf.reshape(output, [-1, self.embedding_size]) if flatten else tf.reduce_mean(descriptors, 1)


def _hold(variable: keras.Variable, copy: bool) -> tf.Variable:
    return tf.Variable(variable.numpy(), name=variable.name, trainable=variable.trainable) if copy else variable.value


def _weight_names(network: Network) -> Iterator[tuple[int, str]]:
    """Yields each weight's id and name. A later pair, from the innermost layer, replaces an earlier one."""
    for index, layer in enumerate(all_layers(network.model)):
        # Keras numbers a user's unnamed layers across all the models of a process, so their places name them.
        owner = layer.name if network.built_here else f"{index}_{type(layer).__name__.lower()}"
        names = [weight.name for weight in layer.weights]
        for place, (weight, name) in enumerate(zip(layer.weights, names, strict=True)):
            unique = names.count(name) == 1 and not name.startswith("variable")
            yield id(weight), f"encoder/{owner}/{name if unique else place}"
