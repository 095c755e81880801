"""The objective of every method that has labels. A batch of plain images is an episode with no support set."""

import tensorflow as tf

from tfadvmeta.encoders.encoder import Encoder
from tfadvmeta.errors import UserError
from tfadvmeta.learners.base import Learner
from tfadvmeta.objectives.base import Loss
from tfadvmeta.objectives.config import ObjectiveConfig
from tfadvmeta.objectives.tasks import Task, TaskObjective, running_moments
from tfadvmeta.objectives.terms import TERMS
from tfadvmeta.objectives.views import View


class EpisodicObjective(TaskObjective):
    def __init__(self, learner: Learner, config: ObjectiveConfig, teacher: Encoder | None = None) -> None:
        super().__init__(config)
        self.learner, self._teacher, self.trainable = learner, teacher, learner.trainable_variables
        self.updated_variables = (
            learner.encoder.moments if learner.updates_moments and not config.few_shot_start else []
        )
        self.teacher_variables = teacher.variables if teacher else {}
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
        if term.needs_support and config.batches != "episodes":
            raise UserError(f"{subject} needs a support set, and plain batches have none")
        if term.needs_inner_step and not self.learner.adapts_encoder:
            raise UserError(
                f"{subject} attacks the support set before adaptation, when --learner={config.learner} has no "
                "classifier yet; use maml, fomaml or metasgd"
            )
        if term.needs_descriptors and self.learner.encoder.positions < 2:
            raise UserError(
                f"{subject} needs several local descriptors an image, and --backbone={config.backbone} leaves one at "
                f"{config.image_size} px; use --learner=dn4, fewer --pools or a larger --image_size"
            )

    @property
    def passes(self) -> float:
        config = self.config
        support, queries = config.ways * config.shots, config.ways * config.queries
        if config.batches != "episodes":
            support, queries = 0, config.batch_size
        adapting = support * (4 if self.learner.adapts_encoder else 1)
        attacking = queries * (3 + bool(self._teacher) + 2 * self.attack_plan(config.epsilon)[0]) if self.attacks else 0
        clean = queries if config.batches == "episodes" or "clean" in config.term_weights else 0
        return (config.views or 1) * (3 * (adapting + clean) + attacking)

    def __call__(self, task: Task, seed: tf.Tensor) -> Loss:
        seeds = tf.random.split(seed, 2, alg="philox")
        views = [View(self.learner, task, self.config, seeds[0], teacher=self._teacher)]
        if self.config.views == 2:
            views.append(View(self.learner, task, self.config, seeds[1], views[0], self._teacher))
        terms = {}
        for name, weight in self.config.term_weights.items():
            total = tf.add_n([tf.reduce_mean(_values(name, view)) for view in views])
            terms[name] = weight * (total / len(views) if TERMS[name].between_views else total)
        updates = running_moments(self.updated_variables, [moments for view in views for moments in view.measured])
        return Loss(terms, updates, views[0].metrics())


def _values(name: str, view: View) -> tf.Tensor:
    """The mean of a user's term would hide a wrong shape, which is usually a sum or broadcast over the wrong axis."""
    values, queries = TERMS[name].values(view), view.task.query_labels.shape
    if not TERMS.is_users(name):
        return values
    if not tf.is_tensor(values):
        found = f"a {type(values).__name__}"
    elif not values.dtype.is_floating:
        found = f"{values.dtype.name} values"
    elif not queries.is_compatible_with(values.shape):
        found = f"shape {values.shape}"
    else:
        return tf.cast(tf.ensure_shape(values, queries), view.query_images.dtype)
    raise UserError(f"the term {name} must return one float for each query, in shape {queries}, but returns {found}")
