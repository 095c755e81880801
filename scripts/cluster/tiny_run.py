"""A tiny training run, and what a check needs to show that a cluster trains it exactly as one process does."""

import contextlib
import json
import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from hosts import ADDRESSES, PATIENCE_SECONDS, Host, missing_requirement, two_hosts

REPOSITORY = Path(__file__).resolve().parents[2]
_SETTINGS = {"dataset": "glyphs", "method": "nt", "backbone": "conv4", "width": 4, "image_size": 16}
_SETTINGS |= {"ways": 3, "shots": 1, "queries": 2, "tasks_per_step": 3}
_SETTINGS |= {"steps": 200, "validate_every": 0, "checkpoint_seconds": 0}
TRAIN = [sys.executable, "-m", "tfadvmeta.train"]
_PROXY_PORT = 3128
# A cluster that the caller belongs to, its proxies and its settings for logs must not reach the check's processes.
_CALLERS_OWN = re.compile(
    r"(?i)S(LURM|BATCH|RUN|INFO)_.*|TF_(CONFIG|CPP_.*)|TFADVMETA_(CLUSTER|PORT|WORKER_.*)|PYTHONUNBUFFERED|.*_proxy"
)


def flags(run: str) -> list[str]:
    """The script's own arguments are further flags for `train`."""
    return [*(f"--{name}={value}" for name, value in _SETTINGS.items()), *sys.argv[1:], f"--run_dir={run}"]


def environment() -> dict[str, str]:
    """Runs this checkout on the CPU, with the mock proxy as the proxy for everything."""
    kept = {name: value for name, value in os.environ.items() if not _CALLERS_OWN.fullmatch(name)}
    proxies = dict.fromkeys(["http_proxy", "https_proxy"], f"http://{ADDRESSES['node1']}:{_PROXY_PORT}")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return kept | proxies | {"PATH": path, "PYTHONPATH": str(REPOSITORY), "CUDA_VISIBLE_DEVICES": ""}


def require(condition: object, claim: str) -> None:
    if not condition:
        raise SystemExit(f"not ok: {claim}")
    print(f"ok: {claim}", flush=True)


def saved_step(run: Path) -> int:
    with np.load(run / "latest.npz") as checkpoint:
        return json.loads(str(checkpoint["record"]))["step"]


def is_under_way(run: Path) -> bool:
    """Returns whether the run has saved two steps."""
    return (run / "previous.npz").exists()


def differences(run: Path, other: Path) -> list[str]:
    """Names the weights, optimizer slots and files in which two runs differ by as much as a bit."""
    ours, theirs = ({name: a.tobytes() for name, a in np.load(each / "latest.npz").items()} for each in (run, other))
    for arrays, folder in ((ours, run), (theirs, other)):
        del arrays["record"]  # It holds the time that the run took.
        arrays["model.safetensors"] = (folder / "model.safetensors").read_bytes()
    return sorted(name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name))


def require_the_weights_of_one_process(host: Host, run: Path) -> None:
    alone = host.start("alone.log", [*TRAIN, *flags("alone")], environment())
    require(alone.wait(PATIENCE_SECONDS) == 0, "one process trains the same run")
    differing = differences(run, host.folder / "alone")
    require(not differing, f"the weights are one process's, bit for bit{f' (not {differing})' if differing else ''}")


@contextlib.contextmanager
def prepared_hosts(usage: str, *programs: str) -> Iterator[list[Host]]:
    """Gives two hosts with a mock proxy, and removes them whatever happens. A failure prints every log."""
    if {"-h", "--help"} & set(sys.argv):
        print(usage)
        raise SystemExit
    if reason := missing_requirement(*programs):
        raise SystemExit(f"error: {reason}")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _stop)
    folder = Path(tempfile.mkdtemp(prefix="tfadvmeta-"))
    try:
        with two_hosts(folder) as hosts:
            # This server refuses and logs what a proxy is asked, so workers that used it would never meet.
            proxy = [sys.executable, "-m", "http.server", f"--bind={ADDRESSES['node1']}", str(_PROXY_PORT)]
            mock = hosts[0].start("proxy.log", proxy, environment())
            yield hosts
            require(mock.poll() is None and "HTTP/1" not in (folder / "proxy.log").read_text(), "none used the proxy")
    except BaseException:
        for log in sorted(folder.glob("*.log")):
            print(f"--- {log.name}\n{log.read_text(errors='replace')[-3000:]}", file=sys.stderr)
        raise
    finally:
        shutil.rmtree(folder)


def _stop(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_IGN)  # A second one must not cut the cleaning short.
    raise SystemExit(128 + number)
