"""One optimizer update: sum an objective's terms, average over the tasks of every replica, apply once."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfadvmeta.cluster.workers import Cluster
from tfadvmeta.encoders.kernels.fusion import fusing
from tfadvmeta.encoders.layers import convolving_in
from tfadvmeta.errors import UserError
from tfadvmeta.objectives.base import Objective
from tfadvmeta.runtime import deterministic_if_possible
from tfadvmeta.training.config import StepConfig
from tfadvmeta.training.optimizers import build_optimizer

Batches = Iterable[tuple[Any, Any]]  # (batch, seed)

TASKS_AT_ONCE_ON_A_GPU = 4
FIRST_LOSS_SCALE, LARGEST_LOSS_SCALE, LOSS_SCALE_DOUBLES_EVERY = 2.0**15, 2.0**24, 500


@contextlib.contextmanager
def _without_remapper() -> Iterator[None]:
    """Turns off Grappler's remapper.

    It can tie a second-order graph into a cycle wherever a user's backbone has a convolution with a bias.
    """
    before = tf.config.optimizer.get_experimental_options().get("remapping", True)
    tf.config.optimizer.set_experimental_options({"remapping": False})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"remapping": before})


class Replica:
    """One device's part of a step. A task gives one vector: its gradients, its updates, its scalars and a 1."""

    def __init__(self, objective: Objective, trainable: list[tf.Variable], config: StepConfig) -> None:
        self._objective, self._trainable, self._config = objective, trainable, config
        self.scalar_names: list[str] = []  # known once a task has been traced
        # In float64 a sum of float32 values is all but always exact, so it does not matter who adds which.
        self.dtype = tf.float64 if config.tasks_per_step > 1 else trainable[0].dtype
        gpu = bool(tf.config.list_logical_devices("GPU"))
        self._at_once = config.tasks_at_once or (TASKS_AT_ONCE_ON_A_GPU if gpu else 1)
        compiled = functools.partial(
            tf.function, jit_compile=gpu if config.xla is None else config.xla, autograph=False
        )
        self.differentiate = compiled(self._differentiate)
        self.several = compiled(lambda group, scale: tf.add_n([self.differentiate(*task, scale) for task in group]))

    @deterministic_if_possible
    def total(self, batches: Batches, loss_scale: float) -> tf.Tensor | None:
        """Groups are computed one after another, so memory does not grow with their number."""
        total, batches, scale = None, iter(batches), np.float32(loss_scale)
        while group := list(itertools.islice(batches, self._at_once)):
            result = self.differentiate(*group[0], scale) if len(group) == 1 else self.several(group, scale)
            total = result if total is None else total + result
            del result  # a copy of every gradient, which would otherwise live through the next group
        return total

    def _differentiate(self, batch: Any, seed: tf.Tensor, loss_scale: tf.Tensor) -> tf.Tensor:
        config = self._config
        with convolving_in(config.half_dtype), fusing(config.steps * config.tasks_per_step):
            with tf.GradientTape() as tape:
                terms, updates, metrics = self._objective(batch, seed)
                total = tf.reduce_sum(list(terms.values()))  # `tf.add_n` adds in an order that can vary
            scale = tf.cast(loss_scale, total.dtype)
            gradients = tape.gradient(total, self._trainable, scale, tf.UnconnectedGradients.ZERO)
        scalars = {f"loss/{name}": value for name, value in (terms | {"total": total}).items()}
        scalars |= {f"train/{name}": value for name, value in metrics.items()}
        self.scalar_names = list(scalars)
        parts = [*map(tf.convert_to_tensor, gradients), *updates, *scalars.values(), tf.ones([])]
        return tf.concat([tf.cast(tf.reshape(part, [-1]), self.dtype) for part in parts], 0)


class Stepper:
    """Updates the weights. `others` are on further devices, and only compute; the caller gives them new weights."""

    def __init__(
        self,
        objective: Objective,
        trainable: list[tf.Variable],
        config: StepConfig,
        cluster: Cluster | None = None,
        others: Sequence[Replica] = (),
        head: Sequence[tf.Variable] = (),
    ) -> None:
        self._head = head if config.head_factor != 1 else ()
        self._objective, self._trainable, self._config = objective, trainable, config
        self._cluster, self._replicas = cluster or Cluster(), [Replica(objective, trainable, config), *others]
        self.targets = [*self._trainable, *self._objective.updated_variables]
        self._sizes = [target.shape.num_elements() for target in self.targets]
        self._optimizer = build_optimizer(config.optimizer, config.momentum, config.weight_decay)
        self._optimizer.build(self._trainable)
        self._apply = tf.function(self._apply_if_finite, autograph=False)
        self.loss_scale = FIRST_LOSS_SCALE  # for float16 alone

    @property
    def variables(self) -> dict[str, tf.Variable]:
        """The variables that resuming needs beside the model's."""
        slots = {f"optimizer{index}": variable.value for index, variable in enumerate(self._optimizer.variables)}
        return slots | self._objective.variables

    @property
    def exchanged_bytes(self) -> int:
        """The size of the vector that the workers sum in each step, less its few scalars."""
        return sum(self._sizes) * self._replicas[0].dtype.size

    def __call__(self, batches: Batches, rate: float) -> dict[str, float]:
        """Takes this worker's share, and returns the step's mean scalars. Changes nothing where any is not finite."""
        if self._config.half_dtype != "float16":
            return self._attempt(batches, rate, 1.0)
        # Tasks are pure functions, so a step that overflows is tried again, where other trainers would skip it.
        batches = list(batches)
        while True:
            try:
                scalars = self._attempt(batches, rate, self.loss_scale) | {"train/loss_scale": self.loss_scale}
                break
            except FloatingPointError:
                if self.loss_scale <= 1:
                    raise
                self.loss_scale /= 2
        if int(self._optimizer.iterations) % LOSS_SCALE_DOUBLES_EVERY == 0:
            self.loss_scale = min(2 * self.loss_scale, LARGEST_LOSS_SCALE)
        return scalars

    def as_one_program(self, group: Sequence[tuple[Any, Any]], rate: float) -> tf.Tensor:
        """Takes a lone device's whole step with no return to Python, so that it can be compiled. Returns the loss."""
        _, scalars = self._apply(self._replicas[0].several(group, tf.ones([])), tf.constant(rate), tf.ones([]))
        return scalars[self._scalar_names.index("loss/total")]

    def _attempt(self, batches: Batches, rate: float, loss_scale: float) -> dict[str, float]:
        total, names = self._own_total(batches, loss_scale), self._scalar_names
        if total is None:
            total = tf.zeros([sum(self._sizes) + len(names) + 1], self._replicas[0].dtype)
        finite, scalars = self._apply(self._cluster.sum(total), np.float32(rate), np.float32(loss_scale))
        if not finite:
            raise FloatingPointError
        return dict(zip([*names, "train/gradient_norm"], scalars.numpy().tolist(), strict=True))

    def _own_total(self, batches: Batches, loss_scale: float) -> tf.Tensor | None:
        batches, count = list(batches), len(self._replicas)
        shares = [batches[start::count] for start in range(count)]
        pairs = zip(self._replicas, shares, strict=True)
        try:
            with _without_remapper():
                totals = self._cluster.in_parallel(
                    [functools.partial(r.total, share, loss_scale) for r, share in pairs]
                )
        except tf.errors.ResourceExhaustedError:
            raise UserError("a step does not fit in memory; try --tasks_at_once=1, or smaller tasks") from None
        totals = [total for total in totals if total is not None]
        return functools.reduce(tf.add, totals) if totals else None

    @functools.cached_property
    def _scalar_names(self) -> list[str]:
        """A worker that has no task must ask the chief, which always has."""
        return self._cluster.on_chief(lambda: self._replicas[0].scalar_names)

    def _apply_if_finite(self, total: tf.Tensor, rate: tf.Tensor, loss_scale: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        *parts, scalars, count = tf.split(total, [*self._sizes, len(self._scalar_names), 1])
        means = [
            tf.reshape(tf.cast(part / count, target.dtype), target.shape)
            for part, target in zip(parts, self.targets, strict=True)
        ]
        gradients = [gradient / tf.cast(loss_scale, gradient.dtype) for gradient in means[: len(self._trainable)]]
        updates, norm = means[len(self._trainable) :], tf.linalg.global_norm(gradients)
        scalars = tf.concat([tf.cast(scalars / count, norm.dtype), [norm]], 0)
        loss = scalars[self._scalar_names.index("loss/total")]
        finite = tf.math.is_finite(tf.linalg.global_norm([norm, loss, *updates]))
        if self._config.clip_norm:
            gradients, _ = tf.clip_by_global_norm(gradients, self._config.clip_norm, norm)
        if (decay := self._config.weight_decay) and self._config.optimizer != "adamw":  # the papers' decay is L2
            gradients = [gradient + decay * weight for gradient, weight in zip(gradients, self._trainable, strict=True)]

        def apply() -> None:
            self._optimizer.learning_rate = rate
            head_before = [variable.read_value() for variable in self._head]
            self._optimizer.apply(gradients, self._trainable)
            for variable, before in zip(self._head, head_before, strict=True):
                variable.assign(before + self._config.head_factor * (variable - before))
            for variable, value in zip(self._objective.updated_variables, updates, strict=True):
                variable.assign(value)

        tf.cond(finite, apply, lambda: None)
        return finite, scalars
