import numpy as np
import pytest
import tensorflow as tf
from small import SMALL, random_episode

from tfadvmeta.errors import UserError
from tfadvmeta.learners.build import build_learner
from tfadvmeta.objectives.base import Loss
from tfadvmeta.objectives.episodic import EpisodicObjective
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.optimizers import build_optimizer
from tfadvmeta.training.schedule import schedule_factor
from tfadvmeta.training.setup.parts import assemble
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


@pytest.mark.parametrize("shape", [(3, 3, 4, 8), (1, 1, 4, 8)])
def test_muon_turns_a_kernel_by_the_rate_along_its_gradients_singular_vectors(shape):
    random = np.random.default_rng(0)
    before, slope = random.normal(size=(2, *shape)).astype(np.float32)
    slope *= np.geomspace(1e-6, 1e-5, 8, dtype=np.float32)
    kernel, bias, optimizer = tf.Variable(before), tf.Variable([1.0]), build_optimizer("muon", 0.5)
    optimizer.learning_rate = 0.01
    optimizer.apply([tf.constant(slope), tf.constant([2.0])], [kernel, bias])

    def across(values):
        """Keeping the norm removes the part of a step that lies along the kernel."""
        return np.ravel(values) - before.ravel() * (values.ravel() @ before.ravel()) / np.sum(before**2)

    left, _, right = np.linalg.svd(slope.reshape(-1, 8), full_matrices=False)
    step = before - kernel.numpy()
    assert cosine(across(step), across(left @ right)) > 0.98 > cosine(across(step), across(slope))
    assert np.linalg.norm(kernel) == pytest.approx(np.linalg.norm(before), rel=1e-5)
    assert np.linalg.norm(step) / np.linalg.norm(before) == pytest.approx(0.01, rel=0.1)
    assert bias.numpy() == pytest.approx(1 - 0.01 * 2 * 1.5)


def test_schedules():
    halving = TrainConfig(schedule="0.25:0.5, 0.5:0.25").schedule
    assert [schedule_factor(halving, done) for done in (0, 0.249, 0.25, 0.9)] == [1, 1, 0.5, 0.25]
    assert [schedule_factor(["cosine"], done) for done in (0, 0.5, 1)] == pytest.approx([1, 0.5, 0])
    with pytest.raises(UserError, match="--schedule=1000:0.5: expected"):
        TrainConfig(schedule="1000:0.5")


def test_the_training_radius_follows_its_schedule_by_whole_steps(data):
    settings = {"epsilon": 0.02, "epsilon_schedule": "0.5:2", "steps": 4, "tasks_per_step": 2, "validate_every": 0}
    parts = assemble(TrainConfig(**SMALL, **settings, dataset=data), None, None)
    tasks = [parts.task(number) for number in range(8)]
    assert [task.epsilon for task in tasks] == [task.step_size for task in tasks]
    assert [task.epsilon for task in tasks] == pytest.approx([0.02] * 4 + [0.04] * 4)
    with pytest.raises(UserError, match="--epsilon_schedule=2: expected"):
        TrainConfig(epsilon_schedule="2")


def test_the_order_of_a_steps_tasks_does_not_round_its_sum():
    weights = [Slope(momentum=0, tasks_per_step=3).step(order, 1.0) for order in ([3e8, 3, -3e8], [3e8, -3e8, 3])]
    assert weights == [0, 0]


def small_step(count, **settings):
    """The scalars of one step, its gradient, and how often the objective was traced."""
    config = TrainConfig(**SMALL, optimizer="sgd", momentum=0, tasks_per_step=count, **settings)
    learner, traces = build_learner(config), []

    class Counted(EpisodicObjective):
        def __call__(self, task, seed):
            traces.append(None)
            return super().__call__(task, seed)

    def weights():
        return np.concatenate([np.ravel(variable) for variable in learner.trainable_variables])

    objective, before = Counted(learner, config), weights()
    tasks = [objective.task(random_episode(n), np.random.default_rng(n)) for n in range(count)]
    assert not config.epsilon_spread or len({task.attack_steps for task in tasks}) > 1
    scalars = Stepper(objective, learner.trainable_variables, config)([(t, SEED + n) for n, t in enumerate(tasks)], 1.0)
    return scalars, before - weights(), len(traces)


def cosine(one, other):
    return one @ other / np.linalg.norm(one) / np.linalg.norm(other)


def test_xla_on_several_tasks_at_once_gives_the_same_step_and_neither_retraces():
    plain, compiled = (
        small_step(6, attack="pgd", epsilon_spread=0.5, xla=xla, tasks_at_once=at_once)
        for xla, at_once in ((False, 1), (True, 2))
    )
    assert compiled[0] == pytest.approx(plain[0], rel=0.02)
    assert cosine(plain[1], compiled[1]) > 0.99
    assert plain[2] == compiled[2] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "half"),
    [
        ({"method": "at", "learner": "prototypes"}, {"precision": "mixed_bfloat16", "xla": True}),
        ({"method": "nt", "learner": "metasgd", "inner_rate": 0.1}, {"precision": "mixed_float16"}),
    ],
)
def test_mixed_precision_follows_the_float32_step(settings, half):
    (scalars, gradient, _), (half_scalars, half_gradient, _) = (
        small_step(1, **settings),
        small_step(1, **settings | half),
    )
    assert half_scalars["loss/total"] == pytest.approx(scalars["loss/total"], rel=0.05)
    assert np.linalg.norm(half_gradient) == pytest.approx(np.linalg.norm(gradient), rel=0.2)
    assert cosine(gradient, half_gradient) > 0.9 and np.abs(gradient - half_gradient).max() > 1e-5


class HalfSlope(Slope):
    def __call__(self, batch, seed):
        rounded = tf.cast(tf.cast(self.weight, tf.float16), tf.float32)
        return Loss({"only": batch * rounded}, [batch], {})


def test_loss_scaling_saves_a_small_gradient_and_repeats_a_step_that_overflows():
    assert HalfSlope(momentum=0).step([2.0**-30], 2.0**29) == 1
    toy = HalfSlope(momentum=0, precision="mixed_float16")
    assert toy.step([2.0**-30], 2.0**29) == 0.5
    assert toy.step([1024], 2.0**-12) == 0.25
    assert toy.stepper.loss_scale == 32  # 64 times 1024 is past float16's largest number
    with pytest.raises(FloatingPointError):
        toy.step([np.nan], 1.0)
