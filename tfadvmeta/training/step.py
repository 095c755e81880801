"""One optimizer update: sum an objective's terms, average over batches, apply once."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from tfadvmeta.objectives.base import Objective
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.optimizers import build_optimizer


@contextlib.contextmanager
def _without_remapper() -> Iterator[None]:
    """It can tie a second-order graph into a cycle wherever a user's backbone has a convolution with a bias."""
    before = tf.config.optimizer.get_experimental_options().get("remapping", True)
    tf.config.optimizer.set_experimental_options({"remapping": False})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"remapping": before})


class Stepper:
    """Batches are computed one after another, so memory does not grow with their number."""

    def __init__(self, objective: Objective, trainable: list[tf.Variable], config: TrainConfig) -> None:
        self._objective, self._trainable, self._config = objective, trainable, config
        self._optimizer = build_optimizer(config.optimizer, config.momentum)
        self._optimizer.build(trainable)
        xla = bool(tf.config.list_logical_devices("GPU")) if config.xla is None else config.xla
        self.differentiate = tf.function(self._differentiate, jit_compile=xla, autograph=False)
        self._add = tf.function(lambda *totals: tf.nest.map_structure(tf.add, *totals), autograph=False)
        self._apply = tf.function(self._apply_if_finite, autograph=False)

    @property
    def variables(self) -> dict[str, tf.Variable]:
        """What resuming needs beside the model."""
        slots = {f"optimizer{index}": variable.value for index, variable in enumerate(self._optimizer.variables)}
        return slots | self._objective.variables

    def __call__(self, batches: Iterable[tuple[Any, Any]], rate: float) -> dict[str, float]:
        """Takes (batch, seed) pairs and returns the mean scalars. Changes nothing where any value is not finite."""
        totals, count = None, 0
        for batch, seed in batches:
            with _without_remapper():
                result = self.differentiate(batch, seed)
            totals, count = result if totals is None else self._add(totals, result), count + 1
            del result  # a copy of every gradient, which would otherwise live through the next batch
        finite, scalars = self._apply(totals, tf.constant(count), tf.constant(rate, tf.float32))
        if not finite:
            raise FloatingPointError
        return {name: float(value) for name, value in scalars.items()}

    def _differentiate(self, batch: Any, seed: tf.Tensor) -> tuple[Any, ...]:
        with tf.GradientTape() as tape:
            terms, updates, metrics = self._objective(batch, seed)
            total = tf.add_n(list(terms.values()))
        slopes = tape.gradient(total, self._trainable, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        scalars = {f"loss/{name}": value for name, value in (terms | {"total": total}).items()}
        scalars |= {f"train/{name}": value for name, value in metrics.items()}
        return [tf.convert_to_tensor(slope) for slope in slopes], updates, scalars

    def _apply_if_finite(self, totals: Any, count: tf.Tensor, rate: tf.Tensor) -> tuple[tf.Tensor, Any]:
        slopes, updates, scalars = tf.nest.map_structure(lambda total: total / tf.cast(count, total.dtype), totals)
        norm = scalars["train/gradient_norm"] = tf.linalg.global_norm(slopes)
        finite = tf.math.is_finite(tf.linalg.global_norm([norm, scalars["loss/total"], *updates]))
        if self._config.clip_norm:
            slopes, _ = tf.clip_by_global_norm(slopes, self._config.clip_norm, norm)
        if decay := self._config.weight_decay:  # Keras's own is decoupled; the papers' is L2
            slopes = [slope + decay * weight for slope, weight in zip(slopes, self._trainable, strict=True)]

        def apply() -> None:
            self._optimizer.learning_rate = rate
            self._optimizer.apply(slopes, self._trainable)
            for variable, value in zip(self._objective.updated_variables, updates, strict=True):
                variable.assign(value)

        tf.cond(finite, apply, lambda: None)
        return finite, scalars
