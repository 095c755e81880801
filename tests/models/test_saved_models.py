import dataclasses
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from small import SIZE, SMALL, dropout_network, random_episode, small_learner, write_colour_classes

from tfadvmeta import api, export
from tfadvmeta.classifier import ModelInfo
from tfadvmeta.models.loading import load_model
from tfadvmeta.serving.export.job import export_model

CLIENT = """
import sys, numpy as np, tensorflow as tf
serve = tf.saved_model.load("saved").signatures["serving_default"]
given = {name: tf.constant(array) for name, array in np.load("inputs.npz").items()}
parts = [serve(**given | {"query_images": given["query_images"][:count]})["logits"] for count in (0, 1, 7, 75)]
assert not any(name.startswith("tfadvmeta") for name in sys.modules)
np.save("logits.npy", np.concatenate(parts))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A trained user's model with dropout and batch norm, and its export."""
    folder = tmp_path_factory.mktemp("export")
    data = write_colour_classes(folder / "data", ["train"])
    api.train(dataset=data, run_dir=folder / "run", backbone=dropout_network(), steps=2, validate_every=0, **SMALL)
    assert export.main([f"--model={folder / 'run'}", f"--output={folder / 'saved'}"]) == 0
    return folder


@pytest.fixture(scope="module")
def saved(folder):
    return tf.saved_model.load(str(folder / "saved"))


def test_a_process_with_tensorflow_alone_gets_the_same_logits(folder):
    episode = random_episode(queries=25)
    np.savez(folder / "inputs.npz", **dict(list(episode._asdict().items())[:3]))
    subprocess.run([sys.executable, "-c", CLIENT], cwd=folder, check=True)
    learner, _ = load_model(folder / "run")
    live = learner.logits(learner.adapt(*episode[:2], 3), episode.query_images).numpy()
    np.testing.assert_allclose(np.load(folder / "logits.npy"), np.concatenate([live[:1], live[:7], live]), rtol=1e-5)


def test_the_export_remembers_its_training(folder):
    assert load_model(folder / "saved")[1] == dataclasses.replace(load_model(folder / "run")[1], dataset="data")


def test_the_export_of_a_users_network_names_no_folder(folder):
    content = b"".join(file.read_bytes() for file in (folder / "saved").rglob("*") if file.is_file())
    for private in (str(folder), sys.prefix, api.__file__, ".py"):
        assert private.encode() not in content


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda e: e._replace(query_images=255 * e.query_images), r"query_images must lie in \[0, 1\]"),
        (lambda e: e._replace(support_images=e.support_images - 2), r"support_images must lie in \[0, 1\]"),
        (lambda e: e._replace(support_labels=e.support_labels + 1), "every label from 0"),
        (lambda e: e._replace(support_labels=e.support_labels[1:]), "one label for each support image"),
        (lambda e: e._replace(support_images=e[0][:0], support_labels=e[1][:0]), "every label from 0"),
    ],
)
def test_bad_inputs_are_named(saved, change, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        saved.classify(*change(random_episode())[:3])


def test_larger_images_are_resized_with_antialiasing(saved):
    episode = random_episode()
    stripes = np.zeros((1, 5 * SIZE, 5 * SIZE, 3), np.float32)
    stripes[:, ::2] = 1
    smooth = tf.image.resize(stripes, (SIZE, SIZE), antialias=True).numpy()
    assert np.abs(smooth - 0.5).max() < 0.1
    np.testing.assert_allclose(saved.classify(*episode[:2], stripes), saved.classify(*episode[:2], smooth), rtol=1e-5)


def test_an_export_replaces_only_an_export(folder, tmp_path, capsys):
    (tmp_path / "thesis.tex").write_text("mine")
    assert export.main([f"--model={folder / 'run'}", f"--output={tmp_path}"]) == 1
    assert "not an earlier export" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
    for name in ("first", "second"):
        export_model(small_learner()[0], ModelInfo(name=name), tmp_path / "saved")
    assert load_model(tmp_path / "saved")[1].name == "second"
