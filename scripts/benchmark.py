"""Times tfadvmeta's commands beside a baseline script, taking turns, and prints the ratio of medians.

    python scripts/benchmark.py --baseline=PATH --baseline_python=PYTHON --data_dir=DIR [WORKLOAD ...]

The baseline is run as `PYTHON PATH WORKLOAD --repeats N` and prints {"seconds": ..., "peak_mb": ...}.
Ours is the real command in a process of its own, input pipeline and summaries included, timed after warm-up.
"""

import argparse
import contextlib
import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tfadvmeta import runtime

WARM_UP = 1


class Workload(NamedTuple):
    flags: str
    repeats: int


_ONE_TASK = "--preset=mavrl_cifar_fs --tasks_per_step=1"
WORKLOADS = {
    "mdat32_fgsm": Workload("--preset=mdat_fc100", 15),
    "mdat32_pgd4": Workload("--preset=mdat_fc100_pgd --attack_steps=4", 10),
    "mdat84_fgsm": Workload("--preset=mdat_mini", 2),
    "eval32_pgd20": Workload("--attack=pgd --epsilon=0.01 --queries=10 --nochecks --noprogress", 6),
    "mavrl_conv4": Workload(f"{_ONE_TASK} --backbone=conv4", 3),
    "mavrl_resnet12": Workload(_ONE_TASK, 1),
}


class Enough(Exception):
    """Ends a command once it has been timed."""


def time_between_episodes(command: Callable[[], int], repeats: int) -> float:
    """Both commands draw one episode for each unit of work, so the gaps between draws cover all that they do."""
    from tfadvmeta.data.episodes import EpisodeSampler

    drawn_at, draw = {}, EpisodeSampler.__getitem__

    def noted(sampler: EpisodeSampler, number: int) -> Any:
        drawn_at.setdefault(number, time.perf_counter())
        if number == WARM_UP + repeats:
            raise Enough
        return draw(sampler, number)

    EpisodeSampler.__getitem__ = noted
    with contextlib.suppress(Enough):
        sys.exit(command())
    return statistics.median(drawn_at[n + 1] - drawn_at[n] for n in range(WARM_UP, WARM_UP + repeats))


def run_ours(name: str, arguments: argparse.Namespace) -> None:
    runtime.start()
    flags = [*WORKLOADS[name].flags.split(), f"--data_dir={arguments.data_dir}"]
    with tempfile.TemporaryDirectory() as scratch:
        if name.startswith("eval"):
            os.environ["TFADVMETA_CACHE"] = scratch  # or it would resume the evaluation that the last round cut short
            module, flags = "evaluate", [*flags, f"--model={arguments.model}"]
        else:
            module, flags = "train", [*flags, f"--run_dir={scratch}", "--steps=1000", "--validate_every=0", "--quiet"]
        main = importlib.import_module(f"tfadvmeta.{module}").main
        seconds = time_between_episodes(lambda: main(flags), WORKLOADS[name].repeats)
    print(json.dumps({"seconds": seconds, "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}))


def measure(command: list[str]) -> dict[str, float]:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed: {done.stderr.strip().splitlines()[-1:]}")
    return json.loads(done.stdout.splitlines()[-1])


def compare(name: str, arguments: argparse.Namespace) -> str:
    ours = [sys.executable, __file__, name, "--ours", f"--data_dir={arguments.data_dir}", f"--model={arguments.model}"]
    theirs = [arguments.baseline_python, arguments.baseline, name, "--repeats", str(WORKLOADS[name].repeats)]
    sides = list(zip(*[(measure(theirs), measure(ours)) for _ in range(arguments.rounds)], strict=True))
    base, own = (statistics.median(run["seconds"] for run in side) for side in sides)
    base_mb, own_mb = (max(run["peak_mb"] for run in side) for side in sides)
    return f"| `{name}` | {base:.3f} | {own:.3f} | {base / own:.1f}x | {base_mb} | {own_mb} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--baseline", help="the baseline script")
    parser.add_argument("--baseline_python", default=sys.executable, help="a Python that can run it")
    parser.add_argument("--data_dir", required=True, help="holds fc100, cifar_fs and mini_imagenet")
    parser.add_argument("--model", help="a trained mdat_fc100 run for eval32_pgd20; default: train 300 steps first")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side")
    parser.add_argument("--ours", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    names = arguments.workloads or list(WORKLOADS)
    if unknown := set(names) - set(WORKLOADS):
        parser.error(f"no workload is called {min(unknown)}")
    if arguments.ours:
        return run_ours(names[0], arguments)
    if not arguments.baseline or not Path(arguments.baseline).is_file():
        parser.error("--baseline must be the path of the baseline script")
    with tempfile.TemporaryDirectory() as scratch:
        if "eval32_pgd20" in names and not arguments.model:
            arguments.model = scratch
            flags = f"--preset=mdat_fc100 --steps=300 --validate_every=0 --quiet --run_dir={scratch}".split()
            subprocess.run(
                [sys.executable, "-m", "tfadvmeta.train", *flags, "--data_dir", arguments.data_dir], check=True
            )
        print("| Workload | Baseline, s | tfadvmeta, s | Ratio | Baseline, MB | tfadvmeta, MB |\n" + "|---" * 6 + "|")
        for name in names:
            print(compare(name, arguments), flush=True)
    return None


if __name__ == "__main__":
    main()
