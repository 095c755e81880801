"""The loop under every evaluation attack. An image leaves the batch as soon as its search is over."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfadvmeta.attacks.balls import Ball


class Reading(NamedTuple):
    """What a search learns about a batch. All but `slope` are [n]."""

    score: tf.Tensor
    margin: tf.Tensor  # the best wrong logit less the true one; infinite where a logit is NaN
    finished: tf.Tensor  # plainly misclassified, so that no more work is needed
    slope: tf.Tensor | None = None  # of the score, in the images


Read = Callable[[tf.Tensor, tf.Tensor], Reading]  # (images, their rows in the first batch)


class Probe(NamedTuple):
    """A search's only view of the model."""

    climb: Read  # with the slope
    look: Read  # a forward pass alone; its score is the margin


class Budget(NamedTuple):
    """Tensors, so that changing one never retraces."""

    steps: tf.Tensor
    step_size: tf.Tensor
    seed: tf.Tensor
    patience: tf.Tensor  # APGD gives up an image that stays out of reach for more steps than this
    elapsed: tf.Tensor  # the steps that earlier calls took, when a Square search is continued


class Move(NamedTuple):
    images: tf.Tensor
    memory: Any  # a nest of tensors with one row an image
    hopeless: tf.Tensor | bool = False
    promising: tf.Tensor | bool = False


class SearchResult(NamedTuple):
    images: tf.Tensor  # the iterate with the highest margin, so any misclassified iterate counts
    margin: tf.Tensor
    promising: tf.Tensor  # the search ended while the slope still pointed past the decision boundary


Search = Callable[[Probe, tf.Tensor, tf.Tensor, Ball, Budget], SearchResult]  # (probe, clean, start, ball, budget)


def per_row(values: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """[n], shaped to broadcast against `like`."""
    return tf.reshape(values, [-1] + [1] * (like.shape.rank - 1))


def choose(condition: tf.Tensor, chosen: tf.Tensor, otherwise: tf.Tensor) -> tf.Tensor:
    return tf.where(per_row(condition, chosen), chosen, otherwise)


def run(
    read: Read,
    advance: Callable[[tf.Tensor, tf.Tensor, tf.Tensor, Reading, Any], Move],
    clean: tf.Tensor,
    start: tf.Tensor,
    memory: Any,
    steps: tf.Tensor,
) -> SearchResult:
    """Reads `start` and `steps` further iterates, each made by `advance(step, clean, images, reading, memory)`.

    The loop ends with its last image, so the model never sees an empty batch, on which oneDNN aborts.
    """

    def body(
        step: tf.Tensor, active: tuple[Any, ...], found: SearchResult
    ) -> tuple[tf.Tensor, tuple[Any, ...], SearchResult]:
        rows, own_clean, images, own_memory = active
        reading = read(images, rows)
        move = advance(step, own_clean, images, reading, own_memory)
        better = tf.where(reading.margin > tf.gather(found.margin, rows))[:, 0]
        places = tf.gather(rows, better)[:, None]
        found = SearchResult(
            tf.tensor_scatter_nd_update(found.images, places, tf.gather(images, better)),
            tf.tensor_scatter_nd_update(found.margin, places, tf.gather(reading.margin, better)),
            tf.tensor_scatter_nd_update(found.promising, rows[:, None], ~reading.finished & move.promising),
        )
        staying = tf.where(~(reading.finished | move.hopeless))[:, 0]
        active = tf.nest.map_structure(lambda x: tf.gather(x, staying), (rows, own_clean, move.images, move.memory))
        return step + 1, active, found

    count = tf.shape(clean)[0]
    nothing = SearchResult(clean, tf.fill([count], float("-inf")), tf.zeros([count], tf.bool))
    first = (tf.constant(0), (tf.range(count), clean, start, memory), nothing)
    any_rows = tf.nest.map_structure(lambda x: tf.TensorShape([None, *x.shape[1:]] if x.shape.rank else []), first)
    return tf.while_loop(
        lambda step, active, _: (step <= steps) & (tf.size(active[0]) > 0),
        body,
        first,
        shape_invariants=any_rows,
        parallel_iterations=1,
    )[2]


def fixed_steps(probe: Probe, clean: tf.Tensor, start: tf.Tensor, ball: Ball, budget: Budget) -> SearchResult:
    """PGD that stops at an image's first misclassified iterate."""

    def advance(_: tf.Tensor, clean: tf.Tensor, images: tf.Tensor, reading: Reading, memory: Any) -> Move:
        return Move(ball.ascend(images, reading.slope, clean, budget.step_size), memory)

    return run(probe.climb, advance, clean, start, (), budget.steps)
