"""Finds a cluster's workers, in `TF_CONFIG` or a Slurm job step, and chooses how to connect them."""

import json
import os
import re
import socket
import sys
from collections.abc import Mapping
from typing import NamedTuple

from tfadvmeta.cluster.loopback import LoopbackTransport
from tfadvmeta.cluster.network import NetworkTransport
from tfadvmeta.cluster.transport import Transport, host_and_port
from tfadvmeta.common.private_api import expand_slurm_lists, tensorflow_has_run
from tfadvmeta.errors import UserError

TIMEOUT_SECONDS = 30  # of silence, after which a worker counts as lost. Workers have ten times as long to arrive.
_EXAMPLE = '{"cluster": {"worker": ["host:port", ...]}, "task": {"type": "worker", "index": 0}}'


class WorkerAddresses(NamedTuple):
    addresses: list[str]  # host:port, the chief first
    own_index: int  # this process's place among them


def discover_workers(environment: Mapping[str, str]) -> WorkerAddresses | None:
    """Returns None where this process works alone. `TF_CONFIG` wins over `TFADVMETA_CLUSTER=slurm`."""
    asked, tasks = environment.get("TFADVMETA_CLUSTER"), environment.get("SLURM_STEP_NUM_TASKS", "1")
    if asked and asked != "slurm":
        raise UserError(f"TFADVMETA_CLUSTER={asked}: expected slurm; describe any other cluster in TF_CONFIG")
    if environment.get("TF_CONFIG"):
        workers = _from_tf_config(environment["TF_CONFIG"])
    elif tasks == "1":
        return None
    elif asked:
        workers = _from_slurm(environment)
    else:
        print(f"Each of Slurm's {tasks} tasks works alone. TFADVMETA_CLUSTER=slurm joins them.", file=sys.stderr)
        return None
    return workers if len(workers.addresses) > 1 else None


def _from_tf_config(text: str) -> WorkerAddresses:
    try:
        config = json.loads(text)
        if not (jobs := config.get("cluster")):
            return WorkerAddresses([], 0)
        chiefs, workers = jobs.get("chief", []), jobs.get("worker", [])
        addresses, job, index = [*chiefs, *workers], config["task"]["type"], int(config["task"]["index"])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"TF_CONFIG: expected JSON such as {_EXAMPLE}") from None
    if others := {*jobs, str(job)} - {"chief", "worker"}:
        raise UserError(f"TF_CONFIG: the job {min(others)!r} has no part here; list only chief and worker")
    for address in addresses:
        match = re.fullmatch(r"\S+:(\d+)", str(address))
        if not match or not 0 < int(match[1]) < 2**16:
            raise UserError(f"TF_CONFIG: the address {address!r} is not host:port")
        if addresses.count(address) > 1:
            raise UserError(f"TF_CONFIG: {address} is listed twice; each worker needs a port of its own")
    if not 0 <= index < len(jobs.get(job, [])):
        raise UserError(f"TF_CONFIG: this task is {job} {index}, but the cluster lists {len(jobs.get(job, []))}")
    return WorkerAddresses(addresses, index + (len(chiefs) if job == "worker" else 0))


def _from_slurm(environment: Mapping[str, str]) -> WorkerAddresses:
    """TensorFlow's own resolver needs GPUs, and sorts node10 before node9."""
    try:
        hosts, counts = expand_slurm_lists(environment["SLURM_STEP_NODELIST"], environment["SLURM_STEP_TASKS_PER_NODE"])
        # From the job's number, so that jobs which share a node do not meet.
        port = int(environment.get("TFADVMETA_PORT") or 20_000 + int(environment["SLURM_JOB_ID"]) % 750 * 16)
        addresses = [f"{host}:{port + n}" for host, count in zip(hosts, counts, strict=True) for n in range(count)]
        earlier = sum(counts[: int(environment["SLURM_NODEID"])])
        return WorkerAddresses(addresses, earlier + int(environment["SLURM_LOCALID"]))
    except KeyError as error:
        raise UserError(f"this Slurm step has several tasks, but {error.args[0]} is not set") from None
    except ValueError as error:
        raise UserError(f"the Slurm step's variables, or TFADVMETA_PORT, cannot be read ({error})") from None


def connect(workers: WorkerAddresses) -> Transport:
    """Waits for every worker, and returns the connection to them."""
    if tensorflow_has_run():
        raise UserError("TensorFlow has already run alone; call tfadvmeta.cluster.join() before building any model")
    timeout = os.environ.get("TFADVMETA_WORKER_TIMEOUT") or str(TIMEOUT_SECONDS)
    if not timeout.isdecimal() or not 0 < int(timeout) <= 86_400:
        raise UserError(f"TFADVMETA_WORKER_TIMEOUT={timeout}: expected whole seconds, from 1 to 86400")
    transport = LoopbackTransport if on_one_machine(workers.addresses) else NetworkTransport
    return transport(*workers, int(timeout))


def on_one_machine(addresses: list[str]) -> bool:
    """Returns whether the addresses share one host name, or are all this machine's own."""
    if len(hosts := {host_and_port(address)[0] for address in addresses}) == 1:
        return True
    try:
        for host in hosts:
            with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
                probe.bind((host, 0))  # which works only for the machine's own addresses. The socket never listens.
    except (OSError, TypeError):  # TypeError is for a name that cannot be encoded.
        return False
    return True
