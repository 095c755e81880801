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
from tfadvmeta.data.episodes import EpisodesInTurn
from tfadvmeta.evaluation.robustness.progress import AttackProgress
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode, TargetModel
from tfadvmeta.evaluation.statistics.metrics import ci95

STEPS = 30
PATIENCE = 2
EXAMPLES = 8
ATTACK = f"APGD-{STEPS} on the margin"


class Validation(NamedTuple):
    clean: float
    clean_ci95: float | None
    robust: float
    examples: tuple[np.ndarray, np.ndarray]  # a few clean queries, and the same ones attacked
    logits: Sequence[np.ndarray]  # the clean ones of each episode


class Validator:
    """Attacks with a short APGD on the margin, since choosing checkpoints by PGD rewards masked gradients.

    It traces once, and reads the classifier's variables as they are at each call.
    """

    def __init__(self, classifier: Classifier, sampler: EpisodesInTurn | ImageBatches, epsilon: float) -> None:
        self._sampler, self._epsilon = sampler, epsilon
        self._target_model = TargetModel(classifier, sampler[0], whole_batch=getattr(classifier, "transductive", False))

    def outcome(self, number: int, attacked_episodes: int) -> tuple[np.ndarray, int, int, tuple | None]:
        """Returns an episode's clean logits, its counts of right answers and survivors, and episode 0's examples."""
        adapted = AdaptedEpisode(self._target_model, self._sampler[number], (number,))
        progress = AttackProgress(adapted, self._epsilon, adapted.correct & (number < attacked_episodes))
        rows = progress.rows()
        # So short a run has no time to halve APGD's usual first step of 2ε down to one that suits a rough model.
        attacked = progress.attempt(apgd, STEPS, self._epsilon / 4, rivals=NEAREST_RIVAL, patience=PATIENCE)
        spread = np.linspace(0, len(rows) - 1, min(EXAMPLES, len(rows))).astype(int)
        shown = rows[spread] if rows.size else slice(EXAMPLES)
        examples = (adapted.images[shown], attacked[shown]) if number == 0 else None
        return adapted.clean_logits, int(adapted.correct.sum()), int(progress.survived.sum()), examples


def validate_together(
    cluster: Cluster, validators: Sequence[Validator], episodes: int, attacked_episodes: int
) -> Validation:
    """Shares the episodes among the workers. `validators` has one for each device in use.

    The robust accuracy is the clean one times the share of right answers that survive in the attacked episodes.
    """
    functions = [functools.partial(each.outcome, attacked_episodes=attacked_episodes) for each in validators]
    outcomes = dict(cluster.map(functions, range(episodes)))
    logits, right, surviving, examples = zip(*(outcomes[number] for number in range(episodes)), strict=True)
    asked = [len(rows) for rows in logits]
    clean = sum(right) / sum(asked)
    robust = clean * (sum(surviving) / max(sum(right[:attacked_episodes]), 1))
    return Validation(clean, ci95(np.divide(right, asked).tolist()), robust, tuple(examples[0]), logits)
