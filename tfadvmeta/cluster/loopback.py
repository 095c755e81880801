"""Connects workers that are all on one machine, so that no other machine can reach them.

TensorFlow's server always listens on every interface and runs any graph that it is sent, so it is not used here.
The chief listens on 127.0.0.1 until the others have arrived, and adds their vectors. Only numbers and text travel.
"""

import contextlib
import functools
import hashlib
import queue
import socket
import struct
import threading
import time

import numpy as np
import tensorflow as tf

from tfadvmeta.cluster.transport import Arrivals, WorkerLost, host_and_port, lost_contact
from tfadvmeta.errors import UserError

_HOST = "127.0.0.1"
_HEADER = struct.Struct("!BQ")  # A message's kind, and its length in bytes.
_DATA, _HEARTBEAT, _FAILURE = range(3)
_GREETING_SECONDS = 5


class _Link:
    """A connection to one other worker. Threads keep reading it and sending heartbeats while this worker computes."""

    def __init__(self, connection: socket.socket, worker: int, silence: int) -> None:
        connection.settimeout(silence)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection, self._worker, self._sending = connection, worker, threading.Lock()
        self._inbox: queue.SimpleQueue[bytes | str] = queue.SimpleQueue()  # Data, and at the end why no more comes.
        threading.Thread(target=self._read, daemon=True).start()
        threading.Thread(target=self._beat, args=(silence / 10,), daemon=True).start()

    def send(self, kind: int, payload: bytes = b"") -> bool:
        """Returns whether it was sent. If not, `receive` raises the cause."""
        with self._sending:
            try:
                self._connection.sendall(_HEADER.pack(kind, len(payload)) + payload)
            except OSError:
                with contextlib.suppress(OSError):  # Nothing may follow a part of a message.
                    self._connection.shutdown(socket.SHUT_WR)
                return False
        return True

    def receive(self) -> bytes:
        if isinstance(message := self._inbox.get(), str):
            raise WorkerLost(message)
        return message

    def _beat(self, seconds: float) -> None:
        while self.send(_HEARTBEAT):
            time.sleep(seconds)

    def _read(self) -> None:
        cause = lost_contact(self._worker)
        try:
            with contextlib.suppress(OSError, struct.error), self._connection.makefile("rb") as stream:
                while True:
                    kind, length = _HEADER.unpack(stream.read(_HEADER.size))
                    if kind > _FAILURE or len(payload := stream.read(length)) < length:
                        return
                    if kind == _FAILURE:
                        cause = payload.decode(errors="replace")
                        return
                    if kind == _DATA:
                        self._inbox.put(payload)
        finally:
            self._inbox.put(cause)


class LoopbackTransport:
    """Creating one waits for every worker. A worker counts as lost after `silence` seconds without a heartbeat."""

    task = 0

    def __init__(self, addresses: list[str], own: int, silence: int, patience: int) -> None:
        self._is_chief, self._silence, self._failure = own == 0, silence, ""
        self._links: dict[int, _Link] = {}
        self._place = (_HOST, host_and_port(addresses[0])[1])
        # They tell the chief who is calling, and keep out a worker of another job.
        self._greetings = [hashlib.sha256(f"{n} of {addresses}".encode()).digest() for n in range(len(addresses))]
        arrivals = Arrivals(addresses, patience)
        if self._is_chief:
            self._admit_all(arrivals)
        else:
            arrivals.wait_for(0, functools.partial(self._call_chief, own))
        self.sum(tf.zeros([1]))

    def sum(self, vector: tf.Tensor) -> tf.Tensor:
        if self._failure:
            raise WorkerLost(self._failure)
        try:
            return tf.constant((self._add_up if self._is_chief else self._ask_chief)(vector.numpy()))
        except WorkerLost as error:
            self.abort(str(error))
            raise

    def abort(self, message: str) -> None:
        self._failure = message
        for link in self._links.values():
            link.send(_FAILURE, message.encode(errors="backslashreplace"))

    def _add_up(self, total: np.ndarray) -> np.ndarray:
        links = [self._links[worker] for worker in sorted(self._links)]  # A fixed order rounds alike in every run.
        for link in links:
            total = total + np.frombuffer(link.receive(), total.dtype)
        for link in links:
            link.send(_DATA, total.tobytes())
        for link in links:
            link.receive()  # Without a receipt, the chief could exit and cut off a total that is still on its way.
        return total

    def _ask_chief(self, own: np.ndarray) -> np.ndarray:
        chief = self._links[0]
        chief.send(_DATA, own.tobytes())
        total = np.frombuffer(chief.receive(), own.dtype)
        chief.send(_DATA)
        return total

    def _call_chief(self, own: int) -> None:
        connection = socket.create_connection(self._place, _GREETING_SECONDS)
        connection.sendall(self._greetings[own])
        self._links[0] = _Link(connection, 0, self._silence)

    def _admit_all(self, arrivals: Arrivals) -> None:
        try:
            listener = socket.create_server(self._place)
        except (OSError, OverflowError) as error:
            raise UserError(f"this worker cannot listen at {_HOST}:{self._place[1]} ({error})") from None
        with listener:
            listener.settimeout(0.1)
            try:
                for worker in range(1, len(self._greetings)):
                    arrivals.wait_for(worker, functools.partial(self._admit_until, worker, listener))
            except UserError as error:
                self.abort(str(error))
                raise

    def _admit_until(self, awaited: int, listener: socket.socket) -> None:
        while awaited not in self._links:
            with listener.accept()[0] as connection:
                connection.settimeout(_GREETING_SECONDS)
                greeting = connection.recv(len(self._greetings[0]), socket.MSG_WAITALL)
                if greeting in self._greetings[1:] and (worker := self._greetings.index(greeting)) not in self._links:
                    self._links[worker] = _Link(connection.dup(), worker, self._silence)
