"""The quick evaluation that runs during training."""

from typing import NamedTuple

import numpy as np

from tfadvmeta.attacks.apgd import apgd
from tfadvmeta.attacks.scores import NEAREST_RIVAL
from tfadvmeta.classifier import Classifier
from tfadvmeta.data.episodes import EpisodeSampler
from tfadvmeta.evaluation.statistics import ci95
from tfadvmeta.evaluation.victim import Task, Victim

STEPS = 30
PATIENCE = 2
EXAMPLES = 8


class Validation(NamedTuple):
    clean: float
    clean_ci95: float | None
    robust: float
    examples: tuple[np.ndarray, np.ndarray]  # a few clean queries, and the same ones attacked


class Validator:
    """Attacks with a short APGD on the margin, since choosing checkpoints by PGD rewards masked gradients.

    It traces once, and reads the classifier's variables as they are at each call.
    """

    def __init__(self, classifier: Classifier, sampler: EpisodeSampler, epsilon: float) -> None:
        self._sampler, self._epsilon = sampler, epsilon
        self._victim = Victim(classifier, sampler[0], whole_batch=getattr(classifier, "transductive", False))

    def run(self, episodes: int, attacked_episodes: int) -> Validation:
        """Robust accuracy is the clean one times the share of right answers that survive in the attacked episodes."""
        accuracies, right, surviving = [], 0, 0
        examples = (self._sampler[0].query_images[:EXAMPLES],) * 2
        for number in range(episodes):
            task = self._victim.task(self._sampler[number], (number,))
            accuracies.append(task.correct.mean())
            if number < attacked_episodes and task.correct.any():
                rows = task.rows_to_attack(task.correct)
                attacked = self._attack(task, rows)
                if not right:
                    shown = np.linspace(0, len(rows) - 1, min(EXAMPLES, len(rows))).astype(int)
                    examples = (task.images[rows[shown]], attacked[shown])
                right += task.correct.sum()
                surviving += (task.correct[rows] & task.judge(rows, attacked, self._epsilon).correct).sum()
        clean = float(np.mean(accuracies))
        return Validation(clean, ci95(accuracies), clean * float(surviving / max(right, 1)), examples)

    def _attack(self, task: Task, rows: np.ndarray) -> np.ndarray:
        epsilon = self._epsilon
        # So short a run has no time to halve APGD's usual first step of 2ε down to one that suits a rough model.
        return task.search(
            apgd, rows, epsilon, steps=STEPS, step_size=epsilon / 4, rivals=NEAREST_RIVAL, patience=PATIENCE
        ).images
