"""Auto-PGD (Croce and Hein, 2020): momentum steps whose size halves, image by image, when progress stalls."""

from typing import NamedTuple

import tensorflow as tf

from tfadvmeta.attacks.balls import Ball
from tfadvmeta.attacks.search import Budget, Move, Scored, Scorer, SearchResult, choose, per_row, run

FRESH_SHARE = 0.75  # of a step; the rest repeats the step before
RISING_SHARE = 0.75  # of a window's steps must raise the score, or the step size halves
# Other local maxima may lie higher than this one by this share of what the search has gained.
UNEXPLORED_SHARE = 0.3


class _Memory(NamedTuple):
    previous: tf.Tensor
    best: tf.Tensor
    best_gradient: tf.Tensor
    step_size: tf.Tensor
    best_score: tf.Tensor = 0.0
    last_score: tf.Tensor = 0.0
    checkpoint_score: tf.Tensor = 0.0
    rises: tf.Tensor = 0.0
    halved: tf.Tensor = True
    first_level: tf.Tensor = 0.0
    best_level: tf.Tensor = float("-inf")
    streak: tf.Tensor = 0  # of steps out of reach


def checkpoint_windows(steps: tf.Tensor) -> tf.Tensor:
    """Returns the steps between checkpoints: 22% of the run, then 3% less each time, and never under 6%."""
    first, shrink, floor = (tf.maximum(steps * percent // 100, 1) for percent in (22, 3, 6))
    return tf.maximum(first - shrink * tf.range(steps), floor)


def apgd(scorer: Scorer, clean: tf.Tensor, start: tf.Tensor, ball: Ball, budget: Budget) -> SearchResult:
    """Runs APGD. The published attack has `step_size` 2ε and a `patience` beyond `steps`.

    With less patience, it stops early on an image that is far from being misclassified. A jagged score has steep
    gradients, so a model that masks its gradients that way never seems far, and gets every step.
    """
    windows = checkpoint_windows(budget.steps)
    checkpoints = tf.cumsum(windows)

    def advance(step: tf.Tensor, clean: tf.Tensor, images: tf.Tensor, scored: Scored, memory: _Memory) -> Move:
        first = step == 0
        improved = first | (scored.score > memory.best_score)
        best = choose(improved, images, memory.best)
        best_gradient = choose(improved, scored.gradient, memory.best_gradient)
        best_score = tf.where(improved, scored.score, memory.best_score)
        rises = memory.rises + tf.cast(~first & (scored.score > memory.last_score), tf.float32)

        window = tf.cast(tf.reduce_sum(tf.where(checkpoints == step, windows, 0)), tf.float32)
        checking = window > 0
        stalled = (rises <= RISING_SHARE * window) | (~memory.halved & (best_score <= memory.checkpoint_score))
        halving = checking & stalled
        step_size = tf.where(halving, memory.step_size / 2, memory.step_size)
        here, gradient = choose(halving, best, images), choose(halving, best_gradient, scored.gradient)
        ahead = ball.ascend(here, gradient, clean, per_row(step_size, here))
        share = tf.where(first, 1.0, FRESH_SHARE)
        following = ball.project(here + share * (ahead - here) + (1 - share) * (here - memory.previous), clean)

        # The log odds lie above the margin and one rival's lead below it; the lower one has to reach zero.
        level = tf.minimum(scored.score, scored.margin)
        first_level = tf.where(first, level, memory.first_level)
        best_level = tf.maximum(level, memory.best_level)
        reach = level + ball.linear_gain(images, scored.gradient, clean)
        out_of_reach = tf.maximum(reach, best_level) + UNEXPLORED_SHARE * (best_level - first_level) < 0
        streak = tf.where(out_of_reach, memory.streak + 1, 0)

        memory = _Memory(
            previous=here,
            best=best,
            best_gradient=best_gradient,
            best_score=best_score,
            last_score=scored.score,
            checkpoint_score=tf.where(first | checking, best_score, memory.checkpoint_score),
            rises=tf.where(checking, 0.0, rises),
            halved=tf.where(checking, halving, memory.halved),
            step_size=step_size,
            first_level=first_level,
            best_level=best_level,
            streak=streak,
        )
        return Move(following, memory, given_up=streak > budget.patience, promising=reach > 0)

    first = Move(start, _Memory(start, start, tf.zeros_like(start), budget.step_size))
    return run(scorer.backward, advance, clean, first, budget.steps)
