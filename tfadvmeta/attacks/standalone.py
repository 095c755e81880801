"""FGSM and PGD for any `model_fn(images) -> logits`, in CleverHans's call shape.

Unlike CleverHans's, they accept a step larger than `eps`, do not stall where cross-entropy's gradient
underflows, and always keep pixels in [0, 1].
"""

import math
from collections.abc import Callable

import tensorflow as tf

from tfadvmeta.attacks.balls import BALLS, Ball
from tfadvmeta.attacks.pgd import outside_loop, score_slope
from tfadvmeta.attacks.scores import log_odds
from tfadvmeta.errors import UserError

ModelFn = Callable[[tf.Tensor], tf.Tensor]
LossFn = Callable[..., tf.Tensor]  # (labels=, logits=) -> [n]


def _ball(eps: float, norm: float) -> Ball:
    if norm not in (math.inf, 2):
        raise UserError(f"norm={norm}: expected np.inf or 2")
    if not 0 <= eps <= (1 if norm == math.inf else math.inf):
        raise UserError(f"eps={eps:g}: pixels lie in [0, 1]" + (f"; did you mean {eps:g}/255?" if eps > 1 else ""))
    return BALLS["linf" if norm == math.inf else "l2"](eps)


def projected_gradient_descent(
    model_fn: ModelFn,
    x: tf.Tensor,
    eps: float,
    eps_iter: float,
    nb_iter: int,
    norm: float = math.inf,
    loss_fn: LossFn | None = None,
    clip_min: float = 0.0,
    clip_max: float = 1.0,
    y: tf.Tensor | None = None,
    targeted: bool = False,
    rand_init: bool = False,
    *,
    seed: int = 0,
) -> tf.Tensor:
    """The last iterate. `x` is [n, height, width, channels], and `y` defaults to the model's own answers."""
    ball, clean = _ball(eps, norm), tf.cast(x, tf.float32)
    if (clip_min, clip_max) != (0, 1):
        raise UserError(f"clip_min={clip_min}, clip_max={clip_max}: pixels lie in [0, 1]; normalise inside model_fn")
    in_range, complaint = (
        tf.reduce_all((clean >= 0) & (clean <= 1)),
        "x: pixels lie in [0, 1]; normalise inside model_fn",
    )
    if tf.executing_eagerly() and not in_range:
        raise UserError(complaint)
    tf.debugging.Assert(in_range, [complaint])
    if targeted and y is None:
        raise UserError("targeted=True needs the target classes in y")
    labels = tf.argmax(model_fn(clean), -1, tf.int32) if y is None else tf.cast(y, tf.int32)

    def score(images: tf.Tensor) -> tf.Tensor:
        loss = (loss_fn or log_odds)(labels=labels, logits=model_fn(images))
        return -loss if targeted else loss

    slope = outside_loop(lambda images: score_slope(score, images))

    def step(images: tf.Tensor) -> list[tf.Tensor]:
        return [tf.ensure_shape(ball.ascend(images, slope(images), clean, eps_iter), clean.shape)]

    first = ball.start(clean, tf.constant([seed, 0]), "uniform" if rand_init else "clean")
    (last,) = tf.while_loop(lambda _: True, step, [tf.ensure_shape(first, clean.shape)], maximum_iterations=nb_iter)
    return tf.stop_gradient(last)


def fast_gradient_method(
    model_fn: ModelFn,
    x: tf.Tensor,
    eps: float,
    norm: float = math.inf,
    loss_fn: LossFn | None = None,
    clip_min: float = 0.0,
    clip_max: float = 1.0,
    y: tf.Tensor | None = None,
    targeted: bool = False,
) -> tf.Tensor:
    return projected_gradient_descent(model_fn, x, eps, eps, 1, norm, loss_fn, clip_min, clip_max, y, targeted)
