"""Flags for tiny runs, and what two runs must have in common to count as the same."""

import collections

import numpy as np
from small import SMALL
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.util.tensor_util import make_ndarray

from tfadvmeta.models.checkpoints import Checkpoint


def flags(data, run, **changes):
    settings = SMALL | {"dataset": data, "run_dir": run, "steps": 4, "attack_steps": 2, "validate_every": 2} | changes
    return [f"--{name}={value}" for name, value in settings.items()]


def record(path):
    return Checkpoint.read(path).record


def curves(run):
    """Every point of every event file, with nothing purged. Speeds and the settings' text are only counted."""
    points = collections.defaultdict(list)
    for path in (run / "tensorboard").iterdir():
        for event in map(Event.FromString, RawEventFileLoader(str(path)).Load()):
            for value in event.summary.value:
                counted = value.tag.startswith(("speed/", "configuration"))
                points[value.tag].append((event.step, 0 if counted else make_ndarray(value.tensor).tolist()))
    return {tag: sorted(found) for tag, found in points.items()}


def assert_same_run(run, other):
    """To the last bit."""
    for name in ("latest.npz", "model.safetensors"):
        ours, theirs = Checkpoint.read(run / name).arrays, Checkpoint.read(other / name).arrays
        assert set(ours) == set(theirs)
        for key in set(ours) - {"record"}:
            np.testing.assert_array_equal(ours[key], theirs[key], err_msg=f"{name} {key}")
    assert record(run / "model.safetensors") == record(other / "model.safetensors")
    assert len({str(record(each / "latest.npz")["progress"]["validations"]) for each in (run, other)}) == 1
    assert curves(run) == curves(other)
    assert "loss/total" in curves(run)
