"""FGSM and PGD for any `model_fn(images) -> logits or probabilities`, in CleverHans's call shape.

Unlike CleverHans's, they accept a step larger than `eps`, do not stall where cross-entropy's gradient
underflows, and always keep pixels in [0, 1].
"""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfadvmeta.attacks.arguments import ModelFn, logits_function, read_images, read_labels, require
from tfadvmeta.attacks.balls import PIXEL_AXES, Ball
from tfadvmeta.attacks.outputs import as_rows, only_output
from tfadvmeta.attacks.pgd import differentiate, follow_gradient
from tfadvmeta.attacks.scores import log_odds, margin
from tfadvmeta.errors import UserError

LossFn = Callable[..., tf.Tensor]  # (labels=, logits=) -> [n]
_VANISHED = (
    "model_fn's probabilities have rounded to 0 or 1, so an image has no gradient to follow; "
    "return the logits, from before the softmax or sigmoid"
)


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
    """Returns the last iterate. The first axis of `x` is the batch, and `y` defaults to the model's own answers.

    `model_fn` returns logits, probabilities or their logarithms, for each class or for class 1 of two. `y` holds
    class numbers or one-hot rows. A `loss_fn` is given the outputs as `model_fn` returns them.
    """
    if norm not in (math.inf, 2):
        raise UserError(f"norm={norm}: expected np.inf or 2")
    if not 0 <= eps <= (1 if norm == math.inf else math.inf):
        raise UserError(f"eps={eps:g}: pixels lie in [0, 1]" + (f"; did you mean {eps:g}/255?" if eps > 1 else ""))
    ball, clean = Ball(eps, "linf" if norm == math.inf else "l2"), read_images(x)
    if (clip_min, clip_max) != (0, 1):
        raise UserError(f"clip_min={clip_min}, clip_max={clip_max}: pixels lie in [0, 1]; normalise inside model_fn")
    require(eps_iter >= 0, "eps_iter: a step cannot be negative; targeted=True moves towards a class")
    if targeted and y is None:
        raise UserError("targeted=True needs the target classes in y")
    if clean.shape[0] == 0:
        return clean
    score = _score_function(model_fn, clean, y, loss_fn, targeted)
    # As rows of one long pixel, images of any layout have their norms taken one by one.
    origin = tf.reshape(clean, [tf.shape(clean)[0], 1, 1, -1])
    first = ball.start(origin, tf.constant([seed, 0]), "uniform" if rand_init else "clean")

    def restored(rows: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(tf.reshape(rows, tf.shape(clean)), clean.shape)

    def checked_gradient(rows: tf.Tensor) -> tf.Tensor:
        (_, at_risk), gradient = differentiate(lambda rows: score(model_fn(restored(rows))), rows)
        if gradient is None:
            raise UserError("model_fn has no gradient in x; call the model itself, not its predict, and avoid NumPy")
        stuck = at_risk & ~tf.reduce_any(tf.math.is_finite(gradient) & (gradient != 0), PIXEL_AXES)
        # Once the images have moved, an attack that has succeeded may well drive the probabilities to 0 and 1.
        require(~stuck | tf.reduce_any(rows != first), _VANISHED)
        return gradient

    return restored(follow_gradient(checked_gradient, origin, first, ball, nb_iter, eps_iter))


def _score_function(
    model_fn: ModelFn, clean: tf.Tensor, y: Any, loss_fn: LossFn | None, targeted: bool
) -> Callable[[Any], tuple[tf.Tensor, tf.Tensor]]:
    """Returns the function from the model's outputs to each image's score, and whether rounding may have stalled it."""
    count, sign = tf.shape(clean)[0], -1 if targeted else 1
    if loss_fn and y is not None:
        labels = tf.convert_to_tensor(y)
        labels = tf.cast(labels, tf.int32) if labels.shape.rank in (0, 1) else labels
    else:
        to_logits, clean_logits = logits_function(model_fn, clean)
        labels = tf.argmax(clean_logits, 1, tf.int32) if y is None else read_labels(y, clean_logits)

    def score(outputs: Any) -> tuple[tf.Tensor, tf.Tensor]:
        if loss_fn:
            batched = tf.is_tensor(outputs) and outputs.shape.rank != 0
            at_risk = _saturated(as_rows(outputs, count)) if batched else tf.constant(False)
            return sign * loss_fn(labels=labels, logits=outputs), at_risk
        logits = to_logits(outputs)
        succeeded = sign * margin(logits, labels) > 0
        return sign * log_odds(logits, labels), ~succeeded & _saturated(as_rows(only_output(outputs), count))

    return score


def _saturated(rows: tf.Tensor) -> tf.Tensor:
    """Tells for each image whether its outputs are probabilities, or their logarithms, that have reached an end."""
    certain = tf.reduce_any(rows == 1, 1) | ((tf.shape(rows)[1] == 1) & (rows[:, 0] == 0))
    return (certain & tf.reduce_all((rows >= 0) & (rows <= 1), 1)) | tf.reduce_any(rows == -math.inf, 1)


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
    """Returns the images after one step of size `eps`. The arguments are those of `projected_gradient_descent`."""
    return projected_gradient_descent(model_fn, x, eps, eps, 1, norm, loss_fn, clip_min, clip_max, y, targeted)
