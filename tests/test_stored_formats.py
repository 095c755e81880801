"""What an earlier release wrote still opens. Never regenerate these files: add a folder for each new format."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from small import random_episode, write_colour_classes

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


RELEASED = STORED.with_name("release_0.2")
EXPECTED = json.loads((RELEASED / "expected.json").read_text())


def logits_of(path):
    model, episode = api.load(path), random_episode()
    return model.logits(model.adapt(*episode[:2], 3), episode.query_images)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_model_of_release_0_2_gives_the_logits_it_gave_then(name):
    np.testing.assert_allclose(logits_of(RELEASED / name), EXPECTED[name]["logits"], atol=1e-4)


@pytest.mark.parametrize("name", [name for name in EXPECTED if name != "export"])
def test_a_run_of_release_0_2_goes_on_as_it_would_have_then(name, tmp_path, monkeypatch):
    """They cover a teacher whose folder is gone, averaging, learned rates, a user's network and a frozen encoder."""
    monkeypatch.chdir(tmp_path)
    write_colour_classes(tmp_path / "data"), write_colour_classes(tmp_path, ["photos"], classes=3, images=12)
    run = shutil.copytree(RELEASED / name, tmp_path / name)
    shutil.copy(RELEASED / "own_backbone" / "backbone.keras", "net.keras")
    (run / "run.json").write_text(
        (run / "run.json").read_text().replace('"own_backbone",', f'"{tmp_path}/own_backbone",')
    )
    settings = EXPECTED[name]["settings"] | {"run_dir": name}

    assert api.train(**settings, steps=2).step == 2
    assert (run / "config.json").exists()
    np.testing.assert_allclose(logits_of(run), EXPECTED[name]["logits"], atol=1e-4)

    assert api.train(**settings, steps=4).step == 4
    assert not (run / "best.npz").exists() and not (run / "teacher").exists()
    model, episode = api.load(run), random_episode()
    latest = np.load(run / "latest.npz")
    for weight in model.variables.keys() & set(latest):
        model.variables[weight].assign(latest[weight])
    logits = model.logits(model.adapt(*episode[:2], 3), episode.query_images)
    np.testing.assert_allclose(logits, EXPECTED[name]["logits_of_step_4"], atol=1e-4)


def test_a_result_of_release_0_2_is_read_and_compared():
    result = read_result(RELEASED / "result.json")
    assert (result["format_version"], result["episodes"]) == (2, 3)
    assert f"{100 * result['clean']['accuracy']:.2f}" in api.compare(RELEASED / "result.json")
