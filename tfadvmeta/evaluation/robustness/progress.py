"""The bookkeeping of attacks on one episode's queries: which have survived, and the worst image found for each."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfadvmeta.attacks import scores
from tfadvmeta.attacks.balls import Ball, Start
from tfadvmeta.attacks.search import NEVER, Budget, Search
from tfadvmeta.evaluation.result import AttackRecord
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode, Loss


class AttackProgress:
    """Attacks propose images to it. It checks their bounds and judges them itself, whatever an attack believes."""

    def __init__(self, adapted: AdaptedEpisode, epsilon: float, survived: np.ndarray | None = None) -> None:
        self.adapted, self.epsilon, self.ball = adapted, epsilon, Ball(epsilon, adapted.target_model.norm)
        self.survived = (adapted.correct if survived is None else survived).copy()
        self.images, self.margin = adapted.images.copy(), adapted.clean_margin.copy()
        self.promising = np.zeros_like(self.survived)  # a search ran out of steps near the boundary
        self.transferred = adapted.images  # where the attack on a surrogate ended
        self.converged = True

    def rows(self, among: np.ndarray | bool = True) -> np.ndarray:
        """Returns the queries to attack next. A radius of zero leaves nothing to search."""
        wanted = self.survived & among & (self.epsilon > 0)
        return np.flatnonzero(wanted | (self.adapted.target_model.whole_batch and wanted.any()))

    def offer(self, rows: np.ndarray, images: np.ndarray) -> None:
        self.ball.require_within(images, self.adapted.images[rows])
        _, correct, margin = self.adapted.judge(images, self.adapted.labels[rows])
        self.survived[rows] &= correct
        self._keep_worse(rows, images, margin)

    def attempt(
        self,
        search: Search,
        steps: int,
        step_size: float = 0.0,
        start: Start | np.ndarray = "uniform",
        *,
        loss: Loss = scores.rival_log_odds,
        rivals: int | np.ndarray = scores.ALL_RIVALS,
        among: np.ndarray | bool = True,
        patience: int = NEVER,
        elapsed: int = 0,
        draw: int = 0,
    ) -> np.ndarray:
        """Runs a search on the survivors, and returns the images that it ended with. Arrays have a row for every query.

        Another `draw` gives other random numbers.
        """
        adapted, model, rows = self.adapted, self.adapted.target_model, self.rows(among)
        if not rows.size:
            return self.images
        if isinstance(start, str):
            # It is drawn for every query, so that a query's start does not depend on which others have survived.
            start = self.ball.start(tf.constant(adapted.images), adapted.draw_seed(draw), start)
        budget = Budget(steps, step_size, adapted.draw_seed(draw, 1), NEVER if model.whole_batch else patience, elapsed)
        images = np.array(start)
        columns = (adapted.images, images, adapted.labels, np.broadcast_to(rivals, len(images)).astype(np.int32))
        for batch in (rows[part] for part in model.batches(len(rows))):
            arguments = (tf.constant(column[batch]) for column in columns)
            result = model.search(search, loss)(adapted.state, *arguments, self.epsilon, budget)
            images[batch] = result.images
            self.promising[batch] |= result.promising.numpy()
        self.offer(rows, images[rows])
        return images

    def absorb(self, other: "AttackProgress") -> None:
        self.survived &= other.survived
        self.promising |= other.promising
        self._keep_worse(np.arange(len(self.images)), other.images, other.margin)

    def _keep_worse(self, rows: np.ndarray, images: np.ndarray, margin: np.ndarray) -> None:
        worse = margin > self.margin[rows]
        self.images[rows[worse]], self.margin[rows[worse]] = images[worse], margin[worse]


class Stage(NamedTuple):
    """One named attack. If `alone`, it meets every right answer; otherwise only the survivors of earlier stages."""

    name: str
    description: str
    run: Callable[[AttackProgress], Any]
    passes: float  # roughly the forward and backward passes it spends on a right answer, to estimate the time
    alone: bool = True

    def record(self, addition: str = "") -> AttackRecord:
        return {"name": self.name, "description": self.description + addition, "alone": self.alone}


class AttackOutcome(NamedTuple):
    survived: np.ndarray  # [queries]
    by_attack: dict[str, np.ndarray]  # what each attack left; for one that is missing, it is `survived`
    images: np.ndarray  # the worst found for each query
    converged: bool = True


def attack_queries(
    adapted: AdaptedEpisode, epsilon: float, stages: Sequence[Stage], earlier: AttackOutcome | None = None
) -> AttackOutcome:
    """Runs the stages. `earlier` is the outcome at a smaller radius, whose broken queries are broken here too."""
    survived, before = earlier[:2] if earlier else (adapted.correct, {})
    joint, by_attack = AttackProgress(adapted, epsilon, survived), {}
    for stage in stages:
        progress = AttackProgress(adapted, epsilon, before.get(stage.name, survived)) if stage.alone else joint
        stage.run(progress)
        joint.absorb(progress)
        by_attack[stage.name] = progress.survived.copy()
    return AttackOutcome(joint.survived, by_attack, joint.images, joint.converged)
