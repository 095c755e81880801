"""Attacks on the support set. The attacker knows the queries, and one changed support set has to serve them all."""

import functools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfadvmeta.attacks import scores
from tfadvmeta.attacks.apgd import apgd
from tfadvmeta.attacks.balls import BALLS
from tfadvmeta.attacks.pgd import Start, own_graph, score_slope
from tfadvmeta.attacks.search import Budget, Probe, Reading, Search, fixed_steps
from tfadvmeta.attacks.square import square
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.config import EvaluateConfig
from tfadvmeta.evaluation.result import AttackRecord
from tfadvmeta.evaluation.robustness.progress import AttackOutcome, attack_queries, untouched
from tfadvmeta.evaluation.robustness.suites import Plan, paper_pgd
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode, make_budget

APGD_STEPS = 50
SOFTNESS = 0.5  # of the mean clean margin: the width of the smooth step that stands for an error


class _Stakes(NamedTuple):
    support_labels: tf.Tensor
    queries: tf.Tensor
    labels: tf.Tensor
    counted: tf.Tensor  # the queries that are right when nothing is attacked
    softness: tf.Tensor


class Poisoner:
    """A search sees the whole support set, followed for `--target=both` by the queries, as its one row."""

    def __init__(self, task: AdaptedEpisode, config: EvaluateConfig, plan: Plan) -> None:
        self._target_model, self._config, self._plan = task.target_model, config, plan
        self._with_queries = config.target == "both"
        self._support_shape = task.episode.support_images.shape
        self.has_gradients = self._sees_a_slope(task)
        self.names = {"fgsm": ["fgsm"], "pgd": ["pgd"], "square": ["square"], "spsa": ["square"]}.get(
            plan.attack, ["apgd"] if self._with_queries else ["pgd", "apgd"]
        )
        if not self.has_gradients:
            if config.norm != "linf":
                raise UserError("--norm=l2: the model gives no gradients in its support images")
            self.names = ["square"]
        self._compiled = {
            search: tf.function(functools.partial(self._search, search), autograph=False)
            for search in (fixed_steps, apgd, square)
        }

    def records(self) -> list[AttackRecord]:
        """Those of the figures in `by_attack`."""
        titles = {
            "fgsm": "one step of ε",
            "pgd": paper_pgd(self._config).describe().replace(" on cross-entropy", ""),
            "apgd": f"APGD, {APGD_STEPS} steps",
            "square": f"Square, {self._config.square_queries} steps",
        }
        if not self._with_queries:
            return [
                {"name": name, "description": f"On the support set: {titles[name]}", "alone": True}
                for name in self.names
            ]
        before = f"; the support set is attacked first, by {titles[self.names[0]]}"
        return [
            {"name": stage.name, "description": stage.description + before, "alone": stage.alone}
            for stage in self._plan.stages
        ]

    def attack(self, task: AdaptedEpisode, epsilon: float, earlier: AttackOutcome | None) -> AttackOutcome:
        """Each figure is that of the single worst support set, which may be the clean one or that of `earlier`."""
        names = [record["name"] for record in self.records()]
        outcomes = [earlier or untouched(task, names)]
        if epsilon > 0 and task.correct.any():
            poisoned = {name: self._poison(task, epsilon, name) for name in self.names}
            if self._with_queries:
                changed, standing = poisoned[self.names[0]]
                first = AttackOutcome(standing, dict.fromkeys(names, standing), task.images)
                outcomes.append(attack_queries(changed, epsilon, self._plan.stages, first))
                outcomes.append(attack_queries(task, epsilon, self._plan.stages))
            else:
                by_attack = {name: standing for name, (_, standing) in poisoned.items()}
                outcomes.append(AttackOutcome(min(by_attack.values(), key=np.sum), by_attack, task.images))
        by_attack = {name: min((outcome.by_attack[name] for outcome in outcomes), key=np.sum) for name in names}
        return min(outcomes, key=lambda outcome: outcome.standing.sum())._replace(by_attack=by_attack)

    def _poison(self, task: AdaptedEpisode, epsilon: float, name: str) -> tuple[AdaptedEpisode, np.ndarray]:
        """The episode under the changed support set, and the queries that are still right."""
        start: Start
        pgd = paper_pgd(self._config).at(epsilon)
        search, steps, step_size, start = {
            "fgsm": (fixed_steps, 1, epsilon, "clean"),
            "pgd": (fixed_steps, pgd["steps"], pgd["step_size"], pgd["start"]),
            "apgd": (apgd, APGD_STEPS, 2 * epsilon, "uniform"),
            "square": (square, self._config.square_queries, 0.0, "clean"),
        }[name]
        clean = self._row(task)
        first = task.ball(epsilon).start(clean, task.draw_seed(100), start)
        budget = make_budget(steps, step_size, task.draw_seed(101))
        found = self._compiled[search](clean, first, self._stakes(task), tf.constant(epsilon), budget).numpy()
        task.require_within(found, clean, epsilon)
        support, queries = np.split(found[0], [self._support_shape[0]])
        changed = self._target_model.task(task.episode._replace(support_images=support), task.seed)
        standing = task.correct & changed.correct
        if self._with_queries:
            standing &= changed.judge(np.arange(len(queries)), queries, epsilon).correct
        return changed, standing

    def _row(self, task: AdaptedEpisode) -> tf.Tensor:
        support = task.episode.support_images
        return tf.constant(np.concatenate([support, task.images]) if self._with_queries else support)[None]

    def _stakes(self, task: AdaptedEpisode) -> _Stakes:
        margins = np.abs(task.clean_margin[task.correct & np.isfinite(task.clean_margin)])
        softness = np.float32(max(SOFTNESS * margins.sum() / max(len(margins), 1), 1e-12))
        return _Stakes(
            *map(tf.constant, (task.episode.support_labels, task.images, task.labels, task.correct, softness))
        )

    def _read(self, row: tf.Tensor, stakes: _Stakes) -> Reading:
        support, rest = row[0, : self._support_shape[0]], row[0, self._support_shape[0] :]
        classifier = self._target_model.classifier
        state = classifier.adapt(support, stakes.support_labels, self._target_model.ways)
        logits = classifier.logits(state, rest if self._with_queries else stakes.queries)
        soft_errors = tf.sigmoid(scores.margin(logits, stakes.labels) / stakes.softness)
        score = tf.reduce_mean(tf.where(stakes.counted, soft_errors, 0.0))[None]
        standing = tf.reduce_sum(tf.cast(stakes.counted & scores.is_correct(logits, stakes.labels), tf.float32))[None]
        # The best iterate is the one with the fewest right answers; the score, which is under 1, settles ties.
        return Reading(score, tf.where(tf.math.is_nan(score), 0.0, score) - standing, standing == 0)

    def _sees_a_slope(self, task: AdaptedEpisode) -> bool:
        stakes = self._stakes(task)._replace(counted=tf.ones(len(task.labels), tf.bool))
        stakes = stakes._replace(softness=tf.constant(1 + np.nan_to_num(np.abs(task.clean_margin), posinf=0).max()))
        try:
            slope = score_slope(lambda row: self._read(row, stakes).score, self._row(task))
        except LookupError:
            return False
        return bool(tf.reduce_any(tf.abs(slope[0, : self._support_shape[0]]) > 0))

    def _search(self, search: Search, clean: Any, start: Any, stakes: _Stakes, epsilon: Any, budget: Budget) -> Any:
        def look(row: tf.Tensor, _: tf.Tensor) -> Reading:
            return self._read(row, stakes)

        def climb(row: tf.Tensor, _: tf.Tensor) -> Reading:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(row)
                reading = self._read(row, stakes)
            return reading._replace(slope=tf.ensure_shape(tape.gradient(reading.score, row), row.shape))

        return search(
            Probe(own_graph(climb), own_graph(look)), clean, start, BALLS[self._target_model.norm](epsilon), budget
        ).images
