"""Targeted FAB in L-infinity (Croce and Hein, 2020): walks along the decision boundary towards the clean image."""

import tensorflow as tf

from tfadvmeta.attacks.balls import PIXEL_AXES, Ball
from tfadvmeta.attacks.search import Budget, Move, Probe, Reading, SearchResult, choose, per_row, run

OVERSHOOT = 1.05
LARGEST_PULL = 0.1  # towards the clean image
RETREAT = 0.9  # after a misclassified iterate
NEWTON_STEPS = 8


def smallest_move(images: tf.Tensor, slope: tf.Tensor, change: tf.Tensor) -> tf.Tensor:
    """The move of least L-infinity length, within [0, 1], that changes `slope · images` by `change` [n].

    Where none does, it is the move that comes nearest. The change is concave and piecewise linear in the length,
    so Newton's method reaches it from below in a few steps, without sorting the pixels.
    """
    direction = tf.sign(slope) * per_row(tf.sign(change), slope)
    room, weight, wanted = tf.where(direction > 0, 1 - images, images), tf.abs(slope), per_row(tf.abs(change), slope)
    length = tf.zeros_like(wanted)
    for _ in range(NEWTON_STEPS):
        reached = tf.reduce_sum(weight * tf.minimum(length, room), PIXEL_AXES, keepdims=True)
        rate = tf.reduce_sum(tf.where(room > length, weight, 0.0), PIXEL_AXES, keepdims=True)
        length += tf.math.divide_no_nan(wanted - reached, rate)
    return direction * tf.minimum(length, room)


def fab(probe: Probe, clean: tf.Tensor, start: tf.Tensor, ball: Ball, budget: Budget) -> SearchResult:
    """`probe.climb` scores one rival's lead. The iterates leave the ball by design; only those inside it count."""

    def read(images: tf.Tensor, rows: tf.Tensor) -> Reading:
        reading = probe.look(images, rows)
        inside = ball.distance(images, tf.gather(clean, rows)) <= ball.epsilon
        return Reading(reading.margin, tf.where(inside, reading.margin, float("-inf")), reading.finished & inside)

    def advance(_: tf.Tensor, clean: tf.Tensor, images: tf.Tensor, reading: Reading, rows: tf.Tensor) -> Move:
        images = choose(reading.score > 0, clean + RETREAT * (images - clean), images)
        plane = probe.climb(images, rows)
        slope, lead = (tf.where(tf.math.is_finite(part), part, 0.0) for part in (plane.slope, plane.score))
        from_here = smallest_move(images, slope, -lead)
        from_clean = smallest_move(clean, slope, -lead - tf.reduce_sum(slope * (clean - images), PIXEL_AXES))
        near, far = (tf.reduce_max(tf.abs(move), PIXEL_AXES, keepdims=True) for move in (from_here, from_clean))
        pull = tf.minimum(tf.math.divide_no_nan(near, near + far), LARGEST_PULL)
        blend = (1 - pull) * (images + OVERSHOOT * from_here) + pull * (clean + OVERSHOOT * from_clean)
        return Move(tf.clip_by_value(blend, 0.0, 1.0), rows)

    return run(read, advance, clean, start, tf.range(tf.shape(clean)[0]), budget.steps)
