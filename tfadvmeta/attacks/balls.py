"""The images that an attacker may choose from: within epsilon of the clean ones in some norm, and within [0, 1]."""

import dataclasses
from typing import Literal

import tensorflow as tf

Start = Literal["clean", "uniform", "normal"]
PIXEL_AXES = (-3, -2, -1)
NORMAL_START_DEVIATION = 0.001
_LEVELS = 2**23  # the most whose midpoints are exact in float32


def _length(vectors: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(tf.reduce_sum(tf.square(vectors), PIXEL_AXES, keepdims=True))


@dataclasses.dataclass(frozen=True)
class Ball:
    """A ball of radius `epsilon` in the norm "linf" or "l2". Its methods take the centres as `clean`."""

    epsilon: float | tf.Tensor
    norm: str = "linf"

    def project(self, images: tf.Tensor, clean: tf.Tensor) -> tf.Tensor:
        if self.norm == "linf":
            low, high = tf.maximum(clean - self.epsilon, 0.0), tf.minimum(clean + self.epsilon, 1.0)
            return tf.clip_by_value(images, low, high)
        shrink = tf.minimum(1.0, self.epsilon / tf.maximum(_length(images - clean), 1e-12))
        return tf.clip_by_value(clean + shrink * (images - clean), 0.0, 1.0)

    def direction(self, gradient: tf.Tensor) -> tf.Tensor:
        """Returns the steepest step of length 1. A pixel whose gradient is NaN stays where it is."""
        if self.norm == "linf":
            return tf.cast(gradient > 0, gradient.dtype) - tf.cast(gradient < 0, gradient.dtype)
        # It is scaled first, so that a tiny gradient's squares do not underflow.
        gradient = tf.where(tf.math.is_finite(gradient), gradient, 0.0)
        gradient = tf.math.divide_no_nan(gradient, tf.reduce_max(tf.abs(gradient), PIXEL_AXES, keepdims=True))
        return tf.math.divide_no_nan(gradient, _length(gradient))

    def ascend(self, images: tf.Tensor, gradient: tf.Tensor, clean: tf.Tensor, step_size: tf.Tensor) -> tf.Tensor:
        return self.project(images + step_size * self.direction(gradient), clean)

    def start(self, clean: tf.Tensor, seed: tf.Tensor, kind: Start) -> tf.Tensor:
        if kind == "clean":
            return clean
        if kind == "uniform" and self.norm == "l2":
            # In thousands of dimensions, a uniform draw from the ball lies on its surface.
            noise = tf.random.stateless_normal(tf.shape(clean), seed, alg="philox")
            return self.ascend(clean, noise, clean, self.epsilon)
        # Philox is pinned because XLA would pick another generator. Its floats differ even so; its integers do not.
        levels = tf.random.stateless_uniform(tf.shape(clean), seed, 0, _LEVELS, tf.int32, alg="philox")
        unit = (tf.cast(levels, clean.dtype) + 0.5) / _LEVELS
        noise = self.epsilon * (2 * unit - 1) if kind == "uniform" else NORMAL_START_DEVIATION * tf.math.ndtri(unit)
        return self.project(clean + noise, clean)

    def distance(self, images: tf.Tensor, clean: tf.Tensor) -> tf.Tensor:
        change = images - clean
        return tf.reduce_max(tf.abs(change), PIXEL_AXES) if self.norm == "linf" else _length(change)[..., 0, 0, 0]

    def contains(self, images: tf.Tensor, clean: tf.Tensor) -> tf.Tensor:
        """Tells for each image whether it is inside, to float32 rounding. An image with a NaN is outside."""
        in_range = tf.reduce_all((images >= 0) & (images <= 1), PIXEL_AXES)
        return in_range & (self.distance(images, clean) <= self.epsilon * (1 + 1e-5) + 1e-6)

    def require_within(self, images: tf.Tensor, clean: tf.Tensor) -> None:
        if not self.contains(images, clean).numpy().all():
            raise RuntimeError(f"an attack returned an image outside the ball of radius {self.epsilon:g}")

    def linear_gain(self, images: tf.Tensor, gradient: tf.Tensor, clean: tf.Tensor) -> tf.Tensor:
        """Returns the most that a linear score could still gain in the ball. In L2 it ignores [0, 1], and errs high."""
        best = clean + self.epsilon * self.direction(gradient)
        best = self.project(best, clean) if self.norm == "linf" else best
        return tf.reduce_sum(gradient * (best - images), list(range(1, images.shape.rank)))
