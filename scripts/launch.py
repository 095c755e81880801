"""Runs a command as a cluster of workers on this machine.

    python scripts/launch.py --workers=N [--gpus=0,1,...] train|evaluate|finetune [its flags]

The workers divide the GPUs between them. Without --gpus they divide the CPU's cores, and use no GPU.
They meet on 127.0.0.1, so no other machine can reach them.
"""

import argparse
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time

GRACE_SECONDS = 300  # for the others to save and end by themselves, once one has failed


def free_addresses(count: int) -> list[str]:
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in held]


def start(command: list[str], addresses: list[str], index: int, gpus: list[str]) -> subprocess.Popen[bytes]:
    config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
    own = {"TF_CONFIG": json.dumps(config), "CUDA_VISIBLE_DEVICES": ",".join(gpus[index :: len(addresses)])}
    # A session of its own, or a terminal's Ctrl-C would reach it twice, and the second does not wait to save.
    worker = subprocess.Popen(command, env=os.environ | own, start_new_session=True)
    if not gpus and sys.platform == "linux":
        cores = sorted(os.sched_getaffinity(0))
        first, after = (len(cores) * n // len(addresses) for n in (index, index + 1))
        os.sched_setaffinity(worker.pid, cores[first : max(after, first + 1)])
    return worker


def wait(workers: list[subprocess.Popen[bytes]]) -> int:
    """The first status that is not 0, with a signal's as a shell gives it."""
    while None in (statuses := [worker.poll() for worker in workers]) and not any(statuses):
        time.sleep(0.1)
    status = next((status for status in statuses if status), 0)
    deadline = time.monotonic() + GRACE_SECONDS
    for worker in workers:
        with contextlib.suppress(subprocess.TimeoutExpired):
            worker.wait(deadline - time.monotonic())
        worker.kill()
    return 128 - status if status < 0 else status


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, required=True)
    parser.add_argument("--gpus", default="", help="their numbers, as in CUDA_VISIBLE_DEVICES")
    parser.add_argument("command", choices=("train", "evaluate", "finetune"))
    parser.add_argument("flags", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    gpus = [gpu for gpu in arguments.gpus.split(",") if gpu]
    if not 1 <= arguments.workers <= (len(gpus) or 256):
        parser.error(f"--workers={arguments.workers}: must be from 1 to {len(gpus) or 256}")
    command = [sys.executable, "-m", f"tfadvmeta.{arguments.command}", *arguments.flags]
    addresses, workers = free_addresses(arguments.workers), []

    def pass_on(number: int, _: object) -> None:
        for worker in workers:
            worker.send_signal(signal.SIGINT if number == signal.SIGINT else signal.SIGTERM)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # nohup's wish is kept
            signal.signal(number, pass_on)
    workers.extend(start(command, addresses, index, gpus) for index in range(arguments.workers))
    return wait(workers)


if __name__ == "__main__":
    sys.exit(main())
