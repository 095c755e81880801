"""Times tfadvmeta's commands beside the same work in PyTorch, and prints each row of a table as it finishes.

    python scripts/benchmark.py --data_dir=DIR [WORKLOAD[:STEPS] ...]

Each side is a process of its own, and the two take turns. A whole command runs from the process's start to its end.
Ours reads real files, writes summaries and saves its model. Like the baseline, it does not validate.

A step of `train` is the median after the first. With fewer than 1,000 steps, ours begins a run of 1,000 and stops as on
Ctrl-C. A step of `evaluate` is an episode and one of `predict` a photo. Those commands work on many at once, so their
step is what each further one adds to a command of one. `predict:1` times one photo's command.
"""

import argparse
import json
import os
import shlex
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import generated_photos
import numpy as np
from timing import Finished, run, timed_command
from workloads import WORKLOADS

LONG_RUN = 1000  # steps; a run that is much shorter does not repay compiling, and so takes slower steps
COLUMNS = (
    "Workload | Steps | Step: PyTorch, s | Ours, s | Ratio | Command: PyTorch, s | Ours, s | Ratio | "
    "CPU: PyTorch, s | Ours, s | Peak: PyTorch, MB | Ours, MB"
)


class Timing(NamedTuple):
    step: float
    whole: Finished


class Benchmark:
    """Runs the workloads, and keeps their inputs in `scratch`."""

    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self._arguments, self._scratch = arguments, scratch

    def row(self, name: str, steps: int) -> str:
        rounds = [(self._theirs(name, steps), self._ours(name, steps)) for _ in range(self._arguments.rounds)]
        sides = list(zip(*rounds, strict=True))
        step = [statistics.median(each.step for each in side) for side in sides]
        whole = [statistics.median(each.whole.seconds for each in side) for side in sides]
        cpu = [statistics.median(each.whole.cpu_seconds for each in side) for side in sides]
        cells = [f"`{name}`", f"{steps:,}"]
        for (theirs, ours), digits in ((step, 3), (whole, 1)):
            cells += [f"{theirs:.{digits}f}", f"{ours:.{digits}f}", f"{theirs / ours:.2f}x"] if ours > 0 else [""] * 3
        cells += [f"{seconds:.1f}" for seconds in cpu]
        cells += [str(max(each.whole.peak_mb for each in side)) for side in sides]
        return f"| {' | '.join(cells)} |"

    def _theirs(self, name: str, steps: int) -> Timing:
        flags = [f"--support={self._support()}", f"--photos={self._photos(steps)}"] if name == "predict" else []
        script = str(Path(__file__).with_name("baseline.py"))
        whole = self._run([self._arguments.baseline_python, script, name, f"--steps={steps}", *flags])
        return Timing(json.loads(whole.last_line)["seconds"], whole)

    def _ours(self, name: str, steps: int) -> Timing:
        if WORKLOADS[name].command == "train":
            whole = self._train(name, steps, self._new_folder())
            return Timing(json.loads(whole.last_line)["seconds"], whole)
        command = self._predict if name == "predict" else self._evaluate
        whole = command(name, steps)
        return Timing((whole.seconds - command(name, 1).seconds) / (steps - 1) if steps > 1 else np.nan, whole)

    def _train(self, name: str, steps: int, run_dir: Path) -> Finished:
        flags = [f"--steps={max(steps, LONG_RUN)}", f"--run_dir={run_dir}", "--validate_every=0"]
        return self._command(name, *self._data(name), *flags, timed_steps=steps)

    def _evaluate(self, name: str, episodes: int) -> Finished:
        folder = self._new_folder()
        model = [] if WORKLOADS[name].generated else [f"--model={self._trained_dn4()}"]
        whole = self._command(
            name, *self._data(name), *model, f"--episodes={episodes}", f"--output={folder}/result.json"
        )
        if WORKLOADS[name].generated and json.loads((folder / "result.json").read_text())["robust"][0]["accuracy"] < 1:
            sys.exit(f"{name}: some queries did not survive, so ours did less work than the baseline")
        return whole

    def _predict(self, name: str, count: int) -> Finished:
        output = self._new_folder() / "answers.csv"
        return self._command(name, f"--support={self._support()}", f"--output={output}", str(self._photos(count)))

    def _command(self, name: str, *flags: str, timed_steps: int = 0) -> Finished:
        """A benchmark's decoded images stay in the user's cache. Generated ones are decoded by every command."""
        workload = WORKLOADS[name]
        program = timed_command(timed_steps - 1) if timed_steps else [sys.executable, "-m", "tfadvmeta"]
        with mock.patch.dict(os.environ, {"TFADVMETA_CACHE": str(self._new_folder())} if workload.generated else {}):
            return self._run([*program, workload.command, *workload.flags.split(), *flags])

    def _run(self, command: list[str]) -> Finished:
        if self._arguments.verbose:
            print(shlex.join(command), file=sys.stderr)
        return run(command)

    def _data(self, name: str) -> list[str]:
        if not WORKLOADS[name].generated:
            return [f"--data_dir={self._arguments.data_dir}"]
        if not (folder := self._scratch / "small").exists():
            generated_photos.write_classes(folder, 40, (224, 224))
        return [f"--dataset={folder}"]

    def _support(self) -> Path:
        folder = self._scratch / "support"
        return (
            folder if folder.exists() else generated_photos.write_classes(folder, 3, generated_photos.TWELVE_MEGAPIXELS)
        )

    def _photos(self, count: int) -> Path:
        folder = self._scratch / f"photos{count}"
        return folder if folder.exists() else generated_photos.write_queries(folder, count)

    def _trained_dn4(self) -> Path:
        if not (folder := self._arguments.model or self._scratch / "dn4").exists():
            self._train("mdat32_fgsm", 300, folder)
        return folder

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))


def _workload(text: str) -> tuple[str, int]:
    name, colon, steps = text.partition(":")
    if name not in WORKLOADS:
        raise argparse.ArgumentTypeError(f"no workload is called {name!r}")
    count = _count(steps) if colon else WORKLOADS[name].steps
    if WORKLOADS[name].command == "train" and count < 2:
        raise argparse.ArgumentTypeError(f"{name} needs at least 2 steps, since the first warms up")
    return name, count


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def main() -> None:
    everything = [*(f"{name}:{workload.steps}" for name, workload in WORKLOADS.items()), "predict:1"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "workloads", nargs="*", type=_workload, metavar="WORKLOAD[:STEPS]", help=f"default: {' '.join(everything)}"
    )
    parser.add_argument("--data_dir", default=".", help="holds fc100, cifar_fs and mini_imagenet")
    parser.add_argument(
        "--model", type=Path, help="a trained mdat_fc100 run for eval32_pgd20; default: train 300 steps first"
    )
    parser.add_argument("--rounds", type=_count, default=1, help="the turns of each side, whose medians are reported")
    parser.add_argument("--baseline_python", default=sys.executable, help="a Python with torch and transformers")
    parser.add_argument("--inputs", type=Path, help="keep the generated photos and the runs in this folder")
    parser.add_argument("--verbose", action="store_true", help="print each command before it runs")
    arguments = parser.parse_intermixed_args()
    if arguments.model and not arguments.model.exists():
        parser.error(f"--model={arguments.model}: no such run")
    with tempfile.TemporaryDirectory() as temporary:
        (scratch := arguments.inputs or Path(temporary)).mkdir(parents=True, exist_ok=True)
        benchmark = Benchmark(arguments, scratch)
        print(f"| {COLUMNS} |\n{'|---' * (COLUMNS.count('|') + 1)}|", flush=True)
        for name, steps in arguments.workloads or map(_workload, everything):
            print(benchmark.row(name, steps), flush=True)


if __name__ == "__main__":
    main()
