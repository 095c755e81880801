"""Steps along a running mean of gradients (Dong et al., 2018), which shrink by a constant factor each time.

On a rough model single gradients are mostly noise. APGD takes that for a lack of progress and stalls, where this
averages it away.
"""

import tensorflow as tf

from tfadvmeta.attacks.balls import PIXEL_AXES, Ball
from tfadvmeta.attacks.search import Budget, Move, Scored, Scorer, SearchResult, run

MOMENTUM = 0.9
LAST_SHARE = 0.04  # of the first step's size


def normalised(gradient: tf.Tensor) -> tf.Tensor:
    """Gives each image's gradient a mean magnitude of 1, so that no steep point outweighs the rest of an average."""
    finite = tf.where(tf.math.is_finite(gradient), gradient, 0.0)
    return tf.math.divide_no_nan(finite, tf.reduce_mean(tf.abs(finite), PIXEL_AXES, keepdims=True))


def annealed(scorer: Scorer, clean: tf.Tensor, start: tf.Tensor, ball: Ball, budget: Budget) -> SearchResult:
    def advance(step: tf.Tensor, clean: tf.Tensor, images: tf.Tensor, scored: Scored, mean: tf.Tensor) -> Move:
        mean = MOMENTUM * mean + normalised(scored.gradient)
        size = budget.step_size * LAST_SHARE ** tf.cast(step / budget.steps, tf.float32)
        return Move(ball.ascend(images, mean, clean, size), mean)

    return run(scorer.backward, advance, clean, Move(start, tf.zeros_like(start)), budget.steps)
