"""Sweeps whose runs really have processes of their own."""

import os
import subprocess
import sys
import time

import pytest
from small import SMALL

from tfadvmeta import api
from tfadvmeta.models.checkpoints import Checkpoint
from tfadvmeta.sweeps.folder import final_progress
from tfadvmeta.training.run_folder import RunFolder

TINY = SMALL | {"learner": "prototypes", "validate_every": 0, "quiet": True}
# The term kills any process but the sweep's own, which only tries it.
PLUGIN = """\
import os, signal
from tfadvmeta import plugins

@plugins.term
def fatal(view):
    if os.getppid() != {test}:
        os.kill(os.getpid(), signal.SIGKILL)
    return view.clean.logits[:, 0]

plugins.method("killed", dict(fatal=1))
plugins.method("plain", {{}}, like="nt")
"""


def command(**settings):
    return [
        sys.executable,
        "-m",
        "tfadvmeta.train",
        *(f"--{name}={value}" for name, value in (TINY | settings).items()),
    ]


@pytest.mark.slow
def test_a_killed_run_spares_the_others_and_sigterm_saves_a_run(data, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN.format(test=os.getpid()))
    settings = {"dataset": data, "steps": 100_000, "schedule": "constant", "checkpoint_seconds": 0}
    run = RunFolder(tmp_path / "sweep" / "plain" / "seed_0")
    line = command(**settings, method="killed,plain", plugin=tmp_path / "mine.py", run_dir=tmp_path / "sweep")
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as sweep:
        while not run.latest.exists() and sweep.poll() is None:
            time.sleep(0.1)
        sweep.terminate()
        assert "killed/seed_0 failed: its process was ended by a signal" in sweep.communicate()[1]
    assert sweep.returncode == 130 and not final_progress(run)
    with run.locked():  # so its process has ended
        stopped = Checkpoint.read(run.latest)
    api.train(**TINY | settings | {"steps": stopped.record["step"]}, method="nt", run_dir=tmp_path / "alone")
    for name, array in Checkpoint.read(tmp_path / "alone" / "latest.npz").arrays.items():
        assert (array == stopped.arrays[name]).all(), name
