"""Runs that are killed, run out of room, or go on for long."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from training.outcomes import assert_same_run, curves, flags, record

from tfadvmeta import train

pytestmark = pytest.mark.slow
# Quick to trace, and still with Adam, stored moments and an attack's random starts.
TINY = {"method": "aq", "learner": "prototypes", "attack_steps": 1, "epsilon": 0.1}
MOMENTS = ("by the clock", "inside the archive", "by the clock", "before a rename", "after a rename")


def test_twenty_kills_and_a_truncated_checkpoint_change_nothing(data, start, tmp_path):
    broken, unbroken, random = tmp_path / "broken", tmp_path / "unbroken", np.random.default_rng(0)
    settings = TINY | {"steps": 600, "validate_every": 100, "quiet": True}  # a point is the mean of 3 steps
    # The first dies as the folder is made, and two die around a validation's files.
    steps = [0, *sorted([100, 200, *random.choice(np.arange(1, 500), 17, replace=False).tolist()])]
    arguments, resumed_at, half_written = flags(data, broken, **settings, checkpoint_seconds=0.1), set(), 0
    for life, step in enumerate(steps):
        moment = "before a rename" if not step else "after a rename" if step in (100, 200) else MOMENTS[life % 5]
        process = start("worker_jobs:doomed_training", arguments, step, moment, random.random() if step else 0)
        assert process.wait() == -signal.SIGKILL, process.output
        half_written += any(broken.glob(".*.npz"))
        if (broken / "latest.npz").exists():
            resumed_at.add(record(broken / "latest.npz")["step"])
    assert half_written >= 3 and any(step % 3 for step in resumed_at)
    (broken / "latest.npz").touch()  # the last kill may fall between its renaming and its replacement
    os.truncate(broken / "latest.npz", 1000)
    assert train.main(arguments) == train.main(flags(data, unbroken, **settings)) == 0
    assert_same_run(broken, unbroken)
    assert [step for step, _ in curves(broken)["loss/total"]] == list(range(3, 601, 3))
    assert not any(broken.glob(".*.*"))


@pytest.mark.parametrize(("limit", "place"), [(20_000, "latest.npz"), (1000, "tensorboard")])
def test_a_disk_that_fills_is_named_and_the_run_resumes(data, start, tmp_path, limit, place):
    run = tmp_path / "run"
    arguments = flags(data, run, **TINY, validate_every=0, checkpoint_seconds=0, quiet=True)
    process = start("worker_jobs:training_on_a_filling_disk", arguments, 3, limit)
    assert process.wait() == 1
    (line,) = process.output.splitlines()
    assert line.startswith(f"error: {run / place}: File too large. The checkpoints so far are intact")
    assert [record(run / name)["step"] for name in ("previous.npz", "latest.npz")] == [1, 2]
    assert train.main(arguments) == 0
    assert [step for step, _ in curves(run)["loss/total"]] == [1, 2, 3, 4]


def test_an_unwritable_folder_is_named_and_left_as_it_was(data, start, tmp_path):
    run, settings = tmp_path / "run", TINY | {"validate_every": 0}
    assert train.main(flags(data, run, **settings, steps=1)) == 0
    before = (run / "latest.npz").read_bytes()
    for path in [run, *run.rglob("*")]:
        path.chmod(0o555)
    for target in (run, run / "inside"):
        process = start("worker_jobs:training_without_privileges", flags(data, target, **settings))
        assert process.wait() == 1
        assert process.output == f"error: --run_dir={target}: cannot be written (Permission denied)\n"
    assert (run / "latest.npz").read_bytes() == before


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads Linux's account of memory")
def test_memory_is_flat_over_5000_steps(data, start, tmp_path):
    arguments = flags(data, tmp_path / "run", **TINY, steps=5000, validate_every=250, checkpoint_seconds=1, quiet=True)
    process = start("worker_jobs:measured_training", arguments)
    assert process.wait() == 0, process.output
    resident = json.loads(process.output.splitlines()[-1])
    print(resident[999::1000])
    assert len(resident) == 5000 and np.median(resident[-500:]) - np.median(resident[1000:1500]) < 8
