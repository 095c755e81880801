"""Several processes and devices give the run that one gives."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from processes import APART, adjacent_free_ports, loopback_cluster, on_both_transports
from training.outcomes import assert_same_run, flags, record

from tfadvmeta import train
from tfadvmeta.cluster.sharding import Sharding

TRAINING = "worker_jobs:training"
LAUNCHER = Path(__file__).resolve().parents[2] / "scripts" / "launch.py"
MDAT = {"tasks_per_step": 3, "steps": 6, "validate_every": 3}


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.integers(1, 40), st.lists(st.integers(1, 4), min_size=1, max_size=5))
def test_each_task_is_dealt_once_and_no_device_gets_two_more_than_another(tasks, devices):
    shares = [Sharding(tasks, devices).share(worker) for worker in range(len(devices))]
    assert sorted(sum(shares, [])) == list(range(tasks)) and shares[0][0] == 0
    loads = [len(share[device::count]) for share, count in zip(shares, devices, strict=True) for device in range(count)]
    assert max(loads) - min(loads) <= 1


def test_idle_devices_are_pointed_out():
    assert Sharding(4, [1]).describe() is None
    assert (
        Sharding(1, [4]).describe() == "Training on 1 of 4 devices. A run with --tasks_per_step=4 would use them all."
    )
    assert "--tasks_per_step=4 or 6 would divide" in Sharding(5, [1, 1]).describe()


@pytest.fixture(scope="module")
def alone(data, tmp_path_factory):
    run = tmp_path_factory.mktemp("alone")
    assert train.main(flags(data, run, **MDAT)) == 0
    return run


def statuses(workers):
    return [worker.wait() for worker in workers]


@pytest.mark.slow
def test_two_workers_match_one_process_and_only_the_chief_needs_the_folder(data, alone, start, tmp_path):
    folders = [tmp_path / "run", tmp_path / "never made"]
    workers = [
        start(TRAINING, flags(data, folder, **MDAT), **own)
        for folder, own in zip(folders, loopback_cluster(2), strict=True)
    ]
    assert statuses(workers) == [0, 0], workers[0].output
    assert_same_run(folders[0], alone)
    assert "Sharing 3 tasks a step among 2 devices on 2 workers" in workers[0].output
    assert workers[1].output == "" and not folders[1].exists()


@pytest.mark.slow
def test_two_workers_train_the_teacher_together(data, start, tmp_path):
    taught = {"method": "taught", "batch_size": 4, "tasks_per_step": 2, "steps": 2}
    assert train.main(flags(data, tmp_path / "alone", **taught)) == 0
    folders = [tmp_path / "run", tmp_path / "never made"]
    pairs = zip(folders, loopback_cluster(2), strict=True)
    workers = [start(TRAINING, flags(data, folder, **taught), **own) for folder, own in pairs]
    assert statuses(workers) == [0, 0], workers[0].output
    assert_same_run(folders[0], tmp_path / "alone")
    assert not folders[1].exists()


@pytest.mark.slow
def test_two_slurm_tasks_match_one_process_on_second_order_mavrl(data, start, tmp_path):
    settings = {"method": "mavrl", "learner": "metasgd", "augmentation": "crop", "tasks_per_step": 2, "steps": 3}
    step = {"STEP_NUM_TASKS": "2", "STEP_NODELIST": "127.0.0.1", "STEP_TASKS_PER_NODE": "2", "NODEID": "0"}
    slurm = {f"SLURM_{name}": value for name, value in step.items()} | {"TFADVMETA_PORT": str(adjacent_free_ports())}
    slurm |= {"TFADVMETA_CLUSTER": "slurm"} | APART
    workers = [start(TRAINING, flags(data, tmp_path / "two", **settings), **slurm, SLURM_LOCALID=n) for n in "01"]
    assert statuses(workers) == [0, 0], workers[0].output
    assert "on 2 workers" in workers[0].output
    assert train.main(flags(data, tmp_path / "one", **settings)) == 0
    assert_same_run(tmp_path / "two", tmp_path / "one")


@pytest.mark.slow
def test_local_devices_match_one_and_the_spare_ones_are_named(data, alone, start, tmp_path):
    process = start(TRAINING, flags(data, tmp_path / "run", **MDAT), 4)
    assert process.wait() == 0, process.output
    assert "Training on 3 of 4 devices" in process.output
    assert_same_run(tmp_path / "run", alone)


@pytest.mark.slow
def test_two_devices_match_one_on_a_pretrained_encoder_with_its_trial_and_teacher(data, start, tmp_path):
    settings = {"backbone": Path(__file__).parents[1] / "stored" / "pretrained" / "dinov2", "unlabelled": data / "val"}
    settings |= {"method": "whole_at", "learner": "linear", "few_shot_start": True, "trial_steps": 2, "steps": 2}
    settings |= {"tasks_per_step": 2, "batch_size": 4, "validate_every": 0, "learning_rate": 1e-5}
    process = start(TRAINING, flags(data / "train", tmp_path / "two", **settings), 2)
    assert process.wait() == 0 and "among 2 devices" in process.output, process.output
    assert train.main(flags(data / "train", tmp_path / "one", **settings)) == 0
    assert_same_run(tmp_path / "two", tmp_path / "one")


@pytest.mark.slow
@on_both_transports
def test_a_run_outlives_a_killed_worker_a_stop_and_changes_of_cluster(data, alone, start, tmp_path, apart):
    run = tmp_path / "run"
    arguments = flags(data, run, **MDAT)

    chief, other = loopback_cluster(2, apart)
    workers = [start(TRAINING, arguments, **chief), start(TRAINING, arguments, 1, (3, signal.SIGKILL), **other)]
    assert statuses(workers) == [1, -signal.SIGKILL]
    assert workers[0].output.splitlines()[-1] == "error: lost contact with worker 1; the same command resumes"
    assert record(run / "latest.npz")["step"] in (1, 2)  # it may die before the chief has all of step 2's sum

    # The fourth has no task.
    *others, last = loopback_cluster(4, apart)
    workers = [start(TRAINING, arguments, **own) for own in others]
    workers.append(start(TRAINING, arguments, 1, (4, signal.SIGTERM), **last))
    assert statuses(workers) == [130] * 4, workers[0].output
    assert "Stopped at step 4" in workers[0].output

    assert train.main(arguments) == 0
    assert_same_run(run, alone)


@pytest.mark.slow
@on_both_transports
def test_a_chief_that_falls_silent_ends_the_others(data, start, tmp_path, apart):
    chief, other = (own | {"TFADVMETA_WORKER_TIMEOUT": "8"} for own in loopback_cluster(2, apart))
    arguments = flags(data, tmp_path / "run", method="nt", tasks_per_step=2, validate_every=0)
    start(TRAINING, arguments, 1, (2, signal.SIGSTOP), **chief)
    worker = start(TRAINING, arguments, **other)
    assert worker.wait() == 1
    assert worker.output.splitlines()[-1].startswith("error: lost contact with")


@pytest.mark.slow
def test_workers_with_different_flags_are_refused(data, start, tmp_path):
    places = enumerate(loopback_cluster(2))
    workers = [start(TRAINING, flags(data, tmp_path / "run", seed=seed), **own) for seed, own in places]
    assert statuses(workers) == [1, 1]
    assert all("worker 1 has --seed 1, and the chief 0" in worker.output for worker in workers)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_launcher_passes_on_one_ctrl_c_so_that_the_run_is_saved(data, tmp_path):
    run = tmp_path / "run"
    arguments = flags(data, run, method="nt", tasks_per_step=2, steps=10**6, validate_every=0, checkpoint_seconds=0)
    command = [sys.executable, LAUNCHER, "--workers=2", "train", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as launcher:
        while launcher.poll() is None and not (run / "latest.npz").exists():
            time.sleep(0.1)
        os.killpg(launcher.pid, signal.SIGINT)  # as a terminal does
        output, _ = launcher.communicate()
    assert launcher.returncode == 130
    assert "on 2 workers" in output and f"Stopped at step {record(run / 'latest.npz')['step']}." in output
