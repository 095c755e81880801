import json
import signal
import socket
import subprocess
import sys

import processes
import pytest
import tensorflow as tf

from tfadvmeta.cluster import watchdog
from tfadvmeta.cluster.discovery import WorkerAddresses, connect, discover_workers
from tfadvmeta.cluster.network import describe_failure
from tfadvmeta.cluster.workers import Cluster
from tfadvmeta.errors import UserError

SLURM = {
    "TFADVMETA_CLUSTER": "slurm",
    "SLURM_JOB_ID": "751",
    "SLURM_STEP_NUM_TASKS": "5",
    "SLURM_STEP_NODELIST": "127.0.0.[9-11]",
    "SLURM_STEP_TASKS_PER_NODE": "2(x2),1",
    "SLURM_NODEID": "1",
    "SLURM_LOCALID": "1",
}
A, B = "127.0.0.1:1", "127.0.0.1:2"  # only parsed


def tf_config(cluster, job="worker", index=0):
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})}


@pytest.fixture
def start(tmp_path):
    with processes.starter(tmp_path) as start:
        yield start


def test_slurm_tasks_keep_their_order_and_get_a_port_each():
    places = ["9:20016", "9:20017", "10:20016", "10:20017", "11:20016"]
    assert discover_workers(SLURM) == WorkerAddresses([f"127.0.0.{place}" for place in places], 3)


def test_the_chief_comes_first():
    assert discover_workers(tf_config({"worker": [B], "chief": [A]})) == WorkerAddresses([A, B], 1)


@pytest.mark.parametrize(
    "environment",
    [
        {},
        {"SLURM_JOB_ID": "1"},
        SLURM | {"SLURM_STEP_NUM_TASKS": "1"},
        SLURM | {"TF_CONFIG": "{}"},
        tf_config({"worker": [A]}),
    ],
)
def test_a_process_is_alone_unless_told_otherwise(environment):
    assert discover_workers(environment) is None


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"TF_CONFIG": "{'cluster': 1}"}, "expected JSON"),
        ({"TF_CONFIG": "[]"}, "expected JSON"),
        ({"TF_CONFIG": json.dumps({"cluster": {"worker": [A, B]}})}, "expected JSON"),
        (tf_config({"worker": [A, B]}, index=2), "worker 2, but the cluster lists 2"),
        (tf_config({"worker": [A], "ps": [B]}), "'ps' has no part"),
        (tf_config({"worker": [A, "127.0.0.1"]}), "not host:port"),
        (tf_config({"worker": [A, A]}), "listed twice"),
        ({"TFADVMETA_CLUSTER": "slurm", "SLURM_STEP_NUM_TASKS": "2"}, "SLURM_STEP_NODELIST is not set"),
        (SLURM | {"TFADVMETA_CLUSTER": "pbs"}, "TFADVMETA_CLUSTER=pbs: expected slurm"),
        (SLURM | {"SLURM_STEP_TASKS_PER_NODE": "2"}, "cannot be read"),
    ],
)
def test_a_bad_description_is_named(environment, message):
    with pytest.raises(UserError, match=message):
        discover_workers(environment)


def test_joining_too_late_says_what_to_do():
    tf.constant(1)
    with pytest.raises(UserError, match=r"call tfadvmeta.cluster.join\(\) before"):
        connect(discover_workers(processes.loopback_cluster(2)[0]))


def test_alone_a_map_gives_each_result_before_it_computes_the_next():
    calls = []
    results = Cluster().map([lambda number: calls.append(number) or -number], [3, 1, 2])
    assert (next(results), calls) == ((3, -3), [3])
    assert list(results) == [(1, -1), (2, -2)]


@pytest.mark.parametrize(
    ("message", "workers", "expected"),
    [
        ("Deadline Exceeded", 2, "lost contact with worker 0;"),
        ("Deadline Exceeded", 3, "lost contact with another worker;"),
        ("Error reported from /job:worker/task:2: unhealthy", 3, "lost contact with worker 2;"),
        ("Error reported from /job:worker/task:1: unhealthy", 3, "lost contact with another worker;"),
        ("Error reported from /job:worker/task:0: <<worker 0 failed: full disk>>", 2, "worker 0 failed: full disk"),
    ],
)
def test_worker_1_names_the_worker_that_it_lost_and_never_itself(message, workers, expected):
    assert describe_failure(message, 1, workers).startswith(expected)


def test_a_hang_in_native_code_ends_in_one_line_and_a_block_that_ends_is_left_alone():
    program = f"""
import ctypes, runpy
killed_after = runpy.run_path({watchdog.__file__!r})["killed_after"]  # An import would load TensorFlow.
with killed_after(600, "not this one"):
    pass
with killed_after(0.1, "no answer"):
    ctypes.PyDLL(None).sleep(600)  # PyDLL keeps the interpreter's lock.
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=300)
    assert (ended.returncode, ended.stderr) == (-signal.SIGKILL, "error: no answer\n")


@pytest.mark.slow
def test_a_chief_whose_worker_falls_silent_as_they_connect_ends_in_one_line(start):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        addresses = [f"127.0.0.1:{port}" for port in (*processes.free_ports(1), silent.getsockname()[1])]
        environment = tf_config({"worker": addresses}) | processes.APART | {"TFADVMETA_WORKER_TIMEOUT": "1"}
        chief = start("worker_jobs:only_join", **environment)
        assert chief.wait() == -signal.SIGKILL
    assert chief.output.splitlines()[1:] == [f"error: the 2 workers could not connect at {addresses[0]}"]


@pytest.mark.slow
@processes.on_both_transports
def test_unequal_workers_share_work_results_and_errors(start, tmp_path_factory, apart):
    meeting_folder = tmp_path_factory.mktemp("meeting")
    workers = [
        start("worker_jobs:exchange", n, meeting_folder, **own)
        for n, own in zip((2, 1, 1), processes.loopback_cluster(3, apart), strict=True)
    ]
    assert [worker.wait() for worker in workers] == [0, 0, 0], workers[0].output
    seen, errors = zip(*(worker.output.splitlines()[apart:] for worker in workers), strict=True)
    seen = [json.loads(line) for line in seen]
    for own in seen:
        assert own["squares"] == [[number, [number**2] * 2] for number in range(13)]
        assert (own["names"], own["sum"], own["chief"]) == (["", "é" * 3000, "é" * 6000], [3, 3], 0)
    assert sorted(number for own in seen for number, _ in own["calls"]) == list(range(13))
    assert [{device for _, device in own["calls"]} for own in seen] == [{"0", "1"}, {"0"}, {"0"}]
    assert errors[0] == errors[2] == "worker 1 failed: photos/a.png: cut short"


@pytest.mark.slow
@processes.on_both_transports
def test_a_worker_that_never_comes_or_a_port_in_use_ends_the_wait(start, apart):
    lonely = [
        start("worker_jobs:only_join", TFADVMETA_WORKER_TIMEOUT="1", **processes.loopback_cluster(2, apart)[n])
        for n in (0, 1)
    ]
    for worker in lonely:
        assert worker.wait() == 1
        assert worker.output.count("TF_CONFIG={} runs alone") == 1
        assert "did not appear at 127.0.0.1:" in worker.output
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ports = [taken.getsockname()[1], *processes.free_ports(1)]
        environment = tf_config({"worker": [f"127.0.0.1:{port}" for port in ports]})
        worker = start("worker_jobs:only_join", **environment, **(processes.APART if apart else {}))
        assert worker.wait() == 1
    assert f"cannot listen at 127.0.0.1:{ports[0]}" in worker.output
