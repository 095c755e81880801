"""Each check, on a model built to have its fault."""

import numpy as np
import pytest
import tensorflow as tf
from evaluation.toys import EPSILON, Changed, Jagged, Linear

from tfadvmeta.evaluation.result import with_upper_bound
from tfadvmeta.evaluation.robustness import checks, stages


def codes(result):
    return {warning["code"] for warning in result["warnings"]}


def robust(result):
    """What the attacks left, whether or not it is established."""
    return with_upper_bound(result["robust"][0])["accuracy"]


@pytest.fixture(scope="module")
def sound(toy_folder):
    from tfadvmeta import api

    return api.evaluate(Linear(), dataset=toy_folder, image_size=8, episodes=2, queries=12, epsilon=EPSILON)


def test_no_check_fires_on_a_sound_model(sound):
    assert sound["warnings"] == []
    assert len(sound["datasets"][0]["checks"]) == 13
    assert 0.1 < robust(sound) < sound["clean"]["accuracy"] - 0.2


def test_rounded_pixels_have_no_slope_so_square_is_added(evaluate, sound):
    def rounded(images):
        return tf.stop_gradient(tf.round(images * 255) / 255) + 0 * images

    result = evaluate(Changed(before=rounded), square_queries=2500)
    misled = {"black_box_stronger", "large_epsilon_survivors", "gradient_masking", "adaptive_stronger"}
    assert codes(result) == {"zero_gradients", *misled}
    assert result["robust"][0]["by_attack"]["apgd-ce"] > robust(sound) + 0.2
    assert robust(result) == pytest.approx(robust(sound), abs=0.08)


def test_rippled_gradients_are_caught_even_when_only_pgd_is_asked_for(evaluate):
    assert {"large_epsilon_survivors", "black_box_stronger"} <= codes(evaluate(Jagged(1e-3), attack="pgd"))


@pytest.mark.parametrize("attack", ["worst", "fgsm"])
def test_ripples_that_stall_ordinary_attacks_are_gradient_masking(evaluate, attack):
    assert "gradient_masking" in codes(evaluate(Jagged(1.3e-5), attack=attack, epsilon=0.03, episodes=1))


def test_a_short_black_box_attack_on_a_model_with_gradients_is_called_weak(evaluate):
    assert codes(evaluate(Linear(), attack="square", square_queries=5)) == {"weak_attack"}


def test_nan_gradients(evaluate):
    result = evaluate(Changed(before=lambda images: images + tf.sqrt(0 * images)), square_queries=100, checks=False)
    assert "nan_gradients" in codes(result) and "square" in result["robust"][0]["by_attack"]


def test_pgd_whose_step_is_too_coarse_for_the_model(evaluate):
    def inverting(images):
        # The contrast inverts halfway between two grey levels, where only a half step lands.
        return 0.5 + (images - 0.5) * tf.stop_gradient(tf.cos(2 * np.pi * 255 * images))

    result = evaluate(Changed(before=inverting), attack="pgd", protocol="mdat", epsilon=1 / 255, attack_steps=2)
    assert "step_size_sensitive" in codes(result)


def test_random_outputs(evaluate):
    noisy = Changed(after=lambda logits: logits + tf.random.normal(tf.shape(logits), stddev=0.05))
    assert codes(evaluate(noisy, attack="fgsm", checks=False)) == {"random_outputs"}


def test_probabilities_are_attacked_through_their_logarithm(evaluate, sound):
    result = evaluate(Changed(after=lambda logits: tf.nn.softmax(logits)), checks=False)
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
    assert sizes == {2, 12, 60}  # the inspection's two, and whole episodes


@pytest.mark.parametrize("after", [lambda logits: 0 * logits, lambda logits: tf.roll(logits, 1, 1)])
def test_collapsed(evaluate, after):
    assert codes(evaluate(Changed(after=after), attack="none")) == {"collapsed"}


def test_nan_logits_count_as_wrong(evaluate):
    result = evaluate(Changed(after=lambda logits: logits * np.nan), attack="pgd")
    assert "nan_outputs" in codes(result) and result["clean"]["accuracy"] == robust(result) == 0


def showing(share):
    """A model whose gradient covers a random share of the pixels, so that attacks converge slowly."""
    tf.random.set_seed(0)

    def thinned(images):
        shown, held = tf.cast(tf.random.uniform(tf.shape(images)) < share, tf.float32), tf.stop_gradient(images)
        return held + shown / share * (images - held)

    return Changed(before=thinned)


@pytest.fixture
def unchecked_gradient(monkeypatch):
    """Lets a thinned gradient pass, so that the usual attacks meet it alone."""
    monkeypatch.setattr(checks, "finite_difference_check", lambda _: checks.Check("wrong_gradient", True, "", ""))


def test_one_discouraging_slope_does_not_end_a_search(evaluate, sound, unchecked_gradient):
    assert robust(evaluate(showing(0.05), checks=False)) == pytest.approx(robust(sound), abs=0.02)


def test_an_attack_that_is_still_gaining_at_its_limit_is_reported(evaluate, monkeypatch, unchecked_gradient):
    monkeypatch.setattr(stages, "EXTRA_ROUNDS", (100,))
    assert "not_converged" in codes(evaluate(showing(0.02), checks=False, epsilon=0.04, square_queries=1))


@pytest.mark.parametrize(
    ("weak", "strong", "queries", "alarming"),
    [(550, 75, 1000, True), (460, 357, 1000, False), (150, 40, 1000, True), (90, 0, 1000, False), (2, 0, 10, False)],
)
def test_which_gaps_are_alarming(weak, strong, queries, alarming):
    assert checks.is_alarming(weak, strong, queries) == alarming
