"""What a cluster needs of the connection between its workers, and what the two kinds of connection share."""

import abc
import socket
import sys
import time
from collections.abc import Callable

import tensorflow as tf

from tfadvmeta.errors import UserError


class WorkerLost(UserError):
    """Another worker failed, died or fell silent."""


class Transport(abc.ABC):
    """Connects worker `index` to the others. One that is silent for `timeout` seconds counts as lost."""

    task = 0  # The task number that this worker's own devices have in TensorFlow.

    def __init__(self, addresses: list[str], index: int, timeout: int) -> None:
        self.addresses, self.index, self.timeout, self.start_timeout = addresses, index, timeout, 10 * timeout
        self._started, self._wait_announced = time.monotonic(), False

    @abc.abstractmethod
    def sum(self, vector: tf.Tensor) -> tf.Tensor:
        """Adds the workers' vectors, or raises `WorkerLost`."""

    @abc.abstractmethod
    def abort(self, message: str) -> None:
        """Makes every worker's exchanges fail with `message`."""

    def _listen(self, host: str, family: int = socket.AF_INET) -> socket.socket:
        try:
            return socket.create_server((host, host_and_port(self.addresses[self.index])[1]), family=family)
        except (OSError, OverflowError) as error:
            raise UserError(f"this worker cannot listen at {self.addresses[self.index]} ({error})") from None

    def _wait_for(self, worker: int, attempt: Callable[[int], None]) -> None:
        """Repeats `attempt(worker)` until it raises no `OSError`. All the waits together may last `start_timeout`."""
        address = self.addresses[worker]
        while True:
            try:
                return attempt(worker)
            except OSError as error:
                cause = error.strerror or error
            if (waited := time.monotonic() - self._started) > self.start_timeout:
                raise UserError(f"worker {worker} did not appear at {address} within {self.start_timeout} s ({cause})")
            if waited > self.timeout and not self._wait_announced:
                print(f"Waiting for worker {worker} at {address}. TF_CONFIG={{}} runs alone.", file=sys.stderr)
                self._wait_announced = True
            time.sleep(0.1)


def lost_contact(worker: int | None) -> str:
    return f"lost contact with {'another worker' if worker is None else f'worker {worker}'}; the same command resumes"


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)
