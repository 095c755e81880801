"""One augmented copy of an episode under its adapted learner. Each part is computed once, when a term asks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfadvmeta.attacks import scores
from tfadvmeta.attacks.balls import Ball
from tfadvmeta.data.augmentation import VIEWS, augment, mixup
from tfadvmeta.encoders.encoder import Encoder, Tensors
from tfadvmeta.encoders.kernels import fusion
from tfadvmeta.learners.base import Learner, Outputs, State
from tfadvmeta.learners.maml import Maml
from tfadvmeta.learners.recompute import pays_off, recomputed
from tfadvmeta.objectives.config import ObjectiveConfig
from tfadvmeta.objectives.tasks import Task, attack, embedding_spread


class View:
    def __init__(
        self,
        learner: Learner,
        task: Task,
        config: ObjectiveConfig,
        seed: tf.Tensor,
        first: View | None = None,
        teacher: Encoder | None = None,
    ) -> None:
        """`first` is the episode's other view, where this is the second."""
        self.learner, self.task, self.config, self._teacher = learner, task, config, teacher
        self.other = first or self
        self.other.other = self
        self.measured: list[Tensors] = []  # the batch-norm moments of each pass that enters the loss
        support_seed, query_seed, self._attack_seed, self._seed = tf.unstack(tf.random.split(seed, 4, alg="philox"))
        recipe = VIEWS[str(config.augmentation)][first is not None]
        self.query_images = augment(task.query_images, query_seed, recipe)
        if config.mixup:
            blend_seed = tf.random.fold_in(query_seed, 2, alg="philox")
            self.query_images, self.blended_shares = mixup(self.query_images, blend_seed, config.mixup)
        self.support_images = (
            task.support_images if config.single_encoder else augment(task.support_images, support_seed, recipe)
        )
        self.state: State = first.state if first and config.single_encoder else self.adapt(self.support_images)

    def adapt(self, support_images: tf.Tensor) -> State:
        def adapt(images: tf.Tensor) -> State:
            return self.learner.adapt(images, self.task.support_labels, self.config.ways, self._seed)

        state = recomputed(adapt, support_images) if pays_off(self.learner) else adapt(support_images)
        if state.support.moments:
            self.measured.append(state.support.moments)
        return state

    def predict(self, images: tf.Tensor, state: State | None = None) -> Outputs:
        outputs = self.learner.predict(state or self.state, images, self._seed, self.config.few_shot_start)
        self.measured.append(outputs.moments)
        return outputs

    @property
    def _reuses_clean_pass(self) -> bool:
        """FGSM's gradient can come from the clean pass, where it starts there and needs nothing of the other view."""
        config = self.config
        plain_fgsm = config.attack == "fgsm" and config.attack_score == "class" and not config.noise
        return plain_fgsm and config.attack_moments == "batch"

    @functools.cached_property
    def _taped_clean(self) -> tuple[Outputs, tf.Tensor]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.query_images)
            outputs = self.predict(self.query_images)
            score = scores.log_odds(outputs.logits, self.task.query_labels)
        return outputs, tape.gradient(score, self.query_images)

    @functools.cached_property
    def clean(self) -> Outputs:
        return self._taped_clean[0] if self._reuses_clean_pass else self.predict(self.query_images)

    @functools.cached_property
    def attacked_images(self) -> tf.Tensor:
        images, epsilon = self.query_images, self.task.epsilon
        if self._reuses_clean_pass:
            return tf.stop_gradient(Ball(epsilon).ascend(images, self._taped_clean[1], images, epsilon))
        return self._attack(self.state, images, self.task.query_labels, lambda: self.clean, self.config.attack_score)

    @functools.cached_property
    def attacked(self) -> Outputs:
        return self.predict(self.attacked_images)

    def metrics(self) -> dict[str, tf.Tensor]:
        """Returns accuracies for the log, from the passes that a term or the attack has already made."""
        made = ["clean"] if "attacked" not in vars(self) or {"clean", "_taped_clean"} & set(vars(self)) else []
        made += ["attacked"] * ("attacked" in vars(self))
        metrics = {}
        for name in made:
            right = scores.margin(getattr(self, name).logits, self.task.query_labels) < 0
            metrics["clean_accuracy" if name == "clean" else "robust_accuracy"] = tf.reduce_mean(
                tf.cast(right, tf.float32)
            )
        return metrics | {"embedding_spread": embedding_spread(getattr(self, made[0]).embedding)}

    def teacher_embedding(self) -> tf.Tensor:
        """Returns the teacher's embedding of the clean queries, as a constant."""
        assert self._teacher is not None
        weights, moments = _constant((self._teacher.weights, self._teacher.moments))
        return self._teacher(weights, moments, self.query_images).embedding

    def support_as_queries(self) -> tuple[Outputs, Outputs]:
        """Classifies the support images with the adapted learner, clean and under a KL attack."""
        clean = self.predict(self.support_images)
        attacked = self._attack(self.state, self.support_images, self.task.support_labels, lambda: clean, "kl")
        return clean, self.predict(attacked)

    def adapted_to_attacked_support(self) -> State:
        """Returns ADML's second model. The support set is attacked under the weights before adaptation."""
        assert isinstance(self.learner, Maml)
        images, labels = self.support_images, self.task.support_labels
        start = self.learner.adapt(images, labels, self.config.ways, self._seed, steps=0)
        return self.adapt(self._attack(start, images, labels, lambda: self.learner.predict(start, images), "class"))

    def _attack(
        self, state: State, images: tf.Tensor, labels: tf.Tensor, clean: Callable[[], Outputs], kind: str | None
    ) -> tf.Tensor:
        """Attacks the images. `clean` runs the clean pass, which an attack on labels with stored moments can skip."""
        # Moments are held: they fold into the kernels, and images cannot help one another.
        # All are constants, or the caller's tape would keep every iterate.
        encoder = self.learner.encoder
        moments = encoder.moments if self.config.attack_moments == "stored" else clean().moments
        held = _constant(state._replace(weights=state.weights or encoder.weights, moments=moments))
        reference = None if kind == "class" else _constant(clean())
        keys = _constant(self.other.clean.embedding) if kind == "latent" else None

        def score(candidates: tf.Tensor) -> tf.Tensor:
            outputs = self._predict_held(held, candidates)
            if reference is None:
                return scores.log_odds(outputs.logits, labels)
            if kind == "latent":
                return scores.nt_xent(
                    outputs.embedding, tf.concat([reference.embedding, keys], 0), 2, self.config.temperature
                )
            return scores.kl_divergence(reference.logits, outputs.logits)

        return attack(score, images, self.task, self.config, self._attack_seed)

    def _predict_held(self, state: State, images: tf.Tensor) -> Outputs:
        """A lone PGD is one long chain of operations. As two halves, it keeps a CPU's cores busier."""
        predict = functools.partial(self.learner.predict, state, seed=self._seed, hold_moments=True)
        lone_chain = self.config.attack == "pgd" and self.config.views == 1
        # Dropout would draw other masks for a half than for the whole.
        if not (lone_chain and fusion.pays_off(images) and images.shape[0] > 3) or self.learner.encoder.is_random:
            return predict(images)
        first, second = map(predict, tf.split(images, [images.shape[0] // 2, -1]))
        logits, descriptors, embedding = (tf.concat(pair, 0) for pair in zip(first[:3], second[:3], strict=True))
        return Outputs(logits, descriptors, embedding, first.moments)


def _constant(nest: Any) -> Any:
    return tf.nest.map_structure(tf.stop_gradient, nest)
