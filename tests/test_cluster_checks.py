"""The checks in scripts/cluster can fail, and clean up when they do. Their whole runs are too long for a test."""

import importlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

SCRIPTS = Path(__file__).resolve().parents[1] / "scripts" / "cluster"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return importlib.import_module


def write_run(folder, kernel=1.0, model=b"weights"):
    folder.mkdir()
    np.savez(folder / "latest.npz", record=folder.name, kernel=np.float32([kernel]), bias=np.float32([0]))
    (folder / "model.safetensors").write_bytes(model)
    return folder


def test_runs_differ_by_one_bit_of_a_weight_but_not_by_their_records(script, tmp_path):
    differences, run = script("tiny_run").differences, write_run(tmp_path / "run")
    assert differences(run, write_run(tmp_path / "same")) == []
    assert differences(run, write_run(tmp_path / "kernel", kernel=1 + 2**-23)) == ["kernel"]
    assert differences(run, write_run(tmp_path / "model", model=b"others")) == ["model.safetensors"]


@pytest.mark.parametrize("name", ["check_slurm", "check_cut_link"])
def test_a_check_names_the_programs_that_it_lacks(script, monkeypatch, tmp_path, name):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "argv", [name])
    with pytest.raises(SystemExit, match="error: not on the PATH: ip, "):
        script(name).main()


@pytest.mark.slow
def test_the_hosts_have_their_own_names_and_a_failure_leaves_nothing_of_them(script, tmp_path):
    hosts = script("hosts")
    if reason := hosts.missing_requirement():
        pytest.skip(reason)
    with pytest.raises(ZeroDivisionError), hosts.two_hosts(tmp_path) as made:
        assert [host.run(["hostname"], os.environ) for host in made] == ["node1\n", "node2\n"]
        left = made[1].start("left.log", ["sh", "-c", "echo started; exec sleep 600"], os.environ)
        hosts.wait_until((tmp_path / "left.log").read_text, "the process")
        raise ZeroDivisionError
    assert left.wait(60) == -signal.SIGKILL
    assert made[0].namespace.removesuffix("node1") not in subprocess.check_output(["ip", "netns"], text=True)
