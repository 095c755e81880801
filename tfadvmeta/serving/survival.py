"""Tells whether a predictor's answers survive the evaluator's `worst` attack."""

import numpy as np
import tensorflow as tf

from tfadvmeta.evaluation.worst_case import WorstCase
from tfadvmeta.serving.adapted import AdaptedModel
from tfadvmeta.serving.answerer import Answerer
from tfadvmeta.serving.copies import Copies, NearCopies

_NOVELTY_SCALE = 10.0  # makes differences in novelty about as large as those between calibrated logits
# Unscaled, the cross-entropy of an answer that is withheld for its confidence is a constant, and gives no gradient.
_SHARPENING = 2.0


def _answer_logits(adapted: AdaptedModel, min_confidence: float, reject_unknown: bool, images: tf.Tensor) -> tf.Tensor:
    """Returns logits whose largest is the answer. "None of these" is one more class, and so a rival too."""
    if reject_unknown:
        logits, novelty = adapted.logits_and_novelty(images)
    else:
        logits = adapted.model.logits(adapted.state, images)
    logits, bars = logits / adapted.temperature, []
    if min_confidence:  # A class's logit is above this exactly where its confidence is above the minimum.
        bars.append(tf.reduce_logsumexp(logits, 1) + np.log(min_confidence))
    if reject_unknown:  # The best logit is above this exactly where the novelty is below 1.
        bars.append(tf.reduce_max(logits, 1) + _NOVELTY_SCALE * (novelty - 1))
    if not bars:
        return logits
    return _SHARPENING * tf.concat([logits, tf.reduce_max(bars, 0)[:, None]], 1)


class SurvivalCheck:
    def __init__(self, adapted: AdaptedModel, epsilon: float, min_confidence: float, reject_unknown: bool) -> None:
        self._adapted, self._epsilon = adapted, epsilon
        ways = len(adapted.info.class_names) + bool(min_confidence or reject_unknown)
        answerer = Answerer(adapted, lambda _, images: _answer_logits(adapted, min_confidence, reject_unknown, images))
        self._attack = WorstCase(answerer, adapted.info, ways, epsilon)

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
        near = np.arange(len(support.images))
        for row, pixels in enumerate(255 * image):  # The first row of pixels rules out nearly all of them.
            gaps = np.abs(np.rint(255 * support.images[near, row]) - pixels).max((1, 2))
            near = near[gaps <= 255 * self._epsilon + 0.5]
        return copies.labels.numpy()[near]
