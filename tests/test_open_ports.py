"""Which ports the workers open, read from /proc for the processes that each test starts."""

import ipaddress
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import processes
import pytest
import tensorflow as tf

from tfadvmeta import cluster
from tfadvmeta.cluster import discovery

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
MEET = "test_open_ports:meet"
STEP = {"JOB_ID": "1", "STEP_NUM_TASKS": "2", "STEP_NODELIST": "127.0.0.1", "STEP_TASKS_PER_NODE": "2", "NODEID": "0"}
SLURM = {f"SLURM_{name}": value for name, value in STEP.items()}


def listening(pid):
    """The (address, port) of each TCP socket on which the process listens."""
    own = {os.path.realpath(link).rpartition("/")[2] for link in Path(f"/proc/{pid}/fd").iterdir()}
    found = set()
    for table in Path(f"/proc/{pid}/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if row[3] == "0A" and f"socket:[{row[9]}]" in own:
                address, port = row[1].split(":")
                packed = np.frombuffer(bytes.fromhex(address), ">u4").astype("=u4").tobytes()
                found.add((str(ipaddress.ip_address(packed)), int(port, 16)))
    return found


def meet(size=1):
    """Prints the ports that this worker has open once it has joined, and the last number of a sum."""
    team = cluster.join()
    ports = sorted(listening(os.getpid()))
    print(json.dumps([ports, float(team.sum(tf.fill([size], team.index + 1.0))[-1])]))


def findings(workers):
    assert [worker.wait() for worker in workers] == [0] * len(workers), [worker.output for worker in workers]
    return [json.loads(worker.output.splitlines()[-1]) for worker in workers]


def port_of(environment, index):
    return int(json.loads(environment["TF_CONFIG"])["cluster"]["worker"][index].rpartition(":")[2])


def first_ports(worker):
    while worker.is_alive() and not (ports := listening(worker.pid)):
        time.sleep(0.01)
    return ports


@pytest.fixture
def start(tmp_path):
    with processes.starter(tmp_path) as start:
        yield start


def test_slurm_tasks_form_no_cluster_unless_asked(capsys):
    environment = SLURM | {"SLURM_LOCALID": "0"}
    assert discovery.discover_workers(environment) is None
    assert "TFADVMETA_CLUSTER=slurm joins them" in capsys.readouterr().err
    assert len(discovery.discover_workers(environment | {"TFADVMETA_CLUSTER": "slurm"}).addresses) == 2


@linux_only
def test_one_machine_is_recognised_under_several_names(monkeypatch):
    assert discovery.on_one_machine(["127.0.0.1:1", "127.0.0.2:1", "localhost:2"])
    assert discovery.on_one_machine(["node1:1", "node1:2"])

    def bind(_, place):
        if place[0] != "node1":
            raise OSError("Cannot assign requested address")

    monkeypatch.setattr(socket.socket, "bind", bind)
    assert not discovery.on_one_machine(["node1:1", "node1:2", "node2:1"])


def test_the_slurm_script_asks_for_a_cluster_and_a_live_log_and_passes_on_its_cpus(tmp_path):
    (tmp_path / "srun").write_text('#!/bin/sh\necho "$TFADVMETA_CLUSTER" "$PYTHONUNBUFFERED" "$@"\n')
    (tmp_path / "srun").chmod(0o755)
    script = Path(__file__).parents[1] / "scripts" / "slurm.sbatch"
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_CPUS_PER_TASK": "7"}
    words = subprocess.check_output(["bash", script, "--steps=1"], env=environment, text=True).split()
    assert (words[:3], words[-1]) == (["slurm", "1", "--cpus-per-task=7"], "--steps=1")


@linux_only
@pytest.mark.slow
@pytest.mark.parametrize("described_by", ["TF_CONFIG", "slurm"])
def test_on_one_machine_only_loopback_is_open_and_only_until_all_have_arrived(start, described_by):
    first, second = processes.loopback_cluster(2)
    port = port_of(first, 0)
    if described_by == "slurm":
        asked = SLURM | {"TFADVMETA_CLUSTER": "slurm", "TFADVMETA_PORT": str(port)}
        first, second = (asked | {"SLURM_LOCALID": number} for number in "01")
    size = 4_000_000  # More than a socket's buffers hold.
    chief = start(MEET, size, **first)
    assert first_ports(chief) == {("127.0.0.1", port)}
    with socket.create_connection(("127.0.0.1", port)) as stray:
        stray.sendall(b"GET / HTTP/1.0\r\n\r\n")
    assert findings([chief, start(MEET, size, **second)]) == [[[], 3.0]] * 2


@linux_only
@pytest.mark.slow
def test_across_machines_each_worker_names_its_port_and_ignores_a_proxy(start):
    environments = processes.loopback_cluster(2, apart=True)
    with socket.create_server(("127.0.0.1", 0)) as silent_proxy:
        proxy = dict.fromkeys(["http_proxy", "https_proxy"], f"http://127.0.0.1:{silent_proxy.getsockname()[1]}")
        proxy |= {"no_proxy": "", "TFADVMETA_WORKER_TIMEOUT": "8"}
        workers = [start(MEET, **own, **proxy) for own in environments]
        for index, (ports, total) in enumerate(findings(workers)):
            own = port_of(environments[0], index)
            assert ({port for _, port in ports}, total) == ({own}, 3.0)
            assert f"opens port {own} on every network interface. It is unauthenticated" in workers[index].output
