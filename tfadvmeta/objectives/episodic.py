"""The objective of every episodic method."""

import numpy as np
import tensorflow as tf
from scipy import special

from tfadvmeta.attacks.pgd import mdat_steps
from tfadvmeta.data.episodes import Episode
from tfadvmeta.errors import UserError
from tfadvmeta.learners.base import Learner
from tfadvmeta.learners.maml import Maml
from tfadvmeta.objectives.base import Loss
from tfadvmeta.objectives.config import ObjectiveConfig
from tfadvmeta.objectives.terms import TERMS
from tfadvmeta.objectives.views import Task, View

BATCH_NORM_RATE = 0.1


class EpisodicObjective:
    def __init__(self, learner: Learner, config: ObjectiveConfig) -> None:
        self.learner, self.config = learner, config
        self.updated_variables = learner.encoder.moments if learner.stores_moments else []
        self.variables: dict[str, tf.Variable] = {}
        self.attacks = set(config.term_weights) != {"clean"}
        for name in config.term_weights:
            self._check_term(name)

    def _check_term(self, name: str) -> None:
        config = self.config
        if name not in TERMS:
            raise UserError(f"--terms: no term is called {name!r}; choose from {', '.join(TERMS)}")
        term, subject = TERMS[name], f"--method={config.method}: its term {name}"
        if term.between_views and config.views != 2:
            raise UserError(f"{subject} compares two views of each query; it needs --views=2")
        if term.needs_inner_step and not isinstance(self.learner, Maml):
            raise UserError(
                f"{subject} attacks the support set before adaptation, when --learner={config.learner} has no "
                "classifier yet; use maml, fomaml or metasgd"
            )
        if term.needs_descriptors and self.learner.encoder.positions < 2:
            raise UserError(
                f"{subject} needs several local descriptors an image, and --backbone={config.backbone} leaves one at "
                f"{config.image_size} px; use --learner=dn4 or a larger --image_size"
            )

    def task(self, episode: Episode, random: np.random.Generator) -> Task:
        config, epsilon = self.config, self.config.epsilon
        if spread := config.epsilon_spread:
            epsilon *= max(0.0, 1 + spread * special.ndtri(random.uniform(special.ndtr(-1 / spread), 0.5)))
        steps, step_size = self.attack_plan(epsilon)
        real = episode.query_images.dtype.type
        return Task(*episode[:4], real(epsilon), np.int32(steps), real(step_size))

    def attack_plan(self, epsilon: float) -> tuple[int, float]:
        """The number of steps and their size."""
        steps, step_size = self.config.attack_steps, self.config.step_size
        if self.config.attack == "fgsm":
            return 1, epsilon
        if steps is None:
            return mdat_steps(epsilon), step_size or 1 / 255
        return steps, step_size or epsilon * min(1.25, 2.5 / steps)

    def __call__(self, task: Task, seed: tf.Tensor) -> Loss:
        seeds = tf.random.split(seed, 2, alg="philox")
        views = [View(self.learner, task, self.config, seeds[0])]
        if self.config.views == 2:
            views.append(View(self.learner, task, self.config, seeds[1], first=views[0]))
        terms = {}
        for name, weight in self.config.term_weights.items():
            total = tf.add_n([tf.reduce_mean(TERMS[name].values(view)) for view in views])
            terms[name] = weight * (total / len(views) if TERMS[name].between_views else total)
        measured = zip(*(moments for view in views for moments in view.measured), strict=True)
        updates = [
            stored + BATCH_NORM_RATE * (tf.add_n(batches) / len(batches) - stored)
            for stored, batches in zip(self.updated_variables, measured, strict=False)
        ]
        return Loss(terms, updates, views[0].metrics())
