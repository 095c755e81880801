"""Auto-PGD (Croce and Hein, 2020): momentum steps whose size halves, image by image, when progress stalls."""

from typing import NamedTuple

import tensorflow as tf

from tfadvmeta.attacks.balls import Ball
from tfadvmeta.attacks.search import Budget, Move, Probe, Reading, SearchResult, choose, per_row, run

FRESH_SHARE = 0.75  # of a step; the rest repeats the step before
RISING_SHARE = 0.75  # of a window's steps must raise the score, or the step size halves
# Other local maxima may lie higher than this one by this share of what the search has gained.
UNEXPLORED_SHARE = 0.3


class _Memory(NamedTuple):
    previous: tf.Tensor
    best: tf.Tensor
    best_slope: tf.Tensor
    best_score: tf.Tensor
    last_score: tf.Tensor
    checkpoint_score: tf.Tensor
    rises: tf.Tensor
    halved: tf.Tensor
    step_size: tf.Tensor
    first_level: tf.Tensor
    best_level: tf.Tensor
    streak: tf.Tensor  # of steps out of reach


def checkpoint_windows(steps: tf.Tensor) -> tf.Tensor:
    """The steps from each checkpoint to the next: 22% of the run, then 3% less each time, and never under 6%."""
    first, shrink, floor = (tf.maximum(steps * percent // 100, 1) for percent in (22, 3, 6))
    return tf.maximum(first - shrink * tf.range(steps), floor)


def apgd(probe: Probe, clean: tf.Tensor, start: tf.Tensor, ball: Ball, budget: Budget) -> SearchResult:
    """The published attack has `step_size` 2ε and a `patience` beyond `steps`.

    With less patience, an image is given up once, step after step, even a linear score would leave it well short
    of the boundary. A jagged score has steep slopes, so a model that masks its gradients that way gets every step.
    """
    windows = checkpoint_windows(budget.steps)
    checkpoints = tf.cumsum(windows)

    def advance(step: tf.Tensor, clean: tf.Tensor, images: tf.Tensor, reading: Reading, memory: _Memory) -> Move:
        first = step == 0
        improved = first | (reading.score > memory.best_score)
        best = choose(improved, images, memory.best)
        best_slope = choose(improved, reading.slope, memory.best_slope)
        best_score = tf.where(improved, reading.score, memory.best_score)
        rises = memory.rises + tf.cast(~first & (reading.score > memory.last_score), tf.float32)

        window = tf.cast(tf.reduce_sum(tf.where(checkpoints == step, windows, 0)), tf.float32)
        checking = window > 0
        stalled = (rises <= RISING_SHARE * window) | (~memory.halved & (best_score <= memory.checkpoint_score))
        halving = checking & stalled
        step_size = tf.where(halving, memory.step_size / 2, memory.step_size)
        here, slope = choose(halving, best, images), choose(halving, best_slope, reading.slope)
        ahead = ball.ascend(here, slope, clean, per_row(step_size, here))
        share = tf.where(first, 1.0, FRESH_SHARE)
        following = ball.project(here + share * (ahead - here) + (1 - share) * (here - memory.previous), clean)

        # The log odds lie above the margin and one rival's lead below it; the lower one has to reach zero.
        level = tf.minimum(reading.score, reading.margin)
        first_level = tf.where(first, level, memory.first_level)
        best_level = tf.maximum(level, memory.best_level)
        headroom = ball.headroom(images, reading.slope, clean)
        reach = level + tf.reduce_sum(headroom, list(range(1, headroom.shape.rank)))
        out_of_reach = tf.maximum(reach, best_level) + UNEXPLORED_SHARE * (best_level - first_level) < 0
        streak = tf.where(out_of_reach, memory.streak + 1, 0)

        memory = _Memory(
            previous=here,
            best=best,
            best_slope=best_slope,
            best_score=best_score,
            last_score=reading.score,
            checkpoint_score=tf.where(first | checking, best_score, memory.checkpoint_score),
            rises=tf.where(checking, 0.0, rises),
            halved=tf.where(checking, halving, memory.halved),
            step_size=step_size,
            first_level=first_level,
            best_level=best_level,
            streak=streak,
        )
        return Move(following, memory, hopeless=streak > budget.patience, promising=reach > 0)

    zeros = tf.zeros(tf.shape(clean)[:1])
    memory = _Memory(
        previous=start,
        best=start,
        best_slope=tf.zeros_like(start),
        best_score=zeros,
        last_score=zeros,
        checkpoint_score=zeros,
        rises=zeros,
        halved=tf.ones_like(zeros, tf.bool),
        step_size=zeros + budget.step_size,
        first_level=zeros,
        best_level=zeros - float("inf"),
        streak=tf.zeros_like(zeros, tf.int32),
    )
    return run(probe.climb, advance, clean, start, memory, budget.steps)
