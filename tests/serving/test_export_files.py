"""What an export's files give away, and what is left when they cannot be written."""

import dataclasses
import errno
import json
import os
import resource
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from small import SIZE, small_learner

from tfadvmeta import api, export
from tfadvmeta.classifier import ModelInfo
from tfadvmeta.errors import UserError
from tfadvmeta.serving.export.job import export_model

PHOTOS = np.random.default_rng(0).integers(0, 256, (4, SIZE, SIZE, 3), np.uint8)
LARGE = np.random.default_rng(1).integers(0, 256, (50, 70, 3), np.uint8)


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def variables(folder):
    reader = tf.train.load_checkpoint(str(folder / "variables" / "variables"))
    return [np.asarray(reader.get_tensor(name)) for name in reader.get_variable_to_shape_map()]


@pytest.fixture(scope="module")
def model():
    learner, _ = small_learner(learner="dn4")
    learner.info = ModelInfo(dataset="/home/ada/secret/birds", data_dir="/home/ada/secret")
    return learner


@pytest.fixture(scope="module")
def classes(support):
    return {"a": PHOTOS[:2], "b": PHOTOS[2:], "c": [LARGE, support / "red" / "0.jpg"]}


@pytest.fixture(scope="module")
def baked(model, classes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("private") / "saved"
    api.export(model, folder, support=classes | {"a": iter(classes["a"])})
    return folder


def test_no_file_names_a_folder_of_the_author(baked, support):
    content = b"".join(contents(baked).values())
    for private in ("/home/ada", "secret", str(baked.parent), str(support), sys.prefix, ".py"):
        assert private.encode() not in content
    record = json.loads((baked / "tfadvmeta.json").read_text())
    assert (record["format_version"], record["info"]["dataset"], record["info"]["data_dir"]) == (3, "birds", None)


@pytest.mark.parametrize(("trained_on", "recorded"), [("cub", "cub"), ("/home/ada/cub", "./cub")])
def test_only_a_benchmark_is_recorded_under_a_benchmarks_name(ordinary, tmp_path, trained_on, recorded):
    export_model(ordinary, dataclasses.replace(ordinary.info, dataset=trained_on, image_size=SIZE), tmp_path / "saved")
    assert json.loads((tmp_path / "saved" / "tfadvmeta.json").read_text())["info"]["dataset"] == recorded


def test_the_support_images_are_not_in_the_export(baked):
    rows = [
        row
        for value in variables(baked)
        if value.dtype.kind in "fiu" and value.size % PHOTOS[0].size == 0
        for row in value.reshape(-1, PHOTOS[0].size)
    ]
    assert all(abs(np.corrcoef(row, photo.ravel())[0, 1]) < 0.3 for row in rows for photo in PHOTOS)
    assert not any(photo[0].tobytes() in content for photo in PHOTOS for content in contents(baked).values())


def test_descriptors_do_not_keep_their_place_in_the_image(model, baked):
    pools = model.adapt(PHOTOS / np.float32(255), np.array([0, 0, 1, 1]), 2).head[0].numpy()
    (stored,) = (value[:2] for value in variables(baked) if value.shape == (3, *pools.shape[1:]))
    np.testing.assert_allclose(np.sort(stored, 1), np.sort(pools, 1), atol=1e-5)
    assert np.diff(stored.sum(-1)).min() > -1e-5 > np.diff(pools.sum(-1)).min()


def test_support_images_are_recognised_by_every_way_in(model, classes, baked):
    saved, changed = tf.saved_model.load(str(baked)), PHOTOS[0].copy()
    changed[0, 0, 0] ^= 1
    arrays, file = [*PHOTOS, changed, LARGE], classes["c"][1].read_bytes()
    served = [*(saved.predict_pixels(each[None] / np.float32(255)) for each in arrays), saved.predict_bytes([file])]
    expected = ["a", "a", "b", "b", None, "c", "c"]
    assert [each["label"][0].numpy().decode() if each["in_support"][0] else None for each in served] == expected
    for predictor in (api.predictor(baked), api.predictor(model, classes)):
        assert [each.label if each.in_support else None for each in predictor.predict([*arrays, file])] == expected


def test_the_attack_check_says_what_it_cannot_try_on_an_export(model, classes, baked):
    assert "does not hold its support images" in " ".join(api.predictor(baked, epsilon=0.01).warnings)
    assert "does not hold" not in " ".join(api.predictor(model, classes, epsilon=0.01).warnings)


def test_a_format_2_export_still_takes_a_near_image_for_a_copy(runs):
    near = np.random.default_rng(1).random((2, 16, 16, 3)) * 0.995
    answers = api.predictor(runs.with_name("format2") / "dn4_baked").predict(near)
    assert [(each.label, each.in_support) for each in answers] == [("b", True)] * 2


@pytest.mark.parametrize("fits", ["nothing", "the variables"])
def test_a_write_that_fails_is_one_line_and_keeps_the_earlier_export(ordinary, baked, fits):
    before, limits = contents(baked.parent), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(UserError) as raised:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000 if fits == "nothing" else 100_000, limits[1]))
        try:
            api.export(ordinary, baked)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert str(raised.value) == f"--output={baked}: the export cannot be written (File too large)"
    assert contents(baked.parent) == before


def test_the_earlier_export_comes_back_if_the_new_one_cannot_take_its_place(ordinary, baked, monkeypatch):
    before, rename = contents(baked.parent), Path.rename

    def full_disk(source, target):
        if source.name == "new":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", full_disk)
    with pytest.raises(UserError, match="No space left on device"):
        api.export(ordinary, baked)
    assert contents(baked.parent) == before


@pytest.mark.parametrize("output", ["file", "file/saved", "loop", "loop/saved"])
def test_an_output_that_cannot_be_a_folder_is_named(runs, tmp_path, capsys, output):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "loop").symlink_to("loop")
    assert export.main([f"--model={runs / 'dn4'}", f"--output={tmp_path / output}"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"error: --output={tmp_path / output}: ")
    assert (tmp_path / "file").read_text() == "mine"


def test_a_link_leads_to_the_new_export(ordinary, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    api.export(ordinary, tmp_path / "link")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real" / "saved_model.pb").is_file()
