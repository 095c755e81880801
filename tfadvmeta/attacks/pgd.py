"""Projected gradient ascent on any per-image score. One step of size epsilon is FGSM."""

import math
from collections.abc import Callable
from typing import Any, Literal

import tensorflow as tf

Score = Callable[[tf.Tensor], tf.Tensor]  # images [n, height, width, 3] -> [n]; the attack wants it high
Start = Literal["clean", "uniform", "normal"]
NORMAL_START_DEVIATION = 0.001
_LEVELS = 2**23  # the most whose midpoints are exact in float32


def project(images: tf.Tensor, clean: tf.Tensor, epsilon: float | tf.Tensor) -> tf.Tensor:
    """The nearest images within `epsilon` of `clean` and within [0, 1]."""
    return tf.clip_by_value(images, tf.maximum(clean - epsilon, 0.0), tf.minimum(clean + epsilon, 1.0))


def ascend(
    images: tf.Tensor, slope: tf.Tensor, clean: tf.Tensor, epsilon: float | tf.Tensor, step_size: float | tf.Tensor
) -> tf.Tensor:
    """One sign step. A NaN slope leaves its pixel where it is."""
    direction = tf.cast(slope > 0, images.dtype) - tf.cast(slope < 0, images.dtype)
    return project(images + step_size * direction, clean, epsilon)


def own_graph(function: Callable[..., Any]) -> Any:
    """A `tf.function` that is never inlined. Inside a loop's graph, pooling's gradient loses its fast oneDNN kernel."""
    return tf.function(function, autograph=False, experimental_attributes={"_noinline": True})


def outside_loop(gradient: Callable[..., Any]) -> Callable[..., Any]:
    """`own_graph`, for a loop that may also run eagerly."""
    return gradient if tf.executing_eagerly() else own_graph(gradient)


def score_slope(score: Score, images: tf.Tensor) -> tf.Tensor:
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(images)
        value = score(images)
    return tape.gradient(value, images, unconnected_gradients=tf.UnconnectedGradients.ZERO)


def starting_point(clean: tf.Tensor, epsilon: float | tf.Tensor, seed: tf.Tensor, start: Start) -> tf.Tensor:
    if start == "clean":
        return clean
    # Philox is pinned because XLA would otherwise pick another generator. Its floats differ even so; integers do not.
    levels = tf.random.stateless_uniform(tf.shape(clean), seed, 0, _LEVELS, tf.int32, alg="philox")
    unit = (tf.cast(levels, clean.dtype) + 0.5) / _LEVELS
    noise = epsilon * (2 * unit - 1) if start == "uniform" else NORMAL_START_DEVIATION * tf.math.ndtri(unit)
    return project(clean + noise, clean, epsilon)


def pgd(
    score: Score,
    images: tf.Tensor,
    epsilon: float | tf.Tensor,
    seed: tf.Tensor,
    *,
    steps: int | tf.Tensor,
    step_size: float | tf.Tensor,
    start: Start = "uniform",
) -> tf.Tensor:
    """The last iterate, as a constant. `seed` is an integer tensor of shape [2]."""
    clean = tf.stop_gradient(images)
    slope = outside_loop(lambda current: score_slope(score, current))

    def step(current: tf.Tensor) -> list[tf.Tensor]:
        return [tf.ensure_shape(ascend(current, slope(current), clean, epsilon, step_size), clean.shape)]

    first = tf.ensure_shape(starting_point(clean, epsilon, seed, start), clean.shape)
    (last,) = tf.while_loop(lambda _: True, step, [first], maximum_iterations=steps, parallel_iterations=1)
    return tf.stop_gradient(last)


def mdat_steps(epsilon: float) -> int:
    """MDAT's number of 1/255 steps: min(255ε + 4, 1.25 · 255ε), rounded up."""
    return math.ceil(round(min(255 * epsilon + 4, 1.25 * 255 * epsilon), 6))
