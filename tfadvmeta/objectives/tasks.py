"""What every method shares: a task with the strength of its attack, that attack, and running moments."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import special

from tfadvmeta.attacks.balls import Ball
from tfadvmeta.attacks.pgd import Score, mdat_steps, pgd
from tfadvmeta.data.episodes import Episode
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.turning import turned
from tfadvmeta.encoders.encoder import Tensors
from tfadvmeta.objectives.base import Loss
from tfadvmeta.objectives.config import ObjectiveConfig

BATCH_NORM_RATE = 0.1


class Task(NamedTuple):
    """An episode or a batch of plain images, and the strength of the attack on it."""

    support_images: tf.Tensor
    support_labels: tf.Tensor
    query_images: tf.Tensor
    query_labels: tf.Tensor
    epsilon: tf.Tensor
    attack_steps: tf.Tensor
    step_size: tf.Tensor


class TaskObjective(abc.ABC):
    """An `Objective` on `Task`s."""

    attacks = True
    trainable: list[tf.Variable]
    updated_variables: list[tf.Variable]

    def __init__(self, config: ObjectiveConfig) -> None:
        self.config = config
        self.variables: dict[str, tf.Variable] = {}
        self.teacher_variables: dict[str, tf.Variable] = {}  # set once before the first step, and then never changed

    @abc.abstractmethod
    def __call__(self, task: Task, seed: tf.Tensor) -> Loss: ...

    @property
    @abc.abstractmethod
    def passes(self) -> float:
        """Estimates the work of a task, in forward passes of one image."""

    def copy_teacher(self, train: ImageSet) -> None:
        """Makes the teacher a copy of the encoder as it is now, in an objective that has such a teacher."""
        raise NotImplementedError

    def task(self, episode: Episode, random: np.random.Generator, epsilon: float | None = None) -> Task:
        config, epsilon = self.config, self.config.epsilon if epsilon is None else epsilon
        if spread := config.epsilon_spread:
            epsilon *= max(0.0, 1 + spread * special.ndtri(random.uniform(special.ndtr(-1 / spread), 0.5)))
        if config.turned:
            episode = turned(episode, config.turned, random)
        steps, step_size = self.attack_plan(epsilon)
        real = episode.query_images.dtype.type
        return Task(*episode[:4], real(epsilon), np.int32(steps), real(step_size))

    def attack_plan(self, epsilon: float) -> tuple[int, float]:
        """Returns the number of attack steps and their size."""
        steps, step_size = self.config.attack_steps, self.config.step_size
        if self.config.attack == "fgsm":
            return 1, epsilon
        if steps is None:
            return mdat_steps(epsilon), step_size or 1 / 255
        return steps, step_size or epsilon * min(1.25, 2.5 / steps)


def attack(score: Score, images: tf.Tensor, task: Task, config: ObjectiveConfig, seed: tf.Tensor) -> tf.Tensor:
    if config.noise:
        images = Ball(config.noise * task.epsilon).start(images, tf.random.fold_in(seed, 1, alg="philox"), "uniform")
    start = "clean" if config.attack == "fgsm" else config.attack_start
    return pgd(score, images, task.epsilon, seed, steps=task.attack_steps, step_size=task.step_size, start=start)  # type: ignore[arg-type]


def running_moments(stored: Sequence[tf.Variable], passes: Sequence[Tensors]) -> list[tf.Tensor]:
    """Returns the stored moments, moved toward the mean of those that the passes measured."""
    # `tf.add_n` starts from an input that nothing else still needs, so its rounding would depend on timing.
    return [
        variable + BATCH_NORM_RATE * (tf.reduce_mean(tf.stack(batches), 0) - variable)
        for variable, batches in zip(stored, zip(*passes, strict=True), strict=False)
    ]


def embedding_spread(embedding: tf.Tensor) -> tf.Tensor:
    """Returns the root mean square distance of unit embeddings from their centre, which is 0 if they collapse."""
    return tf.sqrt(tf.reduce_sum(tf.math.reduce_variance(tf.math.l2_normalize(embedding, -1), 0)))
