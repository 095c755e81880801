"""One contract over every learner, and each head against its formula."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from small import random_episode, scramble, small_learner

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.encoders.encoder import Features
from tfadvmeta.errors import UserError
from tfadvmeta.learners.config import GRADIENT_LEARNERS, HEADS
from tfadvmeta.learners.neighbours import nearest, without_xla
from tfadvmeta.serving.export.job import export_model


@pytest.fixture(scope="module", params=[*HEADS, *GRADIENT_LEARNERS])
def learner(request):
    learner, _ = small_learner(learner=request.param, inner_rate=0.3, inner_steps=1 + (request.param == "maml"))
    scramble(learner)
    return learner


def classify(learner, episode, images=None):
    state = learner.adapt(episode.support_images, episode.support_labels, len(episode.classes))
    return learner.logits(state, episode.query_images if images is None else images).numpy()


def test_a_query_does_not_depend_on_the_others(learner):
    episode = random_episode(queries=25)
    together, order = classify(learner, episode), np.random.default_rng(0).permutation(75)
    assert np.ptp(together, axis=0).min() > 1e-4
    np.testing.assert_allclose(classify(learner, episode, episode.query_images[:1]), together[:1], atol=2e-5)
    np.testing.assert_allclose(classify(learner, episode, episode.query_images[order]), together[order], atol=2e-5)


def test_a_task_leaves_no_trace(learner):
    before = {name: variable.numpy() for name, variable in learner.variables.items()}
    first = classify(learner, random_episode(1))
    classify(learner, random_episode(2))
    np.testing.assert_array_equal(classify(learner, random_episode(1)), first)
    for name, variable in learner.variables.items():
        np.testing.assert_array_equal(variable.numpy(), before[name])


def test_the_export_matches_for_any_counts(learner, tmp_path):
    export_model(learner, ModelInfo(), tmp_path / "saved")
    saved = tf.saved_model.load(str(tmp_path / "saved"))
    uneven = random_episode(shots=3)
    uneven = uneven._replace(support_images=uneven.support_images[:1:-1], support_labels=uneven.support_labels[:1:-1])
    for episode, count in [(random_episode(shots=1), 1), (random_episode(ways=2, shots=7, queries=4), 7), (uneven, 6)]:
        queries = episode.query_images[:count]
        logits = saved.classify(episode.support_images, episode.support_labels, queries)
        np.testing.assert_allclose(logits, classify(learner, episode, queries), atol=1e-4, rtol=1e-5)

    images = [tf.constant(uneven.support_images), tf.constant(uneven.query_images)]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(images)
        exported = saved.classify(images[0], uneven.support_labels, images[1])[:, 0]
        live = learner.logits(learner.adapt(images[0], uneven.support_labels, 3), images[1])[:, 0]
    for ours, theirs in zip(tape.gradient(exported, images), tape.gradient(live, images), strict=True):
        assert np.abs(theirs).max() > 0
        np.testing.assert_allclose(ours, theirs, atol=2e-3 * np.abs(theirs).max())


def test_transduction_happens_when_asked_for():
    learner, episode = small_learner(learner="maml", transductive=True)[0], random_episode()
    assert not np.allclose(classify(learner, episode, episode.query_images[:2]), classify(learner, episode)[:2])


def test_a_fixed_head_refuses_more_ways():
    with pytest.raises(UserError, match="--ways=4: this model's head has 3 outputs"):
        classify(small_learner(learner="maml")[0], random_episode(ways=4))


def head_logits(name, support, labels, queries, **settings):
    learner, _ = small_learner(learner=name, **settings)
    support, queries = (Features(tf.cast(x, tf.float32), tf.cast(x[:, 0], tf.float32), []) for x in (support, queries))
    return learner.head_logits(learner.fit_head(support, tf.one_hot(labels, max(labels) + 1)), queries)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize("positions", [1, 5])
def test_heads_follow_their_formulas(positions):
    random, labels = np.random.default_rng(0), np.array([2, 0, 1, 0, 1, 2])
    support, queries = random.normal(size=(6, positions, 6)), random.normal(size=(4, positions, 6))
    cosines = [unit(queries) @ unit(support[labels == c]).reshape(-1, 6).T for c in range(3)]
    rows, means = support[:, 0], np.stack([support[labels == c, 0].mean(0) for c in range(3)])
    expected = {
        "dn4": np.stack([np.sort(each)[..., -3:].sum((1, 2)) for each in cosines], 1),
        "prototypes": -((queries[:, :1] - means) ** 2).sum(-1) / 6,
        "ridge": queries[:, 0] @ np.linalg.solve(rows.T @ rows + 50 * np.eye(6), rows.T @ np.eye(3)[labels]),
    }
    for name, logits in expected.items():
        np.testing.assert_allclose(head_logits(name, support, labels, queries), logits, atol=1e-5, err_msg=name)
    mean_cosines = np.stack([np.sort(each)[..., -2:].mean((1, 2)) for each in cosines], 1)
    scaled = head_logits("dn4", support, labels, queries, logit_scale=40, neighbours=2)
    np.testing.assert_allclose(scaled, 40 * mean_cosines, atol=1e-4)


def test_zero_descriptors_give_finite_logits_and_gradients():
    zeros = tf.zeros((2, 4, 6))
    with tf.GradientTape() as tape:
        tape.watch(zeros)
        logits = head_logits("dn4", zeros, [0, 1], zeros)
    assert np.all(logits == 0)
    assert np.isfinite(tape.gradient(logits, zeros)).all()


@pytest.mark.parametrize("positions", [3, 50])
def test_the_neighbours_of_a_nan_lie_within_the_pool(positions):
    """Or the NaN would end in an indexing error, and not reach the check that explains it."""
    found = nearest(tf.fill([2, 8], np.nan), tf.ones([2, positions, 8]) / 8**0.5, 3).numpy()
    assert 0 <= found.min() <= found.max() < positions


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.integers(0, 99), st.integers(1, 300), st.sampled_from([3, 64, 2205]), st.sampled_from([0.0, 5.0]))
def test_the_neighbour_search_finds_the_largest_cosines(seed, rows, positions, crowding):
    random = np.random.default_rng(seed)
    queries, pools = (unit(crowding + random.normal(size=s)).astype("f") for s in [(rows, 8), (2, positions, 8)])
    for search in (contextlib.nullcontext, without_xla):
        with search():
            found = nearest(tf.constant(queries), tf.constant(pools), 3).numpy()
        for way, pool in enumerate(pools):
            cosines = queries @ pool.T
            assert all(len(set(row)) == 3 for row in found[:, way])
            chosen = np.take_along_axis(cosines, found[:, way], 1)
            np.testing.assert_allclose(np.sort(chosen), np.sort(cosines)[:, -3:], atol=5e-7 + positions / 2**29)
