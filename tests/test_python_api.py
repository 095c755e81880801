import subprocess
import sys

import numpy as np
import pytest
from small import SIZE, dropout_network, random_episode, write_colour_classes

from tfadvmeta import api
from tfadvmeta.errors import UserError

EPISODES = {"episodes": 3, "shots": 2, "queries": 3, "progress": False}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_colour_classes(tmp_path_factory.mktemp("colours"))


def test_a_keras_encoder_with_a_head_scores_like_its_export(data, tmp_path):
    model = api.with_head(dropout_network(), "prototypes")
    api.export(model, tmp_path / "saved")
    live, saved = (
        api.evaluate(each, dataset=data, attack="fgsm", epsilon=0.2, checks=False, **EPISODES)
        for each in (model, tmp_path / "saved")
    )
    assert live["clean"]["accuracy"] > 0.8 > live["robust"][0]["accuracy"]
    assert (live["clean"], live["robust"]) == (saved["clean"], saved["robust"])


def test_a_loaded_run_classifies_and_remembers_its_classes(data, tmp_path):
    progress = api.train(
        "quickstart", dataset=data, run_dir=tmp_path, image_size=SIZE, width=4, steps=1, shots=1, validate_every=0
    )
    assert (progress.step, progress.best_step) == (1, None)
    model, episode = api.load(tmp_path), random_episode(shots=1)
    logits = model.logits(model.adapt(*episode[:2], 3), episode.support_images)
    np.testing.assert_array_equal(np.argmax(logits, 1), episode.support_labels)
    with pytest.raises(UserError, match="was trained on 5 of the 5 train classes"):
        api.evaluate(model, split="train", **EPISODES)


def test_mistakes_are_named():
    with pytest.raises(UserError, match="api.with_head"):
        api.evaluate(dropout_network(), dataset="glyphs")
    with pytest.raises(UserError, match="head=maml: choose from dn4"):
        api.with_head(dropout_network(), "maml")
    with pytest.raises(UserError, match="did you mean --steps"):
        api.train(step=3)


def test_importing_the_package_changes_nothing():
    program = """
import os, sys
before = set(sys.modules), dict(os.environ)
import tfadvmeta
assert (set(sys.modules) - {"tfadvmeta"}, dict(os.environ)) == before
import tfadvmeta.export, tfadvmeta.predict
from absl import flags
assert not list(flags.FLAGS) and "tensorflow" not in sys.modules and dict(os.environ) == before[1]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_api_starts_tensorflow_before_anything_imports_it():
    program = """
import os, sys
from tfadvmeta import runtime
runtime.start = lambda: os._exit("tensorflow" in sys.modules)
import tfadvmeta.api
sys.exit(2)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("command", [False, True])
def test_only_a_command_starts_without_the_optional_packages_and_can_import_them_later(command):
    program = f"""
import contextlib, gc, sys
from tfadvmeta import runtime
with runtime.as_a_command() if {command} else contextlib.nullcontext():
    runtime.start()
print("matplotlib" in sys.modules, gc.isenabled())
import matplotlib.figure, scipy.signal
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == [str(not command), "True"]
