"""Trains on two hosts, cuts their link in mid-run, resumes, and compares the weights with one process's.

    sudo .venv/bin/python scripts/cluster/check_cut_link.py [further flags of train]

It needs Linux, root and iproute2. The hosts are network namespaces, which it makes and deletes. It changes none of
the machine's own interfaces. It exits with 1 at the first claim that does not hold.
"""

import json
import re
import subprocess
import time

import tiny_run
from hosts import PATIENCE_SECONDS, Host, wait_until
from tiny_run import require

TIMEOUT_SECONDS = 10
EXIT_SECONDS = 50  # beyond the timeout, for a busy machine to finish the step, save, and unload TensorFlow


def start_workers(hosts: list[Host], log: str) -> list[subprocess.Popen[bytes]]:
    """Each has a run folder of its own, as if the hosts shared no disk."""
    cluster, workers = {"worker": [f"{host.name}:2222" for host in hosts]}, []
    for index, host in enumerate(hosts):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        own = {"TF_CONFIG": config, "TFADVMETA_WORKER_TIMEOUT": str(TIMEOUT_SECONDS)}
        command = [*tiny_run.TRAIN, *tiny_run.flags(host.name)]
        workers.append(host.start(f"{log}-{host.name}.log", command, tiny_run.environment() | own))
    return workers


def main() -> None:
    with tiny_run.prepared_hosts(__doc__) as hosts:
        folder = hosts[0].folder
        run, workers = folder / hosts[0].name, start_workers(hosts, "cut")
        wait_until(lambda: tiny_run.is_under_way(run) or any(w.poll() is not None for w in workers), "the first steps")
        hosts[1].set_link("down")
        cut_at = time.monotonic()
        require(tiny_run.is_under_way(run), "the two hosts train, and their link is cut")

        wait_until(lambda: all(worker.poll() is not None for worker in workers), "the workers to end")
        seconds, limit = time.monotonic() - cut_at, TIMEOUT_SECONDS + EXIT_SECONDS
        require(seconds < limit, f"both end within {limit} s, at a timeout of {TIMEOUT_SECONDS} s ({seconds:.0f} s)")
        for index, (host, worker) in enumerate(zip(hosts, workers, strict=True)):
            output = (folder / f"cut-{host.name}.log").read_text()
            error = f"error: lost contact with worker {1 - index}; the same command resumes"
            clear = re.findall(r"(?im)^.*(?:error|traceback).*$", output) == [error]
            require(worker.returncode == 1 and clear, f"{host.name} exits with 1 and says '{error}'")

        step = tiny_run.saved_step(run)
        hosts[1].set_link("up")
        statuses = [worker.wait(PATIENCE_SECONDS) for worker in start_workers(hosts, "resumed")]
        resumed = f"Resuming at step {step}." in (folder / f"resumed-{hosts[0].name}.log").read_text()
        require(statuses == [0, 0] and resumed, f"the same commands resume at step {step} and finish")
        tiny_run.require_the_weights_of_one_process(hosts[0], run)


if __name__ == "__main__":
    main()
