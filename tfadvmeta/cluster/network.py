"""Connects workers on several machines, through TensorFlow's server and `MultiWorkerMirroredStrategy`."""

import os
import re
import signal
import socket
import sys
import threading

import tensorflow as tf

from tfadvmeta.cluster.transport import Transport, WorkerLost, host_and_port, lost_contact
from tfadvmeta.cluster.watchdog import killed_after
from tfadvmeta.common.private_api import configure_coordination, report_error_to_cluster
from tfadvmeta.errors import UserError


class NetworkTransport(Transport):
    """Creating one waits for every worker. The strategy has one replica on each: its first GPU, or else its CPU."""

    def __init__(self, addresses: list[str], index: int, timeout: int) -> None:
        super().__init__(addresses, index, timeout)
        self.task, (host, port) = index, host_and_port(addresses[index])
        print(
            f"Worker {index} opens port {port} on every network interface. It is "
            "unauthenticated: whoever reaches it can run code as you, so use it only on a network that you trust.",
            file=sys.stderr,
        )
        # gRPC would send the workers' traffic to `http_proxy`. It reads `no_grpc_proxy` in place of `no_proxy`.
        exempt = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy"))  # noqa: SIM112
        hosts = sorted({host_and_port(address)[0] for address in addresses})
        os.environ["no_grpc_proxy"] = ",".join(filter(None, [exempt, *hosts]))  # noqa: SIM112
        # Each worker holds its port open until it has found the others', and then hands it to TensorFlow.
        with self._listen("", socket.AF_INET6 if ":" in host else socket.AF_INET):
            for worker in sorted(set(range(len(addresses))) - {index}):
                self._wait_for(worker, lambda n: socket.create_connection(host_and_port(addresses[n]), 2).close())
        strategy = self._start_strategy()
        # A function, because each eager collective would leave a key behind.
        self._all_reduce = tf.function(lambda vector: strategy.reduce("SUM", vector, None), autograph=False)

    def sum(self, vector: tf.Tensor) -> tf.Tensor:
        try:
            return self._all_reduce(vector)
        except tf.errors.OpError as error:
            raise WorkerLost(describe_failure(error.message, self.index, len(self.addresses))) from None

    def abort(self, message: str) -> None:
        report_error_to_cluster(tf.errors.ABORTED, f"<<{message}>>".encode("ascii", "backslashreplace").decode())

    def _start_strategy(self) -> tf.distribute.Strategy:
        configure_coordination(len(self.addresses), self.start_timeout, self.timeout)
        gpus, spec = min(len(tf.config.get_visible_devices("GPU")), 1), tf.train.ClusterSpec({"worker": self.addresses})
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
            spec, task_type="worker", task_id=self.index, num_accelerators={"GPU": gpus}
        )
        options = tf.distribute.experimental.CommunicationOptions(implementation="NCCL" if gpus else "RING")
        failure = f"the {len(self.addresses)} workers could not connect at {self.addresses[0]}"
        try:
            # If a worker or a link fails just now, the others give up by themselves, but the chief would wait for ever.
            with killed_after(self.start_timeout + self.timeout, failure):
                return tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
        except tf.errors.OpError:
            raise UserError(failure) from None
        finally:
            if threading.current_thread() is threading.main_thread():
                # TensorFlow takes this signal, and would ignore it.
                signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))


def describe_failure(message: str, index: int, workers: int) -> str:
    """Turns TensorFlow's message about a failed exchange into one line for the user of worker `index`."""
    if told := re.search("<<(.*?)>>", message):
        return told[1]
    if workers == 2:
        return lost_contact(1 - index)
    named = (int(task) for task in re.findall(r"/task:(\d+)", message))
    return lost_contact(next((worker for worker in named if worker != index), None))
