"""A foreign gradient is right, wrong, or an approximation for a model that has no slope."""

import pytest
import tensorflow as tf
from evaluation.toys import Changed, Jagged, Linear, toy_task

from tfadvmeta.evaluation.robustness.finite_differences import finite_difference_check


def differentiated_as(forward, backward):
    def before(images):
        stand_in = backward(images)
        return tf.stop_gradient(forward(images)) + (stand_in - tf.stop_gradient(stand_in))

    return Changed(before=before)


def rounded(images):
    return tf.round(15 * images) / 15


def pooled_flat_image(images):
    return images + tf.nn.max_pool2d(tf.maximum(images, 0.3), 3, 1, "SAME")


@pytest.mark.parametrize(
    "model", [Linear(1e-3), Linear(1e3), Changed(before=tf.square), Changed(before=pooled_flat_image)]
)
def test_a_true_gradient_passes(model):
    assert finite_difference_check(toy_task(model, queries=2)).passed


@pytest.mark.parametrize(
    ("forward", "backward", "words"),
    [
        (tf.identity, tf.negative, "sign is flipped"),
        (rounded, tf.negative, "sign is flipped"),
        (tf.identity, lambda images: images[..., ::-1], "model is smooth"),
        (tf.identity, lambda images: tf.transpose(images, [0, 2, 1, 3]), "model is smooth"),
        (tf.identity, lambda images: images * tf.random.normal(tf.shape(images), seed=0), "model is smooth"),
        (tf.identity, lambda images: images / 255, "model is smooth"),
        (tf.identity, lambda images: images * [1, 0, 0], "model is smooth"),
    ],
)
def test_a_wrong_gradient_is_the_gradients_fault(forward, backward, words):
    check = finite_difference_check(toy_task(differentiated_as(forward, backward), queries=2))
    assert (check.code, check.passed) == ("wrong_gradient", False) and words in check.measured


@pytest.mark.parametrize("model", [differentiated_as(rounded, tf.identity), Jagged(), Jagged(1.3e-5)])
def test_the_gradient_of_a_model_with_steps_or_ripples_is_not_called_wrong(model):
    check = finite_difference_check(toy_task(model, queries=2))
    assert (check.code, check.passed) == ("non_smooth", False)


def test_a_gradient_that_is_right_only_between_jumps_is_not_relied_on():
    class Jumping(Linear):
        def logits(self, state, images):
            cells = tf.reduce_sum(tf.floor(10 * self.embed(state, images)), 1, keepdims=True)
            return super().logits(state, images) + tf.stop_gradient(tf.sin(cells * tf.range(5.0)))

    assert finite_difference_check(toy_task(Jumping(), queries=6)).code == "non_smooth"


def test_no_warning_blames_the_model_for_a_flipped_gradient(evaluate):
    result = evaluate(differentiated_as(tf.identity, tf.negative), episodes=1, square_queries=200)
    assert [warning["code"] for warning in result["warnings"]] == ["wrong_gradient"]
    (robust,) = result["robust"]
    assert robust["doubts"] == ["wrong_gradient"]
    assert robust["upper_bound"]["accuracy"] < robust["by_attack"]["pgd"] - 0.1
