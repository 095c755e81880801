"""The stand-alone attacks on outputs, labels and images in their usual forms."""

import collections
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.autograph.impl.api import StagingError

from tfadvmeta.attacks.standalone import fast_gradient_method, projected_gradient_descent
from tfadvmeta.errors import UserError

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.uniform(0.3, 0.7, (6, 5, 5, 3)).astype(np.float32)
WEIGHTS = RANDOM.normal(0, 1, (75, 3)).astype(np.float32)
EPSILON = 0.05
Outputs = collections.namedtuple("Outputs", "features logits")


def three(images):
    return tf.reshape(images - 0.5, [-1, 75]) @ WEIGHTS


def one(images):
    return three(images)[:, :1]


LABELS, SIDES = np.argmax(three(IMAGES), 1), np.int32(one(IMAGES)[:, 0] > 0)
# A linear model's worst image is known exactly.
WORST = IMAGES + EPSILON * np.sign(WEIGHTS[:, 0]).reshape(5, 5, 3) * (1 - 2 * SIDES).reshape(-1, 1, 1, 1)


@pytest.fixture(params=["eager", "graph"])
def attack(request):
    def eager(model_fn, y=None, x=IMAGES, **options):
        return projected_gradient_descent(model_fn, x, EPSILON, EPSILON / 2, 3, y=y, **options).numpy()

    def graph(model_fn, y=None, x=IMAGES, **options):
        def traced(x):
            return projected_gradient_descent(model_fn, x, EPSILON, EPSILON / 2, 3, y=y, **options)

        spec = tf.TensorSpec([None, *x.shape[1:]], x.dtype)
        return tf.function(traced, input_signature=[spec])(x).numpy()

    return eager if request.param == "eager" else graph


def refused(words):
    """AutoGraph wraps a `UserError` in its own error, which also quotes source lines, so those do not count."""
    return pytest.raises(
        (UserError, StagingError, tf.errors.InvalidArgumentError),
        match=words,
        check=lambda error: not isinstance(error, StagingError) or re.search(f"UserError: .*{words}", str(error)),
    )


@pytest.mark.parametrize(
    "model_fn",
    [
        one,
        lambda x: one(x)[:, 0],
        lambda x: tf.sigmoid(one(x)),
        lambda x: tf.sigmoid(one(x))[:, 0],
        lambda x: keras.activations.sigmoid(1000 * one(x)),
    ],
    ids=["logit", "flat logit", "sigmoid", "flat sigmoid", "confident Keras sigmoid"],
)
def test_one_output_is_pushed_away_from_the_label(attack, model_fn):
    assert 0 < SIDES.sum() < len(SIDES)
    for y in (SIDES, None):
        np.testing.assert_allclose(attack(model_fn, y), WORST, atol=1e-6)


def test_one_logit_that_looks_like_a_probability_is_still_a_logit(attack):
    image = IMAGES[SIDES == 1][:1]
    attacked = attack(lambda x: one(x) - one(image) + 0.3, x=image)
    np.testing.assert_allclose(attacked, WORST[SIDES == 1][:1], atol=1e-6)


@pytest.mark.parametrize(
    ("scale", "form"),
    [
        (15, tf.nn.softmax),
        (1000, keras.activations.softmax),
        (15, tf.nn.log_softmax),
        (1, lambda z: {"logits": z, "features": 2 * z}),
        (1, lambda z: Outputs(-z, z)),
        (1, lambda z: (tf.nn.softmax(z),)),
        (1, lambda z: tf.cast(z, tf.float64)[:, None, None]),
    ],
    ids=["softmax", "confident Keras softmax", "log", "dict", "named tuple", "tuple", "float64 with spare axes"],
)
def test_outputs_are_attacked_as_their_logits_are(attack, scale, form):
    def logits(x):
        return scale * three(x)

    expected = fast_gradient_method(logits, IMAGES, EPSILON, y=LABELS)
    np.testing.assert_array_equal(fast_gradient_method(lambda x: form(logits(x)), IMAGES, EPSILON, y=LABELS), expected)
    assert (np.argmax(three(attack(lambda x: form(logits(x)), LABELS)), 1) != LABELS).all()


def test_a_keras_model_with_a_confident_softmax_is_attacked(attack):
    layers = [keras.Input((5, 5, 3)), keras.layers.Flatten(), keras.layers.Dense(3, "softmax")]
    model = keras.Sequential(layers)
    model.set_weights([1000 * WEIGHTS, -500 * WEIGHTS.sum(0)])
    assert (np.argmax(model(attack(model, LABELS)), 1) != LABELS).all()


@pytest.mark.parametrize(
    ("model_fn", "words"),
    [
        (lambda x: tf.nn.softmax(1000 * three(x)), "return the logits"),
        (lambda x: tf.math.log(tf.nn.softmax(1000 * three(x))), "return the logits"),
        (lambda x: tf.sigmoid(1000 * one(x)), "return the logits"),
        (lambda x: (three(x), three(x)), "returns 2 tensors"),
        (lambda x: tf.argmax(three(x), 1), "returns int64"),
        (lambda x: x, r"expected \[images, classes\]"),
        (lambda x: tf.stop_gradient(three(x)), "no gradient in x"),
    ],
)
def test_outputs_that_cannot_be_attacked_are_refused(attack, model_fn, words):
    with refused(words):
        attack(model_fn)


def test_saturation_on_the_wrong_side_is_no_fault(attack):
    attacked = attack(lambda x: tf.sigmoid(1e5 * one(x)), 1 - SIDES)
    np.testing.assert_array_equal(attacked, IMAGES)


def test_a_loss_function_gets_the_outputs_as_they_are(attack):
    def loss_fn(labels, logits):
        return -tf.reduce_sum(labels * tf.math.log(logits), 1)

    y = np.eye(3, dtype=np.float32)[LABELS]
    attacked = attack(lambda x: tf.nn.softmax(three(x)), y, loss_fn=loss_fn)
    np.testing.assert_allclose(attacked, attack(three, LABELS), atol=1e-6)
    with refused("return the logits"):
        attack(lambda x: tf.nn.softmax(1000 * three(x)), y, loss_fn=loss_fn)


@pytest.mark.parametrize(
    "y",
    [SIDES[:, None], SIDES.astype(float), SIDES.astype(bool), SIDES.tolist(), np.eye(2)[SIDES] * 0.8 + 0.1],
    ids=["column", "floats", "booleans", "list", "smoothed one-hot"],
)
def test_labels_in_any_form_give_the_same_images(attack, y):
    np.testing.assert_allclose(attack(lambda x: tf.concat([0 * one(x), one(x)], 1), y), WORST, atol=1e-6)


def test_too_few_labels_are_named_where_the_batch_size_is_traced_too():
    with refused("y has shape"):
        tf.function(lambda x, y: fast_gradient_method(three, x, EPSILON, y=y))(IMAGES, LABELS[:4])


def test_one_target_serves_all_images(attack):
    np.testing.assert_array_equal(attack(three, 2, targeted=True), attack(three, np.eye(3)[[2] * 6], targeted=True))


@pytest.mark.parametrize(
    ("y", "words"),
    [
        ([0, 1, 2, 3, 0, 1], "run from 0"),
        ([-1, 1, -1, 1, -1, 1], "run from 0"),
        ([0.5] * 6, "whole numbers"),
        ([0, 1, 2], "y has shape"),
        (np.eye(4)[LABELS], "y has shape"),
        (np.ones((6, 3)), "add up to 1"),
        (["cat"] * 6, "expected class numbers"),
    ],
)
def test_labels_that_fit_no_class_are_refused(attack, y, words):
    with refused(words):
        attack(three, y)


@pytest.mark.parametrize("shape", [(6, 3, 5, 5), (6, 5, 15), (6, 75), (6, 5, 1, 5, 3)])
def test_each_image_has_its_own_l2_radius_in_any_layout(attack, shape):
    attacked = attack(three, LABELS, IMAGES.reshape(shape), norm=2)
    assert attacked.shape == shape
    np.testing.assert_allclose(np.linalg.norm(attacked.reshape(6, -1) - IMAGES.reshape(6, -1), axis=1), EPSILON, 1e-4)


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (np.uint8(255 * IMAGES), "divide by 255"),
        (IMAGES[0], "no batch axis"),
        (IMAGES.transpose(0, 3, 1, 2), "batch and channel axes"),
    ],
)
def test_images_that_the_model_cannot_take_are_refused(attack, x, words):
    with refused(words):
        attack(lambda images: three(images * tf.ones([3])), x=x)
