"""No one damaged file, and no failed write, loses a checkpoint."""

import errno
import os

import numpy as np
import pytest
import tensorflow as tf

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.errors import UserError
from tfadvmeta.learners.config import ModelConfig
from tfadvmeta.models.checkpoints import Checkpoint, Damaged
from tfadvmeta.models.folder import Description
from tfadvmeta.training.checkpoints import CheckpointSaver
from tfadvmeta.training.run_folder import RunFolder


def saver_of(run, frozen=0.0):
    model = {"weight": tf.Variable([0.0, 0.0]), "fixed": tf.Variable(frozen)}
    return CheckpointSaver(
        run, Description(ModelConfig(), ModelInfo()), model, {"optimizer0": tf.Variable(0)}, ["fixed"]
    )


def advance(saver, step, best=False):
    saver.variables["weight"].assign([step, step])
    if best:
        saver.choose({"step": step})
    saver.save({"step": step})


def held(run):
    paths = {"best": run.model.weights, "previous": run.previous, "latest": run.latest}
    return {name: Checkpoint.read(path).arrays["weight"][0] for name, path in paths.items()}


@pytest.fixture
def run(tmp_path):
    saver = saver_of(RunFolder(tmp_path), frozen=7.0)
    for step in (1, 2, 3):
        advance(saver, step, best=step == 1)
    return saver.run


@pytest.mark.parametrize("name", ["model.safetensors", "best_1.npz"])
def test_any_cut_or_changed_byte_is_noticed_or_harmless(run, name):
    path = run.path / name
    whole = path.read_bytes()
    for place in range(0, len(whole), 3):
        path.write_bytes(whole[:place])
        with pytest.raises(Damaged, match=f"{name}: the checkpoint is damaged"):
            Checkpoint.read(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            checkpoint = Checkpoint.read(path)
        except Damaged:
            continue
        assert checkpoint.record["step"] == 1
        assert checkpoint.arrays.get("weight", np.ones(2)).tolist() == [1, 1]  # one that is lost is refused by name


def test_a_checkpoint_rewrites_only_what_has_changed(run):
    saver, before = saver_of(run), {path.name: path.stat().st_ino for path in run.path.iterdir()}
    saver.restore()
    advance(saver, 4)
    after = {path.name: path.stat().st_ino for path in run.path.iterdir()}
    assert after == before | {"latest.npz": after["latest.npz"], "previous.npz": before["latest.npz"]}
    assert set(Checkpoint.read(run.latest).arrays) == {"weight", "optimizer0"}
    for step in (5, 6):
        advance(saver, step, best=step == 5)
    assert [path.name for path in run.path.glob("best*")] == ["best_5.npz"]


@pytest.mark.parametrize("harm", [lambda path: os.truncate(path, 100), os.unlink])
@pytest.mark.parametrize(
    "name", ["latest.npz", "previous.npz", "best_1.npz", "frozen.npz", "model.safetensors", "config.json"]
)
def test_one_lost_file_is_made_good(run, harm, name, capsys):
    before, step = {path.name for path in run.path.iterdir()}, 2 if name == "latest.npz" else 3
    harm(run.path / name)
    saver = saver_of(run)
    assert saver.restore()["step"] == saver.variables["weight"][0] == step
    assert saver.variables["fixed"] == 7
    assert ("going back to previous.npz, from step 2" in capsys.readouterr().err) == (name == "latest.npz")
    advance(saver, 4)
    assert held(run) == {"best": 1, "previous": step, "latest": 4}
    assert {path.name for path in run.path.iterdir()} == before
    assert all(Checkpoint.read(path) for path in run.path.glob("*.npz")) and run.model.read_description()


def test_going_back_keeps_a_later_best_until_the_run_has_caught_up(run):
    saver = saver_of(run)
    saver.restore()
    advance(saver, 9, best=True)
    os.truncate(run.latest, 0)
    saver = saver_of(run)
    saver.restore()
    advance(saver, 8)
    assert held(run)["best"] == 9
    advance(saver, 9)  # on other hardware, say, step 9 is not the best after all
    assert held(run)["best"] == 1


@pytest.mark.parametrize("harm", [lambda path: os.truncate(path, 300), os.unlink])
def test_with_nothing_to_resume_the_best_is_never_overwritten(run, harm):
    harm(run.latest), harm(run.previous)
    with pytest.raises(UserError, match="no earlier state to resume.*--init_from="):
        saver_of(run).restore()
    assert Checkpoint.read(run.model.weights).arrays["weight"][0] == 1


@pytest.mark.parametrize("failing", ["numpy.savez", "os.fsync"])
def test_a_full_disk_changes_no_file(run, failing, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    saver, before = saver_of(run), {path: path.read_bytes() for path in run.path.iterdir()}
    saver.restore()
    monkeypatch.setattr(failing, full)
    with pytest.raises(OSError, match="No space left on device: .*/best_4.npz"):
        advance(saver, 4, best=True)
    assert {path: path.read_bytes() for path in run.path.iterdir()} == before
