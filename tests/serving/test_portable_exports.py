"""ONNX and LiteRT exports: their scores, what they hold, their refusals, and `predict` and `evaluate` on them."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from photos import write_photos
from small import SIZE, small_learner, write_colour_classes

from tfadvmeta import api, export
from tfadvmeta.errors import UserError
from tfadvmeta.models.loading import describe_learner
from tfadvmeta.models.runtimes import open_file
from tfadvmeta.serving.adapted import adapt

pytestmark = pytest.mark.filterwarnings("ignore:confidence is uncalibrated")
TINY = Path(__file__).parents[1] / "stored" / "pretrained"
BOTH = pytest.mark.parametrize("name", ["model.onnx", "model.tflite"])
IMAGES = np.random.default_rng(0).random((5, SIZE, SIZE, 3), np.float32)


def scores_of(predictions):
    return np.array([list(each.scores.values()) for each in predictions])


@BOTH
@pytest.mark.parametrize(
    ("run", "head"),
    [
        ("dn4", None),
        ("metasgd", None),
        *(pytest.param("dn4", h, marks=pytest.mark.slow) for h in ("ridge", "prototypes")),
    ],
)
def test_an_export_gives_the_scores_of_predict(run, head, name, runs, support, tmp_path):
    api.export(runs / run, tmp_path / name, support=support, head=head)
    file = open_file(tmp_path / name)
    images = np.random.default_rng(0).random((5, *file.shape[1:]), np.float32)
    expected = api.predict(images, model=runs / run, support=support, head=head)
    with mock.patch.object(type(file), "run_all", autospec=True, side_effect=type(file).run_all) as passes:
        found = api.predict(images, model=tmp_path / name)
    assert passes.call_count == 1
    np.testing.assert_allclose([file.run(images, "scores"), scores_of(found)], [scores_of(expected)] * 2, atol=1e-4)
    np.testing.assert_allclose([each.novelty for each in found], [each.novelty for each in expected], rtol=1e-3)
    assert json.loads(file.metadata["class_names"]) == ["blue", "grey", "red"]
    content = (tmp_path / name).read_bytes()
    assert not any(str(place).encode() in content for place in (tmp_path.parent, runs.parents[2], sys.prefix))


@BOTH
def test_a_classifier_keeps_its_temperature_and_replaces_only_an_earlier_export(name, ordinary, tmp_path, monkeypatch):
    (path := tmp_path / name).write_bytes(b"somebody's work")
    with pytest.raises(UserError, match="not an earlier export"):
        api.export(ordinary, path)
    assert path.read_bytes() == b"somebody's work"
    path.unlink()
    api.export(ordinary, path)
    expected = scores_of(api.predict(IMAGES, model=ordinary))
    np.testing.assert_allclose(scores_of(api.predict(IMAGES, model=path)), expected, atol=1e-4)

    before, reader = path.read_bytes(), type(open_file(path))
    monkeypatch.setattr(reader, "run_all", lambda *given, run=reader.run_all: [part + 0.002 for part in run(*given)])
    with pytest.raises(UserError, match="its answers would change by 0.002"):
        api.export(ordinary, path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


@BOTH
def test_a_network_that_does_not_convert_gets_one_line(name, support, tmp_path, capfd):
    layers = [keras.Input((SIZE, SIZE, 3)), keras.layers.Lambda(lambda images: tf.math.digamma(images + 1))]
    with pytest.raises(UserError, match=r"cannot be converted \(.*Digamma.*\); export it as a SavedModel") as error:
        api.export(api.with_head(keras.Sequential(layers), "cosine"), tmp_path / name, support=support)
    assert "\n" not in str(error.value) and str(tmp_path) not in str(error.value)
    assert not list(tmp_path.iterdir()) and capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--output=a.onnx"], "--format=onnx has fixed classes"),
        (["--output=a.onnx", "--format=litert"], "it must end in .tflite"),
        (["--output=a", "--format=onnx"], "it must end in .onnx"),
        (["--output=a.tflite", "--format=savedmodel"], "it must not end in .tflite"),
    ],
)
def test_wrong_flags_get_one_line(flags, message, runs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert export.main([f"--model={runs / 'dn4'}", *flags]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not list(tmp_path.iterdir())


def test_a_missing_library_names_its_extra(ordinary, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(UserError, match=r"needs ai_edge_litert: pip install 'tfadvmeta\[litert\]'"):
        api.export(ordinary, tmp_path / "a.tflite")


@BOTH
def test_a_damaged_file_gets_one_line(name, tmp_path):
    (tmp_path / name).write_bytes(b"version https://git-lfs")
    with pytest.raises(UserError, match=f"{name}: (damaged|not an ONNX model)"):
        api.load(tmp_path / name)


@pytest.mark.slow
@BOTH
@pytest.mark.parametrize("family", ["dinov2", "convnext", "dn4"])
def test_a_file_has_the_gradients_of_its_model(name, family, support, tmp_path):
    if family == "dn4":
        model = small_learner(learner="dn4", encoder_size=12, logit_scale=40)[0]
    else:
        model = api.load(TINY / family, image_size=32)
    api.export(model, tmp_path / name, support=support)
    size = model.encoder.image_size
    images = tf.constant(np.random.default_rng(0).random((3, size, size, 3), np.float32))
    adapted = adapt(model, describe_learner(model), support)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(images)
        loaded = api.load(tmp_path / name)
        pairs = [(adapted.logits(images)[:, 0], loaded.logits(None, images)[:, 0])]
        if family == "dinov2":
            both = (each.logits_and_novelty(images) for each in (adapted, loaded))
            pairs.append([logits[:, 0] + 10 * novelty for logits, novelty in both])
    for ours, theirs in pairs:
        expected = tape.gradient(ours, images).numpy()
        np.testing.assert_allclose(tape.gradient(theirs, images), expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.slow
def test_evaluate_breaks_every_format_alike_and_leaves_out_the_support_photos(tmp_path):
    photos = write_colour_classes(tmp_path, ["photos"], classes=3, images=8) / "photos"
    support = {folder.name: sorted(folder.iterdir())[:2] for folder in photos.iterdir()}
    learner, figures = small_learner(learner="cosine")[0], []
    for name in ("saved", "model.onnx", "model.tflite"):
        api.export(learner, tmp_path / name, support=support)
        result = api.evaluate(tmp_path / name, dataset=photos, attack="pgd", epsilon="0.02,0.4", checks=False)
        assert result["episodes"] == 18 and "no_gradients" not in str(result["warnings"])
        figures.append([each["accuracy"] for each in (result["clean"], *result["robust"])])
    assert figures[0] == figures[1] == figures[2] and figures[0][0] > figures[0][2]


WITHOUT_TENSORFLOW = """
import importlib.util, json, sys, zipfile
import numpy as np, onnxruntime
from ai_edge_litert.interpreter import Interpreter

assert not importlib.util.find_spec("tensorflow") and not importlib.util.find_spec("tfadvmeta")
images, options = np.load("images.npy"), onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession("model.onnx", options)
runner = Interpreter("model.tflite").get_signature_runner()
metadata, archive = session.get_modelmeta().custom_metadata_map, zipfile.ZipFile("model.tflite")
answers = [json.loads(metadata["class_names"]), json.loads(archive.read("class_names"))]
for run in (lambda batch: session.run(None, {"images": batch})[0], lambda batch: runner(images=batch)["scores"]):
    answers.append(np.concatenate([run(images[:1]), run(images[1:])]).tolist())
print(json.dumps(answers))
"""


@pytest.mark.slow
@pytest.mark.parametrize("model", ["robust_cifar_fs", "robust_photos"])
def test_both_formats_give_the_saved_models_scores_without_tensorflow(model, tmp_path):
    photos = write_photos(tmp_path / "photos", ["égret", "heron", "stork"], 2)
    learner = api.load(model)
    for name in ("saved", "model.onnx", "model.tflite"):
        api.export(learner, tmp_path / name, support=photos)
    size = learner.encoder.image_size
    images = tf.image.resize(np.random.default_rng(0).random((6, 5, 5, 3), np.float32), (size, size)).numpy()
    np.save(tmp_path / "images.npy", images)
    saved = tf.saved_model.load(tmp_path / "saved")
    expected = saved.predict_pixels(images)

    # Without site-packages, Python sees only the libraries that are linked into its working directory.
    for library in ("numpy", "onnxruntime", "ai_edge_litert"):
        folder = Path(importlib.util.find_spec(library).origin).parent
        (tmp_path / library).symlink_to(folder)
    command = [sys.executable, "-S", "-E", "-c", WITHOUT_TENSORFLOW]
    onnx_names, litert_names, *scores = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert onnx_names == litert_names == [name.decode() for name in expected["classes"][0].numpy()]
    np.testing.assert_allclose(scores, [expected["scores"]] * 2, atol=1e-3)
