import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from evaluation.toys import EPSILON, Changed, Linear, exactly_robust, toy_sampler, toy_task

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.evaluation.config import EvaluateConfig
from tfadvmeta.evaluation.evaluator import Evaluator
from tfadvmeta.evaluation.robustness import stages
from tfadvmeta.evaluation.robustness.inspection import inspect
from tfadvmeta.evaluation.robustness.progress import AttackProgress, attack_queries
from tfadvmeta.evaluation.robustness.suites import make_plan
from tfadvmeta.evaluation.test_sets.kinds import EpisodeTestSet

L2_EPSILON = 0.22


def attack(task, epsilon=EPSILON, **settings):
    config = EvaluateConfig(
        **{"ways": task.target_model.ways, "norm": task.target_model.norm, "square_queries": 100} | settings
    )
    return attack_queries(task, epsilon, make_plan(config).stages)


@pytest.fixture(scope="module")
def linear():
    return toy_task(Linear(), queries=15)


@pytest.mark.parametrize("ways", [2, 3, 4, 5])
def test_worst_and_autoattack_reach_a_linear_models_exact_robust_accuracy(ways):
    task = toy_task(Linear(), ways, queries=15)
    exact = exactly_robust(task.episode, EPSILON)
    assert 0 < exact.sum() < task.correct.sum()
    for name in ("worst", "autoattack"):
        np.testing.assert_array_equal(attack(task, attack=name).survived, exact)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_scale_of_the_logits_hides_nothing(scale):
    task = toy_task(Linear(scale), queries=15)
    np.testing.assert_array_equal(attack(task).survived, exactly_robust(task.episode, EPSILON))


def test_l2_reaches_the_exact_robust_accuracy():
    task = toy_task(Linear(), queries=15, norm="l2")
    exact = exactly_robust(task.episode, L2_EPSILON, "l2")
    assert 0 < exact.sum() < task.correct.sum()
    for name in ("worst", "autoattack"):
        np.testing.assert_array_equal(attack(task, L2_EPSILON, attack=name).survived, exact)


@pytest.mark.parametrize(
    ("name", "share"),
    [("fgsm", 0.7), ("pgd", 0.7), ("apgd-ce", 0.7), ("margin", 1), ("apgd-t", 0.9), ("fab-t", 0.95), ("square", 0.8)],
)
def test_each_attack_alone_breaks_most_of_what_can_be_broken_and_no_more(linear, name, share):
    exact = exactly_robust(linear.episode, EPSILON)
    survived = attack(linear, attack=name, square_queries=2000).survived
    assert survived[exact].all()
    assert (~survived[linear.correct & ~exact]).mean() >= share


@pytest.mark.parametrize(("name", "norm", "steps"), [("mim", "linf", 10), ("spsa", "linf", 25), ("cw", "l2", 30)])
def test_cleverhans_attacks_break_a_query_that_can_be_broken(name, norm, steps):
    pytest.importorskip("cleverhans")
    task = toy_task(Linear(), norm=norm)
    epsilon = EPSILON if norm == "linf" else L2_EPSILON
    easy = np.flatnonzero(task.correct & ~exactly_robust(task.episode, epsilon / 2, norm))[0]
    safe = np.flatnonzero(exactly_robust(task.episode, epsilon, norm))[0]
    progress = AttackProgress(task, epsilon, np.isin(np.arange(len(task.labels)), [easy, safe]))
    stages.cleverhans_stage(name, steps).run(progress)
    assert np.flatnonzero(progress.survived).tolist() == [safe]


@pytest.mark.parametrize(
    ("ways", "norm", "ran", "skipped"),
    [
        (2, "linf", ["apgd-ce", "fab-t", "square"], ["apgd-t"]),
        (3, "linf", ["apgd-ce", "apgd-dlr", "fab-t", "square"], ["apgd-t"]),
        (4, "linf", ["apgd-ce", "apgd-t", "fab-t", "square"], []),
        (5, "l2", ["apgd-ce", "apgd-t"], ["fab-t", "square"]),
    ],
)
def test_autoattack_names_what_it_skips(ways, norm, ran, skipped):
    plan = make_plan(EvaluateConfig(attack="autoattack", ways=ways, norm=norm))
    assert ([stage.name for stage in plan.stages], [entry["name"] for entry in plan.skipped]) == (ran, skipped)


def test_the_targets_are_the_wrong_classes_nearest_first(linear):
    rivals = stages.ranked_rivals(linear)
    assert rivals.shape == (4, 75) and (rivals != linear.labels).all()
    assert (np.diff(np.take_along_axis(linear.clean_logits, rivals.T, 1)) <= 0).all()


def test_each_figure_of_worst_is_that_attacks_own(linear):
    outcome = attack(linear, attack_steps=3)
    np.testing.assert_array_equal(outcome.by_attack["pgd"], attack(linear, attack="pgd", attack_steps=3).survived)
    assert outcome.by_attack["pgd"].sum() > outcome.by_attack["apgd-ce"].sum() >= outcome.survived.sum()


def test_searches_that_had_not_settled_get_more_steps():
    task = toy_task(Linear(), ways=2, queries=15)
    outcome = attack_queries(task, EPSILON, [stages.apgd_ce_stage(steps=0), stages.extended_stage()])
    assert outcome.by_attack["apgd-ce"].sum() > outcome.survived.sum()
    np.testing.assert_array_equal(outcome.survived, exactly_robust(task.episode, EPSILON))


def test_epsilon_zero_gives_the_clean_images_and_score(linear):
    outcome = attack(linear, 0.0)
    np.testing.assert_array_equal(outcome.survived, linear.correct)
    np.testing.assert_array_equal(outcome.images, linear.images)


def test_the_evaluator_refuses_an_image_outside_the_ball(linear):
    with pytest.raises(RuntimeError, match="outside the ball"):
        AttackProgress(linear, EPSILON).offer(np.arange(2), np.clip(linear.images[:2] + 1.01 * EPSILON, 0, 1))


def test_nan_logits_under_attack_are_wrong():
    clean = toy_sampler()[0].query_images

    def nan_unless_clean(images):
        known = tf.reduce_any(tf.reduce_all(images[:, None] == clean, (2, 3, 4)), 1)
        return images * tf.where(known, 1.0, np.nan)[:, None, None, None]

    task = toy_task(Changed(before=nan_unless_clean))
    assert (task.correct & (task.labels == 0)).any()
    assert not attack(task, 1e-4, attack="pgd").survived.any()


def test_a_constant_model_gives_finite_images():
    task = toy_task(Linear(0.0))
    outcome = attack(task, attack="autoattack")
    assert np.isfinite(outcome.images).all() and outcome.survived.mean() == pytest.approx(0.2)


def test_small_batches_give_the_same_verdicts(linear, monkeypatch):
    whole = attack(linear).survived
    monkeypatch.setattr(linear.target_model, "batch_size", 7)
    np.testing.assert_array_equal(attack(linear).survived, whole)


def test_200_attacked_episodes_trace_nothing_new():
    traces = []
    model = Changed(after=lambda logits: traces.append(1) or logits)
    sampler = toy_sampler()
    test_set = EpisodeTestSet(sampler.image_set, sampler.shape, sampler.seed, 200)
    inspected = inspect(model, ModelInfo(), test_set[0], "linf")
    evaluator = Evaluator(*inspected, ModelInfo(), test_set, EvaluateConfig(attack="pgd", epsilon=(0.01, 0.03)))
    evaluator.run_together([0])
    warm, functions = len(traces), len(_registered_functions())
    assert sum(sum(evaluator.run_together([number])[0]["survived"][1]) for number in range(200)) > 0
    assert len(traces) == warm and len(_registered_functions()) <= functions


def _registered_functions():
    from tensorflow.python.eager import context

    return context.context().list_function_names()


@pytest.mark.slow
def test_no_right_answer_and_no_image_do_not_abort_onednn():
    script = """
import tensorflow as tf
from evaluation.toys import Changed, toy_task
from evaluation.test_attack_strength import attack
def pooled(images):
    return images + 1e-3 * tf.nn.max_pool2d(tf.nn.conv2d(images, tf.ones([1, 1, 3, 3]), 1, "SAME"), 2, 1, "SAME")
task = toy_task(Changed(before=pooled))
assert task.correct.any() and not attack(task, 0.5, attack="autoattack").survived.any()
task.correct[:] = False
assert not attack(task).survived.any()
assert task.logits(task.images[:0]).shape == (0, 5)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TF_ENABLE_ONEDNN_OPTS": "1"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
