import math

import numpy as np
import pytest
import tensorflow as tf

from tfadvmeta.attacks.balls import Ball
from tfadvmeta.attacks.pgd import mdat_steps
from tfadvmeta.attacks.standalone import fast_gradient_method, projected_gradient_descent
from tfadvmeta.errors import UserError

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.choice(np.float32([0, 0.5, 1, 0.3]), (6, 4, 4, 3))
LABELS = np.int32([0, 1, 2, 0, 1, 2])
FIRST, SECOND = (RANDOM.normal(0, 0.3, shape).astype(np.float32) for shape in [(48, 16), (16, 3)])


def network(images):
    return tf.tanh(tf.reshape(images - 0.5, [-1, 48]) @ FIRST) @ SECOND


@pytest.mark.parametrize(("norm", "eps"), [(np.inf, 0.03), (2, 0.3)])
@pytest.mark.parametrize("options", [{"y": LABELS}, {}, {"y": LABELS, "targeted": True}])
def test_fgsm_and_pgd_agree_with_cleverhans(norm, eps, options):
    fgsm = pytest.importorskip("cleverhans.tf2.attacks.fast_gradient_method").fast_gradient_method
    pgd = pytest.importorskip("cleverhans.tf2.attacks.projected_gradient_descent").projected_gradient_descent
    # In L2, CleverHans clips before it projects and we after, which only matters at the ends of the range.
    x = tf.constant(IMAGES if norm == np.inf else 0.3 + 0.4 * IMAGES)
    options = options | {"clip_min": 0.0, "clip_max": 1.0}
    np.testing.assert_allclose(
        fast_gradient_method(network, x, eps, norm, **options), fgsm(network, x, eps, norm, **options), atol=1e-6
    )
    arguments = (network, x, eps, eps / 4, 7, norm)
    np.testing.assert_allclose(projected_gradient_descent(*arguments, **options), pgd(*arguments, **options), atol=1e-5)


def test_a_step_larger_than_epsilon_stays_within_epsilon():
    attacked = projected_gradient_descent(network, IMAGES, 0.003, 1 / 255, 2, y=LABELS)
    assert np.abs(attacked - IMAGES).max() == pytest.approx(0.003, abs=1e-6)


def test_normalisation_inside_the_model_does_not_change_the_radius():
    attacked = fast_gradient_method(lambda images: network((images - 0.5) / 0.25), IMAGES, 8 / 255, y=LABELS)
    assert np.abs(attacked - IMAGES).max() == pytest.approx(8 / 255, abs=1e-6)


@pytest.mark.parametrize(
    ("images", "eps", "complaint"), [(IMAGES * 255, 0.03, "pixels"), (IMAGES - 2, 0.03, "pixels"), (IMAGES, 8, "8/255")]
)
def test_another_pixel_scale_is_refused(images, eps, complaint):
    with pytest.raises(UserError, match=complaint):
        fast_gradient_method(network, images, eps)


def test_pgd_moves_at_a_margin_of_200():
    def confident(images):
        lead = 20_000 * (tf.reduce_mean(images, (1, 2, 3)) - 0.49)
        return tf.stack([lead, 0 * lead], 1)

    images = np.full((1, 4, 4, 3), 0.5, np.float32)
    assert float(confident(images)[0, 0]) == pytest.approx(200, abs=0.1)
    assert confident(projected_gradient_descent(confident, images, 0.02, 0.005, 5))[0, 0] < 0


@pytest.mark.parametrize("norm", [math.inf, 2])
def test_a_constant_model_leaves_images_as_they_are(norm):
    attacked = projected_gradient_descent(lambda images: 0 * network(images), IMAGES, 0.1, 0.05, 3, norm)
    np.testing.assert_array_equal(attacked, IMAGES)


def test_pgd_runs_under_tf_function():
    def attack(images):
        return projected_gradient_descent(network, images, 0.03, 0.01, 3, y=LABELS, rand_init=True)

    compiled = tf.function(attack, input_signature=[tf.TensorSpec([None, 4, 4, 3])])
    np.testing.assert_allclose(compiled(IMAGES), attack(IMAGES), atol=1e-6)


@pytest.mark.parametrize("dtype", [tf.float32, tf.float64])
@pytest.mark.parametrize(("start", "deviation"), [("uniform", 0.03 / math.sqrt(3)), ("normal", 0.001)])
def test_a_seed_gives_the_same_start_with_and_without_xla(start, deviation, dtype):
    def draw(seed):
        return Ball(0.03).start(tf.fill([4, 16, 16, 3], tf.constant(0.5, dtype)), seed, start)

    plain = draw(tf.constant([3, 4]))
    np.testing.assert_allclose(tf.function(draw, jit_compile=True)(tf.constant([3, 4])), plain, atol=1e-6)
    assert np.std(plain) == pytest.approx(deviation, rel=0.05)
    assert np.mean(plain) == pytest.approx(0.5, abs=deviation / 10)


def test_mdat_steps():
    assert [mdat_steps(epsilon) for epsilon in (0.003, 0.007, 0.01, 8 / 255, 32 / 255)] == [1, 3, 4, 10, 36]
