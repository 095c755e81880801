"""Real processes for tests, forked from a server that has imported TensorFlow once and never run it."""

import contextlib
import importlib
import json
import multiprocessing
import os
import socket
import sys
import threading

import pytest
from tqdm import tqdm

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(["tfadvmeta.api"])

# A process with this in its environment takes the other workers to be on other machines.
APART = {"TEST_WORKERS_APART": "1"}
on_both_transports = pytest.mark.parametrize("apart", [False, True], ids=["one machine", "several machines"])


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def adjacent_free_ports():
    """The first of two."""
    while True:
        (port,) = free_ports(1)
        with contextlib.suppress(OSError, OverflowError), socket.create_server(("127.0.0.1", port + 1)):
            return port


def loopback_cluster(count, apart=False):
    """The environment of each worker."""
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(count)]}
    tasks = ({"type": "worker", "index": index} for index in range(count))
    return [{"TF_CONFIG": json.dumps({"cluster": cluster, "task": task})} | (APART if apart else {}) for task in tasks]


def _child(target, arguments, environment, log):
    os.environ.clear()
    os.environ.update(environment)
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed process would leave behind
    sys.stdout.reconfigure(line_buffering=True)
    if APART.items() <= environment.items():
        importlib.import_module("tfadvmeta.cluster.discovery").on_one_machine = lambda _: False
    module, name = target.split(":")
    sys.exit(getattr(importlib.import_module(module), name)(*arguments))


class Process:
    """Calls "module:function", whose result is the exit status."""

    def __init__(self, log, target, arguments, environment):
        self._log, environment = log, dict(os.environ) | environment
        self._process = _SERVER.Process(target=_child, args=(target, arguments, environment, log))
        self._process.start()
        self.pid, self.is_alive, self.kill = self._process.pid, self._process.is_alive, self._process.kill

    def wait(self):
        self._process.join(900)
        return self._process.exitcode

    @property
    def output(self):
        return self._log.read_text() if self._log.exists() else ""


@contextlib.contextmanager
def starter(folder):
    """Gives `start(target, *arguments, **environment)`, and ends whatever is left."""
    started = []

    def start(target, *arguments, **environment):
        started.append(Process(folder / f"{len(started)}.log", target, arguments, environment))
        return started[-1]

    try:
        yield start
    finally:
        for process in started:
            process.kill()
