"""One augmented copy of an episode under its adapted learner. Each part is computed once, when a term asks."""

from __future__ import annotations

import functools
from typing import NamedTuple

import tensorflow as tf

from tfadvmeta.attacks import scores
from tfadvmeta.attacks.pgd import ascend, pgd
from tfadvmeta.backbones.encoder import Tensors
from tfadvmeta.data.augmentation import VIEWS, augment
from tfadvmeta.learners.base import Learner, Outputs, State
from tfadvmeta.learners.maml import Maml
from tfadvmeta.objectives.config import ObjectiveConfig
from tfadvmeta.objectives.recompute import pays_off, recomputed


class Task(NamedTuple):
    """An episode, and the strength of the attack on it."""

    support_images: tf.Tensor
    support_labels: tf.Tensor
    query_images: tf.Tensor
    query_labels: tf.Tensor
    epsilon: tf.Tensor
    attack_steps: tf.Tensor
    step_size: tf.Tensor


class View:
    def __init__(
        self,
        learner: Learner,
        task: Task,
        config: ObjectiveConfig,
        seed: tf.Tensor,
        first: View | None = None,
    ) -> None:
        """`first` is the episode's other view, where this is the second."""
        self.learner, self.task, self.config = learner, task, config
        self.other = first or self
        self.other.other = self
        self.measured: list[Tensors] = []  # the batch-norm moments of each pass that enters the loss
        support_seed, query_seed, self._attack_seed, self._seed = tf.unstack(tf.random.split(seed, 4, alg="philox"))
        recipe = VIEWS[str(config.augmentation)][first is not None]
        self.query_images = augment(task.query_images, query_seed, recipe)
        self.support_images = (
            task.support_images if config.single_encoder else augment(task.support_images, support_seed, recipe)
        )
        self.state: State = first.state if first and config.single_encoder else self.adapt(self.support_images)

    def adapt(self, support_images: tf.Tensor) -> State:
        def adapt(images: tf.Tensor) -> State:
            return self.learner.adapt(images, self.task.support_labels, self.config.ways, self._seed)

        state = recomputed(adapt, support_images) if pays_off(self.learner) else adapt(support_images)
        self.measured.append(state.support.moments)
        return state

    def predict(self, images: tf.Tensor, state: State | None = None) -> Outputs:
        outputs = self.learner.predict(state or self.state, images, self._seed)
        self.measured.append(outputs.moments)
        return outputs

    @functools.cached_property
    def _taped_clean(self) -> tuple[Outputs, tf.Tensor | None]:
        """The clean outputs, and FGSM's gradient from the same pass where it needs nothing of the other view."""
        if (self.config.attack, self.config.attack_score) != ("fgsm", "class"):
            return self.predict(self.query_images), None
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.query_images)
            outputs = self.predict(self.query_images)
            score = scores.log_odds(outputs.logits, self.task.query_labels)
        return outputs, tape.gradient(score, self.query_images)

    @property
    def clean(self) -> Outputs:
        return self._taped_clean[0]

    @functools.cached_property
    def attacked_images(self) -> tf.Tensor:
        clean, slope = self._taped_clean
        if slope is None:
            return self._attack(self.state, self.query_images, self.task.query_labels, clean, self.config.attack_score)
        epsilon = self.task.epsilon
        return tf.stop_gradient(ascend(self.query_images, slope, self.query_images, epsilon, epsilon))

    @functools.cached_property
    def attacked(self) -> Outputs:
        return self.predict(self.attacked_images)

    def metrics(self) -> dict[str, tf.Tensor]:
        passes = {"clean_accuracy": self.clean}
        if "attacked" in vars(self):  # only where a term has paid for the attack
            passes["robust_accuracy"] = self.attacked
        metrics = {
            name: tf.reduce_mean(tf.cast(scores.margin(outputs.logits, self.task.query_labels) < 0, tf.float32))
            for name, outputs in passes.items()
        }
        # The root mean square distance of unit embeddings from their centre: 0 when they have collapsed.
        unit = tf.math.l2_normalize(self.clean.embedding, -1)
        return metrics | {"embedding_spread": tf.sqrt(tf.reduce_sum(tf.math.reduce_variance(unit, 0)))}

    def support_as_queries(self) -> tuple[Outputs, Outputs]:
        """The support images classified by the adapted learner, clean and under a KL attack."""
        clean = self.predict(self.support_images)
        return clean, self.predict(self._attack(self.state, self.support_images, self.task.support_labels, clean, "kl"))

    def adapted_to_attacked_support(self) -> State:
        """ADML's second model. The support set is attacked under the weights before adaptation."""
        assert isinstance(self.learner, Maml)
        images, labels = self.support_images, self.task.support_labels
        start = self.learner.adapt(images, labels, self.config.ways, self._seed, steps=0)
        return self.adapt(self._attack(start, images, labels, self.learner.predict(start, images), "class"))

    def _attack(
        self, state: State, images: tf.Tensor, labels: tf.Tensor, clean: Outputs, kind: str | None
    ) -> tf.Tensor:
        # The clean batch's moments are held: they fold into the kernels, and images cannot help one another.
        # All are constants, or the caller's tape would keep every iterate.
        keys = self.other.clean.embedding if kind == "latent" else clean.embedding
        held, clean, keys = tf.nest.map_structure(
            tf.stop_gradient, (state._replace(moments=clean.moments), clean, keys)
        )

        def score(candidates: tf.Tensor) -> tf.Tensor:
            outputs = self.learner.predict(held, candidates, self._seed, hold_moments=True)
            if kind == "latent":
                return scores.nt_xent(outputs.embedding, keys, clean.embedding, self.config.temperature)
            if kind == "kl":
                return scores.kl_divergence(clean.logits, outputs.logits)
            return scores.log_odds(outputs.logits, labels)

        task, start = self.task, "clean" if self.config.attack == "fgsm" else self.config.attack_start
        steps, size = task.attack_steps, task.step_size
        return pgd(score, images, task.epsilon, self._attack_seed, steps=steps, step_size=size, start=start)  # type: ignore[arg-type]
