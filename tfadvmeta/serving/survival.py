"""Whether answers survive the evaluator's `worst` attack."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfadvmeta.data.episodes import Episode
from tfadvmeta.evaluation.config import EvaluateConfig
from tfadvmeta.evaluation.robustness.checks import attack_checks
from tfadvmeta.evaluation.robustness.inspection import Check, gradient_checks, inspect
from tfadvmeta.evaluation.robustness.progress import attack_queries
from tfadvmeta.evaluation.robustness.suites import make_plan
from tfadvmeta.evaluation.robustness.target_model import TargetModel
from tfadvmeta.serving.adapted import Adapted
from tfadvmeta.serving.copies import Copies, NearCopies

CHECKED_IMAGES = 25  # the first ones also test the attacks themselves, as a sample does in `evaluate`


@dataclasses.dataclass(frozen=True)
class _Answering:
    """A `Classifier` whose largest logit is the answer. "None of these" is one more class, and so a rival too."""

    adapted: Adapted
    min_confidence: float

    def adapt(self, support_images: tf.Tensor, support_labels: tf.Tensor, ways: int) -> tf.Tensor:
        return tf.zeros(())

    def logits(self, state: Any, images: tf.Tensor) -> tf.Tensor:
        logits, temperature = self.adapted.model.logits(self.adapted.state, images), self.adapted.temperature
        if not self.min_confidence:
            return logits
        # A class's logit is above this exactly where its confidence is above the minimum.
        bar = tf.reduce_logsumexp(logits / temperature, 1, keepdims=True) + np.log(self.min_confidence)
        return tf.concat([logits, temperature * bar], 1)

    def embed(self, state: Any, images: tf.Tensor) -> None:
        return None


class SurvivalCheck:
    def __init__(self, adapted: Adapted, epsilon: float, min_confidence: float) -> None:
        self._adapted, self._epsilon, self._model = adapted, epsilon, _Answering(adapted, min_confidence)
        self._ways = len(adapted.info.class_names) + bool(min_confidence)
        self._config = EvaluateConfig(attack="worst", ways=self._ways)
        self._target_model: TargetModel | None = None
        self._seen = 0
        self.failed: dict[str, Check] = {}

    @property
    def warnings(self) -> list[str]:
        adapted, warnings = self._adapted, [check.message() for check in self.failed.values()]
        if isinstance(adapted.copies, Copies) and not adapted.support:
            unchecked = (
                f"{adapted.info.name} does not hold its support images, so the attack cannot try turning an image "
                "into one of another class; give the run and --support to check that too"
            )
            return [unchecked, *warnings]
        return warnings

    def __call__(self, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """bool [n]. The label of "none of these" is the number of classes.

        The head has to keep the answer by itself, since an attack can stop an image from being a support image's copy.
        """
        episode = Episode(images[:0], labels[:0], images, labels, np.arange(self._ways, dtype=np.int32))
        if self._target_model is None:
            self._target_model, checks = inspect(self._model, self._adapted.info, episode, "linf")
            self._note(checks)
        task, standing = self._target_model.task(episode, (self._seen,)), np.ones(len(labels), bool)
        self._note(gradient_checks(task))
        if self._seen < CHECKED_IMAGES and self._epsilon and "no_gradients" not in self.failed:
            count = CHECKED_IMAGES - self._seen
            sample = self._target_model.task(
                episode._replace(query_images=images[:count], query_labels=labels[:count]), (0,)
            )
            checks, (standing[:count],) = attack_checks([sample], self._config, self._epsilon, set(self.failed))
            self._note(checks)
        self._seen += len(labels)
        standing &= attack_queries(task, self._epsilon, make_plan(self._config, self.failed).stages).standing
        for row in np.flatnonzero(standing):
            standing[row] = set(self._classes_of_copies_within_reach(images[row])) <= {labels[row], -1}
        return standing

    def _classes_of_copies_within_reach(self, image: np.ndarray) -> np.ndarray:
        copies, support = self._adapted.copies, self._adapted.support
        if isinstance(copies, NearCopies):
            return copies.labels.numpy()[copies.within_reach(image, self._epsilon)]
        if not (copies and support):
            return np.zeros(0, np.int32)
        # Whatever rounds to a support image's 8-bit pixels is a copy of it.
        gaps = np.abs(np.rint(255 * support.images) - 255 * image).max((1, 2, 3))
        return copies.labels.numpy()[gaps <= 255 * self._epsilon + 0.5]

    def _note(self, checks: list[Check]) -> None:
        self.failed |= {check.code: check for check in checks if not check.passed}
