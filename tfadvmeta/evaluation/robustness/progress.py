"""The bookkeeping of attacks on one episode's queries: which still stand, and the worst image found for each."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfadvmeta.attacks.search import Search, SearchResult
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode


class AttackProgress:
    def __init__(self, task: AdaptedEpisode, epsilon: float, standing: np.ndarray | None = None) -> None:
        self.task, self.epsilon = task, epsilon
        self.standing = (task.correct if standing is None else standing).copy()
        self.images, self.margin = task.images.copy(), task.clean_margin.copy()
        self.promising = np.zeros_like(self.standing)  # a search ran out of steps with the boundary in sight
        self.converged = True

    def rows(self, among: np.ndarray | bool = True) -> np.ndarray:
        """The queries to attack next. A radius of zero leaves nothing to search."""
        return self.task.rows_to_attack(self.standing & among & (self.epsilon > 0))

    def offer(self, rows: np.ndarray, images: np.ndarray) -> None:
        correct, margin = self.task.judge(rows, images, self.epsilon)
        self.standing[rows] &= correct
        self._keep_worse(rows, images, margin)

    def attempt(self, search: Search, among: np.ndarray | bool = True, **options: Any) -> SearchResult | None:
        """Options are those of `AdaptedEpisode.search`; the arrays among them have a row for every query."""
        rows = self.rows(among)
        if not rows.size:
            return None
        options = {name: value[rows] if isinstance(value, np.ndarray) else value for name, value in options.items()}
        found = self.task.search(search, rows, self.epsilon, **options)
        self.promising[rows] |= found.promising
        self.offer(rows, found.images)
        return found

    def absorb(self, other: "AttackProgress") -> None:
        self.standing &= other.standing
        self.promising |= other.promising
        self._keep_worse(np.arange(len(self.images)), other.images, other.margin)

    def _keep_worse(self, rows: np.ndarray, images: np.ndarray, margin: np.ndarray) -> None:
        worse = margin > self.margin[rows]
        self.images[rows[worse]], self.margin[rows[worse]] = images[worse], margin[worse]


@dataclasses.dataclass(frozen=True)
class Stage:
    """One named attack. If `alone`, it meets every right answer; otherwise only the survivors of earlier stages."""

    name: str
    description: str
    run: Callable[[AttackProgress], Any]
    passes: float  # roughly the forward and backward passes it spends on a right answer, to estimate the time
    alone: bool = True


class AttackOutcome(NamedTuple):
    standing: np.ndarray  # [queries]
    by_attack: dict[str, np.ndarray]
    images: np.ndarray  # the worst found for each query
    converged: bool = True


def untouched(task: AdaptedEpisode, names: Sequence[str]) -> AttackOutcome:
    return AttackOutcome(task.correct, dict.fromkeys(names, task.correct), task.images)


def attack_queries(
    task: AdaptedEpisode, epsilon: float, stages: Sequence[Stage], earlier: AttackOutcome | None = None
) -> AttackOutcome:
    """`earlier` is the outcome at a smaller radius. What fell there has fallen here, since that ball lies in this."""
    earlier = earlier or untouched(task, [stage.name for stage in stages])
    joint, by_attack = AttackProgress(task, epsilon, earlier.standing), {}
    for stage in stages:
        progress = AttackProgress(task, epsilon, earlier.by_attack[stage.name]) if stage.alone else joint
        stage.run(progress)
        joint.absorb(progress)
        by_attack[stage.name] = progress.standing.copy()
    return AttackOutcome(joint.standing, by_attack, joint.images, joint.converged)
