"""What every learner shares: adapt to a support set once, then predict often."""

import abc
from typing import NamedTuple

import tensorflow as tf

from tfadvmeta.backbones.encoder import Encoder, Features, Tensors
from tfadvmeta.classifier import ModelInfo


class State(NamedTuple):
    """All that a support set decides."""

    weights: Tensors  # the encoder's
    moments: Tensors  # the batch-norm moments for queries
    head: Tensors
    support: Features


class Outputs(NamedTuple):
    logits: tf.Tensor  # [n, ways]
    descriptors: tf.Tensor  # [n, positions, channels]
    embedding: tf.Tensor  # [n, features]
    moments: Tensors  # the ones that normalised this batch


class Learner(abc.ABC):
    """A `Classifier`. A `seed` asks for training behaviour: dropout, and batch moments where moments are stored."""

    stores_moments = True
    max_ways: int | None = None
    info = ModelInfo()  # kept with the model, so that its training classes are known however it reaches `evaluate`

    def __init__(self, encoder: Encoder, transductive: bool = False) -> None:
        self.encoder, self.transductive = encoder, transductive
        self.own: dict[str, tf.Variable] = {}  # what the learner has beside the encoder

    @abc.abstractmethod
    def adapt(
        self, support_images: tf.Tensor, support_labels: tf.Tensor, ways: int | tf.Tensor, seed: tf.Tensor | None = None
    ) -> State: ...

    @abc.abstractmethod
    def head_logits(self, head: Tensors, features: Features) -> tf.Tensor: ...

    def predict(
        self, state: State, images: tf.Tensor, seed: tf.Tensor | None = None, hold_moments: bool = False
    ) -> Outputs:
        own_moments = not hold_moments and (self.transductive or (seed is not None and self.stores_moments))
        features = self.encoder(state.weights, None if own_moments else state.moments, images, seed)
        return Outputs(self.head_logits(state.head, features), *features)

    def logits(self, state: State, images: tf.Tensor) -> tf.Tensor:
        return self.predict(state, images).logits

    def embed(self, state: State, images: tf.Tensor) -> tf.Tensor:
        return self.predict(state, images).embedding

    @property
    def variables(self) -> dict[str, tf.Variable]:
        """By the names that checkpoints use."""
        return self.encoder_variables | self.own

    @property
    def encoder_variables(self) -> dict[str, tf.Variable]:
        groups = {"weight": self.encoder.weights, "untrained": self.encoder.untrained}
        return {f"{kind}{index}": v for kind, group in groups.items() for index, v in enumerate(group)}

    @property
    def trainable_variables(self) -> list[tf.Variable]:
        return [variable for variable in self.variables.values() if variable.trainable]


class MetricLearner(Learner):
    """The encoder stays as it is, and the head is computed from the support set's features."""

    @abc.abstractmethod
    def fit_head(self, support: Features, members: tf.Tensor) -> Tensors:
        """`members` is the one-hot labels, [n, ways]."""

    def adapt(
        self, support_images: tf.Tensor, support_labels: tf.Tensor, ways: int | tf.Tensor, seed: tf.Tensor | None = None
    ) -> State:
        weights, stored = read(self.encoder.weights), read(self.encoder.moments)
        own_moments = self.transductive or seed is not None or not self.stores_moments
        support = self.encoder(weights, None if own_moments else stored, support_images, seed)
        members = tf.one_hot(support_labels, ways, dtype=support.embedding.dtype)
        return State(
            weights, stored if self.stores_moments else support.moments, self.fit_head(support, members), support
        )


def read(variables: list[tf.Variable]) -> list[tf.Tensor]:
    return [tf.convert_to_tensor(variable) for variable in variables]
