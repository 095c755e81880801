"""The quick evaluation that runs during training."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfadvmeta.attacks.apgd import apgd
from tfadvmeta.attacks.scores import NEAREST_RIVAL
from tfadvmeta.classifier import Classifier
from tfadvmeta.cluster.workers import Cluster
from tfadvmeta.data.batches import ImageBatches
from tfadvmeta.data.episodes import EpisodeSampler
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode, TargetModel
from tfadvmeta.evaluation.statistics.metrics import ci95

STEPS = 30
PATIENCE = 2
EXAMPLES = 8


class Validation(NamedTuple):
    clean: float
    clean_ci95: float | None
    robust: float
    examples: tuple[np.ndarray, np.ndarray]  # a few clean queries, and the same ones attacked
    logits: Sequence[np.ndarray]  # the clean ones of each episode


class EpisodeScore(NamedTuple):
    logits: np.ndarray
    right: int
    surviving: int  # 0 where the episode is not attacked
    examples: tuple[np.ndarray, np.ndarray] | None  # of the first episode alone


class Validator:
    """Attacks with a short APGD on the margin, since choosing checkpoints by PGD rewards masked gradients.

    It traces once, and reads the classifier's variables as they are at each call.
    """

    def __init__(self, classifier: Classifier, sampler: EpisodeSampler | ImageBatches, epsilon: float) -> None:
        self._sampler, self._epsilon = sampler, epsilon
        self._target_model = TargetModel(classifier, sampler[0], whole_batch=getattr(classifier, "transductive", False))

    def run(self, episodes: int, attacked_episodes: int) -> Validation:
        return validate_together(Cluster(), [self], episodes, attacked_episodes)

    def outcome(self, number: int, attacked_episodes: int) -> EpisodeScore:
        task = self._target_model.task(self._sampler[number], (number,))
        surviving, examples = 0, None
        if number < attacked_episodes and task.correct.any():
            rows = task.rows_to_attack(task.correct)
            attacked = self._attack(task, rows)
            surviving = int((task.correct[rows] & task.judge(rows, attacked, self._epsilon).correct).sum())
            if number == 0:
                shown = np.linspace(0, len(rows) - 1, min(EXAMPLES, len(rows))).astype(int)
                examples = (task.images[rows[shown]], attacked[shown])
        elif number == 0:
            examples = (task.images[:EXAMPLES],) * 2
        return EpisodeScore(task.clean_logits, int(task.correct.sum()), surviving, examples)

    def _attack(self, task: AdaptedEpisode, rows: np.ndarray) -> np.ndarray:
        epsilon = self._epsilon
        # So short a run has no time to halve APGD's usual first step of 2ε down to one that suits a rough model.
        return task.search(
            apgd, rows, epsilon, steps=STEPS, step_size=epsilon / 4, rivals=NEAREST_RIVAL, patience=PATIENCE
        ).images


def validate_together(
    cluster: Cluster, validators: Sequence[Validator], episodes: int, attacked_episodes: int
) -> Validation:
    """Robust accuracy is the clean one times the share of right answers that survive in the attacked episodes.

    `validators` has one for each device in use.
    """
    functions = [functools.partial(each.outcome, attacked_episodes=attacked_episodes) for each in validators]
    found = dict(cluster.map(functions, range(episodes)))
    logits, right, surviving, examples = zip(*(found[number] for number in range(episodes)), strict=True)
    asked = [len(rows) for rows in logits]
    clean = sum(right) / sum(asked)
    robust = clean * (sum(surviving) / max(sum(right[:attacked_episodes]), 1))
    return Validation(clean, ci95(np.divide(right, asked).tolist()), robust, tuple(examples[0]), logits)
