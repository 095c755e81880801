"""Tells which of a model's answers survive the attack `worst`. This is all that serving uses of evaluation."""

import numpy as np

from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.data.episodes import Episode
from tfadvmeta.evaluation.config import EvaluateConfig
from tfadvmeta.evaluation.robustness.checks import CheckedModel
from tfadvmeta.evaluation.robustness.inspection import first_queries, gradient_checks, inspect
from tfadvmeta.evaluation.robustness.progress import AttackOutcome, attack_queries
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode

CHECKED_IMAGES = 25  # the first ones also test the attacks themselves, as a sample does in `evaluate`


class WorstCase:
    """Attacks batch after batch in L-infinity. The classifier has `ways` classes, and needs no support set."""

    def __init__(self, classifier: Classifier, info: ModelInfo, ways: int, epsilon: float) -> None:
        self._classifier, self._info, self._ways, self._epsilon, self._seen = classifier, info, ways, epsilon, 0
        self._model: CheckedModel | None = None

    def warnings(self) -> list[str]:
        return [check.message() for check in self._model.failed().values()] if self._model else []

    def survives(self, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Tells for each image whether its label is the answer, both before and after every attack."""
        episode = Episode(images[:0], labels[:0], images, labels, np.arange(self._ways, dtype=np.int32))
        model = self._model = self._model or CheckedModel(
            *inspect(self._classifier, self._info, episode, "linf"), EvaluateConfig(attack="worst", ways=self._ways)
        )
        adapted = AdaptedEpisode(model.target_model, episode, (self._seen,))
        survived, finished = adapted.correct.copy(), np.zeros(len(labels), bool)
        model.note(gradient_checks(adapted))
        if self._seen < CHECKED_IMAGES and self._epsilon:
            sample = AdaptedEpisode(model.target_model, first_queries(episode, CHECKED_IMAGES - self._seen), (0,))
            for survivors in model.try_attacks([sample], self._epsilon, len(self._info.class_names)):
                survived[: len(survivors)] &= survivors
                finished[: len(survivors)] = model.sample_met_the_plan()
        self._seen += len(labels)
        waiting = AttackOutcome(survived & ~finished, {}, images)
        return np.where(finished, survived, attack_queries(adapted, self._epsilon, model.plan.stages, waiting).survived)
