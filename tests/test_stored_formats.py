"""What an earlier release wrote still opens. Never regenerate these files: add a folder for each new format."""

from pathlib import Path

import numpy as np
import pytest
from small import random_episode

from tfadvmeta import api
from tfadvmeta.evaluation.result import read_result

STORED = Path(__file__).parent / "stored" / "format1"


@pytest.mark.parametrize(("folder", "learner"), [("dn4", "dn4"), ("metasgd", "metasgd"), ("dn4_export", "dn4")])
def test_a_model_gives_the_logits_it_gave_then(folder, learner):
    model, episode = api.load(STORED / folder), random_episode()
    logits = model.logits(model.adapt(*episode[:2], 3), episode.query_images)
    np.testing.assert_allclose(logits, np.loadtxt(STORED / f"{learner}_logits.txt"), atol=1e-3)


def test_a_result_is_read_and_compared():
    assert read_result(STORED / "result.json")["episodes"] == 2
    assert "dn4" in api.compare(STORED / "result.json")


def test_an_export_with_baked_classes_answers_as_its_run_does():
    support = {name: np.random.default_rng(index).random((index + 1, 16, 16, 3)) for index, name in enumerate("abc")}
    asked = [support["b"], random_episode().query_images]
    stored = api.predictor(STORED.with_name("format2") / "dn4_baked").predict(asked)
    for then, now in zip(stored, api.predictor(STORED / "dn4", support).predict(asked), strict=True):
        assert (then.label, then.in_support) == (now.label, now.in_support)
        assert then.scores == pytest.approx(now.scores, abs=1e-4)
