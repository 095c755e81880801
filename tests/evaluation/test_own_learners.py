"""The evaluation on real learners, whose state holds weights and batch-norm moments."""

import keras
import pytest
from evaluation.toys import SIZE

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.learners.build import build_learner
from tfadvmeta.learners.config import ModelConfig
from tfadvmeta.serving.export import export_model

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


def test_an_export_gets_the_figures_of_the_live_model_and_remembers_its_training(evaluate, toy_folder, tmp_path):
    model = learner("prototypes")
    export_model(model, ModelInfo(name="ours", dataset=str(toy_folder), image_size=SIZE), tmp_path / "saved")
    result = evaluate(tmp_path / "saved", dataset=(), image_size=None, **QUICK)
    assert result["model"]["name"] == "ours" and result["robust"] == evaluate(model, **QUICK)["robust"]
