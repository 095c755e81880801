"""The train command, end to end."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorflow.tsl.profiler.protobuf import xplane_pb2
from training.outcomes import assert_same_run, flags, record

from tfadvmeta import api, train
from tfadvmeta.errors import UserError
from tfadvmeta.models.loading import load_learner
from tfadvmeta.training.run_folder import RunFolder
from tfadvmeta.training.step import Stepper


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "finished"
    assert train.main(flags(data, run, profile=True)) == 0
    return run


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def progress(run):
    return record(run / "latest.npz")["progress"]


def before_each_step(monkeypatch, action):
    real, count = Stepper.__call__, iter(range(1, 99))
    monkeypatch.setattr(Stepper, "__call__", lambda self, batches, rate: real(self, action(next(count), batches), rate))


def test_the_run_folder_records_everything(finished):
    kept = json.loads((finished / "run.json").read_text())
    assert kept["format_version"] == 2
    assert (kept["config"]["learner"], kept["config"]["attack"]) == ("dn4", "pgd")
    assert {"tfadvmeta", "tensorflow", "keras", "python"} <= set(kept["versions"])
    validations = progress(finished)["validations"]
    assert [entry["step"] for entry in validations] == [2, 4]
    _, info = load_learner(finished)
    assert info.step == max(validations, key=lambda entry: (entry["clean"] + entry["robust"], entry["step"]))["step"]
    assert info.calibration["temperature"] > 0
    assert info.train_classes == tuple(f"train hue {index}" for index in range(5))


def test_tensorboard_gets_terms_accuracies_and_pictures(finished):
    tags = set(EventAccumulator(str(finished / "tensorboard")).Reload().Tags()["tensors"])
    assert tags >= {
        *(f"loss/{term}" for term in ("clean", "attacked", "tcd", "logit_pairing", "total")),
        *(f"{split}/{kind}_accuracy" for split in ("train", "validation") for kind in ("clean", "robust")),
        *("train/learning_rate", "train/embedding_spread", "speed/tasks_per_second", "validation/attacked_queries"),
    }


def test_a_profile_holds_three_steps_and_their_kernels(finished):
    (path,) = finished.glob("profile/plugins/profile/*/*.xplane.pb")
    space = xplane_pb2.XSpace.FromString(path.read_bytes())
    events = [
        plane.event_metadata[event.metadata_id].name
        for plane in space.planes
        for line in plane.lines
        for event in line.events
    ]
    assert events.count("train") == 3 and any("Conv2D" in name for name in events)


def test_an_interrupted_run_resumes_exactly_in_a_new_process(data, finished, tmp_path, monkeypatch):
    before_each_step(monkeypatch, lambda step, batches: (step == 2 and signal.raise_signal(signal.SIGINT)) or batches)
    assert train.main(flags(data, tmp_path)) == 130
    assert progress(tmp_path)["step"] == 2
    command = [sys.executable, "-m", "tfadvmeta.train", *flags(data, tmp_path)]
    resumed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Resuming at step 2" in resumed.stdout
    noise = [line for line in resumed.stderr.splitlines() if line.strip() and "step" not in line]
    assert noise == []
    assert sum(name.startswith("optimizer") for name in np.load(tmp_path / "latest.npz")) > 12
    assert_same_run(tmp_path, finished)


def test_a_finished_run_is_left_alone_even_if_the_data_has_moved(data, run, tmp_path, capsys):
    before = contents(run)
    assert train.main(flags(shutil.copytree(data, tmp_path / "moved"), run)) == 0
    assert "has finished its 4 steps" in capsys.readouterr().out
    assert contents(run) == before


def test_more_steps_extend_a_run_and_a_bad_loss_leaves_its_checkpoint(data, run, monkeypatch, capsys):
    def spoil_the_third(step, batches):
        return [(task._replace(epsilon=np.float32("nan")) if step == 3 else task, seed) for task, seed in batches]

    before_each_step(monkeypatch, spoil_the_third)
    assert train.main(flags(data, run, steps=8)) == 1
    output = capsys.readouterr()
    assert "Extending from 4 to 8 steps" in output.out
    assert "not finite at step 7" in output.err
    assert progress(run)["step"] == 6
    latest = np.load(run / "latest.npz")
    assert all(np.isfinite(latest[name]).all() for name in set(latest) - {"record"})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "--seed is 0 there, 1 here"),
        ({"method": "at"}, "--method is mdat there, at here"),
        ({"steps": 2}, "--steps is 4 there, 2 here"),
    ],
)
def test_a_different_configuration_never_overwrites_a_run(data, run, changes, message, capsys):
    before = contents(run)
    assert train.main(flags(data, run, **changes)) == 1
    assert message in capsys.readouterr().err
    assert contents(run) == before


def test_changed_images_never_overwrite_a_run(data, run, tmp_path, capsys):
    changed = shutil.copytree(data, tmp_path / "changed")
    next(changed.glob("train/*/0.png")).unlink()
    assert train.main(flags(changed, run, steps=8)) == 1
    assert "not the ones it was trained on" in capsys.readouterr().err


def test_a_folder_of_other_files_or_in_use_is_refused(data, run, capsys):
    assert train.main(flags(data, data)) == 1
    assert "holds other files" in capsys.readouterr().err
    with RunFolder(run).locked():
        assert train.main(flags(data, run, steps=8)) == 1
    assert "another process is training there" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"ways": 6}, "has 5 classes"), ({"shots": 5}, "need 7 images a class"), ({"backbone": "x.keras"}, "x.keras")],
)
def test_problems_are_reported_before_a_run_folder_exists(data, tmp_path, changes, message, capsys):
    assert train.main(flags(data, tmp_path / "run", **changes)) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "run").exists()


def test_a_model_at_chance_is_called_out(data, tmp_path, capsys):
    assert train.main(flags(data, tmp_path, method="nt", learner="fomaml", inner_rate=0, steps=1, ways=5)) == 0
    assert "is at chance" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", b"PK\x03\x04 cut short", "model.safetensors: the checkpoint is damaged"),
        ("model.safetensors", b"\x80\x04K\x01.", "model.safetensors: the checkpoint is damaged"),
        ("run.json", b'{"format_version": 3}', "format 3 is newer"),
        ("config.json", b'{"format_version": 2}', "format 2 is newer"),
        ("config.json", b'{"format_version": 1}', "config.json: not a model's description"),
        ("run.json", b"{", "run.json: not valid JSON"),
    ],
)
def test_damaged_runs_are_named(run, name, content, message):
    (run / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        load_learner(run)


def test_a_run_of_the_first_release_is_extended(tmp_path):
    run = shutil.copytree(Path(__file__).resolve().parents[1] / "stored" / "format1" / "dn4", tmp_path / "run")
    settings = json.loads((run / "run.json").read_text())["config"] | {"run_dir": run, "steps": 4}
    stored = (run / "latest.npz").read_bytes()
    assert api.train(**settings).step == 4
    assert np.load(run / "latest.npz")["optimizer0"] == 4  # Adam's count went on
    assert (run / "previous.npz").read_bytes() == stored
