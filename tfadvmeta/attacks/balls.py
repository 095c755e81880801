"""The images that an attacker may choose from: within epsilon of the clean ones in some norm, and within [0, 1]."""

import dataclasses

import tensorflow as tf

from tfadvmeta.attacks import pgd

PIXEL_AXES = (-3, -2, -1)


def _length(vectors: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(tf.reduce_sum(tf.square(vectors), PIXEL_AXES, keepdims=True))


def _unit(vectors: tf.Tensor) -> tf.Tensor:
    # Scaled first, so that a tiny gradient's squares do not underflow.
    vectors = tf.where(tf.math.is_finite(vectors), vectors, 0.0)
    vectors = tf.math.divide_no_nan(vectors, tf.reduce_max(tf.abs(vectors), PIXEL_AXES, keepdims=True))
    return tf.math.divide_no_nan(vectors, _length(vectors))


@dataclasses.dataclass(frozen=True)
class LinfBall:
    epsilon: float | tf.Tensor

    def project(self, images: tf.Tensor, clean: tf.Tensor) -> tf.Tensor:
        return pgd.project(images, clean, self.epsilon)

    def ascend(self, images: tf.Tensor, slope: tf.Tensor, clean: tf.Tensor, step_size: tf.Tensor) -> tf.Tensor:
        return pgd.ascend(images, slope, clean, self.epsilon, step_size)

    def start(self, clean: tf.Tensor, seed: tf.Tensor, kind: pgd.Start) -> tf.Tensor:
        return pgd.starting_point(clean, self.epsilon, seed, kind)

    def distance(self, images: tf.Tensor, clean: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(tf.abs(images - clean), PIXEL_AXES)

    def headroom(self, images: tf.Tensor, slope: tf.Tensor, clean: tf.Tensor) -> tf.Tensor:
        """What the score could still gain anywhere in the ball, were it linear."""
        return tf.reduce_sum(slope * (self.ascend(clean, slope, clean, self.epsilon) - images), PIXEL_AXES)


@dataclasses.dataclass(frozen=True)
class L2Ball:
    epsilon: float | tf.Tensor

    def project(self, images: tf.Tensor, clean: tf.Tensor) -> tf.Tensor:
        shrink = tf.minimum(1.0, self.epsilon / tf.maximum(_length(images - clean), 1e-12))
        return tf.clip_by_value(clean + shrink * (images - clean), 0.0, 1.0)

    def ascend(self, images: tf.Tensor, slope: tf.Tensor, clean: tf.Tensor, step_size: tf.Tensor) -> tf.Tensor:
        return self.project(images + step_size * _unit(slope), clean)

    def start(self, clean: tf.Tensor, seed: tf.Tensor, kind: pgd.Start) -> tf.Tensor:
        if kind != "uniform":
            return self.project(pgd.starting_point(clean, self.epsilon, seed, kind), clean)
        # In thousands of dimensions, a uniform draw from the ball lies on its surface.
        noise = tf.random.stateless_normal(tf.shape(clean), seed, alg="philox")
        return self.project(clean + self.epsilon * _unit(noise), clean)

    def distance(self, images: tf.Tensor, clean: tf.Tensor) -> tf.Tensor:
        return _length(images - clean)[..., 0, 0, 0]

    def headroom(self, images: tf.Tensor, slope: tf.Tensor, clean: tf.Tensor) -> tf.Tensor:
        """What the score could still gain anywhere in the ball, were it linear. It ignores [0, 1], so it errs high."""
        return tf.reduce_sum(slope * (clean + self.epsilon * _unit(slope) - images), PIXEL_AXES)


Ball = LinfBall | L2Ball
BALLS: dict[str, type[Ball]] = {"linf": LinfBall, "l2": L2Ball}


def contains(ball: Ball, images: tf.Tensor, clean: tf.Tensor) -> tf.Tensor:
    """[n], to float32 rounding. An image with a NaN is outside."""
    in_range = tf.reduce_all((images >= 0) & (images <= 1), PIXEL_AXES)
    return in_range & (ball.distance(images, clean) <= ball.epsilon * (1 + 1e-5) + 1e-6)
