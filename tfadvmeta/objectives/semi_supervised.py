"""Trains a classifier on labelled images, and hardens its encoder on images without labels in the same step."""

import numpy as np
import tensorflow as tf

from tfadvmeta.data.episodes import Episode
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.encoders.encoder import Encoder
from tfadvmeta.objectives.base import Loss
from tfadvmeta.objectives.config import ObjectiveConfig
from tfadvmeta.objectives.label_free import LabelFree
from tfadvmeta.objectives.tasks import Task, TaskObjective


class SemiSupervised(TaskObjective):
    """Adds the loss of `label_free`, which asks nothing of an image's class, so the images may show anything.

    A classifier's task has no support set, so the images without labels travel in its place.
    """

    def __init__(self, labelled: TaskObjective, encoder: Encoder, teacher: Encoder, unlabelled: ImageSet) -> None:
        super().__init__(config := labelled.config)
        own = ObjectiveConfig(method="label_free", attack_steps=config.attack_steps, batch_size=config.batch_size)
        self._labelled, self._label_free, self._unlabelled = labelled, LabelFree(encoder, teacher, own), unlabelled
        self.trainable, self.updated_variables = labelled.trainable, labelled.updated_variables
        self.teacher_variables = self._label_free.teacher_variables

    def copy_teacher(self, train: ImageSet) -> None:
        self._label_free.copy_teacher(self._unlabelled)

    @property
    def passes(self) -> float:
        return self._labelled.passes + self._label_free.passes

    def task(self, episode: Episode, random: np.random.Generator, epsilon: float | None = None) -> Task:
        rows = random.choice(np.flatnonzero(self._unlabelled.usable), len(episode.query_labels))
        return self._labelled.task(episode, random, epsilon)._replace(support_images=self._unlabelled.pixels(rows))

    def __call__(self, task: Task, seed: tf.Tensor) -> Loss:
        loss = self._labelled(task._replace(support_images=task.support_images[:0]), seed)
        other_seed = tf.random.fold_in(seed, 1, alg="philox")
        label_free = self._label_free(task._replace(query_images=task.support_images), other_seed)
        return loss._replace(terms=loss.terms | label_free.terms)
