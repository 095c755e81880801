"""Finds a cluster's workers, in `TF_CONFIG` or a Slurm job step, and connects them.

All use of TensorFlow's unexported distribution code is here.
"""

import faulthandler
import json
import os
import re
import signal
import socket
import sys
import threading
import time
from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf
from tensorflow.python.distribute.cluster_resolver.slurm_cluster_resolver import expand_hostlist, expand_tasks_per_node
from tensorflow.python.eager import context

from tfadvmeta.errors import UserError

SILENCE_SECONDS = 30  # after which a worker counts as lost. Workers have ten times as long to arrive.
_EXAMPLE = '{"cluster": {"worker": ["host:port", ...]}, "task": {"type": "worker", "index": 0}}'


class Roster(NamedTuple):
    addresses: list[str]  # host:port, the chief first
    own: int


def read_roster(environment: Mapping[str, str]) -> Roster | None:
    """None where this process works alone. `TF_CONFIG` wins, so `TF_CONFIG={}` keeps Slurm's tasks apart."""
    if environment.get("TF_CONFIG"):
        roster = _from_tf_config(environment["TF_CONFIG"])
    elif environment.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        roster = _from_slurm(environment)
    else:
        return None
    return roster if len(roster.addresses) > 1 else None


def _from_tf_config(text: str) -> Roster:
    try:
        config = json.loads(text)
        if not (jobs := config.get("cluster")):
            return Roster([], 0)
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
    return Roster(addresses, index + (len(chiefs) if job == "worker" else 0))


def _from_slurm(environment: Mapping[str, str]) -> Roster:
    """TensorFlow's own resolver needs GPUs, and sorts node10 before node9."""
    try:
        hosts = expand_hostlist(environment["SLURM_STEP_NODELIST"])
        counts = expand_tasks_per_node(environment["SLURM_STEP_TASKS_PER_NODE"])
        # From the job's number, so that jobs which share a node do not meet.
        port = int(environment.get("TFADVMETA_PORT") or 20_000 + int(environment["SLURM_JOB_ID"]) % 750 * 16)
        addresses = [f"{host}:{port + n}" for host, count in zip(hosts, counts, strict=True) for n in range(count)]
        own = sum(counts[: int(environment["SLURM_NODEID"])]) + int(environment["SLURM_LOCALID"])
    except KeyError as error:
        raise UserError(f"this Slurm step has several tasks, but {error.args[0]} is not set") from None
    except ValueError as error:
        raise UserError(f"the Slurm step's variables, or TFADVMETA_PORT, cannot be read ({error})") from None
    return Roster(addresses, own)


def connect(roster: Roster) -> tf.distribute.Strategy:
    """Waits for every worker. The strategy has one replica on each: its first GPU, or else its CPU."""
    if context.context()._initialized:
        raise UserError("TensorFlow has already run alone; call tfadvmeta.cluster.join() before building any model")
    silence = os.environ.get("TFADVMETA_WORKER_TIMEOUT") or str(SILENCE_SECONDS)
    if not silence.isdecimal() or not 0 < int(silence) <= 86_400:
        raise UserError(f"TFADVMETA_WORKER_TIMEOUT={silence}: expected whole seconds, from 1 to 86400")
    patience = 10 * int(silence)
    _wait_for_all(roster, patience)
    # Should a worker die just now, the chief would wait for ever, in native code that keeps Python from running.
    faulthandler.dump_traceback_later(2 * patience, exit=True, file=2)
    try:
        return _start_strategy(roster, int(silence))
    except tf.errors.OpError:
        raise UserError(f"the {len(roster.addresses)} workers could not connect at {roster.addresses[0]}") from None
    finally:
        faulthandler.cancel_dump_traceback_later()
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))  # TensorFlow takes it, and would ignore it


def abort(message: str) -> None:
    """Makes every worker's exchanges fail with `message`."""
    context.context().report_error_to_cluster(tf.errors.ABORTED, message.encode("ascii", "backslashreplace").decode())


def _wait_for_all(roster: Roster, patience: int) -> None:
    """Each worker holds its port open until it has found the others', and then hands it to TensorFlow."""
    places = [(host.strip("[]"), int(port)) for host, _, port in (a.rpartition(":") for a in roster.addresses)]
    host, port = places[roster.own]
    try:
        listener = socket.create_server(("", port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UserError(f"this worker cannot listen at {roster.addresses[roster.own]} ({error})") from None
    started, told = time.monotonic(), False
    with listener:
        for index, (place, address) in enumerate(zip(places, roster.addresses, strict=True)):
            while index != roster.own and (cause := _knock(place)):
                waited = time.monotonic() - started
                if waited > patience:
                    raise UserError(f"worker {index} did not appear at {address} within {patience} s ({cause})")
                if waited > patience / 10 and not told:
                    print(f"Waiting for worker {index} at {address}. TF_CONFIG={{}} runs alone.", file=sys.stderr)
                    told = True
                time.sleep(0.1)


def _knock(place: tuple[str, int]) -> str | None:
    try:
        socket.create_connection(place, timeout=2).close()
    except OSError as error:
        return error.strerror or str(error)
    return None


def _start_strategy(roster: Roster, silence: int) -> tf.distribute.Strategy:
    job = context.coordination_config_pb2.CoordinatedJob(name="worker", num_tasks=len(roster.addresses))
    context.context().configure_coordination_service(
        "standalone",
        "/job:worker/replica:0/task:0",
        cluster_register_timeout_in_ms=10_000 * silence,
        heartbeat_timeout_in_ms=1000 * silence,
        coordinated_jobs=[job],
    )
    gpus = min(len(tf.config.get_visible_devices("GPU")), 1)
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": roster.addresses}),
        task_type="worker",
        task_id=roster.own,
        num_accelerators={"GPU": gpus},
    )
    kinds = tf.distribute.experimental.CommunicationImplementation
    options = tf.distribute.experimental.CommunicationOptions(implementation=kinds.NCCL if gpus else kinds.RING)
    return tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
