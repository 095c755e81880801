import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from tfadvmeta.attacks import scores
from tfadvmeta.attacks.apgd import apgd, checkpoint_windows
from tfadvmeta.attacks.balls import Ball
from tfadvmeta.attacks.fab import smallest_move
from tfadvmeta.attacks.search import Budget, Scored, Scorer, fixed_steps
from tfadvmeta.attacks.square import square, square_side

CLEAN = tf.constant(np.random.default_rng(0).choice(np.float32([0, 0.5, 1]), (3, 4, 4, 3)))
GREY = tf.fill([3, 4, 4, 3], 0.5)


def budget(steps, step_size, patience=10**6):
    return Budget(*map(tf.constant, (steps, step_size, [1, 2], patience, 0)))


def spy(margin):
    """A scorer of `margin(images, rows)`, and the list of what it was shown."""
    shown = []

    def read(images, rows):
        shown.append((images.numpy(), rows.numpy().tolist()))
        with tf.GradientTape() as tape:
            tape.watch(images)
            value = margin(images, rows)
        return Scored(value, value, value > 0, tape.gradient(value, images))

    return Scorer(read, read), shown


def brightness_over(thresholds):
    return lambda images, rows: tf.reduce_mean(images, (1, 2, 3)) - tf.gather(thresholds, rows)


@pytest.mark.parametrize(
    ("search", "ball"),
    [(search, Ball(8 / 255)) for search in (fixed_steps, apgd, square)]
    + [(search, Ball(0.3, "l2")) for search in (fixed_steps, apgd)],
)
def test_every_model_input_obeys_both_bounds(search, ball):
    scorer, shown = spy(lambda images, _: tf.reduce_sum(tf.sin(50 * images), (1, 2, 3)) - 100)
    search(scorer, CLEAN, ball.start(CLEAN, tf.constant([0, 0]), "uniform"), ball, budget(12, 2 * ball.epsilon))
    inputs = np.stack([images for images, _ in shown])
    assert len(inputs) == 13 and inputs.min() >= 0 and inputs.max() <= 1
    order = np.inf if ball.norm == "linf" else 2
    lengths = np.linalg.norm((inputs - CLEAN.numpy()).reshape(13, 3, -1), order, axis=-1)
    assert 0.7 * ball.epsilon < lengths.max() <= ball.epsilon + 1e-6


def test_a_broken_image_leaves_the_batch_and_the_loop_ends_with_the_last():
    scorer, shown = spy(brightness_over([0.515, 0.505, 0.525]))
    found = fixed_steps(scorer, GREY, GREY, Ball(0.1), budget(20, 0.01))
    assert [rows for _, rows in shown] == [[0, 1, 2], [0, 1, 2], [0, 2], [2]]
    np.testing.assert_allclose(found.images[:, 0, 0, 0], [0.52, 0.51, 0.53], atol=1e-6)


def test_the_worst_iterate_is_kept_and_not_the_last():
    scorer, shown = spy(lambda images, _: -tf.abs(tf.reduce_mean(images, (1, 2, 3)) - 0.511))
    found = fixed_steps(scorer, GREY, GREY, Ball(0.1), budget(2, 0.01))
    assert (shown[-1][0].max(), np.max(found.images)) == pytest.approx((0.52, 0.51))


def test_apgd_has_the_published_checkpoints():
    assert np.cumsum(checkpoint_windows(tf.constant(100)))[:8].tolist() == [22, 41, 57, 70, 80, 87, 93, 99]


def test_apgd_finds_a_narrow_peak_that_fixed_steps_jump_over():
    scorer, _ = spy(lambda images, _: 1e-3 - tf.abs(tf.reduce_mean(images, (1, 2, 3)) - 0.5371))
    assert np.all(apgd(scorer, GREY, GREY, Ball(0.1), budget(100, 0.2)).margin > 0)
    assert np.all(fixed_steps(scorer, GREY, GREY, Ball(0.1), budget(100, 0.01)).margin < 0)


def test_apgd_gives_up_only_far_from_the_boundary():
    scorer, shown = spy(brightness_over([0.601, 0.9, 0.59]))
    found = apgd(scorer, GREY, GREY, Ball(0.1), budget(10, 0.2, patience=2))
    assert [rows for _, rows in shown] == [[0, 1, 2], [0, 1, 2], [0, 1], *[[0]] * 8]
    assert (found.margin > 0).numpy().tolist() == [False, False, True]


def test_square_follows_the_published_schedule():
    assert [int(square_side(tf.constant(step), 32, 32)) for step in (0, 10, 11, 51, 4001)] == [29, 29, 20, 14, 3]


@settings(max_examples=20, deadline=None, database=None)
@given(st.integers(0, 10**6), st.floats(-0.95, 0.95))
def test_fabs_projection_is_the_linear_programs(seed, share):
    random = np.random.default_rng(seed)
    image, gradient = random.uniform(-0.2, 1.2, 48).clip(0, 1), random.standard_cauchy(48)
    change = share * min(np.where(gradient * side > 0, 1 - image, image) @ np.abs(gradient) for side in (1, -1))
    limits = np.block([[np.eye(48), -np.ones((48, 1))], [-np.eye(48), -np.ones((48, 1))]])
    bounds = [*zip(-image, 1 - image, strict=True), (0, 1)]
    shortest = linprog([0] * 48 + [1], limits, np.zeros(96), [[*gradient, 0]], [change], bounds).fun
    batch = (tf.constant(part.reshape(1, 4, 4, 3), tf.float32) for part in (image, gradient))
    move = smallest_move(*batch, tf.constant([change], tf.float32)).numpy().ravel()
    assert move @ gradient == pytest.approx(change, abs=1e-4 * np.abs(gradient).sum())
    assert np.abs(move).max() == pytest.approx(shortest, abs=1e-3)


def test_scores_by_hand():
    logits, labels = tf.constant([[5.0, 3, 2, 0]] * 3), tf.constant([0, 0, 0])
    rivals = tf.constant([2, scores.NEAREST_RIVAL, scores.ALL_RIVALS])
    np.testing.assert_allclose(
        scores.rival_log_odds(logits, labels, rivals), [-3, -2, np.log(np.exp([-2, -3, -5]).sum())], rtol=1e-6
    )
    np.testing.assert_allclose(
        tf.nn.softplus(scores.log_odds(logits, labels)), scores.cross_entropy(logits, labels), 1e-5
    )
    assert scores.dlr(logits, labels, rivals).numpy()[0] == pytest.approx(-3 / 4)
    assert scores.dlr(logits[:, :3], labels, rivals).numpy()[0] == pytest.approx(-3 / 3)


def test_nan_logits_are_wrong():
    logits = tf.constant([[np.nan, np.nan], [1, np.nan], [1, 0]])
    assert scores.is_correct(logits, tf.zeros(3, tf.int32)).numpy().tolist() == [False, False, True]
