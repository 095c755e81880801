"""A test holds no image or class that the model has met and no photo twice, and says what it left out."""

import dataclasses
import shutil

import numpy as np
import pytest
import tensorflow as tf
from evaluation.toys import SIZE, Linear
from photos import brightened, photo, write_photos

from tfadvmeta import api
from tfadvmeta.classifier import ModelInfo
from tfadvmeta.data.layouts.listing import split_by_class
from tfadvmeta.errors import UserError
from tfadvmeta.models.loading import load_learner

NUMBERED = [f"{number:03}" for number in range(20)]
SPLIT = split_by_class(NUMBERED)
NEW = [f"kind {letter * 3}" for letter in "abcdefghijk"]
TRAINING = {"method": "nt", "learner": "cosine", "ways": 2, "shots": 1, "queries": 1, "steps": 1}


class Pixels(Linear):
    """Stands in for a run's network, at any image size."""

    def embed(self, state, images):
        return super().embed(state, tf.image.resize(images, (SIZE, SIZE)))


class Constant:
    def adapt(self, support_images, support_labels, ways):
        return ()

    def logits(self, state, images):
        return tf.reduce_mean(images, (1, 2))[:, :2]

    def embed(self, state, images):
        return None


def evaluate(folder, info, model=None, **settings):
    episodes = {} if info.class_names else {"episodes": 40}
    quick = {"attack": "none", "progress": False} | episodes
    return api.evaluate(model or Pixels(), info=info, dataset=folder, **quick | settings)


def outcome(*arguments, **settings):
    """The number of images tested in each class, and the remarks."""
    (dataset,) = evaluate(*arguments, **settings)["datasets"]
    sizes = {row["name"]: row.get("images", row["queries"]) for row in dataset["per_class"]}
    return sizes, " ".join(dataset["remarks"])


def training_photos(folder, name, into, **changes):
    """Writes the photos of one of the run's classes under another name."""
    return write_photos(folder, [into], changes.pop("count", 4), first=100 * NUMBERED.index(name), **changes)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    folder = write_photos(root / "photos", NUMBERED, 4)
    api.train(dataset=folder, run_dir=root / "run", image_size=16, width=4, epsilon=0, **TRAINING)
    return root / "run"


@pytest.fixture(scope="module")
def info(run):
    return load_learner(run)[1]


def test_training_images_are_refused_under_other_names_and_after_changes(info, tmp_path):
    for name, into in zip(SPLIT["train"], ["Bear", "Apple", "Bus", "Chair", "Lion"], strict=False):
        training_photos(tmp_path, name, into, change=lambda image: brightened(image).resize((70, 60)))
    with pytest.raises(UserError, match=r"trained on 5 of the 5 classes .*Apple.*--allow_overlap"):
        evaluate(tmp_path, info, image_size=24)
    assert "class_overlap" in [found["code"] for found in evaluate(tmp_path, info, allow_overlap=True)["warnings"]]


def test_unrelated_photos_under_a_training_class_name_are_all_tested(tmp_path):
    sizes, remarks = outcome(write_photos(tmp_path, ["bear", *NEW], 4), api.load("robust_cifar_fs").info, image_size=32)
    assert sizes == dict.fromkeys(["bear", *NEW], 4) and "Left out" not in remarks


def test_a_trained_class_is_left_out_and_a_stray_image_costs_only_itself(info, tmp_path):
    write_photos(tmp_path, NEW, 4, first=5000)
    training_photos(tmp_path, SPLIT["train"][0], NEW[0], count=2)
    training_photos(tmp_path, SPLIT["train"][1], NEW[1], count=1, copies=2)
    sizes, remarks = outcome(tmp_path, info)
    assert sizes == dict.fromkeys(NEW[1:], 4)
    assert f"classes that the model was trained on: 1 of 11 ({NEW[0]})" in remarks
    assert f"images that the model was trained on: 3 of 49 ({NEW[1]})" in remarks


@pytest.mark.parametrize("record", ["current", "digests only"])
def test_numbered_folders_that_gain_a_photo_are_still_known(run, info, tmp_path, record):
    if record == "digests only":
        info = dataclasses.replace(info, train_fingerprints="", val_images="", val_fingerprints="")
    grown = write_photos(shutil.copytree(run.parent / "photos", tmp_path / "grown"), NUMBERED, 1, first=50)
    sizes, remarks = outcome(grown, info)
    assert sizes == dict.fromkeys(SPLIT["test"], 5)
    assert "only the test split" in remarks and "in 5 of its 20 classes" in remarks


def test_validation_classes_are_left_out_unless_the_test_needs_them(run, info, tmp_path):
    training_photos(write_photos(tmp_path, NEW, 4, first=5000), SPLIT["val"][0], "chooser")
    sizes, remarks = outcome(tmp_path, info)
    assert list(sizes) == NEW and "chose the model's checkpoint: 4 in chooser" in remarks
    sizes, remarks = outcome(run.parent / "photos", info, split="val")
    assert list(sizes) == SPLIT["val"] and "may be slightly high" in remarks


def test_a_class_is_not_new_if_its_train_folder_was_trained_on(info, tmp_path):
    for name, into in zip(SPLIT["train"], NEW[:3], strict=False):
        training_photos(tmp_path / "train", name, into)
    write_photos(tmp_path / "test", NEW[:3], 4, first=5000)
    with pytest.raises(UserError, match="trained on 3 of the 3 test classes"):
        evaluate(tmp_path, info)


def test_history_is_inherited_and_a_folders_names_do_not_count_against_a_benchmark(run, tmp_path):
    write_photos(tmp_path / "own" / "train", ["baby", "bed"], 2, first=7000)
    api.train(init_from=run, dataset=tmp_path / "own", run_dir=tmp_path / "run", image_size=32, **TRAINING)
    info, benchmark = load_learner(tmp_path / "run")[1], {"data_dir": tmp_path, "ways": 2, "shots": 1, "queries": 1}
    with pytest.raises(UserError, match="trained on 10 of the 10 train classes"):
        evaluate(run.parent / "photos", info, split="train")
    write_photos(tmp_path / "cifar_fs" / "test", ["baby", "bed"], 2, first=8000)
    assert list(outcome("cifar_fs", info, **benchmark)[0]) == ["baby", "bed"]
    write_photos(tmp_path / "cifar_fs" / "test", ["baby"], 2, first=7000, change=brightened)
    with pytest.raises(UserError, match=r"trained on 1 of the 2 test classes of cifar_fs \(baby\)"):
        evaluate("cifar_fs", info, **benchmark)


def test_numbered_classes_are_known_by_their_images_and_not_their_names(run, info, tmp_path):
    assert list(outcome(write_photos(tmp_path, SPLIT["train"], 2, first=5000), info)[0]) == SPLIT["train"]
    digests_only = dataclasses.replace(info, train_fingerprints="")
    with pytest.raises(UserError, match="trained on 10 of the 10 train classes"):
        evaluate(run.parent / "photos", digests_only, split="train", image_size=24)


def test_brightened_copies_do_not_lift_meaningless_labels_above_chance(tmp_path):
    result = evaluate(write_photos(tmp_path, NEW[:5], 10, copies=3), ModelInfo(), image_size=32)
    assert result["clean"]["accuracy"] < 0.35
    assert "copies of other images: 150 in" in " ".join(result["datasets"][0]["remarks"])


def test_classes_of_nothing_but_near_copies_are_refused_unless_allowed(tmp_path):
    folder, info = write_photos(tmp_path, NEW[:3], 1, copies=3), ModelInfo(image_size=32)
    with pytest.raises(UserError, match="only one. Left out exact and near copies"):
        evaluate(folder, info)
    assert [found["code"] for found in evaluate(folder, info, allow_overlap=True)["warnings"]] == ["near_copies"]


@pytest.mark.parametrize("ordinary", [False, True])
@pytest.mark.parametrize("split", [None, "test"])
def test_split_folders_with_the_same_classes(tmp_path, ordinary, split):
    for name, first in (("train", 0), ("valid", 10), ("test", 20)):
        write_photos(tmp_path / name, ["ant", "bee"], 4, first=first)
    model, info = (Constant(), ModelInfo(class_names=("ant", "bee"))) if ordinary else (Pixels(), ModelInfo())
    assert outcome(tmp_path, info, model, split=split)[0] == {"ant": 4, "bee": 4}

    for seed in (0, 10, 120):  # from train, from valid, and from the other class
        brightened(photo(seed)).save(tmp_path / "test" / "ant" / f"copy {seed}.bmp")
    sizes, remarks = outcome(tmp_path, info, model, split=split)
    assert np.sum([*sizes.values()]) == 8 and "another split holds copies of: 2 of 11 (ant)" in remarks
    assert "filed under two classes, as exact or near copies: 1 in both ant and bee" in remarks


def test_an_ordinary_classifier_is_not_tested_on_near_copies_of_its_training_images(info, tmp_path):
    write_photos(tmp_path, ["ant", "bee"], 4, first=5000)
    training_photos(tmp_path, SPLIT["train"][0], "ant", count=3, change=brightened)
    sizes, remarks = outcome(tmp_path, dataclasses.replace(info, class_names=("ant", "bee")), Constant())
    assert sizes == {"ant": 4, "bee": 4} and "trained on: 3 of 11" in remarks
