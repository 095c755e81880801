"""Tells whether a predictor's answers survive the evaluator's `worst` attack."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfadvmeta.evaluation.worst_case import WorstCase
from tfadvmeta.serving.adapted import AdaptedModel
from tfadvmeta.serving.copies import Copies, NearCopies


@dataclasses.dataclass(frozen=True)
class _Answering:
    """A `Classifier` whose largest logit is the answer. "None of these" is one more class, and so a rival too."""

    adapted: AdaptedModel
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
    def __init__(self, adapted: AdaptedModel, epsilon: float, min_confidence: float) -> None:
        self._adapted, self._epsilon, ways = adapted, epsilon, len(adapted.info.class_names) + bool(min_confidence)
        self._attack = WorstCase(_Answering(adapted, min_confidence), adapted.info, ways, epsilon)

    @property
    def warnings(self) -> list[str]:
        adapted, warnings = self._adapted, self._attack.warnings()
        if isinstance(adapted.copies, Copies) and not adapted.support:
            unchecked = (
                f"{adapted.info.name} does not hold its support images, so the attack cannot try turning an image "
                "into one of another class; give the run and --support to check that too"
            )
            return [unchecked, *warnings]
        return warnings

    def __call__(self, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Tells for each image whether its answer survives. The label of "none of these" is the number of classes.

        The head has to keep the answer by itself, since an attack can stop an image from being a support image's copy.
        """
        survived = self._attack.survives(images, labels)
        for row in np.flatnonzero(survived):
            survived[row] = set(self._classes_of_copies_within_reach(images[row])) <= {labels[row], -1}
        return survived

    def _classes_of_copies_within_reach(self, image: np.ndarray) -> np.ndarray:
        copies, support = self._adapted.copies, self._adapted.support
        if isinstance(copies, NearCopies):
            return copies.labels.numpy()[copies.within_reach(image, self._epsilon)]
        if not (copies and support):
            return np.zeros(0, np.int32)
        # Whatever rounds to a support image's 8-bit pixels is a copy of it.
        gaps = np.abs(np.rint(255 * support.images) - 255 * image).max((1, 2, 3))
        return copies.labels.numpy()[gaps <= 255 * self._epsilon + 0.5]
