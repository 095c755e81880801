"""Projected gradient ascent on any per-image score. One step of size epsilon is FGSM."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from tfadvmeta.attacks.balls import Ball, Start
from tfadvmeta.common import private_api

Score = Callable[[tf.Tensor], tf.Tensor]  # images [n, height, width, 3] -> [n]; the attack wants it high
Size: TypeAlias = float | tf.Tensor


def own_graph(function: Callable[..., Any]) -> Any:
    """Returns a `tf.function` that is never inlined. In a loop's graph, pooling's gradient loses its oneDNN kernel."""
    return tf.function(function, autograph=False, experimental_attributes=private_api.NEVER_INLINED)


def differentiate(function: Callable[[tf.Tensor], Any], images: tf.Tensor, unconnected: str = "none") -> tuple:
    """Returns `function(images)` and the gradient of its first tensor, which is "none" or "zero" if there is none."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(images)
        outputs = function(images)
    return outputs, tape.gradient(tf.nest.flatten(outputs)[0], images, unconnected_gradients=unconnected)


def follow_gradient(
    gradient: Callable[[tf.Tensor], tf.Tensor], clean: tf.Tensor, first: tf.Tensor, ball: Ball, steps: Any, size: Size
) -> tf.Tensor:
    """Returns the last iterate of PGD as a constant. Its shapes are static, so that XLA can compile the loop."""
    gradient = gradient if tf.executing_eagerly() else own_graph(gradient)

    def step(images: tf.Tensor) -> list[tf.Tensor]:
        return [tf.ensure_shape(ball.ascend(images, gradient(images), clean, size), clean.shape)]

    first = tf.ensure_shape(first, clean.shape)
    (last,) = tf.while_loop(lambda _: True, step, [first], maximum_iterations=steps, parallel_iterations=1)
    return tf.stop_gradient(last)


def pgd(
    score: Score,
    images: tf.Tensor,
    epsilon: Size,
    seed: tf.Tensor,
    *,
    steps: int | tf.Tensor,
    step_size: Size,
    start: Start = "uniform",
    norm: str = "linf",
) -> tf.Tensor:
    """Returns the images after `steps` steps that raise `score`. `seed` is an integer tensor of shape [2]."""
    clean, ball = tf.stop_gradient(images), Ball(epsilon, norm)
    first = ball.start(clean, seed, start)
    return follow_gradient(lambda now: differentiate(score, now, "zero")[1], clean, first, ball, steps, step_size)


def mdat_steps(epsilon: float) -> int:
    """Returns MDAT's number of 1/255 steps: min(255ε + 4, 1.25 · 255ε), rounded up."""
    return math.ceil(round(min(255 * epsilon + 4, 1.25 * 255 * epsilon), 6))
