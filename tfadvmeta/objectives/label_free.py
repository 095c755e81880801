"""Adversarial fine-tuning without labels: an attacked image keeps the embedding that a teacher gives the clean one.

The teacher is the encoder as it was before the first step, as in FARE (Schlarmann et al., 2024).
"""

import numpy as np
import tensorflow as tf

from tfadvmeta.data.augmentation import VIEWS, augment
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.encoders.encoder import Encoder, Tensors
from tfadvmeta.errors import UserError
from tfadvmeta.learners.base import read
from tfadvmeta.objectives.base import Loss
from tfadvmeta.objectives.config import ObjectiveConfig
from tfadvmeta.objectives.self_supervised import cosine_distance
from tfadvmeta.objectives.tasks import Task, TaskObjective, attack, embedding_spread

ANCHORS, ANCHOR_BATCH = 1024, 32
TEMPERATURE = 0.1


class LabelFree(TaskObjective):
    """The loss has three terms, and the attack climbs the first two.

    `embedding` is 2 - 2 cos(attacked image's embedding, teacher's). `neighbours` is the KL divergence between their
    softmaxes of cosines to the anchors, which are the teacher's embeddings of some training images. `clean_embedding`
    is `embedding` for the clean image. Batch norm keeps its stored moments throughout.
    """

    def __init__(self, encoder: Encoder, teacher: Encoder, config: ObjectiveConfig) -> None:
        super().__init__(config)
        if teacher.embedding_size != encoder.embedding_size:
            raise UserError("--teacher_size: this backbone's embedding changes with the image size, so drop the flag")
        self._encoder, self._teacher = encoder, teacher
        self._anchors = tf.Variable(tf.zeros([ANCHORS, encoder.embedding_size], encoder.dtype), trainable=False)
        self.trainable, self.updated_variables = list(encoder.weights), []
        self.teacher_variables = teacher.variables | {"anchors": self._anchors}

    def copy_teacher(self, train: ImageSet) -> None:
        """Makes the teacher a copy of the encoder as it is now, and measures the anchors if a term uses them."""
        for name, variable in self._teacher.variables.items():
            variable.assign(self._encoder.variables[name])
        if "neighbours" not in self.config.term_weights:
            return
        embed = tf.function(lambda images: self._teacher((), (), images).embedding, autograph=False)
        rows = np.random.default_rng([self.config.seed, 3]).permutation(np.flatnonzero(train.usable))[:ANCHORS]
        batches = [
            embed(train.pixels(rows[start : start + ANCHOR_BATCH])) for start in range(0, len(rows), ANCHOR_BATCH)
        ]
        # Repeating the anchors of a small set leaves the divergence all but unchanged.
        self._anchors.assign(np.resize(tf.math.l2_normalize(tf.concat(batches, 0), -1), self._anchors.shape))

    @property
    def passes(self) -> float:
        steps, _ = self.attack_plan(self.config.epsilon)
        return self.config.batch_size * (4 + 2 * steps + 3 * ("clean_embedding" in self.config.term_weights))

    def __call__(self, task: Task, seed: tf.Tensor) -> Loss:
        view_seed, attack_seed = tf.unstack(tf.random.split(seed, 2, alg="philox"))
        images = augment(task.query_images, view_seed, VIEWS[str(self.config.augmentation)][0])
        targets = self._teacher([tf.stop_gradient(weight) for weight in self._teacher.weights], (), images).embedding
        wanted, factors, weights = self._log_shares(targets), self.config.term_weights, read(self._encoder.weights)

        def distances(weights: Tensors, images: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
            embedding = self._encoder(weights, (), images).embedding
            divergence = tf.reduce_sum(tf.exp(wanted) * (wanted - self._log_shares(embedding)), -1)
            return {"embedding": cosine_distance(embedding, targets), "neighbours": divergence}, embedding

        def score(candidates: tf.Tensor) -> tf.Tensor:
            values, _ = distances([tf.stop_gradient(weight) for weight in weights], candidates)
            return tf.add_n([factors.get(name, 0.0) * value for name, value in values.items()])

        values, embedding = distances(weights, attack(score, images, task, self.config, attack_seed))
        if "clean_embedding" in factors:
            values["clean_embedding"] = distances(weights, images)[0]["embedding"]
        terms = {name: factor * tf.reduce_mean(values[name]) for name, factor in factors.items()}
        return Loss(terms, [], {"embedding_spread": embedding_spread(embedding)})

    def _log_shares(self, embedding: tf.Tensor) -> tf.Tensor:
        cosines = tf.matmul(tf.math.l2_normalize(embedding, -1), self._anchors, transpose_b=True)
        return tf.nn.log_softmax(cosines / TEMPERATURE)
