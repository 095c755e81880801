"""What the training loop knows of a method."""

from typing import Any, NamedTuple, Protocol

import tensorflow as tf


class Loss(NamedTuple):
    terms: dict[str, tf.Tensor]  # weighted scalars, whose sum is minimised
    updates: list[tf.Tensor]  # new values of the objective's `updated_variables`
    metrics: dict[str, tf.Tensor]  # scalars that are only logged


class Objective(Protocol):
    updated_variables: list[tf.Variable]  # state that is not trained, such as batch-norm moments
    variables: dict[str, tf.Variable]  # what it holds beside the model, by the names that checkpoints use

    def __call__(self, batch: Any, seed: tf.Tensor, /) -> Loss:
        """Changes no variable. A batch is any nest of tensors."""
