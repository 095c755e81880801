"""Targeted FAB in L-infinity (Croce and Hein, 2020): walks along the decision boundary towards the clean image."""

import tensorflow as tf

from tfadvmeta.attacks.balls import PIXEL_AXES, Ball
from tfadvmeta.attacks.search import Budget, Move, Scored, Scorer, SearchResult, choose, per_row, run

OVERSHOOT = 1.05
LARGEST_PULL = 0.1  # towards the clean image
RETREAT = 0.9  # after a misclassified iterate
NEWTON_STEPS = 8


def smallest_move(images: tf.Tensor, gradient: tf.Tensor, change: tf.Tensor) -> tf.Tensor:
    """Returns the shortest move in L-infinity, within [0, 1], that changes `gradient · images` by `change` [n].

    Where none does, it is the move that comes nearest. The change is concave and piecewise linear in the length,
    so Newton's method reaches it from below in a few steps, without sorting the pixels.
    """
    direction = tf.sign(gradient) * per_row(tf.sign(change), gradient)
    room = tf.where(direction > 0, 1 - images, images)
    weight, wanted = tf.abs(gradient), per_row(tf.abs(change), gradient)
    length = tf.zeros_like(wanted)
    for _ in range(NEWTON_STEPS):
        reached = tf.reduce_sum(weight * tf.minimum(length, room), PIXEL_AXES, keepdims=True)
        rate = tf.reduce_sum(tf.where(room > length, weight, 0.0), PIXEL_AXES, keepdims=True)
        length += tf.math.divide_no_nan(wanted - reached, rate)
    return direction * tf.minimum(length, room)


def fab(scorer: Scorer, clean: tf.Tensor, start: tf.Tensor, ball: Ball, budget: Budget) -> SearchResult:
    """Runs FAB on a score that is one rival's lead. The iterates leave the ball, and only those inside it count."""

    def score(images: tf.Tensor, rows: tf.Tensor) -> Scored:
        scored = scorer.forward(images, rows)
        inside = ball.distance(images, tf.gather(clean, rows)) <= ball.epsilon
        return Scored(scored.margin, tf.where(inside, scored.margin, float("-inf")), scored.finished & inside)

    def advance(_: tf.Tensor, clean: tf.Tensor, images: tf.Tensor, scored: Scored, rows: tf.Tensor) -> Move:
        images = choose(scored.score > 0, clean + RETREAT * (images - clean), images)
        plane = scorer.backward(images, rows)
        gradient, lead = (tf.where(tf.math.is_finite(part), part, 0.0) for part in (plane.gradient, plane.score))
        from_here = smallest_move(images, gradient, -lead)
        from_clean = smallest_move(clean, gradient, -lead - tf.reduce_sum(gradient * (clean - images), PIXEL_AXES))
        near, far = (tf.reduce_max(tf.abs(move), PIXEL_AXES, keepdims=True) for move in (from_here, from_clean))
        pull = tf.minimum(tf.math.divide_no_nan(near, near + far), LARGEST_PULL)
        blend = (1 - pull) * (images + OVERSHOOT * from_here) + pull * (clean + OVERSHOOT * from_clean)
        return Move(tf.clip_by_value(blend, 0.0, 1.0), rows)

    return run(score, advance, clean, Move(start, tf.range(tf.shape(clean)[0])), budget.steps)
