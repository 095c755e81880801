"""The loop under every evaluation attack. An image leaves the batch as soon as its search is over."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfadvmeta.attacks.balls import Ball
from tfadvmeta.attacks.pgd import differentiate

NEVER = 2**30


class Scored(NamedTuple):
    """The model's response to a batch. All but `gradient` are [n]."""

    score: tf.Tensor
    margin: tf.Tensor  # the best wrong logit less the true one; infinite where a logit is NaN
    finished: tf.Tensor  # plainly misclassified, so that no more work is needed
    gradient: tf.Tensor | None = None  # of the score, in the images


class Scorer(NamedTuple):
    """A search's only view of the model. Both functions take images and their rows in the first batch."""

    backward: Callable[[tf.Tensor, tf.Tensor], Scored]
    forward: Callable[[tf.Tensor, tf.Tensor], Scored]  # gives no gradient, and its score is the margin


class Budget(NamedTuple):
    """A search's settings. A compiled search takes them as tensors, so that changing one never retraces."""

    steps: tf.Tensor
    step_size: tf.Tensor
    seed: tf.Tensor
    patience: tf.Tensor = NEVER  # APGD gives up an image that stays out of reach for more steps than this
    elapsed: tf.Tensor = 0  # the steps that earlier calls took, when a Square search is continued


class Move(NamedTuple):
    images: tf.Tensor
    memory: Any = ()  # a nest of tensors with one row an image
    given_up: tf.Tensor | bool = False
    promising: tf.Tensor | bool = False


class SearchResult(NamedTuple):
    images: tf.Tensor  # the iterate with the highest margin, so any misclassified iterate counts
    margin: tf.Tensor
    promising: tf.Tensor  # the search ended while the gradient still pointed past the decision boundary


Search = Callable[[Scorer, tf.Tensor, tf.Tensor, Ball, Budget], SearchResult]  # (scorer, clean, start, ball, budget)


def with_gradient(function: Callable[[tf.Tensor], Scored], images: tf.Tensor) -> Scored:
    """Returns `function(images)` with its gradient filled in. Raises `LookupError` if there is none."""
    scored, gradient = differentiate(function, images)
    if gradient is None:
        raise LookupError("the score has no gradient in the images")
    return scored._replace(gradient=tf.ensure_shape(gradient, images.shape))


def per_row(values: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """Reshapes `values` [n] to broadcast against `like`."""
    return tf.reshape(values, [-1] + [1] * (like.shape.rank - 1))


def choose(condition: tf.Tensor, chosen: tf.Tensor, otherwise: tf.Tensor) -> tf.Tensor:
    """Picks whole rows. `tf.where` would broadcast the condition to every pixel, which is many times slower."""
    return tf.raw_ops.Select(condition=condition, x=chosen, y=otherwise)


def run(
    score: Callable[..., Scored], advance: Callable[..., Move], clean: tf.Tensor, first: Move, steps: tf.Tensor
) -> SearchResult:
    """Scores `first.images` and `steps` further iterates, each made by `advance(step, clean, images, scored, memory)`.

    A scalar in the first memory stands for all rows. The loop ends with its last image, so no batch is empty.
    """

    def body(step: tf.Tensor, active: tuple, result: SearchResult) -> tuple:
        rows, own_clean, images, memory = active
        *per_image, gradient = score(images, rows)
        # A model that runs in NumPy gives no static shapes, and the loop needs them.
        scored = Scored._make([*(tf.ensure_shape(part, [None]) for part in per_image), gradient])
        move = advance(step, own_clean, images, scored, memory)
        better = tf.where(scored.margin > tf.gather(result.margin, rows))[:, 0]
        places = tf.gather(rows, better)[:, None]
        result = SearchResult(
            tf.tensor_scatter_nd_update(result.images, places, tf.gather(images, better)),
            tf.tensor_scatter_nd_update(result.margin, places, tf.gather(scored.margin, better)),
            tf.tensor_scatter_nd_update(result.promising, rows[:, None], ~scored.finished & move.promising),
        )
        staying = tf.where(~(scored.finished | move.given_up))[:, 0]
        active = tf.nest.map_structure(lambda x: tf.gather(x, staying), (rows, own_clean, move.images, move.memory))
        return step + 1, active, result

    def unfinished(step: tf.Tensor, active: tuple, _: SearchResult) -> tf.Tensor:
        return (step <= steps) & (tf.size(active[0]) > 0)

    count = tf.shape(clean)[0]
    memory = tf.nest.map_structure(lambda x: x if len(getattr(x, "shape", ())) else tf.fill([count], x), first.memory)
    result = SearchResult(clean, tf.fill([count], float("-inf")), tf.zeros([count], tf.bool))
    state = (tf.constant(0), (tf.range(count), clean, first.images, memory), result)
    any_rows = tf.nest.map_structure(lambda x: tf.TensorShape([None, *x.shape[1:]] if x.shape.rank else []), state)
    return tf.while_loop(unfinished, body, state, shape_invariants=any_rows, parallel_iterations=1)[2]


def fixed_steps(scorer: Scorer, clean: tf.Tensor, start: tf.Tensor, ball: Ball, budget: Budget) -> SearchResult:
    """Takes PGD's steps, and stops at an image's first misclassified iterate."""

    def advance(_: tf.Tensor, clean: tf.Tensor, images: tf.Tensor, scored: Scored, memory: tuple) -> Move:
        return Move(ball.ascend(images, scored.gradient, clean, budget.step_size))

    return run(scorer.backward, advance, clean, Move(start), budget.steps)
