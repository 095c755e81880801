"""Gradients through the inner step, against hand-computed values and float64 finite differences."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from small import float64, random_episode, scramble, small_learner

from tfadvmeta.attacks.scores import cross_entropy
from tfadvmeta.encoders.layers import ConvBlock
from tfadvmeta.learners import recompute
from tfadvmeta.learners.maml import descend
from tfadvmeta.objectives.episodic import EpisodicObjective

SEED = tf.constant([1, 2], tf.int64)


@pytest.mark.parametrize(("first_order", "expected"), [(False, 0.81), (True, 0.9)])
def test_quadratic_by_hand(first_order, expected):
    weight, rate = tf.Variable(1.0), tf.Variable(0.1)
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            loss = weight**2 / 2
        (adapted,) = descend([weight], inner.gradient(loss, [weight]), [rate], first_order)
        loss = adapted**2 / 2
    np.testing.assert_allclose(outer.gradient(loss, [weight, rate]), [expected, -0.9], rtol=1e-6)


def two_block_learner(**settings):
    """The first block measures its moments from patches, and the second from its output."""
    blocks = [ConvBlock(27, seed=0, pool=True, slope=0.2), ConvBlock(3, seed=1, pool=True, slope=0.2)]
    network = keras.Sequential([keras.Input((8, 8, 3)), *blocks, keras.layers.Flatten()])
    learner, config = small_learner(network, image_size=8, inner_rate=0.3, **settings)
    scramble(learner)
    return learner, config


def assert_gradients_match(loss, variables, xla):
    @tf.function(jit_compile=xla, autograph=False)
    def differentiate():
        with tf.GradientTape() as tape:
            value = loss()
        return value, tape.gradient(value, variables)

    random, step = np.random.default_rng(0), 1e-7
    for variable, slope in zip(variables, differentiate()[1], strict=True):
        start, direction, values = variable.numpy(), random.normal(size=variable.shape), []
        for sign in (1, -1, 0):
            variable.assign(start + sign * step * direction)
            values.append(differentiate()[0].numpy())
        assert abs(values[0] - values[1]) > 1e-12
        assert np.sum(slope * direction) == pytest.approx((values[0] - values[1]) / (2 * step), rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("xla", [False, True])
def test_the_full_mavrl_loss(xla):
    """Sign steps are piecewise constant in the weights, so the attack stays in the loss as it is."""
    with float64():
        learner, config = two_block_learner(method="mavrl", attack_steps=2, epsilon=8 / 255)
        objective = EpisodicObjective(learner, config)
        task = objective.task(random_episode(size=8, dtype=np.float64), np.random.default_rng(0))
        task = tf.nest.map_structure(tf.constant, task)
        assert sum(name.startswith("rate") for name in learner.variables) == 6
        assert set(config.term_weights) == {"clean", "kl", "cosine"}
        assert_gradients_match(lambda: sum(objective(task, SEED).terms.values()), learner.trainable_variables, xla)


def query_loss(learner, state, episode):
    return tf.reduce_mean(cross_entropy(learner.logits(state, episode.query_images), episode.query_labels))


def test_two_inner_steps_on_the_whole_network():
    with float64():
        learner, _ = two_block_learner(learner="metasgd", inner_steps=2, adapt="all")
        episode = random_episode(size=8, dtype=np.float64)
        assert sum(name.startswith("rate") for name in learner.variables) == 8
        assert_gradients_match(
            lambda: query_loss(learner, learner.adapt(*episode[:2], 3), episode), learner.trainable_variables, False
        )


def test_first_order_lacks_the_hessian_term():
    """FOMAML's gradient is q, the query loss's at the adapted weights, and MAML's is q - αHq."""
    with float64():
        episode = random_episode(size=8, dtype=np.float64)
        slopes = {}
        for name in ("maml", "fomaml"):
            learner, _ = two_block_learner(learner=name)
            with tf.GradientTape() as tape:
                state = learner.adapt(*episode[:2], 3)
                loss = query_loss(learner, state, episode)
            slopes[name], q = tape.gradient(loss, [learner.encoder.weights, state.weights])

        def support_slopes(shift):
            weights = [weight + shift * part for weight, part in zip(learner.encoder.weights, q, strict=True)]
            with tf.GradientTape() as tape:
                tape.watch(weights)
                logits = learner.head_logits(learner.head, learner.encoder(weights, None, episode.support_images))
                loss = tf.reduce_mean(cross_entropy(logits, episode.support_labels))
            return flat(tape.gradient(loss, weights))

        def flat(tensors):
            return np.concatenate([np.ravel(tensor) for tensor in tensors])

        hessian_q = (support_slopes(1e-7) - support_slopes(-1e-7)) / 2e-7
    assert np.abs(hessian_q).max() > 1e-2
    np.testing.assert_allclose(flat(slopes["fomaml"]), flat(q), rtol=1e-10)
    np.testing.assert_allclose(flat(slopes["maml"]), flat(q) - 0.3 * hessian_q, atol=1e-7)


def test_the_mdat_loss_detaches_nothing():
    with float64():
        learner, config = small_learner(method="mdat", epsilon=0.05)
        scramble(learner)
        objective = EpisodicObjective(learner, config)
        task = objective.task(random_episode(dtype=np.float64), np.random.default_rng(0))
        task = tf.nest.map_structure(tf.constant, task)
        assert_gradients_match(lambda: sum(objective(task, SEED).terms.values()), learner.trainable_variables, False)


def test_adapting_again_in_the_backward_pass_changes_no_gradient(monkeypatch):
    slopes = []
    with float64():
        learner, config = two_block_learner(method="at", learner="metasgd")
        objective = EpisodicObjective(learner, config)
        task = objective.task(random_episode(size=8, dtype=np.float64), np.random.default_rng(0))

        def differentiate(task):
            with tf.GradientTape() as tape:
                loss = sum(objective(task, SEED).terms.values())
            return tape.gradient(loss, learner.trainable_variables)

        for limit in (np.inf, 0):
            monkeypatch.setattr(recompute, "LARGE_ENCODER", limit)
            slopes.append(tf.function(differentiate, autograph=False)(task))
    for kept, recomputed in zip(*slopes, strict=True):
        np.testing.assert_allclose(recomputed, kept, atol=1e-10)
