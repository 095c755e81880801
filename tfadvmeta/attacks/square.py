"""The Square attack in L-infinity (Andriushchenko et al., 2020): random search, with no gradients."""

import tensorflow as tf

from tfadvmeta.attacks.balls import Ball
from tfadvmeta.attacks.search import Budget, Move, Scored, Scorer, SearchResult, choose, run

FIRST_AREA = 0.8  # of the image
HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)  # the steps after which the area halves


def square_side(step: tf.Tensor, height: int, width: int) -> tf.Tensor:
    area = FIRST_AREA * height * width / 2 ** tf.reduce_sum(tf.cast(step > tf.constant(HALVINGS), tf.float32))
    return tf.clip_by_value(tf.cast(tf.round(tf.sqrt(area)), tf.int32), 1, min(height, width))


def _signs(images: tf.Tensor, pixel_shape: list[int], seed: tf.Tensor) -> tf.Tensor:
    shape = tf.concat([tf.shape(images)[:-3], pixel_shape], 0)
    return tf.where(tf.random.stateless_uniform(shape, seed, alg="philox") < 0.5, -1.0, 1.0)


def square(scorer: Scorer, clean: tf.Tensor, start: tf.Tensor, ball: Ball, budget: Budget) -> SearchResult:
    """Begins at random stripes, or continues from `start` where `budget.elapsed` steps have been taken."""
    height, width, channels = clean.shape[-3:]

    def advance(step: tf.Tensor, clean: tf.Tensor, images: tf.Tensor, scored: Scored, kept: tuple) -> Move:
        improved = (step == 0) | (scored.score > kept[1])
        best, best_score = choose(improved, images, kept[0]), tf.where(improved, scored.score, kept[1])
        step += budget.elapsed
        side = square_side(step, height, width)
        place = tf.random.stateless_uniform([2], budget.seed + tf.stack([1, step]), alg="philox")
        corner = tf.cast(place * tf.cast(tf.stack([height, width]) - side + 1, tf.float32), tf.int32)
        rows, columns = tf.range(height)[:, None, None] - corner[0], tf.range(width)[:, None] - corner[1]
        window = tf.cast((rows >= 0) & (rows < side) & (columns >= 0) & (columns < side), tf.float32)
        change = 2 * ball.epsilon * _signs(clean, [1, 1, channels], budget.seed + tf.stack([2, step]))
        return Move(ball.project(best + window * change, clean), (best, best_score))

    stripes = ball.project(clean + ball.epsilon * _signs(clean, [1, width, channels], budget.seed), clean)
    start = tf.ensure_shape(tf.where(budget.elapsed == 0, stripes, start), clean.shape)
    return run(scorer.forward, advance, clean, Move(start, (start, 0.0)), budget.steps)
