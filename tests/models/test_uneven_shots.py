"""No head favours a class for having more support images."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from small import random_episode, small_learner

from tfadvmeta.encoders.encoder import Features
from tfadvmeta.learners.balance import balanced_rounds, reliability
from tfadvmeta.learners.config import HEADS
from tfadvmeta.learners.neighbours import without_xla

SHOTS = np.array([2, 10, 2, 10])


@pytest.mark.parametrize("head", HEADS)
def test_large_classes_get_their_share_and_their_images_are_used(head):
    learner, random = small_learner(learner=head)[0], np.random.default_rng(0)

    @tf.function(autograph=False)
    def answers(support, labels, queries):
        support, queries = (Features(x, tf.reduce_mean(x, 1), []) for x in (support, queries))
        with without_xla():
            return tf.argmax(learner.head_logits(learner.fit_head(support, tf.one_hot(labels, 4)), queries), 1)

    labels, truth, whole, cut = np.arange(4).repeat(SHOTS), np.arange(4).repeat(10), [], []
    first_two = np.concatenate([np.flatnonzero(labels == label)[:2] for label in range(4)])
    for _ in range(150):
        centres = 2 + random.normal(size=(4, 1, 32))
        support, queries = (
            (centres[each] + 2.5 * random.normal(size=(len(each), 1, 32)) + random.normal(size=(len(each), 4, 32)))
            for each in (labels, truth)
        )
        support, queries = support.astype("f"), queries.astype("f")
        whole.append(answers(support, labels, queries))
        cut.append(answers(support[first_two], labels[first_two], queries))
    assert np.mean(SHOTS[np.array(whole)] == 10) == pytest.approx(0.5, abs=0.1)
    assert np.mean(np.array(whole) == truth) > np.mean(np.array(cut) == truth) + 0.03


def test_an_inner_step_weighs_classes_and_not_images():
    learner, episode = small_learner(learner="maml", inner_rate=0.5)[0], random_episode(shots=1)
    # Held moments leave the loss as the only way in which repeating an image could count.
    encode, moments = learner.encoder, [tf.convert_to_tensor(each) for each in learner.encoder.moments]

    class Held(type(encode)):
        def __call__(self, weights, _, images, seed):
            return super().__call__(weights, moments, images, seed)

    encode.__class__ = Held
    once, repeated = (learner.adapt(episode[0][rows], episode[1][rows], 3) for rows in ([0, 1, 2], [0, 0, 0, 0, 1, 2]))
    assert not np.allclose(once.weights[-1], encode.weights[-1], atol=1e-5)
    for ours, theirs in zip(once.weights, repeated.weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 9), min_size=2, max_size=5), st.integers(0, 99))
def test_rounds_have_equal_classes_and_use_every_image(shots, seed):
    labels = np.random.default_rng(seed).permutation(np.arange(len(shots)).repeat(shots))
    rounds = balanced_rounds(tf.one_hot(labels, len(shots))).numpy()
    assert rounds.shape == (-(-max(shots) // min(shots)), len(shots), min(shots))
    assert (labels[rounds] == np.arange(len(shots))[:, None]).all()
    assert set(rounds.ravel()) == set(range(len(labels)))
    assert all(len(set(each.ravel())) == each.size for each in rounds)


@pytest.mark.parametrize("shots", [1, 3, 7])
@pytest.mark.parametrize("scale", [0.0, 1.0])
def test_equal_classes_are_trusted_exactly_alike(shots, scale):
    embedding = scale * np.random.default_rng(0).normal(size=(7 * shots, 5)).astype("f")
    assert (reliability(embedding, tf.one_hot(np.arange(7).repeat(shots), 7)).numpy() == 1).all()


@pytest.mark.parametrize("head", HEADS)
def test_equal_classes_compile_with_xla(head):
    learner, labels = small_learner(learner=head)[0], tf.constant([1, 0, 0, 2, 1, 2])
    descriptors = tf.constant(np.random.default_rng(0).normal(size=(6, 4, 8)), tf.float32)

    def slope(descriptors, labels):
        with tf.GradientTape() as tape:
            tape.watch(descriptors)
            features = Features(descriptors, tf.reduce_mean(descriptors, 1), [])
            logits = learner.head_logits(learner.fit_head(features, tf.one_hot(labels, 3)), features)[:, 0]
        return tape.gradient(logits, descriptors)

    compiled = tf.function(slope, jit_compile=True, autograph=False)
    with without_xla():
        np.testing.assert_allclose(compiled(descriptors, labels), slope(descriptors, labels), atol=1e-4)
