"""The evaluation on real learners, whose state holds weights and batch-norm moments."""

from pathlib import Path

import keras
import pytest
from evaluation.toys import SIZE, toy_images, write_images

from tfadvmeta import api
from tfadvmeta.classifier import ModelInfo
from tfadvmeta.learners.build import build_learner
from tfadvmeta.learners.config import ModelConfig
from tfadvmeta.reports.terminal import format_result
from tfadvmeta.serving.export.job import export_model

QUICK = {"attack": "pgd", "attack_steps": 3, "step_size": 0.02, "epsilon": (0, 0.05), "checks": False, "episodes": 1}


def learner(name, **settings):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Conv2D(8, 3), keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)]
    network = keras.Sequential([keras.Input((SIZE, SIZE, 3)), *layers, keras.layers.Flatten()])
    return build_learner(ModelConfig(learner=name, image_size=SIZE, **settings), network)


@pytest.mark.parametrize(("name", "target"), [("prototypes", "queries"), ("maml", "support")])
def test_with_batch_norm_and_dropout_epsilon_zero_is_the_clean_score(evaluate, name, target):
    result = evaluate(learner(name), target=target, **QUICK)
    untouched, attacked = (row["accuracy"] for row in result["robust"])
    assert result["clean"]["accuracy"] == untouched > attacked
    assert {warning["code"] for warning in result["warnings"]} <= {"collapsed"}


def test_an_export_gets_the_figures_of_the_live_model_and_remembers_its_training(
    evaluate, toy_folder, tmp_path, monkeypatch
):
    monkeypatch.chdir(toy_folder.parent)
    model = learner("prototypes")
    export_model(model, ModelInfo(name="ours", dataset=str(toy_folder), image_size=SIZE), tmp_path / "saved")
    result = evaluate(tmp_path / "saved", dataset=(), image_size=None, **QUICK)
    assert result["model"]["name"] == "ours" and result["robust"] == evaluate(model, **QUICK)["robust"]


def test_an_ordinary_classifiers_export_gets_its_figures(evaluate, tmp_path):
    network = keras.Sequential([keras.Input((SIZE, SIZE, 3)), keras.layers.Flatten()])
    model = build_learner(ModelConfig(learner="linear", image_size=SIZE), network, classes=6)
    means = toy_images().mean(1).reshape(6, -1) / 255
    for variable, value in zip(model.head, (means.T, -(means**2).sum(1) / 2), strict=True):
        variable.assign(value.astype("float32"))
    model.info = ModelInfo(class_names=tuple("abcdef"))
    api.export(model, tmp_path / "saved")
    settings = QUICK | {"episodes": None, "queries": None}
    live, saved = (evaluate(source, **settings) for source in (model, tmp_path / "saved"))
    assert saved["robust"] == live["robust"] and saved["episodes"] == 120
    assert saved["clean"]["accuracy"] > max(0.9, saved["robust"][1]["accuracy"])


def test_an_export_with_its_classes_baked_in_is_not_scored_on_its_support_images(evaluate, toy_folder, tmp_path):
    support = write_images(tmp_path / "support", dict(zip("abcdef", toy_images()[:, :5], strict=True)))
    api.export(learner("prototypes"), tmp_path / "saved", support=support)
    result = evaluate(tmp_path / "saved", dataset=toy_folder / "test", attack="none", episodes=None, queries=None)
    assert result["episodes"] == 90 and "trained on: 30 of 120" in format_result(result)


def test_another_head_is_used_and_named(evaluate):
    run = Path(__file__).parents[1] / "stored" / "format1" / "dn4"
    own, other = (evaluate(run, head=head, image_size=None, attack="none") for head in (None, "prototypes"))
    assert own["datasets"][0]["per_query"]["clean"] != other["datasets"][0]["per_query"]["clean"]
    assert other["model"]["head"] == "prototypes" and format_result(other).startswith("dn4 with the prototypes head")
