"""What an earlier release wrote still opens. Never regenerate these files: add a folder for each new format."""

from pathlib import Path

import numpy as np
import pytest
from small import random_episode

from tfadvmeta import api
from tfadvmeta.evaluation.result import read_result

STORED = Path(__file__).parent / "stored" / "format1"


@pytest.mark.parametrize("learner", ["dn4", "metasgd"])
def test_a_run_gives_the_logits_it_gave_then(learner):
    model, episode = api.load(STORED / learner), random_episode()
    logits = model.logits(model.adapt(*episode[:2], 3), episode.query_images)
    np.testing.assert_allclose(logits, np.loadtxt(STORED / f"{learner}_logits.txt"), atol=1e-3)


def test_a_result_is_read_and_compared():
    assert read_result(STORED / "result.json")["episodes"] == 2
    assert "dn4" in api.compare(STORED / "result.json")
