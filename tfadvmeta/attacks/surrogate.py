"""A small smooth network that imitates a model, so that its gradient can stand in for the model's own."""

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfadvmeta.attacks import scores
from tfadvmeta.attacks.averaging import OfImages, random_signs
from tfadvmeta.attacks.pgd import differentiate

SIDE = 32  # pixels; larger images are shrunk to it
BATCH = 64
LEARNING_RATE = 3e-3
NOISE = 0.4  # the most that is added to a pixel; strong noise shows more of the model in each answer

Weights = list[tf.Tensor]


def fit_surrogate(logits: OfImages, images: np.ndarray, queries: int, random: np.random.Generator) -> Weights:
    """Fits the weights to about `queries` of the model's answers, on noisy blends of `images`."""

    def centred(batch: np.ndarray) -> np.ndarray:
        answers = np.nan_to_num(logits(batch), posinf=0, neginf=0)
        return answers - answers.mean(-1, keepdims=True)

    first, steps = centred(images), -(-queries // BATCH)
    features = 32 * int(np.prod(-(-np.array(_shrunk(images[:2]).shape[1:3]) // 4)))
    shapes = [(3, 3, images.shape[-1], 16), (3, 3, 16, 32), (features, 64), (64, first.shape[-1])]
    kernels = [random.normal(0, np.prod(shape[:-1]) ** -0.5, shape) for shape in shapes]
    weights = [tf.constant(part, tf.float32) for part in (*kernels, *(np.zeros(shape[-1]) for shape in shapes))]
    means = squares = [tf.zeros_like(part) for part in weights]
    for step in range(steps):
        one, other = images[random.integers(len(images), size=(2, BATCH))]
        share, noise = random.random((2, BATCH, 1, 1, 1), np.float32)
        blends = np.clip(one + share / 2 * (other - one) + NOISE * noise * random_signs(one.shape, random, SIDE), 0, 1)
        rate = tf.constant(LEARNING_RATE * min((step + 1) / 20, 1 - step / steps))
        targets = centred(blends) / (first.std() or 1)
        weights, means, squares = _adam_step(weights, means, squares, _shrunk(blends), targets, rate)
    return weights


def surrogate_gradient(weights: Weights, images: np.ndarray, labels: np.ndarray, rivals: np.ndarray) -> tf.Tensor:
    """Returns the gradient of `scores.rival_log_odds` in the images."""
    return _traced_gradient(images.shape[1:], weights[-1].shape[0])(weights, images, labels, rivals)


@functools.cache
def _traced_gradient(image_shape: tuple[int, ...], ways: int) -> Callable[..., tf.Tensor]:
    """Each shape has its own function, since one that met several would forget the images' size."""

    def gradient(weights: Weights, images: tf.Tensor, labels: tf.Tensor, rivals: tf.Tensor) -> tf.Tensor:
        def score(now: tf.Tensor) -> tf.Tensor:
            return scores.rival_log_odds(_logits(weights, _shrunk(now)), labels, rivals)

        return differentiate(score, images)[1]

    return tf.function(gradient, autograph=False, reduce_retracing=True)


def _shrunk(images: tf.Tensor) -> tf.Tensor:
    window = [-(-side // SIDE) for side in images.shape[1:3]]
    return tf.nn.avg_pool2d(images, window, window, "SAME") if max(window) > 1 else tf.convert_to_tensor(images)


def _logits(weights: Weights, images: tf.Tensor) -> tf.Tensor:
    kernels, biases, hidden = weights[:4], weights[4:], 4 * images - 2
    for kernel, bias in zip(kernels[:2], biases[:2], strict=True):
        hidden = tf.nn.elu(tf.nn.conv2d(hidden, kernel, 2, "SAME") + bias)
    hidden = tf.nn.elu(tf.reshape(hidden, [tf.shape(images)[0], -1]) @ kernels[2] + biases[2])
    return hidden @ kernels[3] + biases[3]


@tf.function(autograph=False)
def _adam_step(
    weights: Weights, means: Weights, squares: Weights, images: tf.Tensor, targets: tf.Tensor, rate: tf.Tensor
) -> tuple[Weights, Weights, Weights]:
    """Its state is passed as values, so that one trace serves every episode and every thread."""
    gradients = differentiate(lambda now: tf.reduce_mean((_logits(now, images) - targets) ** 2), weights)[1]
    means = [0.9 * mean + 0.1 * part for mean, part in zip(means, gradients, strict=True)]
    squares = [0.99 * square + 0.01 * part**2 for square, part in zip(squares, gradients, strict=True)]
    moves = (mean / (tf.sqrt(square) + 1e-8) for mean, square in zip(means, squares, strict=True))
    return [part - rate * move for part, move in zip(weights, moves, strict=True)], means, squares
