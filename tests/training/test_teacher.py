"""A run whose loss has the term `teacher` trains that teacher first."""

import json
import shutil

import numpy as np
import pytest
from small import write_colour_classes
from training.outcomes import flags, record

from tfadvmeta import train
from tfadvmeta.models.loading import load_learner

TAUGHT = {"method": "taught", "backbone": "resnet9", "optimizer": "muon", "batch_size": 4, "validate_every": 0}
TAUGHT |= {"attack_steps": 1, "teacher_steps": 3, "teacher_rate": 0.05, "turned": 0.5}


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("taught")
    assert train.main(flags(data, folder, **TAUGHT)) == 0
    return folder


def assert_holds_teacher(run, teacher):
    saved = {**np.load(run / "latest.npz"), **np.load(run / "frozen.npz")}
    for name, variable in load_learner(teacher)[0].encoder.variables.items():
        np.testing.assert_array_equal(saved[f"teacher/{name}"], variable)
        assert not np.array_equal(saved[name], variable)


def test_the_teacher_is_an_undefended_whole_class_run_that_then_stays_as_it_is(data, run, tmp_path):
    alone = TAUGHT | {"method": "whole_nt", "steps": 3, "learning_rate": 0.05}
    assert train.main(flags(data, tmp_path, **alone)) == 0
    assert_holds_teacher(run, tmp_path)


@pytest.mark.parametrize("lost", ["teacher", "latest.npz", "frozen.npz"])
def test_a_run_resumes_with_its_teacher_from_either_place(data, run, tmp_path, lost):
    copy = shutil.copytree(run, tmp_path / "run")
    shutil.move(copy / lost, tmp_path)
    if lost == "latest.npz":  # a run that had saved nothing yet
        (copy / "model.safetensors").unlink(), (copy / "config.json").unlink()
    assert train.main(flags(data, copy, **TAUGHT, steps=5)) == 0
    assert record(copy / "latest.npz")["step"] == 5
    assert (copy / "teacher").exists() == (lost != "teacher")
    assert_holds_teacher(copy, run / "teacher")


def test_an_ordinary_classifiers_teacher_sees_only_its_training_images(tmp_path):
    photos = write_colour_classes(tmp_path, ["flat"], classes=12, images=10) / "flat"
    run = tmp_path / "run"
    assert train.main(flags(photos, run, **TAUGHT | {"turned": 0}, learner="linear", steps=1)) == 0
    student, teacher = (
        json.loads((folder / "config.json").read_text())["training"] for folder in (run, run / "teacher")
    )
    assert teacher["train_images"] == student["train_images"]


def test_the_teacher_starts_where_the_student_does(data, run, tmp_path):
    assert train.main(flags(data, tmp_path, **TAUGHT | {"teacher_rate": 1e-9}, init_from=run, steps=1)) == 0
    teacher, origin = (load_learner(folder)[0].encoder for folder in (tmp_path / "teacher", run))
    for ours, theirs in zip(teacher.weights, origin.weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
