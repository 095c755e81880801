"""Weight averaging, around any objective."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfadvmeta.objectives.base import Loss, Objective


class Averaging:
    """Moves each of `averages` toward its namesake in `trained` by 1 / (1 + share · t) at step t.

    The window so grows with the run, and one `share` suits any length. A share of 1 is the plain mean of all steps.
    """

    def __init__(
        self, inner: Objective, trained: Mapping[str, tf.Variable], averages: Mapping[str, tf.Variable], share: float
    ) -> None:
        self._inner, self._share = inner, share
        self._pairs = [(averages[name], variable) for name, variable in trained.items()]
        self._step = tf.Variable(0.0, dtype=self._pairs[0][0].dtype, trainable=False)
        self.updated_variables = [*inner.updated_variables, self._step, *(average for average, _ in self._pairs)]
        self.variables = inner.variables | {f"trained/{name}": variable for name, variable in trained.items()}
        self.variables["averaged_steps"] = self._step

    def __call__(self, batch: Any, seed: tf.Tensor, /) -> Loss:
        loss, rate = self._inner(batch, seed), 1 / (1 + self._share * self._step)
        averages = [average + rate * (variable - average) for average, variable in self._pairs]
        return loss._replace(updates=[*loss.updates, self._step + 1, *averages])
