"""A training step's fused programs against the plain operations that everything else uses."""

import numpy as np
import pytest
import tensorflow as tf
from small import float64, random_episode, scramble, small_learner

from tfadvmeta.encoders.kernels import fusion, patches, winograd
from tfadvmeta.encoders.kernels.operations import activate, normalise
from tfadvmeta.objectives.episodic import EpisodicObjective

OFTEN = 10**9


@pytest.fixture(autouse=True)
def whatever_the_size(monkeypatch):
    monkeypatch.setattr(fusion, "FEWEST_VALUES", 1)


def textbook(features, gamma, beta, pool, activation):
    mean = tf.reduce_mean(features, [0, 1, 2])
    variance = tf.reduce_mean(tf.square(features - mean), [0, 1, 2])
    output = (features - mean) / tf.sqrt(variance + 1e-5) * gamma + beta
    if pool:
        output = tf.reduce_max([output[:, y:4:2, x:4:2] for y in (0, 1) for x in (0, 1)], 0)
    return output / (1 + tf.exp(-output)) if activation == "silu" else tf.nn.leaky_relu(output, 0.25), mean, variance


def two_derivatives(function, inputs):
    with tf.GradientTape() as outer:
        outer.watch(inputs)
        with tf.GradientTape() as inner:
            inner.watch(inputs)
            outputs = function(*inputs)
            loss = tf.add_n([tf.reduce_sum(tf.sin(output)) for output in outputs])
        slopes = inner.gradient(loss, inputs)
        size = tf.linalg.global_norm(slopes)
    return [*outputs, *slopes, *outer.gradient(size, inputs)]


@pytest.mark.parametrize(("pool", "activation"), [(True, 0.25), (False, "silu")])
def test_fused_batch_norm_is_the_textbooks_to_second_order(pool, activation):
    random = np.random.default_rng(0)
    inputs = [tf.constant(random.normal(1, 2, (3, 5, 5, 4))), tf.constant([1.0, -0.5, 2, -1], tf.float64)]
    inputs.append(tf.constant(random.normal(size=4)))

    def fused(*tensors):
        with fusion.fusing(OFTEN):
            return fusion.fused(normalise, *tensors, epsilon=1e-5, pool=pool, activation=activation)

    expected = two_derivatives(lambda *tensors: textbook(*tensors, pool, activation), inputs)
    for ours, theirs in zip(tf.function(two_derivatives, autograph=False)(fused, inputs), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


def assert_alike_to_second_order(fast, plain, inputs):
    def fused(*tensors):
        with fusion.fusing(OFTEN):
            return fast(*tensors)

    derivatives = tf.function(two_derivatives, autograph=False)(fused, inputs)
    for ours, theirs in zip(derivatives, two_derivatives(plain, inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-8)


def test_a_first_block_on_patches_is_the_textbooks_to_second_order():
    random = np.random.default_rng(0)
    inputs = [tf.constant(random.uniform(size=(3, 4, 4, 3))), tf.constant(random.normal(size=(3, 3, 3, 4)))]
    inputs += [tf.constant([1.0, -0.5, 2, -1], tf.float64), tf.constant(random.normal(size=4))]

    def on_patches(images, kernel, gamma, beta):
        pixels = patches.extract(images)
        mean, variance = patches.moments(pixels, kernel)
        scale = gamma / tf.sqrt(variance + 1e-5)
        return activate(patches.convolve_and_pool(pixels, kernel * scale) + beta - mean * scale, 0.25), mean, variance

    def plain(images, kernel, gamma, beta):
        return textbook(tf.nn.conv2d(images, kernel, 1, "SAME"), gamma, beta, True, 0.25)

    assert_alike_to_second_order(on_patches, plain, inputs)


def test_the_variance_of_a_faint_edge_filter_survives_float32():
    random = np.random.default_rng(0)
    grey = random.uniform(size=(8, 16, 16, 1))
    images = tf.constant(grey + random.normal(0, 1e-3, (8, 16, 16, 3)), tf.float32)
    kernel = np.zeros((3, 3, 3, 1), np.float32)
    kernel[1, 1, :2, 0], kernel[1, 2, :2, 0] = (1, -1), (-1, 1)  # it is blind to the grey, and sees only the noise
    expected = tf.nn.conv2d(tf.cast(images, tf.float64), kernel.astype(np.float64), 1, "SAME").numpy().var()
    _, variance = patches.moments(patches.extract(images), tf.constant(kernel))
    np.testing.assert_allclose(variance, expected, rtol=1e-4)


def test_the_forms_that_hold_less_for_the_gradient_are_the_textbooks_to_second_order(monkeypatch):
    monkeypatch.setattr(fusion, "LARGE", 1)
    random = np.random.default_rng(0)
    assert_alike_to_second_order(
        lambda features, kernel: [activate(winograd.convolve(features, kernel), 0.25)],
        lambda features, kernel: [tf.nn.leaky_relu(tf.nn.conv2d(features, kernel, 1, "SAME"), 0.25)],
        [tf.constant(random.normal(size=shape)) for shape in ((2, 4, 4, 2), (3, 3, 2, 2))],
    )


def test_a_fused_dn4_gives_the_plain_logits_and_gradients():
    with float64():
        learner, _ = small_learner(width=32)
    scramble(learner)
    episode, seed = random_episode(dtype=np.float64), tf.constant([0, 0])

    def logits_and_slopes(calls):
        @tf.function(autograph=False)
        def run(queries):
            with fusion.fusing(calls), tf.GradientTape() as tape:
                tape.watch(queries)
                state = learner.adapt(tf.constant(episode.support_images), episode.support_labels, 3, seed)
                logits = learner.predict(state, queries, seed).logits
                loss = tf.reduce_sum(tf.sin(logits))
            return [logits, *tape.gradient(loss, [queries, *learner.trainable_variables])]

        queries = tf.constant(episode.query_images)
        return run(queries), str(run.get_concrete_function(queries).graph.as_graph_def())

    (plain, plain_graph), (fast, fast_graph) = map(logits_and_slopes, (1, OFTEN))
    for name in ("to_spectrum", "outputs_and_kept", "maxima_and_winners"):
        assert name in fast_graph
        assert name not in plain_graph
    for ours, theirs in zip(fast, plain, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "width"), [("mavrl", 32), ("mdat", 4)])
def test_a_fused_task_with_pgd_gives_the_plain_gradient(method, width):
    with float64():
        learner, config = small_learner(method=method, width=width, attack_steps=2, inner_rate=0.3)
    scramble(learner)
    objective = EpisodicObjective(learner, config)
    task = objective.task(random_episode(dtype=np.float64), np.random.default_rng(0))

    @tf.function(autograph=False)
    def slopes(task, calls):
        with fusion.fusing(calls), tf.GradientTape() as tape:
            loss = tf.add_n(list(objective(task, tf.constant([1, 2], tf.int64)).terms.values()))
        return tf.concat([tf.reshape(slope, [-1]) for slope in tape.gradient(loss, objective.trainable)], 0)

    plain, fast = slopes(task, 1).numpy(), slopes(task, OFTEN).numpy()
    assert 0 < np.abs(fast - plain).max() < 1e-7 * np.abs(plain).max()
