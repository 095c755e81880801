"""What a cluster needs of the connection between its workers."""

import sys
import time
from collections.abc import Callable
from typing import Protocol

import tensorflow as tf

from tfadvmeta.errors import UserError


class WorkerLost(UserError):
    """Another worker failed, died or fell silent."""


class Transport(Protocol):
    task: int  # The task number that this worker's own devices have in TensorFlow.

    def sum(self, vector: tf.Tensor) -> tf.Tensor:
        """Adds the workers' vectors, or raises `WorkerLost`."""

    def abort(self, message: str) -> None:
        """Makes every worker's exchanges fail with `message`."""


def lost_contact(worker: int | None) -> str:
    return f"lost contact with {'another worker' if worker is None else f'worker {worker}'}; the same command resumes"


class Arrivals:
    """Waits for workers to start. They have `patience` seconds between them."""

    def __init__(self, addresses: list[str], patience: int) -> None:
        self._addresses, self._patience, self._started, self._told = addresses, patience, time.monotonic(), False

    def wait_for(self, worker: int, attempt: Callable[[], object]) -> None:
        """Repeats `attempt` until it raises no `OSError`."""
        address = self._addresses[worker]
        while True:
            try:
                attempt()
                return
            except OSError as error:
                cause = error.strerror or error
            waited = time.monotonic() - self._started
            if waited > self._patience:
                raise UserError(f"worker {worker} did not appear at {address} within {self._patience} s ({cause})")
            if waited > self._patience / 10 and not self._told:
                print(f"Waiting for worker {worker} at {address}. TF_CONFIG={{}} runs alone.", file=sys.stderr)
                self._told = True
            time.sleep(0.1)


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)
