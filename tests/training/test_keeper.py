"""No one damaged file, and no failed write, loses a checkpoint."""

import errno
import os

import numpy as np
import pytest
import tensorflow as tf

from tfadvmeta.errors import UserError
from tfadvmeta.models.checkpoints import Checkpoint, Damaged, load_checkpoint
from tfadvmeta.training.checkpoints import CheckpointSaver
from tfadvmeta.training.run_folder import RunFolder


def keeper_of(run):
    return CheckpointSaver(run, {"weight": tf.Variable([0.0, 0.0])}, {"optimizer0": tf.Variable(0)})


def advance(keeper, step, best=False):
    keeper.variables["weight"].assign([step, step])
    if best:
        keeper.choose({"step": step})
    keeper.save({"step": step})


def held(run):
    paths = {"best": run.best, "previous": run.previous, "latest": run.latest}
    return {name: np.load(path)["weight"][0] for name, path in paths.items()}


@pytest.fixture
def run(tmp_path):
    keeper = keeper_of(RunFolder(tmp_path))
    for step in (1, 2, 3):
        advance(keeper, step, best=step == 1)
    return keeper.run


def test_any_cut_or_changed_byte_is_noticed_or_harmless(run):
    whole, weight = run.best.read_bytes(), tf.Variable([0.0, 0.0])
    for place in range(0, len(whole), 3):
        run.best.write_bytes(whole[:place])
        with pytest.raises(Damaged, match="best.npz: the checkpoint is damaged"):
            load_checkpoint(run.best, {"weight": weight})
        run.best.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            assert load_checkpoint(run.best, {"weight": weight})["step"] == 1
        except Damaged:
            continue
        assert weight.numpy().tolist() == [1, 1]


@pytest.mark.parametrize("harm", [lambda path: os.truncate(path, 300), os.unlink])
@pytest.mark.parametrize(("name", "step"), [("latest", 2), ("best", 3), ("previous", 3)])
def test_one_lost_file_is_made_good(run, harm, name, step, capsys):
    harm(getattr(run, name))
    keeper = keeper_of(run)
    assert keeper.restore()["step"] == keeper.variables["weight"][0] == step
    assert ("going back to previous.npz, from step 2" in capsys.readouterr().err) == (name == "latest")
    advance(keeper, 4)
    assert held(run) == {"best": 1, "previous": step, "latest": 4}


def test_going_back_keeps_a_later_best_until_the_run_has_caught_up(run):
    keeper = keeper_of(run)
    keeper.restore()
    advance(keeper, 9, best=True)
    os.truncate(run.latest, 0)
    keeper = keeper_of(run)
    keeper.restore()
    advance(keeper, 8)
    assert held(run)["best"] == 9
    advance(keeper, 9)  # on other hardware, say, step 9 is not the best after all
    assert held(run)["best"] == 1


@pytest.mark.parametrize("harm", [lambda path: os.truncate(path, 300), os.unlink])
def test_with_nothing_to_resume_the_best_is_never_overwritten(run, harm):
    harm(run.latest), harm(run.previous)
    with pytest.raises(UserError, match="no earlier state to resume.*--init_from="):
        keeper_of(run).restore()
    assert np.load(run.best)["weight"][0] == 1


def test_a_checkpoint_that_holds_no_best_takes_the_one_beside_it(run):
    Checkpoint.of(keeper_of(run).variables, {"step": 3}).write(run.latest)
    keeper = keeper_of(run)
    keeper.restore()
    advance(keeper, 4)
    assert np.load(run.latest)["best_weight"][0] == 1


@pytest.mark.parametrize("failing", ["numpy.savez", "shutil.copyfile", "os.fsync"])
def test_a_full_disk_changes_no_file(run, failing, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    keeper, before = keeper_of(run), {path: path.read_bytes() for path in run.path.iterdir()}
    keeper.restore()
    monkeypatch.setattr(failing, full)
    with pytest.raises(OSError, match="No space left on device: .*/(latest|previous).npz"):
        advance(keeper, 4, best=True)
    assert {path: path.read_bytes() for path in run.path.iterdir()} == before
