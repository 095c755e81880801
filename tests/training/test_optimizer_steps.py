import numpy as np
import pytest
import tensorflow as tf
from small import SMALL, random_episode

from tfadvmeta.errors import UserError
from tfadvmeta.learners.build import build_learner
from tfadvmeta.objectives.base import Loss
from tfadvmeta.objectives.episodic import EpisodicObjective
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.schedule import rate_factor
from tfadvmeta.training.step import Stepper

SEED = np.array([0, 0], np.int64)


class Slope:
    """A batch is a number: the loss's gradient, and the new value of a statistic."""

    def __init__(self, **settings):
        self.weight, self.updated_variables = tf.Variable(1.0), [tf.Variable(0.0, trainable=False)]
        self.variables = {}
        self.stepper = Stepper(self, [self.weight], TrainConfig(optimizer="sgd", **settings))

    def __call__(self, batch, seed):
        return Loss({"only": batch * self.weight}, [batch], {})

    def step(self, slopes, rate):
        self.stepper([(tf.constant(slope, tf.float32), SEED) for slope in slopes], rate)
        return self.weight.numpy()


def test_weight_decay_is_l2():
    toy = Slope(weight_decay=0.1, momentum=0.9)
    toy.step([0], 0.1)
    assert toy.step([0], 0.1) == pytest.approx(0.9711)


@pytest.mark.parametrize(("clip_norm", "expected"), [(0, 0.0), (0.5, 0.5)])
def test_tasks_are_averaged_and_then_clipped(clip_norm, expected):
    toy = Slope(momentum=0, clip_norm=clip_norm)
    assert toy.step([3, -1], 1.0) == pytest.approx(expected)
    assert toy.updated_variables[0].numpy() == 1


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_changes_nothing(bad):
    toy = Slope()
    with pytest.raises(FloatingPointError):
        toy.step([1, bad], 0.1)
    assert toy.updated_variables[0].numpy() == 0
    assert toy.step([1], 0.1) == pytest.approx(0.9)


def test_schedules():
    halving = TrainConfig(schedule="0.25:0.5, 0.5:0.25").schedule
    assert [rate_factor(halving, done) for done in (0, 0.249, 0.25, 0.9)] == [1, 1, 0.5, 0.25]
    assert [rate_factor(["cosine"], done) for done in (0, 0.5, 1)] == pytest.approx([1, 0.5, 0])
    with pytest.raises(UserError, match="--schedule=1000:0.5: expected"):
        TrainConfig(schedule="1000:0.5")


def test_xla_gives_the_same_step_and_neither_retraces():
    scalars = []
    for xla in (False, True):
        config = TrainConfig(**SMALL, attack="pgd", epsilon_spread=0.5, xla=xla)
        learner = build_learner(config)
        objective = EpisodicObjective(learner, config)
        stepper = Stepper(objective, learner.trainable_variables, config)
        tasks = [objective.task(random_episode(n), np.random.default_rng(n)) for n in range(6)]
        scalars.append(stepper([(task, SEED + n) for n, task in enumerate(tasks)], 0.001))
        assert len({task.attack_steps for task in tasks}) > 1
        assert stepper.differentiate.experimental_get_tracing_count() == 1
    assert scalars[1] == pytest.approx(scalars[0], rel=0.02)
