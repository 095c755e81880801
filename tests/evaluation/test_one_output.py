"""A two-class model with a single output gets the figures of the same model with two logits."""

import pytest
import tensorflow as tf
from evaluation.toys import Changed, Linear

from tfadvmeta.errors import UserError

SETTINGS = {"ways": 2, "attack": "pgd", "epsilon": 0.04, "checks": False}


def lead(logits):
    return (logits[:, 1:2] - logits[:, :1]) / 20


@pytest.mark.parametrize("form", [lambda z: 5 * lead(z), lambda z: tf.sigmoid(lead(z))[:, 0]], ids=["logit", "sigmoid"])
def test_one_output_scores_class_1(evaluate, form):
    expected, found = (evaluate(model, **SETTINGS) for model in (Linear(), Changed(after=form)))
    assert 0 < expected["robust"][0]["accuracy"] < expected["clean"]["accuracy"]
    assert (found["clean"], found["robust"]) == (expected["clean"], expected["robust"])


def test_one_output_for_more_classes_is_refused(evaluate):
    with pytest.raises(UserError, match=r"returned shape \(12, 1\)"):
        evaluate(Changed(after=lead))
