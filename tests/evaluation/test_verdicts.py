"""When a robust accuracy is not established, how each output says so, and `--require_robust`."""

import csv
import io
import json

import pytest
import tensorflow as tf
from evaluation.test_foreign_models import classify_in_numpy, save
from evaluation.toys import EPSILON, SIZE, Changed, Linear, write_toy_dataset

from tfadvmeta import api
from tfadvmeta import evaluate as command
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.robustness import checks
from tfadvmeta.evaluation.robustness.inspection import Check
from tfadvmeta.evaluation.robustness.verdicts import doubts, require_robust
from tfadvmeta.reports.html.page import render_page
from tfadvmeta.reports.terminal import format_result

CLEARING = ["adaptive_stronger", "large_epsilon_survivors"]


@pytest.mark.parametrize(
    ("failed", "passed", "doubted"),
    [
        (["black_box_stronger", "gradient_masking", "step_size_sensitive", "non_smooth", "probabilities"], [], False),
        (["random_outputs", "nan_gradients", "not_converged"], CLEARING, False),
        (["random_outputs"], ["large_epsilon_survivors"], True),
        (["zero_gradients"], ["adaptive_stronger"], True),
        (["adaptive_stronger"], [], True),
        (["no_gradients", "wrong_gradient", "decisions_only"], CLEARING, True),
    ],
)
def test_which_failures_leave_doubt(failed, passed, doubted):
    found = doubts({"checks": [{"code": code, "passed": code in passed} for code in failed + passed]})
    assert found == (failed if doubted else [])


def test_a_lucky_hit_of_the_black_box_check_leaves_a_sound_model_established(evaluate, monkeypatch):
    usual = evaluate(Linear(), episodes=1, checks=False)
    monkeypatch.setattr(checks, "_black_box_check", lambda *_: Check("black_box_stronger", False, "one broke", ""))
    (robust,) = evaluate(Linear(), episodes=1, square_queries=200)["robust"]
    assert "square" in robust["by_attack"] and "verdict" not in robust
    assert robust["accuracy"] == usual["robust"][0]["accuracy"]


def test_a_sound_model_with_a_little_noise_is_established(evaluate):
    tf.random.set_seed(0)
    noisy = Changed(after=lambda logits: logits + tf.random.normal(tf.shape(logits), stddev=0.05))
    (robust,) = evaluate(noisy, episodes=1, square_queries=200)["robust"]
    assert "eot" in robust["by_attack"] and robust["accuracy"] > 0.1


@pytest.fixture(scope="module")
def doubted(toy_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("doubted")
    datasets = [toy_folder, write_toy_dataset(folder / "other", seed=1)]
    settings = {"image_size": SIZE, "episodes": 2, "queries": 4, "square_queries": 20, "progress": False}
    path = folder / "result.json"
    return api.evaluate(classify_in_numpy, dataset=datasets, epsilon=(0, 0.005), output=path, **settings), path


def test_the_json_holds_an_upper_bound_in_place_of_the_accuracy(doubted):
    result, path = doubted
    assert json.loads(path.read_text()) == result
    for summary in (result, *result["datasets"]):
        unattacked, row = summary["robust"]
        assert unattacked["accuracy"] == summary["clean"]["accuracy"]
        assert (row["verdict"], row["doubts"]) == ("not established", ["no_gradients"])
        assert [row[name] for name in ("accuracy", "ci95", "low", "high", "f_beta")] == [None] * 5
        assert row["upper_bound"]["accuracy"] == pytest.approx(row["by_attack"]["square"])


def test_the_terminal_the_report_and_compare_say_not_established(doubted):
    result, path = doubted
    assert format_result(result).count("not established (at most") == 3
    page = render_page(result)
    assert "<h2>Robustness is not established" in page and "<b>not established</b>" in page
    assert api.compare(path).count("not established (at most") == 3
    rows = [row for row in csv.DictReader(io.StringIO(api.compare(path, path, format="csv"))) if float(row["epsilon"])]
    assert len(rows) == 6 and all("not established" in row["notes"] for row in rows)
    assert {row[name] for row in rows for name in ("robust", "robust_low", "robust_difference", "f_beta")} == {""}


def test_no_requirement_is_met_by_a_figure_in_doubt(doubted):
    with pytest.raises(UserError, match=r"not established \(no_gradients\)"):
        require_robust(doubted[0], 0.0)


def test_the_exit_status_follows_the_lower_end_of_the_interval(tmp_path, toy_folder, capsys):
    output = tmp_path / "result.json"
    flags = [f"--model={save(tmp_path / 'theirs')}", f"--dataset={toy_folder}", f"--output={output}"]
    flags += f"--episodes=4 --queries=6 --epsilon={EPSILON / 2} --nochecks --noprogress".split()
    assert command.main([*flags, "--require_robust=0.01"]) == 0
    result = json.loads(output.read_text())
    (robust,) = result["robust"]
    require_robust(result, robust["low"])
    output.unlink(), capsys.readouterr()
    assert command.main([*flags, f"--require_robust={(robust['low'] + robust['accuracy']) / 2}"]) == 1
    printed = capsys.readouterr()
    assert output.exists() and "robust" in printed.out and "is not met on" in printed.err


def test_one_attack_cannot_meet_a_requirement(evaluate):
    with pytest.raises(UserError, match="needs --attack=worst"):
        evaluate(Linear(), attack="pgd", require_robust=0.4)
