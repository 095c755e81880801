"""Connects workers on several machines, through TensorFlow's server and `MultiWorkerMirroredStrategy`."""

import faulthandler
import functools
import os
import re
import signal
import socket
import sys
import threading

import tensorflow as tf
from tensorflow.python.eager import context

from tfadvmeta.cluster.transport import Arrivals, WorkerLost, host_and_port, lost_contact
from tfadvmeta.errors import UserError


class NetworkTransport:
    """Creating one waits for every worker. The strategy has one replica on each: its first GPU, or else its CPU."""

    def __init__(self, addresses: list[str], own: int, silence: int, patience: int) -> None:
        self.task = own
        print(
            f"Worker {own} opens port {host_and_port(addresses[own])[1]} on every network interface. It is "
            "unauthenticated: whoever reaches it can run code as you, so use it only on a network that you trust.",
            file=sys.stderr,
        )
        _bypass_proxies(addresses)
        _wait_for_all(addresses, own, patience)
        # Should a worker die just now, the chief would wait for ever, in native code that keeps Python from running.
        faulthandler.dump_traceback_later(2 * patience, exit=True, file=2)
        try:
            strategy = _start_strategy(addresses, own, silence, patience)
        except tf.errors.OpError:
            raise UserError(f"the {len(addresses)} workers could not connect at {addresses[0]}") from None
        finally:
            faulthandler.cancel_dump_traceback_later()
            if threading.current_thread() is threading.main_thread():
                # TensorFlow takes this signal, and would ignore it.
                signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        # A function, because each eager collective would leave a key behind.
        self._all_reduce = tf.function(lambda vector: strategy.reduce("SUM", vector, None), autograph=False)

    def sum(self, vector: tf.Tensor) -> tf.Tensor:
        try:
            return self._all_reduce(vector)
        except tf.errors.OpError as error:
            told, named = re.search("<<(.*?)>>", error.message), re.search(r"/task:(\d+)", error.message)
            raise WorkerLost(told[1] if told else lost_contact(int(named[1]) if named else None)) from None

    def abort(self, message: str) -> None:
        marked = f"<<{message}>>".encode("ascii", "backslashreplace").decode()
        context.context().report_error_to_cluster(tf.errors.ABORTED, marked)


def _bypass_proxies(addresses: list[str]) -> None:
    """gRPC would send the workers' traffic to `http_proxy`. It reads `no_grpc_proxy` in place of `no_proxy`."""
    exempt = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy"))  # noqa: SIM112
    hosts = sorted({host_and_port(address)[0] for address in addresses})
    os.environ["no_grpc_proxy"] = ",".join(filter(None, [exempt, *hosts]))  # noqa: SIM112


def _wait_for_all(addresses: list[str], own: int, patience: int) -> None:
    """Each worker holds its port open until it has found the others', and then hands it to TensorFlow."""
    host, port = host_and_port(addresses[own])
    try:
        listener = socket.create_server(("", port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UserError(f"this worker cannot listen at {addresses[own]} ({error})") from None
    arrivals = Arrivals(addresses, patience)
    with listener:
        for worker, address in enumerate(addresses):
            if worker != own:
                arrivals.wait_for(worker, functools.partial(_knock, address))


def _knock(address: str) -> None:
    socket.create_connection(host_and_port(address), timeout=2).close()


def _start_strategy(addresses: list[str], own: int, silence: int, patience: int) -> tf.distribute.Strategy:
    job = context.coordination_config_pb2.CoordinatedJob(name="worker", num_tasks=len(addresses))
    context.context().configure_coordination_service(
        "standalone",
        "/job:worker/replica:0/task:0",
        cluster_register_timeout_in_ms=1000 * patience,
        heartbeat_timeout_in_ms=1000 * silence,
        coordinated_jobs=[job],
    )
    gpus = min(len(tf.config.get_visible_devices("GPU")), 1)
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": addresses}), task_type="worker", task_id=own, num_accelerators={"GPU": gpus}
    )
    kinds = tf.distribute.experimental.CommunicationImplementation
    options = tf.distribute.experimental.CommunicationOptions(implementation=kinds.NCCL if gpus else kinds.RING)
    return tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
