"""The bookkeeping of attacks on episodes' queries: which have survived, and the worst image found for each."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfadvmeta.attacks import scores
from tfadvmeta.attacks.balls import Ball, Start
from tfadvmeta.attacks.search import NEVER, Budget, Search, SearchResult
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
        rivals: int = scores.ALL_RIVALS,
        patience: int = NEVER,
    ) -> np.ndarray:
        """Runs a search on this episode alone, and returns the images that it ended with."""
        return search_together([Attempt(self, start, rivals)], search, steps, step_size, patience=patience)[0]

    def absorb(self, other: "AttackProgress") -> None:
        self.survived &= other.survived
        self.promising |= other.promising
        self._keep_worse(np.arange(len(self.images)), other.images, other.margin)

    def _keep_worse(self, rows: np.ndarray, images: np.ndarray, margin: np.ndarray) -> None:
        worse = margin > self.margin[rows]
        self.images[rows[worse]], self.margin[rows[worse]] = images[worse], margin[worse]


class Attempt(NamedTuple):
    """One episode's part in a search. Arrays have an entry for every query."""

    progress: AttackProgress
    start: Start | np.ndarray = "uniform"
    rivals: int | np.ndarray = scores.ALL_RIVALS  # [runs, queries] asks for several runs on each query
    among: np.ndarray | bool = True
    draw: int = 0  # Another gives other random numbers, and each further run takes the next.

    def starts(self, run: int) -> np.ndarray:
        if not isinstance(self.start, str):
            return self.start
        # It is drawn for every query, so that a query's start does not depend on which others have survived.
        adapted = self.progress.adapted
        return self.progress.ball.start(tf.constant(adapted.images), adapted.draw_seed(self.draw + run), self.start)

    def columns(self, rows: np.ndarray) -> list[np.ndarray]:
        """Returns the clean images, starts, labels and rivals of these queries, run after run."""
        adapted, runs = self.progress.adapted, np.atleast_2d(self.rivals)
        rivals = np.broadcast_to(runs, (len(runs), len(adapted.labels)))[:, rows].astype(np.int32)
        starts = np.concatenate([np.asarray(self.starts(run))[rows] for run in range(len(runs))])
        repeated = np.tile(rows, len(runs))
        return [adapted.images[repeated], starts, adapted.labels[repeated], rivals.ravel()]

    def conclude(self, rows: np.ndarray, result: SearchResult) -> np.ndarray:
        """Offers each query's image from the run that came furthest, and returns those among the clean images."""
        best = result.margin.reshape(-1, len(rows)).argmax(0)
        images = self.progress.adapted.images.copy()
        images[rows] = result.images[best * len(rows) + np.arange(len(rows))]
        self.progress.promising[rows] |= result.promising.reshape(-1, len(rows)).any(0)
        self.progress.offer(rows, images[rows])
        return images


def search_together(
    attempts: Sequence[Attempt],
    search: Search,
    steps: int,
    step_size: float = 0.0,
    *,
    loss: Loss = scores.rival_log_odds,
    patience: int = NEVER,
    elapsed: int = 0,
) -> list[np.ndarray]:
    """Runs a search on the survivors of episodes that share a model and a radius. Returns the images for each.

    What a gradient search finds for a query does not depend on the others in its batch, beyond rounding.
    """
    found, rows = [each.progress.images for each in attempts], [each.progress.rows(each.among) for each in attempts]
    model, epsilon = attempts[0].progress.adapted.target_model, attempts[0].progress.epsilon
    patience, live = NEVER if model.whole_batch else patience, np.flatnonzero([own.size for own in rows])
    for pool in (live[part] for part in model.batches(len(live), model.pool_size)):
        parts, first = [attempts[index].columns(rows[index]) for index in pool], attempts[pool[0]]
        sizes, states = [len(part[0]) for part in parts], [attempts[index].progress.adapted.state for index in pool]
        clean, starts, labels, rivals = map(np.concatenate, zip(*parts, strict=True))
        owners = np.arange(len(pool), dtype=np.int32).repeat(sizes)
        budget = Budget(steps, step_size, first.progress.adapted.draw_seed(first.draw, 1), patience, elapsed)
        result = model.search(search, loss, states, (clean, starts, owners, labels, rivals), epsilon, budget)
        fields = (np.split(field, np.cumsum(sizes)[:-1]) for field in result)
        for index, *own in zip(pool, *fields, strict=True):
            found[index] = attempts[index].conclude(rows[index], SearchResult(*own))
    return found


def one_by_one(run: Callable[[AttackProgress], Any]) -> Callable[..., Any]:
    """Lets an attack on one episode take several, as a stage has to."""
    return lambda *progresses: [run(progress) for progress in progresses]


class Stage(NamedTuple):
    """One named attack. If `alone`, it meets every right answer; otherwise only the survivors of earlier stages."""

    name: str
    description: str
    run: Callable[..., Any]  # takes an `AttackProgress` for each episode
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
    return attack_together([adapted], epsilon, stages, earlier and [earlier])[0]


def attack_together(
    episodes: Sequence[AdaptedEpisode],
    epsilon: float,
    stages: Sequence[Stage],
    earlier: Sequence[AttackOutcome] | None = None,
) -> list[AttackOutcome]:
    """Runs the stages. `earlier` has the outcomes at a smaller radius, whose broken queries are broken here too."""
    earlier = earlier or [AttackOutcome(adapted.correct, {}, adapted.images) for adapted in episodes]
    pairs = list(zip(episodes, earlier, strict=True))
    joints = [AttackProgress(adapted, epsilon, before.survived) for adapted, before in pairs]
    by_attack: list[dict[str, np.ndarray]] = [{} for _ in episodes]
    for stage in stages:
        fresh = (AttackProgress(each, epsilon, was.by_attack.get(stage.name, was.survived)) for each, was in pairs)
        stage.run(*(progresses := list(fresh) if stage.alone else joints))
        for joint, progress, left in zip(joints, progresses, by_attack, strict=True):
            joint.absorb(progress)
            left[stage.name] = progress.survived.copy()
    return [
        AttackOutcome(joint.survived, left, joint.images, joint.converged)
        for joint, left in zip(joints, by_attack, strict=True)
    ]
