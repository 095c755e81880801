"""What every learner shares: it adapts to a support set once, and then predicts any number of times."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.encoders.encoder import Encoder, Features, Tensors


class State(NamedTuple):
    """All that a support set decides. What the encoder has of its own is no part of it."""

    head: Tensors
    support: Features
    weights: Tensors = ()  # the encoder's, where inner steps changed them
    moments: Tensors = ()  # the support set's batch-norm moments, where the encoder stores none


NO_SUPPORT = Features(None, None, ())  # stands in a state that will only answer queries


class Outputs(NamedTuple):
    logits: tf.Tensor  # [n, ways]
    descriptors: tf.Tensor  # [n, positions, channels]
    embedding: tf.Tensor  # [n, features]
    moments: Tensors  # the ones that normalised this batch


class Learner(abc.ABC):
    """A `Classifier`. Giving a `seed` asks for the behaviour of training: dropout, and each batch's own moments."""

    adapts_encoder = False  # whether `adapt` takes gradient steps on the encoder's weights
    max_ways: int | None = None  # the most classes that its head can tell apart
    head_may_change = False  # nobody asked for this head, so a support set may choose another
    info = ModelInfo()  # kept with the model, so that its training data is known however it reaches `evaluate`

    def __init__(self, encoder: Encoder, transductive: bool = False) -> None:
        self.encoder, self.transductive = encoder, transductive
        self.own: dict[str, tf.Variable] = {}  # the variables that are not the encoder's

    @abc.abstractmethod
    def adapt(
        self, support_images: tf.Tensor, support_labels: tf.Tensor, ways: int | tf.Tensor, seed: tf.Tensor | None = None
    ) -> State: ...

    @abc.abstractmethod
    def head_logits(self, head: Tensors, features: Features) -> tf.Tensor: ...

    def predict(
        self, state: State, images: tf.Tensor, seed: tf.Tensor | None = None, hold_moments: bool = False
    ) -> Outputs:
        measure = not hold_moments and (self.transductive or (seed is not None and self.updates_moments))
        features = self.encoder(state.weights, None if measure else state.moments, images, seed)
        return Outputs(self.head_logits(state.head, features), *features)

    def logits(self, state: State, images: tf.Tensor) -> tf.Tensor:
        return self.predict(state, images).logits

    def embed(self, state: State, images: tf.Tensor) -> tf.Tensor:
        return self.predict(state, images).embedding

    @property
    def updates_moments(self) -> bool:
        """Whether training moves the encoder's stored moments."""
        return self.encoder.stores_moments and not self.encoder.frozen

    @property
    def variables(self) -> dict[str, tf.Variable]:
        """All its variables, by the names that they have in a stored model."""
        return self.encoder.variables | self.own

    @property
    def trainable_variables(self) -> list[tf.Variable]:
        return [*([] if self.encoder.frozen else self.encoder.weights), *self.own.values()]


class MetricLearner(Learner):
    """A learner that leaves the encoder as it is, and computes its head from the support set's features."""

    @abc.abstractmethod
    def fit_head(self, support: Features, members: tf.Tensor) -> Tensors:
        """`members` holds the one-hot labels, [n, ways]."""

    def vectors(self, features: Features | Outputs) -> tf.Tensor:
        """Returns one vector for each image, whose class means tell no more of the images than the head does."""
        return features.embedding

    def adapt(
        self, support_images: tf.Tensor, support_labels: tf.Tensor, ways: int | tf.Tensor, seed: tf.Tensor | None = None
    ) -> State:
        stored = self.encoder.stores_moments
        measure = self.transductive or not stored or (seed is not None and self.updates_moments)
        support = self.encoder((), None if measure else (), support_images, seed)
        head = self.fit_head(support, tf.one_hot(support_labels, ways, dtype=support.embedding.dtype))
        return State(head, support if measure else support._replace(moments=()), (), () if stored else support.moments)


def read(variables: Sequence[tf.Variable]) -> list[tf.Tensor]:
    return [tf.convert_to_tensor(variable) for variable in variables]
