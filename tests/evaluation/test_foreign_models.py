import json

import numpy as np
import pytest
import tensorflow as tf
from evaluation.toys import EPSILON, SIZE, Linear

from tfadvmeta import evaluate as command
from tfadvmeta.errors import UserError
from tfadvmeta.models.foreign import ARGUMENTS
from tfadvmeta.models.saved_models import load_saved_model

IMAGES = [None, SIZE, SIZE, 3]
SPECS = list(map(tf.TensorSpec, [IMAGES, [None], IMAGES], [tf.float32, tf.int32, tf.float32], ARGUMENTS))


def classify_in_tensorflow(support_images, support_labels, query_images):
    model = Linear(1.0)
    return model.logits(model.adapt(support_images, support_labels, tf.reduce_max(support_labels) + 1), query_images)


def class_means(support_images, support_labels):
    flat = support_images.reshape(len(support_images), -1) - 0.5
    return np.stack([flat[support_labels == label].mean(0) for label in range(support_labels.max() + 1)])


def classify_in_numpy(support_images, support_labels, query_images):
    means = class_means(support_images, support_labels)
    query_images -= 0.5  # in place, which must not reach the evaluator's images
    return query_images.reshape(len(query_images), -1) @ means.T - (means**2).sum(1) / 2


def gradient_in_numpy(support_images, support_labels, query_images, weights):
    return (weights @ class_means(support_images, support_labels)).reshape(query_images.shape)


def save(path, as_signature=False, specs=SPECS):
    module = tf.Module()
    module.one = tf.Variable(1.0)
    function = tf.function(lambda *inputs: module.one * classify_in_tensorflow(*inputs), input_signature=specs)
    if not as_signature:
        module.classify = function
    tf.saved_model.save(module, str(path), {"classify": function} if as_signature else None)
    return path


@pytest.fixture(scope="module")
def expected(toy_folder):
    from tfadvmeta import api

    settings = {"image_size": SIZE, "episodes": 2, "queries": 12, "epsilon": EPSILON, "checks": False}
    return api.evaluate(Linear(1.0), dataset=toy_folder, attack="margin", **settings)["robust"]


@pytest.mark.parametrize("as_signature", [False, True])
def test_any_saved_model_from_the_command_line(tmp_path, toy_folder, expected, capsys, as_signature):
    model, output = save(tmp_path / "theirs", as_signature), tmp_path / "result.json"
    flags = f"--episodes=2 --queries=12 --epsilon={EPSILON} --attack=margin --nochecks".split()
    assert command.main([f"--model={model}", f"--dataset={toy_folder}", f"--output={output}", *flags]) == 0
    assert json.loads(output.read_text())["robust"] == expected
    assert capsys.readouterr().out.startswith("theirs: 2 test episodes")


def test_callables_get_the_white_box_attacks(evaluate, expected):
    settings = {"attack": "margin", "checks": False}
    assert evaluate(tf.function(classify_in_tensorflow), **settings)["robust"] == expected
    assert evaluate(classify_in_numpy, gradient=gradient_in_numpy, **settings)["robust"] == expected


@pytest.mark.parametrize("attack", ["worst", "autoattack"])
def test_every_search_runs_on_a_model_with_no_static_shapes(evaluate, expected, attack):
    result = evaluate(classify_in_numpy, gradient=gradient_in_numpy, attack=attack, checks=False, square_queries=5)
    assert result["robust"][0]["accuracy"] == expected[0]["accuracy"]


def test_without_gradients_black_box_attacks_run_and_the_result_says_so(evaluate, expected):
    result = evaluate(classify_in_numpy, square_queries=2500)
    (dataset,) = result["datasets"]
    assert [warning["code"] for warning in result["warnings"]] == ["no_gradients"]
    assert [attack["name"] for attack in dataset["attacks"]] == ["transfer", "estimated", "square"]
    assert [attack["name"] for attack in dataset["skipped_attacks"]] == ["pgd", "apgd-ce", "margin"]
    assert 0 <= result["robust"][0]["upper_bound"]["accuracy"] - expected[0]["accuracy"] < 0.1
    with pytest.raises(UserError, match="--norm=l2: the model gives no gradients"):
        evaluate(classify_in_numpy, norm="l2", attack="pgd")


def test_a_gradient_in_the_queries_alone_is_not_trusted_for_the_support_set(evaluate):
    result = evaluate(classify_in_numpy, gradient=gradient_in_numpy, target="support", square_queries=200)
    assert [warning["code"] for warning in result["warnings"]] == ["no_support_gradients"]
    assert result["robust"][0]["by_attack"]["square"] < result["clean"]["accuracy"]


def test_a_model_that_does_not_fit_is_refused_in_one_line(evaluate, tmp_path):
    for model, settings, complaint in [
        (save(tmp_path / "theirs"), {"image_size": 9}, "theirs failed on a 5-way episode of 9x9 images"),
        (lambda *inputs: classify_in_numpy(*inputs)[:, :3], {}, r"returned shape \(12, 3\)"),
        (classify_in_numpy, {"gradient": lambda *inputs: np.zeros(3)}, r"gradient callable returned shape \(3,\)"),
        (7, {}, "expected a path"),
    ]:
        with pytest.raises(UserError, match=complaint) as raised:
            evaluate(model, **settings)
        assert "\n" not in str(raised.value)


def test_a_folder_that_is_no_usable_saved_model_is_refused(tmp_path):
    tf.saved_model.save(tf.Module(), str(tmp_path))
    with pytest.raises(UserError, match="no function classify"):
        load_saved_model(tmp_path)
    (tmp_path / "saved_model.pb").write_bytes(b"not a graph")
    with pytest.raises(UserError, match="not a SavedModel"):
        load_saved_model(tmp_path)
    (tmp_path / "tfadvmeta.json").write_text('{"format_version": 1}')
    with pytest.raises(UserError, match="tfadvmeta.json: damaged"):
        load_saved_model(tmp_path)
