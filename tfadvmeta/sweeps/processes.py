"""Gives each run of a sweep a process of its own.

TensorFlow never frees some of what it traces and compiles, so one process would grow with every run. A crash or a
lack of memory then also ends only one run. The request is a line of JSON on standard input, and the child stops, as if
by SIGTERM, when that pipe closes, so it never outlives the sweep.
"""

import contextlib
import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfadvmeta import runtime
from tfadvmeta.common.console import os_errors_as_user_errors, set_up_output
from tfadvmeta.errors import UserError

_INTERRUPTED = 130


def can_repeat_this_one() -> bool:
    """Returns False where the caller's Python has registered something that a new process would lack."""
    from tfadvmeta.objectives import methods, terms  # late, since a child has to set TensorFlow up first

    return methods.METHODS == methods.BUILT_IN and terms.TERMS == terms.BUILT_IN


def call_in_new_process(function: Callable[[Any], None], argument: Any) -> None:
    """Calls a module's `function` on an `argument` that JSON can hold. Any failure there raises `UserError` here."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    sys.stdout.flush()
    with tempfile.TemporaryDirectory() as scratch:
        error_file = Path(scratch, "error")
        request = json.dumps([f"{function.__module__}:{function.__name__}", argument, str(error_file)])
        command = [sys.executable, "-P", "-m", __name__]
        status = _wait(subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, bufsize=0), request)
        if status in (_INTERRUPTED, -signal.SIGINT, -signal.SIGTERM):
            raise KeyboardInterrupt
        if error_file.exists():
            raise UserError(json.loads(error_file.read_text()))
    if status < 0:
        raise UserError(f"its process was ended by a signal ({signal.strsignal(-status)}); it may have lacked memory")
    if status:
        raise UserError(f"its process ended with status {status}")


def _wait(child: "subprocess.Popen[bytes]", request: str) -> int:
    """Returns the child's status. Ctrl-C or SIGTERM asks the child to stop, and leaves it the time to save."""
    pipe = child.stdin
    assert pipe
    in_main_thread = threading.current_thread() is threading.main_thread()
    handled = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    with contextlib.ExitStack() as stack:
        stack.enter_context(child)
        with contextlib.suppress(BrokenPipeError):  # its status says more
            pipe.write(request.encode() + b"\n")
        for number in handled:
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: pipe.close()))
        status = child.wait()
        return _INTERRUPTED if pipe.closed else status


def _stop_when_the_pipe_closes() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _serve() -> int:
    name, argument, error_file = json.loads(sys.stdin.readline())
    threading.Thread(target=_stop_when_the_pipe_closes, daemon=True).start()
    try:
        runtime.start()
        set_up_output()
        with os_errors_as_user_errors():
            pkgutil.resolve_name(name)(argument)
    except UserError as error:
        Path(error_file).write_text(json.dumps(str(error)))
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


if __name__ == "__main__":
    sys.exit(_serve())
