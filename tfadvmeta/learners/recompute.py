"""Adapting again in the backward pass, so that the inner steps' activations and the queries' are never both held."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfadvmeta.learners.base import Learner, State
from tfadvmeta.learners.maml import Maml

LARGE_ENCODER = 1_000_000  # weights; below this the memory is not worth the time


def pays_off(learner: Learner) -> bool:
    weights = sum(weight.shape.num_elements() for weight in learner.encoder.weights)
    return isinstance(learner, Maml) and not learner.first_order and weights > LARGE_ENCODER


def recomputed(adapt: Callable[[tf.Tensor], State], images: tf.Tensor) -> State:
    """Returns `adapt(images)`, which is differentiable in the variables alone.

    `tf.recompute_grad` will not do: it stops the inner tape too, and so silently skips the inner step.
    """
    states = []

    def distinct_values(images: tf.Tensor) -> list[tf.Tensor]:
        states.append(adapt(images))
        return [tf.identity(value) for value in tf.nest.flatten(states[-1])]

    @tf.custom_gradient
    def forward(images: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Any]]:
        def backward(*upstream: tf.Tensor, variables: list[tf.Variable]) -> tuple[None, list[tf.Tensor]]:
            with tf.control_dependencies(upstream):
                later = tf.identity(images)
            with tf.GradientTape() as tape:
                values = distinct_values(later)
            return None, tape.gradient(values, variables, list(upstream), tf.UnconnectedGradients.ZERO)

        return distinct_values(images), backward

    values = forward(images)
    return tf.nest.pack_sequence_as(states[0], values)
