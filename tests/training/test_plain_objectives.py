"""The whole-class and self-supervised losses, against NumPy from the pixels on."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import spatial, special, stats
from small import small_learner

from tfadvmeta.data.episodes import Episode
from tfadvmeta.errors import UserError
from tfadvmeta.objectives.averaging import Averaging
from tfadvmeta.objectives.base import Loss
from tfadvmeta.objectives.build import build_objective
from tfadvmeta.objectives.self_supervised import Views, contrastive
from tfadvmeta.objectives.views import View
from tfadvmeta.training.config import StepConfig
from tfadvmeta.training.step import Stepper

SEED = tf.constant([1, 2], tf.int64)
SIDE, COUNT, CLASSES, EPSILON = 4, 5, 3, 0.05
IMAGES, OTHERS, NUDGE = np.random.default_rng(0).uniform(0.2, 0.8, (3, COUNT, SIDE, SIDE, 3)).astype(np.float32)
LABELS = np.array([0, 1, 2, 1, 0], np.int32)


def prepared(teacher=None, **settings):
    """On an encoder that NumPy can follow: one dense layer and batch norm."""
    keras.utils.set_random_seed(0)
    layers = [
        keras.layers.Flatten(),
        keras.layers.Dense(6, use_bias=False),
        keras.layers.BatchNormalization(epsilon=1e-5),
    ]
    network = keras.Sequential([keras.Input((SIDE, SIDE, 3)), *layers])
    usual = {"image_size": SIDE, "epsilon": EPSILON, "augmentation": "none"}
    learner, config = small_learner(network, **usual | settings)
    objective, random = build_objective(learner, config, CLASSES, teacher), np.random.default_rng(1)
    for variable in objective.trainable + objective.updated_variables:
        variable.assign(variable * random.uniform(0.5, 1.5, variable.shape) + (variable.shape.rank == 1) * 0.1)
    batch = Episode(IMAGES[:0], LABELS[:0], IMAGES, LABELS, np.arange(CLASSES))
    return objective, tf.nest.map_structure(tf.constant, objective.task(batch, random))


def values(variables):
    return [variable.numpy().astype(np.float64) for variable in variables]


def normalised(x, gamma, beta, moments=None):
    mean, variance = moments or (x.mean(0), x.var(0))
    return (x - mean) / np.sqrt(variance + 1e-5) * gamma + beta


def embedded(weights, images, moments=None):
    return normalised(np.reshape(images, (len(images), -1)) @ weights[0], weights[1], weights[2], moments)


def logits(objective, images, moments=None):
    kernel, bias = values(objective.learner.head)
    return embedded(values(objective.learner.encoder.weights), images, moments) @ kernel + bias


def cross_entropy(z, smoothing=0.0):
    targets = (1 - smoothing) * np.eye(CLASSES)[LABELS] + smoothing / CLASSES
    return -(targets * special.log_softmax(z, 1)).sum(1).mean()


def terms(objective, task):
    return {name: float(value) for name, value in objective(task, SEED).terms.items()}


def attacked_images(objective, task):
    view = View(objective.learner, task, objective.config, tf.random.split(SEED, 2, alg="philox")[0])
    return view.attacked_images.numpy()


def test_natural_training_is_smoothed_cross_entropy():
    objective, task = prepared(method="whole_nt", label_smoothing=0.1)
    assert terms(objective, task) == pytest.approx({"clean": cross_entropy(logits(objective, IMAGES), 0.1)}, rel=1e-4)


@pytest.mark.parametrize(("method", "reach"), [("whole_at", EPSILON), ("noisy_fgsm", 3 * EPSILON)])
def test_adversarial_training_is_cross_entropy_on_the_attacked_batch(method, reach):
    objective, task = prepared(method=method)
    attacked = attacked_images(objective, task)
    assert 0.9 * reach < abs(attacked - IMAGES).max() <= reach + 1e-6
    assert terms(objective, task) == pytest.approx({"attacked": cross_entropy(logits(objective, attacked))}, rel=1e-4)


def test_one_step_follows_the_gradient_under_the_stored_moments():
    objective, task = prepared(method="noisy_fgsm", noise=0)
    stored = values(objective.learner.encoder.moments)
    (dense, gamma, _), (kernel, _) = values(objective.learner.encoder.weights), values(objective.learner.head)
    errors = special.softmax(logits(objective, IMAGES, stored), 1) - np.eye(CLASSES)[LABELS]
    slope = (errors @ kernel.T * gamma / np.sqrt(stored[1] + 1e-5)) @ dense.T
    expected = IMAGES + EPSILON * np.sign(slope).reshape(IMAGES.shape)
    np.testing.assert_allclose(attacked_images(objective, task), expected, atol=1e-6)


def test_the_teacher_term_compares_the_attacked_embedding_with_the_teachers_clean_one():
    teacher = prepared(method="whole_nt")[0].learner
    teacher.encoder.weights[0].assign(np.random.default_rng(2).normal(size=(48, 6)))
    objective, task = prepared(teacher.encoder, method="noisy_fgsm", terms="teacher:2")
    target = embedded(values(teacher.encoder.weights), IMAGES, values(teacher.encoder.moments))
    ours = embedded(values(objective.learner.encoder.weights), attacked_images(objective, task))
    distances = [
        spatial.distance.cosine(*pair) for pair in zip(ours - target.mean(0), target - target.mean(0), strict=True)
    ]
    assert terms(objective, task)["teacher"] == pytest.approx(2 * np.mean(distances), rel=1e-4)


def test_trades_adds_six_times_the_divergence():
    objective, task = prepared(method="trades")
    clean, attacked = logits(objective, IMAGES), logits(objective, attacked_images(objective, task))
    divergence = stats.entropy(special.softmax(clean, 1), special.softmax(attacked, 1), axis=1).mean()
    assert divergence > 1e-3
    assert terms(objective, task) == pytest.approx({"clean": cross_entropy(clean), "kl": 6 * divergence}, rel=1e-3)


def nt_xent(*views):
    rows = np.concatenate(views)
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    total = 0.0
    for anchor in range(len(rows)):
        others = [key for key in range(len(rows)) if key != anchor]
        denominator = sum(np.exp(rows[anchor] @ rows[key] / 0.5) for key in others)
        for key in others:
            if key % COUNT == anchor % COUNT:
                total -= np.log(np.exp(rows[anchor] @ rows[key] / 0.5) / denominator)
    return total / len(rows)


def nudged(images, score=None):
    return images + 0.1 * np.resize(NUDGE, images.shape)


def self_supervised_terms(objective):
    found, _ = objective.terms(Views(tf.constant(IMAGES), tf.constant(OTHERS), nudged, SEED))
    return {name: float(np.mean(value)) for name, value in found.items()}


def dense_norm(x, kernel, beta, gamma):
    return normalised(x @ kernel, gamma, beta)


def relu(x):
    return np.maximum(x, 0)


def test_rocl_contrasts_three_views():
    objective, _ = prepared(method="rocl")
    weights = values(objective.network.weights)
    hidden = relu(embedded(weights, np.concatenate([IMAGES, OTHERS, nudged(IMAGES)])) @ weights[3] + weights[4])
    v, w, attacked = np.split(hidden @ weights[5] + weights[6], 3)
    expected = {"three_views": nt_xent(v, w, attacked), "attacked_pair": nt_xent(attacked, w)}
    assert self_supervised_terms(objective) == pytest.approx(expected, rel=1e-4)
    assert objective.config.term_weights == {"three_views": 1, "attacked_pair": 1 / 256}


def test_fixed_keys_leave_other_rows_without_gradient():
    vectors = tf.constant(IMAGES.reshape(6, -1))
    for fixed_keys in (True, False):
        with tf.GradientTape() as tape:
            tape.watch(vectors)
            first = contrastive(vectors, 2, 0.5, fixed_keys)[0]
        assert tape.gradient(first, vectors).numpy().any(1).tolist() == [True] + [not fixed_keys] * 5


def test_acl_has_two_sets_of_batch_norm():
    objective, task = prepared(method="acl")

    def loss(variables, images):
        weights = values(variables)
        hidden = relu(dense_norm(relu(dense_norm(embedded(weights, images), *weights[3:6])), *weights[6:9]))
        return nt_xent(*np.split(dense_norm(hidden, *weights[9:]), 2))

    both = np.concatenate([IMAGES, OTHERS])
    expected = {
        "clean_pair": loss(objective.clean_weights, both),
        "attacked_pair": loss(objective.network.weights, nudged(both)),
    }
    assert self_supervised_terms(objective) == pytest.approx(expected, rel=1e-4)
    with tf.GradientTape() as tape:
        clean = objective(task, SEED).terms["clean_pair"]
    reached = [slope is not None for slope in tape.gradient(clean, objective.network.encoder.weights)]
    assert reached == [True, False, False]  # the shared kernel, but neither of the kept batch norm's vectors


def test_byorl_predicts_the_other_view_under_a_slow_target():
    objective, task = prepared(method="byorl")
    online, target = values(objective.network.weights), values(objective.target)

    def mlp(x, weights):
        return relu(dense_norm(x, *weights[:3])) @ weights[3] + weights[4]

    predicted = mlp(mlp(embedded(online, nudged(np.concatenate([IMAGES, OTHERS]))), online[3:]), online[8:])
    aims = mlp(embedded(target, np.concatenate([OTHERS, IMAGES])), target[3:])
    cosines = (predicted * aims).sum(1) / np.linalg.norm(predicted, axis=1) / np.linalg.norm(aims, axis=1)
    assert self_supervised_terms(objective) == pytest.approx({"bootstrap": np.mean(2 - 2 * cosines)}, rel=1e-4)
    for update, old, new in zip(objective(task, SEED).updates[-8:], target, online[:8], strict=True):
        np.testing.assert_allclose(update, 0.99 * old + 0.01 * new, atol=1e-6)


@pytest.mark.parametrize("method", ["rocl", "acl", "byorl"])
def test_a_self_supervised_attack_climbs_its_score_within_the_ball(method):
    objective, task = prepared(method=method)
    inner, seen = objective.terms, []

    def watched(views):
        def attack(images, score):
            attacked, network = views.attack(images, score), objective.network
            before, after = (
                np.sum(score(network(network.weights, network.moments, x, SEED).vectors)) for x in (images, attacked)
            )
            seen.append((after > before, abs(attacked - images).numpy().max()))
            return attacked

        return inner(views._replace(attack=attack))

    objective.terms = watched
    objective(task, SEED)
    assert seen == [(True, pytest.approx(EPSILON, abs=1e-6))]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["noisy_fgsm", "trades", "rocl", "acl", "byorl"])
def test_a_gpus_compiled_task_gives_the_same_loss(method):
    objective, task = prepared(method=method, augmentation=None, attack_steps=1)
    compiled = tf.function(objective, jit_compile=True, autograph=False)(task, SEED).terms
    assert {name: float(value) for name, value in compiled.items()} == pytest.approx(terms(objective, task), rel=0.02)


@pytest.mark.parametrize(("share", "expected"), [(1, 3.0), (0.5, (5 / 3 + 6) / 2), (1e-9, 6.0)])
def test_averaging_weighs_later_steps_more(share, expected):
    """After 1, 2 and 6: the mean, or 1 + (2 - 1)/1.5 and then half of the way to 6."""
    weight, average = tf.Variable(0.0), tf.Variable(9.0)

    def inner(batch, seed):
        return Loss({}, [], {})

    inner.updated_variables, inner.variables = [], {}
    objective = Averaging(inner, {"w": weight}, {"w": average}, share)
    for value in (1, 2, 6):
        weight.assign(value)
        for variable, update in zip(objective.updated_variables, objective(None, SEED).updates, strict=True):
            variable.assign(update)
    assert float(average) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "trades", "learner": "maml"}, "--learner=maml is trained on episodes"),
        ({"method": "rocl", "learner": "linear"}, "uses no labels"),
        ({"method": "rocl", "terms": "tcd:1"}, "rocl has no term 'tcd'"),
        ({"method": "whole_at", "terms": "episode_kl:1"}, "needs a support set"),
        ({"method": "whole_at", "linear_only": True}, "needs --learner=linear"),
        ({"method": "rocl", "turned": 0.5}, "--turned makes up classes"),
        ({"method": "whole_at", "learner": "linear", "turned": 0.5}, "--turned makes up classes"),
    ],
)
def test_settings_that_cannot_work_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        prepared(**settings)


def test_mixup_blends_labels_as_it_blends_images():
    objective, task = prepared(method="whole_nt", mixup=0.4)
    blends = View(objective.learner, task, objective.config, tf.random.split(SEED, 2, alg="philox")[0]).query_images
    towards = np.roll(IMAGES, 1, 0) - IMAGES
    shares = ((blends.numpy() - IMAGES) * towards).sum((1, 2, 3)) / np.square(towards).sum((1, 2, 3))
    np.testing.assert_allclose(blends, IMAGES + shares[:, None, None, None] * towards, atol=1e-6)
    assert 0 <= shares.min() < shares.max() <= 0.4
    own = np.eye(CLASSES)[LABELS]
    targets = own + shares[:, None] * (np.roll(own, 1, 0) - own)
    expected = -(targets * special.log_softmax(logits(objective, blends), 1)).sum(1).mean()
    assert terms(objective, task) == pytest.approx({"clean": expected}, rel=1e-4)


def test_head_factor_scales_the_step_of_the_head_alone():
    moves = []
    for factor in (1, 5):
        objective, task = prepared(method="whole_nt")
        before, config = values(objective.trainable), StepConfig(head_factor=factor)
        Stepper(objective, objective.trainable, config, head=objective.learner.head)([(task, SEED)], 0.01)
        moves.append([new - old for new, old in zip(values(objective.trainable), before, strict=True)])
    for usual, scaled, factor in zip(*moves, (1, 1, 1, 5, 5), strict=True):
        assert usual.any()
        np.testing.assert_allclose(scaled, factor * usual, atol=1e-5)
