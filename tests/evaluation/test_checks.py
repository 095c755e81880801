"""Each check, on a model built to have its fault."""

import numpy as np
import pytest
import tensorflow as tf
from evaluation.toys import EPSILON, Changed, Jagged, Linear

from tfadvmeta.evaluation import checks, stages


def codes(result):
    return {warning["code"] for warning in result["warnings"]}


def robust(result):
    return result["robust"][0]["accuracy"]


@pytest.fixture(scope="module")
def sound(toy_folder):
    from tfadvmeta import api

    return api.evaluate(Linear(), dataset=toy_folder, image_size=8, episodes=2, queries=12, epsilon=EPSILON)


def test_no_check_fires_on_a_sound_model(sound):
    assert sound["warnings"] == []
    assert len(sound["datasets"][0]["checks"]) == 12
    assert 0.1 < robust(sound) < sound["clean"]["accuracy"] - 0.2


def test_rounded_pixels_have_no_slope_so_square_is_added(evaluate, sound):
    def rounded(images):
        return tf.stop_gradient(tf.round(images * 255) / 255) + 0 * images

    result = evaluate(Changed(before=rounded), square_queries=1000)
    assert codes(result) == {"zero_gradients", "black_box_stronger", "large_epsilon_survivors", "gradient_masking"}
    assert result["robust"][0]["by_attack"]["apgd-ce"] > robust(sound) + 0.2
    assert robust(result) == pytest.approx(robust(sound), abs=0.08)


def test_rippled_gradients_are_caught_even_when_only_pgd_is_asked_for(evaluate):
    assert {"gradient_masking", "black_box_stronger"} <= codes(evaluate(Jagged(), attack="pgd"))


def test_nan_gradients(evaluate):
    result = evaluate(Changed(before=lambda images: images + tf.sqrt(0 * images)), square_queries=100, checks=False)
    assert "nan_gradients" in codes(result) and "square" in result["robust"][0]["by_attack"]


def test_pgd_whose_step_is_too_coarse_for_the_model(evaluate):
    def narrow_pit(images):
        # Pixels that lie a quarter of the way between two levels carry no signal, which only a half step reaches.
        phase = np.pi * 255 * images
        return 0.5 + (images - 0.5) * tf.stop_gradient(tf.cos(phase) ** 2 - tf.sin(phase) ** 2)

    result = evaluate(Changed(before=narrow_pit), attack="pgd", protocol="mdat", epsilon=1 / 255, attack_steps=2)
    assert "step_size_sensitive" in codes(result)


def test_random_outputs(evaluate):
    noisy = Changed(after=lambda logits: logits + tf.random.normal(tf.shape(logits), stddev=0.05))
    assert codes(evaluate(noisy, attack="fgsm", checks=False)) == {"random_outputs"}


def test_probabilities_are_attacked_through_their_logarithm(evaluate, sound):
    result = evaluate(Changed(after=lambda logits: tf.nn.softmax(20 * logits)), checks=False)
    assert codes(result) == {"probabilities"}
    assert robust(result) == robust(sound)


def test_queries_that_influence_one_another_stay_in_one_batch(evaluate):
    sizes = set()

    def centred(images):
        seen = tf.numpy_function(lambda count: sizes.add(int(count)) or True, [tf.shape(images)[0]], tf.bool)
        with tf.control_dependencies([seen]):
            return images - 0.2 * tf.reduce_mean(images, 0) + 0.1

    result = evaluate(Changed(before=centred), checks=False)
    assert codes(result) == {"queries_interact"} and robust(result) < result["clean"]["accuracy"]
    assert sizes == {1, 12, 60}  # the inspection's two, and whole episodes


@pytest.mark.parametrize("after", [lambda logits: 0 * logits, lambda logits: tf.roll(logits, 1, 1)])
def test_collapsed(evaluate, after):
    assert codes(evaluate(Changed(after=after), attack="none")) == {"collapsed"}


def test_nan_logits_count_as_wrong(evaluate):
    result = evaluate(Changed(after=lambda logits: logits * np.nan), attack="pgd")
    assert "nan_outputs" in codes(result) and result["clean"]["accuracy"] == robust(result) == 0


def test_an_attack_that_is_still_gaining_at_its_limit_is_reported(evaluate, monkeypatch):
    monkeypatch.setattr(stages, "EXTRA_ROUNDS", (10,))
    assert "not_converged" in codes(evaluate(Jagged(), checks=False, episodes=6))


@pytest.mark.parametrize(
    ("gap", "queries", "alarming"), [(2, 10, False), (3, 10, True), (6, 60, False), (7, 60, True), (90, 1000, False)]
)
def test_a_small_sample_needs_a_wider_gap(gap, queries, alarming):
    assert checks.is_alarming(gap, queries) == alarming
