"""MIM, SPSA and Carlini-Wagner from CleverHans, which is an optional dependency.

CleverHans 4.0 predates Keras 3, so the two that use an optimizer are handed one that works.
Each takes `(model_fn, images, labels, ball, steps, seeds)` and returns NumPy images. `seeds` has a row for
each image. Only SPSA draws random numbers, and it draws none from a global generator.
"""

import functools
import types
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from cleverhans.tf2.attacks import carlini_wagner_l2, momentum_iterative_method
from cleverhans.tf2.attacks import spsa as cleverhans_spsa

from tfadvmeta.attacks.arguments import ModelFn
from tfadvmeta.attacks.balls import Ball

Array = np.ndarray
SPSA_SAMPLES = 128


def mim(model_fn: ModelFn, images: Array, labels: Array, ball: Ball, steps: int, seeds: Array) -> Array:
    epsilon, order = ball.epsilon, np.inf if ball.norm == "linf" else 2
    return momentum_iterative_method.momentum_iterative_method(
        model_fn, tf.constant(images), epsilon, 2 * epsilon / steps, steps, order, 0.0, 1.0, tf.constant(labels)
    ).numpy()


class _SpsaAdam(cleverhans_spsa.SPSAAdam):
    def __init__(self, rate: float, delta: float, random: np.random.Generator) -> None:
        keras.optimizers.Adam.__init__(self)
        self.lr, self._delta, self._num_samples, self._num_iters = rate, delta, SPSA_SAMPLES // 2, 1
        self._random = random

    def _get_delta(self, x: tf.Tensor, delta: float) -> tf.Tensor:
        return tf.constant(self._random.choice([-delta, delta], (self._num_samples, *x.shape[1:])), tf.float32)


def spsa(model_fn: ModelFn, images: Array, labels: Array, ball: Ball, steps: int, seeds: Array) -> Array:
    def lead(probes: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        logits = model_fn(tf.clip_by_value(probes, 0.0, 1.0))
        return -cleverhans_spsa.margin_logit_loss(logits, label, logits.shape[-1])

    # CleverHans's own loop takes its start from TensorFlow's global generator.
    def attack(clean: tf.Tensor, label: tf.Tensor, seed: np.ndarray) -> tf.Tensor:
        optimizer = _SpsaAdam(rate=ball.epsilon / 4, delta=0.01, random=np.random.default_rng(seed.view(np.uint32)))
        image = ball.start(clean, tf.constant(seed), "uniform")
        state = optimizer.init_state([image])
        for _ in range(steps):
            (image,), state = optimizer.minimize(functools.partial(lead, label=label), [image], state)
            image = ball.project(image, clean)
        return image

    rows = zip(images, labels, seeds, strict=True)
    return np.concatenate([attack(tf.constant(image[None]), tf.constant([label]), seed) for image, label, seed in rows])


class _CarliniWagner(carlini_wagner_l2.CarliniWagnerL2):
    def _attack(self, x: np.ndarray) -> Any:
        # A Keras 3 optimizer serves one variable, lists its state as a property, and keeps its rate in that list.
        adam = keras.optimizers.Adam(self.learning_rate)
        self.optimizer = types.SimpleNamespace(
            apply_gradients=adam.apply_gradients,
            variables=lambda: [part for part in adam.variables if part is not adam.learning_rate],
        )
        return super()._attack(x)


def carlini_wagner(model_fn: ModelFn, images: Array, labels: Array, ball: Ball, steps: int, seeds: Array) -> Array:
    """Returns the nearest misclassified images that it finds, which may lie outside the ball."""
    # Given labels, it would aim at them. Its search for the constant is only right for one image at a time.
    return _CarliniWagner(model_fn, batch_size=1, max_iterations=steps, learning_rate=0.01).attack(images)
