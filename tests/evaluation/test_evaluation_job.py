import base64
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from evaluation.toys import EPSILON, Linear, write_toy_dataset
from PIL import Image

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.data.cache import cache_folder
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.config import EvaluateConfig
from tfadvmeta.evaluation.result import read_result
from tfadvmeta.evaluation.robustness.suites import paper_pgd
from tfadvmeta.evaluation.statistics.metrics import ci95, f_beta, linear_cka
from tfadvmeta.reports.terminal import format_result

QUICK = {"attack": "pgd", "checks": False}


def test_the_interval_is_over_episodes():
    assert ci95([0.2, 0.4, 0.6, 0.8]) == pytest.approx(0.253, abs=5e-4)
    assert ci95([0.2]) is None


def test_f_beta_and_cka_match_published_values():
    assert f_beta(67.27, 37.34) == pytest.approx(57.98, abs=0.005)
    assert f_beta(0, 0) == 0
    random = np.random.RandomState(1337)
    first = random.randn(100, 10)
    assert linear_cka(first, random.randn(100, 10) + first) == pytest.approx(0.55761, abs=1e-5)
    assert linear_cka(first, np.ones((100, 3))) is None


def test_the_file_holds_the_result_and_its_parts_agree(evaluate, tmp_path):
    path = tmp_path / "new" / "result.json"
    result = evaluate(Linear(), epsilon="8/255,0,0.01", episodes=3, output=path, **QUICK)
    assert read_result(path) == result
    assert [row["epsilon"] for row in result["robust"]] == [0, 0.01, 8 / 255]
    accuracies = [row["accuracy"] for row in result["robust"]]
    assert result["clean"]["accuracy"] == accuracies[0] > accuracies[1] > accuracies[2]
    (dataset,) = result["datasets"]
    assert result["robust"][2]["ci95"] > ci95(dataset["per_episode"]["robust"][2])
    assert result["robust"][2]["f_beta"] == pytest.approx(f_beta(accuracies[0], accuracies[2]))
    classes = dataset["per_class"]
    weights = [entry["queries"] for entry in classes]
    assert np.average([entry["robust"] for entry in classes], 0, weights) == pytest.approx(accuracies)
    assert "8/255" in format_result(result) and f"{100 * accuracies[2]:.2f} (" in format_result(result)


def test_several_data_sets_give_a_table_with_their_average(evaluate, toy_folder, tmp_path):
    other = write_toy_dataset(tmp_path / "other\x1b[2J", seed=1)
    result = evaluate(Linear(), dataset=f"{toy_folder},{other}", **QUICK)
    first, second = (dataset["robust"][0] for dataset in result["datasets"])
    assert first["accuracy"] != second["accuracy"]
    assert result["robust"][0]["accuracy"] == pytest.approx((first["accuracy"] + second["accuracy"]) / 2)
    above = np.hypot(*(part["high"] - part["accuracy"] for part in (first, second))) / 2
    assert result["robust"][0]["high"] == pytest.approx(result["robust"][0]["accuracy"] + above)
    assert "\naverage " in format_result(result) and "\x1b" not in format_result(result)


def test_training_classes_are_refused_unless_allowed(evaluate, tmp_path):
    folder = write_toy_dataset(tmp_path / "a,b", ["ant", "bee", "cat", "dog", "eel"])
    settings = {
        "dataset": str(folder),
        "attack": "none",
        "episodes": 1,
        "info": ModelInfo(train_classes=("cat", "fox")),
    }
    with pytest.raises(UserError, match=r"1 of the 5 test classes .*\(cat\).*--allow_overlap"):
        evaluate(Linear(), **settings)
    result = evaluate(Linear(), allow_overlap=True, **settings)
    assert [warning["code"] for warning in result["warnings"]] == ["class_overlap"]
    assert result["clean"]["ci95"] is None and result["robust"] == [] and "gives no interval" in format_result(result)


def test_an_interrupted_evaluation_resumes_and_another_model_does_not_inherit_it(evaluate, interrupt, capsys):
    whole = evaluate(Linear(), episodes=4, **QUICK)
    ran = interrupt(3)
    with pytest.raises(KeyboardInterrupt):
        evaluate(Linear(), episodes=4, **QUICK)
    (journal,) = (cache_folder() / "evaluations").iterdir()
    journal.write_text(journal.read_text() + '\n{"number": 2, "cla')
    evaluate(Linear(2.0), episodes=1, **QUICK)
    assert evaluate(Linear(), episodes=4, progress=True, **QUICK)["datasets"] == whole["datasets"]
    assert ran == [[0], [1], [2], [0], [2], [3]] and not journal.exists()
    progress = capsys.readouterr().err
    assert "left" in progress and "2 of 4 episodes are done" in progress


def test_attacks_on_the_support_set(evaluate):
    on_support, on_both, on_queries = (
        evaluate(Linear(), target=target, epsilon=(0, 0.02), checks=False, queries=6)
        for target in ("support", "both", "queries")
    )
    clean = on_support["clean"]["accuracy"]
    assert on_support["robust"][0]["accuracy"] == on_both["robust"][0]["accuracy"] == clean
    support, both, queries = (result["robust"][1]["accuracy"] for result in (on_support, on_both, on_queries))
    assert support < clean - 0.1 and both < min(support, queries) - 0.1
    assert support <= min(on_support["robust"][1]["by_attack"].values())


def test_analysis(evaluate, tmp_path):
    names = ["<b>&_%", "=1+1", "cat", "dog", "eel"]
    folder = write_toy_dataset(tmp_path / "odd", names)
    result = evaluate(Linear(), dataset=folder, analysis=True, output=tmp_path / "result.json", **QUICK)
    (dataset,) = read_result(tmp_path / "result.json")["datasets"]
    analysis = dataset["analysis"]
    assert [entry["name"] for entry in dataset["per_class"]] == names
    curve = [point["accuracy"] for point in analysis["accuracy_curve"]["points"]]
    assert curve == sorted(curve, reverse=True) and curve[0] == pytest.approx(result["clean"]["accuracy"])
    assert curve[3] == pytest.approx(result["robust"][0]["accuracy"], abs=0.02)
    assert analysis["f_beta_curves"][0]["values"][5] == result["robust"][0]["f_beta"]
    loss = np.array(analysis["loss_surfaces"][0]["loss"])
    assert np.ptp(loss[:, 6]) > 3 * np.ptp(loss[6]) and loss[-1, 6] > loss[6, 6]
    assert 0.8 < analysis["cka"]["latent"] < 1 and 0.8 < analysis["cka"]["class_wise"] < 1
    assert [item["survived"] for item in analysis["gallery"]] == [False] * 4 + [True] * 4
    for item in analysis["gallery"]:
        assert item["survived"] == (item["attacked_prediction"] == item["class_name"])
        clean, attacked = (
            np.array(Image.open(io.BytesIO(base64.b64decode(item[key]))), int) for key in ("clean_png", "attacked_png")
        )
        assert 0 < np.abs(attacked - clean).max() <= round(255 * EPSILON)


def test_a_protocol_sets_the_papers_test_and_flags_override_it():
    mdat = EvaluateConfig(protocol="mdat")
    assert (mdat.episode_count(84), mdat.query_count(224), mdat.epsilons(0.5)) == (3000, 10, (0.003, 0.007, 0.01))
    assert paper_pgd(mdat).at(0.01) == {"steps": 4, "step_size": 1 / 255, "start": "normal"}
    mavrl = EvaluateConfig(protocol="mavrl", episodes=7)
    assert (mavrl.episode_count(32), mavrl.query_count(224), mavrl.epsilons(0.01)) == (7, 15, (8 / 255,))
    assert paper_pgd(mavrl).at(8 / 255) == {"steps": 20, "step_size": pytest.approx(8 / 2550), "start": "uniform"}
    assert EvaluateConfig().epsilons(0.01) == (0.01,)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"epsilon": 8}, "--epsilon=8: .*8/255"),
        ({"attack": "square", "norm": "l2"}, "needs --norm=linf"),
        ({"attack": "apgd-t", "ways": 3}, "4 ways"),
        ({"attack": "autoattack", "attack_steps": 5}, "--attack_steps does not apply"),
        ({"attack": "autoattack", "target": "support"}, "--target=support"),
        ({"output": "."}, "--output=.: is a folder"),
        ({"report": f"{__file__}/report.html"}, "--report=.*cannot be written"),
        ({"output": "same", "report": "same"}, "its own file"),
        ({"dataset": ()}, "--dataset is required"),
        ({"ways": 7}, "6 classes"),
    ],
)
def test_bad_settings_are_refused(evaluate, settings, complaint):
    with pytest.raises(UserError, match=complaint):
        evaluate(Linear(), **settings)


def test_a_damaged_result_is_refused_by_the_name_of_its_fault(evaluate, tmp_path):
    result, path = evaluate(Linear(), attack="none"), tmp_path / "result.json"
    for text, complaint in [
        ("{", "not valid JSON"),
        (json.dumps(result | {"format_version": 99}), "format 99"),
        (json.dumps(result | {"clean": {"ci95": None}}), "clean.accuracy is missing"),
        (json.dumps(result | {"datasets": [3]}), r"datasets\[0\] should be of type dict"),
    ]:
        path.write_text(text)
        with pytest.raises(UserError, match=complaint):
            read_result(path)


def test_help_and_flag_errors_do_not_import_tensorflow():
    script = """
import sys
from tfadvmeta import evaluate
from tfadvmeta.evaluation import result
assert [evaluate.main(flags) for flags in (["--help"], ["--epsilon=8"], [])] == [0, 1, 1]
assert "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_an_attack_on_photos_meets_fewer_queries():
    attacked, clean, asked = EvaluateConfig(), EvaluateConfig(attack="none"), EvaluateConfig(queries=9)
    assert [each.query_count(224) for each in (attacked, clean, asked)] == [3, 15, 9]
    assert attacked.query_count(84) == 15
