"""The processes and devices that share a job, and what they exchange. A lone process is a cluster of one.

Every worker must make the same calls in the same order.
"""

import base64
import contextlib
import functools
import io
import json
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

import numpy as np
import tensorflow as tf

from tfadvmeta.cluster import discovery
from tfadvmeta.cluster.transport import Transport, WorkerLost

T = TypeVar("T")

# `map` exchanges results this often. Workers wait for one another only then.
ROUND_SECONDS = 5.0


class Stopped(KeyboardInterrupt):
    """All workers stop at the same point, because one was asked to."""


class Cluster:
    """As a context manager, it tells the other workers of an error here, so that they end with its message."""

    def __init__(self, transport: Transport | None = None) -> None:
        self.index, self.count = (transport.index, len(transport.addresses)) if transport else (0, 1)
        self._transport, self.is_chief = transport, self.index == 0
        self.stopping = False  # some worker was asked to stop before the last exchange
        self._asked_to_stop = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._transport and isinstance(error, Exception) and not isinstance(error, WorkerLost):
            cause = " ".join(str(error).split())[:400] or type(error).__name__
            self._transport.abort(f"worker {self.index} failed: {cause}")

    @property
    def devices(self) -> list[str]:
        """The devices are this worker's GPUs, or else its CPU, which TensorFlow can be told to show as several."""
        found = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        task = self._transport.task if self._transport else 0
        return [device.name for device in found if (tf.DeviceSpec.from_string(device.name).task or 0) == task]

    def on_each_device(self, build: Callable[[], T], most: int | None = None) -> list[T]:
        """Calls `build` with each device as the default. The results are for `in_parallel` or `map`."""
        return [_on(device, build) for device in self.devices[:most]]

    def in_parallel(self, functions: Sequence[Callable[[], T]]) -> list[T]:
        """Calls function i on this worker's device i, each in a thread of its own."""
        if len(functions) == 1:
            return [functions[0]()]
        # New threads, because each keeps the graph options that it first met.
        with ThreadPoolExecutor(len(functions)) as pool:
            return list(pool.map(_on, self.devices, functions))

    def sum(self, vector: tf.Tensor) -> tf.Tensor:
        """Adds up the workers' float vectors, which have one size. It waits for as long as the workers live."""
        if self._transport is None:
            self.stopping = self._asked_to_stop
            return vector
        total = self._transport.sum(tf.concat([vector, tf.constant([self._asked_to_stop], vector.dtype)], 0))
        self.stopping = bool(total[-1])
        return total[:-1]

    def gather(self, value: T) -> list[T]:
        """Returns every worker's value, in order. A value is JSON and NumPy arrays; its tuples arrive as lists."""
        if self._transport is None:
            self.stopping = self._asked_to_stop
            return [value]
        own = np.frombuffer(json.dumps(value, default=_encode).encode(), np.uint8)
        lengths = self.sum(tf.constant(np.eye(self.count)[self.index] * len(own))).numpy()
        ends = lengths.cumsum().astype(int)
        # Each fills its own stretch of a shared row. Few sizes of row make few traces.
        row = np.zeros(max(4096, 2 ** int(ends[-1]).bit_length()), np.float32)
        row[ends[self.index] - len(own) : ends[self.index]] = own
        texts = np.split(self.sum(tf.constant(row)).numpy().astype(np.uint8), ends)[:-1]
        return [json.loads(text.tobytes(), object_hook=_decode) for text in texts]

    def on_chief(self, function: Callable[[], T]) -> T:
        """Calls `function` on the chief alone, and returns its result on every worker, as `gather` would."""
        return self.gather(function() if self.is_chief else None)[0]  # type: ignore[return-value]

    def map(self, functions: Sequence[Callable[[int], T]], numbers: Iterable[int]) -> Iterator[tuple[int, T]]:
        """Yields (number, result) on every worker, in no set order. `functions` has one for each device in use."""
        waiting, alone = list(numbers), self.count == len(functions) == 1
        while waiting:
            share = iter(waiting[self.index :: self.count])
            until = time.monotonic() + (0 if alone else ROUND_SECONDS)
            parts = self.in_parallel([functools.partial(_work, function, share, until) for function in functions])
            done = dict(pair for pairs in self.gather([pair for part in parts for pair in part]) for pair in pairs)
            yield from done.items()
            waiting = [number for number in waiting if number not in done]
            if self.stopping and waiting:
                raise Stopped

    @contextlib.contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Ctrl-C or SIGTERM, on any worker, only sets `stopping` on all. A second Ctrl-C acts at once."""
        handled = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        earlier: dict[int, Any] = {number: signal.getsignal(number) for number in handled}

        def request(number: int, _: object) -> None:
            self._asked_to_stop = True
            if number == signal.SIGINT:  # a scheduler may send SIGTERM to a process and to its group too
                signal.signal(number, earlier[number])

        for number in earlier:
            signal.signal(number, request)
        try:
            yield
        finally:
            self.stopping = self._asked_to_stop = False
            for number, handler in earlier.items():
                signal.signal(number, handler)


@functools.cache
def join() -> Cluster:
    """Returns the cluster that the environment describes. Call it before any TensorFlow operation."""
    workers = discovery.discover_workers(os.environ)
    return Cluster(discovery.connect(workers) if workers else None)


def _on(device: str, function: Callable[[], T]) -> T:
    with tf.device(device):
        return function()


def _work(function: Callable[[int], T], share: Iterator[int], until: float) -> list[tuple[int, T]]:
    """Takes numbers from `share`, which other threads use too, until the time is up. It takes one at least."""
    done = []
    for number in share:
        done.append((number, function(number)))
        if time.monotonic() >= until:
            break
    return done


def _encode(array: np.ndarray | np.generic) -> Any:
    if isinstance(array, np.generic):
        return array.item()
    np.save(file := io.BytesIO(), array, allow_pickle=False)
    return {"__array__": base64.b64encode(file.getvalue()).decode()}


def _decode(record: dict[str, Any]) -> Any:
    content = record.get("__array__")
    return np.load(io.BytesIO(base64.b64decode(content)), allow_pickle=False) if content else record
