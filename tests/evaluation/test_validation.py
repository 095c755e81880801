import numpy as np
import pytest
import tensorflow as tf
from evaluation.toys import EPSILON, Linear, exactly_robust, toy_sampler, validate

from tfadvmeta.training.validation import Validator


class Counting(Linear):
    traces = 0

    def logits(self, state, images):
        self.traces += 1
        return super().logits(state, images)


def test_validation_finds_the_exact_accuracies_of_a_linear_model():
    sampler = toy_sampler()
    validation = validate(Validator(Linear(), sampler, EPSILON), 4, 4)
    clean, robust = (np.mean([exactly_robust(sampler[n], epsilon) for n in range(4)]) for epsilon in (0, EPSILON))
    assert 0.1 < robust < clean - 0.1
    assert validation.clean == pytest.approx(clean)
    assert validation.robust == pytest.approx(robust, abs=0.02)
    assert np.abs(validation.examples[1] - validation.examples[0]).max() == pytest.approx(EPSILON, abs=1e-6)


def test_robust_is_scaled_to_the_clean_accuracy_of_all_episodes():
    validation = validate(Validator(Linear(), toy_sampler(), 0.0), 5, 1)
    assert validation.robust == validation.clean < 1


def test_validation_traces_once_and_reads_live_variables():
    model = Counting(tf.Variable(1.0))
    validator = Validator(model, toy_sampler(), EPSILON)
    assert validate(validator, 2, 1).clean > 0.7
    traces = model.traces
    model.scale.assign(-1.0)
    assert validate(validator, 20, 20)[:3:2] == (pytest.approx(0, abs=0.01), 0)
    assert model.traces == traces
