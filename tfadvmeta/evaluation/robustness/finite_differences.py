"""Compares the gradient of somebody else's model with finite differences of its outputs."""

import numpy as np
import tensorflow as tf

from tfadvmeta.attacks import scores
from tfadvmeta.attacks.averaging import random_signs
from tfadvmeta.attacks.balls import PIXEL_AXES
from tfadvmeta.evaluation.robustness.inspection import Check
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode

# A short step suffers from rounding and a long one from curvature, so a gradient need agree at only one of them.
STEPS = (1e-3, 1e-4, 1e-2)
RANDOM_DIRECTIONS = 2
TOLERANCE = 0.2  # of `_mismatch`; slopes that differ by half of the smaller one reach it
UNRELATED = 0.7
_NON_SMOOTH = Check(
    "non_smooth",
    False,
    "slopes jump between nearly equal images, so finite differences cannot confirm the gradient",
    "The gradient is taken as approximate, and is not relied on alone.",
)
_GRADIENTS_FAULT = (
    "The fault is in the gradient, not in the model. It has to be that of sum(weights * logits) in images that lie in "
    "[0, 1], through all of the preprocessing."
)


def _mismatch(slopes: np.ndarray, others: np.ndarray) -> float:
    """Returns a median that is 0 for equal slopes, and 1 for opposite ones and where either is zero."""
    with np.errstate(invalid="ignore"):
        return float(np.median(np.nan_to_num(np.abs(slopes - others) / (np.abs(slopes) + np.abs(others)), nan=1)))


def finite_difference_check(adapted: AdaptedEpisode) -> Check:
    """Returns `wrong_gradient`, or `non_smooth` where the model has no slope with which a gradient could agree."""
    labels, random, shape = adapted.labels, adapted.generator(40), adapted.images.shape

    def loss(points: np.ndarray) -> np.ndarray:
        return scores.log_odds(tf.constant(adapted.logits(points)), labels).numpy()

    def slopes(at: np.ndarray, along: np.ndarray, step: float) -> np.ndarray:
        return np.array([loss(at + step * each) - loss(at - step * each) for each in along]) / (2 * step)

    def gradient_at(points: np.ndarray) -> np.ndarray:
        return np.nan_to_num(adapted.gradient(points, labels, np.full_like(labels, scores.ALL_RIVALS)))

    inside = np.clip(adapted.images, 2 * max(STEPS), 1 - 2 * max(STEPS))
    # Equal pixels put max pooling on a kink, where even a true gradient disagrees.
    jitter = random.uniform(-1, 1, shape).astype(np.float32)
    images = inside + max(STEPS) * jitter
    gradient = gradient_at(images)
    # The first direction shows whether the gradient leads uphill, and the others whether it leaves something out.
    directions = np.stack([np.sign(gradient), *(random_signs(shape, random) for _ in range(RANDOM_DIRECTIONS))])
    claimed = (gradient * directions).sum(PIXEL_AXES)
    across = {}
    for step in STEPS:
        found = slopes(images, directions, step)
        across[step] = _mismatch(found[1:], claimed[1:])
        if max(_mismatch(found[0], claimed[0]), across[step]) < TOLERANCE:
            # A gradient that says nothing a quarter of a grey level away is right only between jumps.
            if step < STEPS[0] and across[STEPS[0]] > UNRELATED:
                return _NON_SMOOTH
            return Check("wrong_gradient", True, f"the gradient agrees with finite differences of {step:g}", "")

    rise, by_chance = np.median(found[0]), 3 * np.median(np.abs(found[1:]))
    if rise < -by_chance:
        measured = "the loss falls where the gradient says that it rises, so the gradient's sign is flipped"
        return Check("wrong_gradient", False, measured, _GRADIENTS_FAULT)
    # Rounding has no slope at a clean image, and a filter that sorts pixels has another one just beside it.
    pair = inside, inside + 5 * min(STEPS) * jitter
    true = [slopes(at, directions[1:], min(STEPS)) for at in pair]
    given = [(gradient_at(at) * directions[1:]).sum(PIXEL_AXES) for at in pair]
    # Between rare jumps, a model looks smooth and its gradient is right.
    contradicted = _mismatch(*true) < TOLERANCE / 2 and min(map(_mismatch, true, given)) > TOLERANCE
    # Ripples that are finer than any step show only in the gradient, which jumps about and yet leads uphill.
    if contradicted and (_mismatch(*given) < TOLERANCE or rise < by_chance):
        measured = "the model is smooth, but its gradient does not agree with finite differences"
        return Check("wrong_gradient", False, measured, _GRADIENTS_FAULT)
    return _NON_SMOOTH
