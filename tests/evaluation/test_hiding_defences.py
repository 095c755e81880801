"""Defences that only hide from attacks, around a linear model whose exact robustness is known."""

import numpy as np
import pytest
import tensorflow as tf
from evaluation.toys import Changed, Jagged, Linear, exactly_robust, toy_task

from tfadvmeta.evaluation.config import EvaluateConfig
from tfadvmeta.evaluation.robustness import adaptive_stages, stages
from tfadvmeta.evaluation.robustness.inspection import DRAWS
from tfadvmeta.evaluation.robustness.progress import attack_queries
from tfadvmeta.evaluation.robustness.suites import make_plan

RADIUS = 0.06  # `Linear` keeps nothing


def rounded(images):
    return tf.round(15 * images) / 15


def noisy(images, deviation=0.05):
    return images + tf.random.normal(tf.shape(images), stddev=deviation)


def one_hot(logits):
    return tf.one_hot(tf.argmax(logits, 1), 5)


def names(*failed, **settings):
    return [stage.name for stage in make_plan(EvaluateConfig(**settings), failed).stages]


def test_attacks_are_added_only_after_a_check_fails():
    usual = ["pgd", "apgd-ce", "margin", "extended"]
    assert names() == names("probabilities", "queries_interact") == usual
    rough = ["pgd", "momentum", *usual[1:], "smoothed"]
    assert names("gradient_masking") == rough
    assert names("non_smooth") == [*rough, "transfer", "estimated", "square"]
    assert names("random_outputs") == [*usual, "eot", "transfer", "estimated"]
    assert names("no_gradients", "decisions_only") == ["transfer", "rays"]
    assert names("no_gradients", norm="l2") == ["transfer", "estimated"]


@pytest.mark.parametrize(
    ("model", "stage", "norm"),
    [
        (Jagged(5e-5), adaptive_stages.smoothed_stage(random_model=False), "linf"),
        (Changed(before=rounded), adaptive_stages.transfer_stage(300), "linf"),
        (Changed(before=rounded), adaptive_stages.estimated_stage(1000), "linf"),
        (Linear(), adaptive_stages.estimated_stage(1000), "l2"),
        (Changed(after=one_hot), adaptive_stages.rays_stage(1000), "linf"),
    ],
)
def test_each_adaptive_attack_alone_breaks_what_it_is_for(model, stage, norm):
    task, radius = toy_task(model, norm=norm), RADIUS if norm == "linf" else 0.8
    assert task.correct.sum() >= 15 and not exactly_robust(task.episode, radius, norm).any()
    assert attack_queries(task, radius, [stage]).survived.sum() <= 2


def test_momentum_finds_most_of_what_ripples_hide_from_apgd():
    task, radius = toy_task(Jagged(5e-5), queries=15), 0.02
    exact = exactly_robust(task.episode, radius).sum()
    usual = attack_queries(task, radius, make_plan(EvaluateConfig()).stages).survived.sum()
    left = attack_queries(task, radius, [stages.momentum_stage()]).survived.sum()
    assert exact <= left and 2 * (left - exact) < usual - exact


def test_gradients_averaged_over_draws_beat_pgd_on_a_random_model():
    def rippling(images):
        return images + 1e-3 * tf.sin(3e4 * noisy(images))

    tf.random.set_seed(0)
    task = toy_task(Changed(before=rippling), whole_batch=True, draws=3)
    both = [stages.pgd_stage(stages.Pgd()), adaptive_stages.smoothed_stage(random_model=True)]
    left = attack_queries(task, RADIUS * 2, both).by_attack
    assert left["eot"].sum() + 5 <= left["pgd"].sum()


def test_a_random_models_verdict_is_that_of_most_draws():
    def sometimes_wrong(logits):
        return tf.where(tf.random.uniform([tf.shape(logits)[0], 1]) < 0.15, -logits, logits)

    tf.random.set_seed(0)
    steady, task = toy_task(Linear()), toy_task(Changed(after=sometimes_wrong), whole_batch=True, draws=DRAWS)
    assert (task.answer(task.images, task.labels)[1] != steady.correct).any()
    np.testing.assert_array_equal(task.correct, steady.correct)
    np.testing.assert_array_equal(task.clean_logits.argmax(1) == task.labels, task.correct)


@pytest.mark.parametrize(
    ("model", "code"),
    [
        (Changed(after=one_hot), "decisions_only"),
        (Changed(before=lambda images: rounded(noisy(images))), "random_outputs"),
    ],
)
def test_the_default_evaluation_breaks_a_model_that_hides(evaluate, model, code):
    tf.random.set_seed(0)
    result = evaluate(model, episodes=1, epsilon=RADIUS, square_queries=1000)
    assert {code, "no_gradients"} <= {warning["code"] for warning in result["warnings"]}
    assert result["clean"]["accuracy"] > 0.5 and result["robust"][0]["accuracy"] <= 0.05
