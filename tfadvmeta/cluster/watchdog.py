"""Ends a process that hangs in native code, which keeps its own Python threads and signal handlers from running.

The watchdog is a second process, which runs this file.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def killed_after(seconds: float, message: str) -> Iterator[None]:
    """If the block lasts longer than `seconds`, this prints `message` as an error and kills the process."""
    command = [sys.executable, "-I", __file__, str(os.getpid()), str(seconds), message]
    # In a session of its own, Ctrl-C does not reach it.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


def _watch(process: str, seconds: str, message: str) -> None:
    def kill() -> None:
        print(f"error: {message}", file=sys.stderr, flush=True)
        os.kill(int(process), signal.SIGKILL)

    timer = threading.Timer(float(seconds), kill)
    timer.start()
    sys.stdin.read()  # The pipe closes when the block ends, or the process does.
    timer.cancel()


if __name__ == "__main__":
    _watch(*sys.argv[1:])
