"""Attacks on the support set. The attacker knows the queries, and one changed support set has to serve them all."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfadvmeta.attacks import scores
from tfadvmeta.attacks.apgd import apgd
from tfadvmeta.attacks.balls import Ball
from tfadvmeta.attacks.pgd import own_graph
from tfadvmeta.attacks.search import Budget, Scored, Scorer, Search, fixed_steps, with_gradient
from tfadvmeta.attacks.square import square
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.config import BLACK_BOX_ATTACKS, EvaluateConfig
from tfadvmeta.evaluation.result import AttackRecord
from tfadvmeta.evaluation.robustness.progress import AttackOutcome, Stage, attack_queries
from tfadvmeta.evaluation.robustness.suites import paper_pgd
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode

APGD_STEPS = 50
SOFTNESS = 0.5  # of the mean clean margin: the width of the smooth step that stands for an error


class _ScoreInputs(NamedTuple):
    support_labels: tf.Tensor
    queries: tf.Tensor
    labels: tf.Tensor
    counted: tf.Tensor  # the queries that are right when nothing is attacked
    softness: tf.Tensor


class Poisoner:
    """Attacks support sets. A search's one row is the whole support set, and for `--target=both` the queries too."""

    def __init__(self, sample: AdaptedEpisode, config: EvaluateConfig, attack: str) -> None:
        self._model, self._pgd, self._square_steps = sample.target_model, paper_pgd(config), config.square_queries
        self._with_queries, self._support_size = config.target == "both", len(sample.episode.support_labels)
        self._search = tf.function(self._run_search, autograph=False)
        self.has_gradients = self._has_gradients(sample)
        if not self.has_gradients and config.norm != "linf":
            raise UserError("--norm=l2: the model gives no gradients in its support images")
        if not self.has_gradients or attack in BLACK_BOX_ATTACKS:
            attack = "square"
        general = ["apgd"] if self._with_queries else ["pgd", "apgd"]
        self._names = [attack] if attack in ("fgsm", "pgd", "square") else general

    def _attacks(self, epsilon: float) -> dict[str, tuple]:
        """Returns each attack's description, search, steps, step size and start."""
        return {
            "fgsm": ("one step of ε", fixed_steps, 1, epsilon, "clean"),
            "pgd": (f"PGD, {self._pgd.describe()}", fixed_steps, *self._pgd.at(epsilon).values()),
            "apgd": (f"APGD, {APGD_STEPS} steps", apgd, APGD_STEPS, 2 * epsilon, "uniform"),
            "square": (f"Square, {self._square_steps} steps", square, self._square_steps, 0.0, "clean"),
        }

    def records(self, stages: Sequence[Stage]) -> list[AttackRecord]:
        """Describes the attacks that have a figure in `by_attack`. `stages` are the attacks on the queries."""
        titles = {name: self._attacks(0.0)[name][0] for name in self._names}
        if self._with_queries:
            return [
                stage.record(f"; the support set is attacked first, by {titles[self._names[0]]}") for stage in stages
            ]
        return [{"name": name, "description": f"On the support set: {titles[name]}", "alone": True} for name in titles]

    def attack_each(
        self,
        episodes: Sequence[AdaptedEpisode],
        epsilon: float,
        stages: Sequence[Stage],
        earlier: Sequence[AttackOutcome] | None,
    ) -> list[AttackOutcome]:
        return [self._attack(each, epsilon, stages, earlier[i] if earlier else None) for i, each in enumerate(episodes)]

    def _attack(
        self, adapted: AdaptedEpisode, epsilon: float, stages: Sequence[Stage], earlier: AttackOutcome | None
    ) -> AttackOutcome:
        """Returns the figures of the single worst support set, which may be the clean one or that of `earlier`."""
        outcomes = [earlier or AttackOutcome(adapted.correct, {}, adapted.images)]
        for name in self._names if epsilon > 0 and adapted.correct.any() else ():
            poisoned, survived = self._poison(adapted, epsilon, name)
            if self._with_queries:
                outcomes.append(attack_queries(poisoned, epsilon, stages, AttackOutcome(survived, {}, adapted.images)))
                outcomes.append(attack_queries(adapted, epsilon, stages))
            else:
                outcomes.append(AttackOutcome(survived, {name: survived}, adapted.images))
        by_attack = {
            name: min((outcome.by_attack.get(name, adapted.correct) for outcome in outcomes), key=np.sum)
            for name in (record["name"] for record in self.records(stages))
        }
        return min(outcomes, key=lambda outcome: outcome.survived.sum())._replace(by_attack=by_attack)

    def _poison(self, adapted: AdaptedEpisode, epsilon: float, name: str) -> tuple[AdaptedEpisode, np.ndarray]:
        """Returns the episode under the changed support set, and the queries that are still right."""
        _, search, steps, step_size, start = self._attacks(epsilon)[name]
        margins = np.abs(adapted.clean_margin[adapted.correct & np.isfinite(adapted.clean_margin)])
        softness = max(SOFTNESS * margins.sum() / max(len(margins), 1), 1e-12)
        clean, inputs = self._inputs(adapted, adapted.correct, softness)
        ball = Ball(epsilon, self._model.norm)
        first = ball.start(clean, adapted.draw_seed(100), start)
        budget = Budget(*map(tf.constant, Budget(steps, step_size, adapted.draw_seed(101))))
        row = self._search(search, clean, first, inputs, tf.constant(epsilon), budget).images.numpy()
        ball.require_within(row, clean)
        support, queries = np.split(row[0], [self._support_size])
        poisoned = AdaptedEpisode(self._model, adapted.episode._replace(support_images=support), adapted.seed)
        survived = adapted.correct & poisoned.correct
        return poisoned, survived & poisoned.judge(queries, adapted.labels)[1] if self._with_queries else survived

    def _inputs(self, adapted: AdaptedEpisode, counted: np.ndarray, softness: float) -> tuple[tf.Tensor, _ScoreInputs]:
        """Returns the clean row, and what else `_score` needs."""
        support, support_labels = adapted.episode[:2]
        row = np.concatenate([support, adapted.images]) if self._with_queries else support
        inputs = (support_labels, adapted.images, adapted.labels, counted, np.float32(softness))
        return tf.constant(row[None]), _ScoreInputs(*map(tf.constant, inputs))

    def _score(self, inputs: _ScoreInputs, row: tf.Tensor) -> Scored:
        support, rest = row[0, : self._support_size], row[0, self._support_size :]
        state = self._model.classifier.adapt(support, inputs.support_labels, self._model.ways)
        logits = self._model.logits(state, rest if self._with_queries else inputs.queries)
        soft_errors = tf.sigmoid(scores.margin(logits, inputs.labels) / inputs.softness)
        score = tf.reduce_mean(tf.where(inputs.counted, soft_errors, 0.0))[None]
        right = tf.reduce_sum(tf.cast(inputs.counted & scores.is_correct(logits, inputs.labels), tf.float32))[None]
        # The best iterate is the one with the fewest right answers; the score, which is under 1, settles ties.
        return Scored(score, tf.where(tf.math.is_nan(score), 0.0, score) - right, right == 0)

    def _has_gradients(self, sample: AdaptedEpisode) -> bool:
        softness = 1 + np.nan_to_num(np.abs(sample.clean_margin), posinf=0).max()
        row, inputs = self._inputs(sample, np.ones_like(sample.correct), softness)
        try:
            gradient = with_gradient(functools.partial(self._score, inputs), row).gradient
        except LookupError:
            return False
        return bool((np.abs(np.asarray(gradient)[0, : self._support_size]) > 0).any())

    def _run_search(self, search: Search, clean: Any, start: Any, inputs: Any, epsilon: Any, budget: Budget) -> Any:
        score = functools.partial(self._score, inputs)
        scorer = Scorer(own_graph(lambda row, _: with_gradient(score, row)), own_graph(lambda row, _: score(row)))
        return search(scorer, clean, start, Ball(epsilon, self._model.norm), budget)
