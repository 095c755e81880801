"""Connects workers that are all on one machine, so that no other machine can reach them.

TensorFlow's server always listens on every interface and runs any graph that it is sent, so it is not used here.
The chief listens on 127.0.0.1 until the others have arrived, and adds their vectors. Only numbers and text travel.
"""

import contextlib
import hashlib
import queue
import socket
import threading
import time
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from tfadvmeta.cluster.transport import Transport, WorkerLost, host_and_port, lost_contact
from tfadvmeta.errors import UserError

_HOST = "127.0.0.1"
_GREETING_SECONDS = 5


class _Link:
    """A connection to one other worker. Threads keep reading it and sending heartbeats while this worker computes.

    Each message is an array in NumPy's file format. A vector is data, a boolean is a heartbeat, and text is a failure.
    """

    def __init__(self, connection: socket.socket, worker: int, timeout: int) -> None:
        connection.settimeout(timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection, self._stream, self._sending = connection, connection.makefile("rwb"), threading.Lock()
        self._inbox: queue.SimpleQueue[np.ndarray | str] = queue.SimpleQueue()  # Data, and then why no more comes.
        threading.Thread(target=self._read, args=(lost_contact(worker),), daemon=True).start()
        threading.Thread(target=self._send_heartbeats, args=(timeout / 10,), daemon=True).start()

    def send(self, message: np.ndarray | bool | str) -> bool:
        """Returns whether it was sent. If not, `receive` raises the cause."""
        with self._sending:
            try:
                np.lib.format.write_array(self._stream, np.asarray(message), allow_pickle=False)
                self._stream.flush()
            except OSError:
                with contextlib.suppress(OSError):  # Nothing may follow a part of a message.
                    self._connection.shutdown(socket.SHUT_WR)
                return False
        return True

    def receive(self) -> np.ndarray:
        if isinstance(message := self._inbox.get(), str):
            raise WorkerLost(message)
        return message

    def _send_heartbeats(self, seconds: float) -> None:
        while self.send(True):
            time.sleep(seconds)

    def _read(self, cause: str) -> None:
        with contextlib.suppress(Exception):  # Whatever ends the reading, `receive` must not wait for ever.
            while (message := np.lib.format.read_array(self._stream, allow_pickle=False)).dtype.kind != "U":
                if message.ndim:
                    self._inbox.put(message)
            cause = str(message)
        self._inbox.put(cause)


class LoopbackTransport(Transport):
    """Creating one waits for every worker."""

    def __init__(self, addresses: list[str], index: int, timeout: int) -> None:
        super().__init__(addresses, index, timeout)
        self._links: dict[int, _Link] = {}
        self._failure = ""
        # They tell the chief who is calling, and keep out a worker of another job.
        self._greetings = [hashlib.sha256(f"{n} of {addresses}".encode()).digest() for n in range(len(addresses))]
        with self._aborting_on_error():
            if index:
                self._wait_for(0, self._call)
            else:
                with self._listen(_HOST) as self._listener:
                    self._listener.settimeout(0.1)
                    for worker in range(1, len(addresses)):
                        self._wait_for(worker, self._accept_until)
        self.sum(tf.zeros([1]))

    def sum(self, vector: tf.Tensor) -> tf.Tensor:
        if self._failure:
            raise WorkerLost(self._failure)
        with self._aborting_on_error():
            if self.index:
                self._links[0].send(vector.numpy())
                total = self._links[0].receive()
                self._links[0].send(total[:0])  # The receipt.
                return tf.constant(total)
            links = [self._links[worker] for worker in sorted(self._links)]  # A fixed order rounds alike in every run.
            total = sum((link.receive() for link in links), vector.numpy())
            for link in links:
                link.send(total)
            for link in links:
                link.receive()  # Without a receipt, the chief could exit and cut off a total that is still on its way.
            return tf.constant(total)

    def abort(self, message: str) -> None:
        self._failure = message
        for link in self._links.values():
            link.send(message)

    @contextlib.contextmanager
    def _aborting_on_error(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.abort(str(error))
            raise

    def _call(self, worker: int) -> None:
        connection = socket.create_connection((_HOST, host_and_port(self.addresses[worker])[1]), _GREETING_SECONDS)
        connection.sendall(self._greetings[self.index])
        self._links[worker] = _Link(connection, worker, self.timeout)

    def _accept_until(self, awaited: int) -> None:
        while awaited not in self._links:
            with self._listener.accept()[0] as connection:
                connection.settimeout(_GREETING_SECONDS)
                greeting = connection.recv(len(self._greetings[0]), socket.MSG_WAITALL)
                if greeting in self._greetings[1:] and (worker := self._greetings.index(greeting)) not in self._links:
                    self._links[worker] = _Link(connection.dup(), worker, self.timeout)
