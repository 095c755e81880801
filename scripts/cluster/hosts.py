"""Makes two hosts on this machine: network namespaces, joined by one link and to nothing else."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

ADDRESSES = {"node1": "198.51.100.1", "node2": "198.51.100.2"}
PATIENCE_SECONDS = 600  # Anything that takes longer counts as a hang.
# The host's name and its /etc/hosts change only for the command, which has namespaces of its own for both.
_AS_HOST = 'hostname "$1" && mount --bind "$2" /etc/hosts && shift 2 && exec "$@"'


def missing_requirement(*programs: str) -> str | None:
    """Says why this machine cannot make hosts and run `programs` on them, or returns None if it can."""
    if absent := [name for name in ("ip", "unshare", "mount", "hostname", *programs) if not shutil.which(name)]:
        return f"not on the PATH: {', '.join(absent)}"
    if subprocess.run(["unshare", "--net", "--mount", "--uts", "true"], capture_output=True).returncode:
        return "only root, with the right to make namespaces, can run this"
    return None


def wait_until(condition: Callable[[], object], what: str, pause: float = 0.05) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"not ok: waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(pause)


class Host:
    """Its commands run in `folder`, and keep their logs there."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder, self.namespace = name, folder, f"tfadvmeta-{os.getpid()}-{name}"
        self._hosts_file = folder / f"{name}.hosts"
        # Debian gives a host's own name a loopback address, so the hosts disagree on what a name means.
        known = {"localhost": "127.0.0.1"} | ADDRESSES | {name: "127.0.1.1"}
        self._hosts_file.write_text("".join(f"{address} {host}\n" for host, address in known.items()))

    def start(self, log: str, command: list[str], environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
        with (self.folder / log).open("w") as file:
            return subprocess.Popen(
                self._enter(command), cwd=self.folder, env=environment, stdout=file, stderr=subprocess.STDOUT
            )

    def run(self, command: list[str], environment: Mapping[str, str]) -> str:
        return subprocess.check_output(self._enter(command), cwd=self.folder, env=environment, text=True)

    def set_link(self, state: str) -> None:
        _ip("-netns", self.namespace, "link", "set", "wire", state)

    def _enter(self, command: list[str]) -> list[str]:
        as_host = ["unshare", "--uts", "--mount", "sh", "-c", _AS_HOST, "sh", self.name, str(self._hosts_file)]
        return ["ip", "netns", "exec", self.namespace, *as_host, *command]

    def remove(self) -> None:
        """Kills whatever was started on the host, and deletes it."""
        while processes := _ip("netns", "pids", self.namespace).split():
            for process in processes:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(process), signal.SIGKILL)
        _ip("netns", "delete", self.namespace)


@contextlib.contextmanager
def two_hosts(folder: Path) -> Iterator[list[Host]]:
    first, second = hosts = [Host(name, folder) for name in ADDRESSES]
    with contextlib.ExitStack() as stack:
        for host in hosts:
            _ip("netns", "add", host.namespace)
            stack.callback(host.remove)
        _ip("-netns", first.namespace, "link", "add", "wire", "type", "veth", "peer", "wire", "netns", second.namespace)
        for host in hosts:
            _ip("-netns", host.namespace, "address", "add", f"{ADDRESSES[host.name]}/24", "dev", "wire")
            _ip("-netns", host.namespace, "link", "set", "lo", "up")
            host.set_link("up")
        yield hosts


def _ip(*arguments: str) -> str:
    return subprocess.check_output(["ip", *arguments], text=True)
