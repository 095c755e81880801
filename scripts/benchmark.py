"""Times tfadvmeta's commands beside a baseline script, taking turns, and prints the ratio of medians.

    python scripts/benchmark.py --baseline=PATH --baseline_python=PYTHON --data_dir=DIR [WORKLOAD ...]

The baseline is run as `PYTHON PATH WORKLOAD --repeats N` and prints {"seconds": ..., "peak_mb": ...}.
Ours is the real command in a process of its own, input pipeline and summaries included, timed after warm-up.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from unittest import mock

import numpy as np
from timing import measure, time_command
from workloads import WORKLOADS

COLUMNS = (
    "Workload",
    "Baseline, s",
    "tfadvmeta, s",
    "Ratio",
    "GFLOP",
    "Of peak",
    "Input",
    "Baseline, MB",
    "tfadvmeta, MB",
)


def matrix_product_peak(side: int = 2048) -> float:
    """Floating-point operations a second, in float32 on every core."""
    matrix = np.ones((side, side), np.float32)
    return 2 * side**3 / min(timeit.repeat(lambda: matrix @ matrix.copy(), number=1, repeat=10))


def time_ours(name: str, arguments: argparse.Namespace) -> dict[str, float]:
    workload = WORKLOADS[name]
    flags = [*workload.flags.split(), f"--data_dir={arguments.data_dir}"]
    with tempfile.TemporaryDirectory() as scratch:
        if workload.command == "train":
            flags += [f"--run_dir={scratch}", "--steps=1000", "--validate_every=0", "--quiet"]
            return time_command(workload.repeats, "train", flags)
        # With the usual cache, it would resume the evaluation that the last round cut short.
        with mock.patch.dict(os.environ, TFADVMETA_CACHE=scratch):
            return time_command(workload.repeats, "evaluate", [*flags, f"--model={arguments.model}"])


def compare(name: str, arguments: argparse.Namespace, peak: float) -> str:
    workload = WORKLOADS[name]
    command = [arguments.baseline_python, arguments.baseline, name, "--repeats", str(workload.repeats)]
    theirs, ours = zip(*[(measure(command), time_ours(name, arguments)) for _ in range(arguments.rounds)], strict=True)
    base, own = (statistics.median(run["seconds"] for run in side) for side in (theirs, ours))
    base_mb, own_mb = (max(run["peak_mb"] for run in side) for side in (theirs, ours))
    operations = workload.operations + ours[0]["attack_passes"] * workload.operations_an_attack_pass
    drawing = statistics.median(run["input_seconds"] for run in ours)
    return (
        f"| `{name}` | {base:.3f} | {own:.3f} | {base / own:.1f}x | {operations / 1e9:.0f} | "
        f"{operations / own / peak:.0%} | {drawing / own:.1%} | {base_mb} | {own_mb} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--baseline", help="the baseline script")
    parser.add_argument("--baseline_python", default=sys.executable, help="a Python that can run it")
    parser.add_argument("--data_dir", required=True, help="holds fc100, cifar_fs and mini_imagenet")
    parser.add_argument("--model", help="a trained mdat_fc100 run for eval32_pgd20; default: train 300 steps first")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side")
    arguments = parser.parse_args()
    names = arguments.workloads or list(WORKLOADS)
    if unknown := set(names) - set(WORKLOADS):
        parser.error(f"no workload is called {min(unknown)}")
    if not arguments.baseline or not Path(arguments.baseline).is_file():
        parser.error("--baseline must be the path of the baseline script")
    with tempfile.TemporaryDirectory() as scratch:
        if "eval32_pgd20" in names and not arguments.model:
            arguments.model = scratch
            flags = f"--preset=mdat_fc100 --steps=300 --validate_every=0 --quiet --run_dir={scratch}".split()
            subprocess.run(
                [sys.executable, "-m", "tfadvmeta.train", *flags, "--data_dir", arguments.data_dir], check=True
            )
        peak = matrix_product_peak()
        print(f"Matrix-product peak: {peak / 1e9:.0f} GFLOP/s\n\n| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
        for name in names:
            print(compare(name, arguments, peak), flush=True)


if __name__ == "__main__":
    main()
