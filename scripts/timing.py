"""Runs one of tfadvmeta's commands and prints its timings as JSON. The other speed scripts call it.

    python scripts/timing.py REPEATS COMMAND [FLAG ...]

`train` and `evaluate` draw one task for each unit of work, so the gaps between draws cover all that they do.
The command is stopped after one unit and REPEATS more, unless it ends first.
With 0 repeats, the command is timed from start to end.
"""

import importlib
import json
import os
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import IO, Any, NamedTuple

WARM_UP = 1


class Finished(NamedTuple):
    seconds: float  # from the process's start to its end
    cpu_seconds: float
    peak_mb: int  # never less than the caller's own
    last_line: str


def run(command: list[str]) -> Finished:
    """Runs a command to its end, and stops this script if it fails."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=output, stderr=errors) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            sys.exit(f"{shlex.join(command)} failed: {_last_line(errors)}")
        return Finished(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024, _last_line(output))


def _last_line(file: IO[str]) -> str:
    file.seek(0)
    return file.read().strip().rpartition("\n")[2]


def measure(command: list[str]) -> dict[str, float]:
    """Runs a command, and returns the JSON in the last line that it prints."""
    return json.loads(run(command).last_line)


def timed_command(repeats: int) -> list[str]:
    """Returns the start of a command line, to be followed by a command of tfadvmeta's and its flags."""
    return [sys.executable, __file__, str(repeats)]


def time_command(repeats: int, command: str, flags: list[str]) -> dict[str, float]:
    return measure([*timed_command(repeats), command, *flags])


class Draws:
    """Records when each task was drawn, and how many images had been attacked by then."""

    def __init__(self, repeats: int) -> None:
        from tfadvmeta.data import batches, episodes

        self.repeats, self.at, self.cost, self.attacked, self._count = repeats, {}, {}, {}, 0
        for sampler in (episodes.EpisodeSampler, batches.ImageBatches):
            sampler.__getitem__ = self._noting(sampler.__getitem__)

    def count_attacks(self) -> None:
        import tensorflow as tf

        from tfadvmeta.evaluation.robustness import target_model

        self._count, score_margin = tf.Variable(0), target_model.score_margin

        def counted(logits: Any, labels: Any, may_finish: bool) -> Any:
            self._count.assign_add(tf.size(labels) * may_finish)
            return score_margin(logits, labels, may_finish)

        target_model.score_margin = counted

    def _noting(self, draw: Callable[[Any, int], Any]) -> Callable[[Any, int], Any]:
        from tfadvmeta.cluster.workers import Stopped

        def noted(sampler: Any, number: int) -> Any:
            self.attacked[number], self.at[number] = int(self._count), time.perf_counter()
            if number == WARM_UP + self.repeats:
                raise Stopped  # as on Ctrl-C, so a run keeps a checkpoint
            task = draw(sampler, number)
            self.cost[number] = time.perf_counter() - self.at[number]
            return task

        return noted

    def summary(self, started: float) -> dict[str, float]:
        timed = range(WARM_UP, max(self.at))
        return {
            "start_seconds": self.at[WARM_UP] - started,
            "seconds": statistics.median(self.at[n + 1] - self.at[n] for n in timed),
            "input_seconds": statistics.median(self.cost[n] for n in timed),
            "attack_passes": statistics.median(self.attacked[n + 1] - self.attacked[n] for n in timed),
        }


def main() -> None:
    started, (repeats, command, *flags) = time.perf_counter(), sys.argv[1:]
    if int(repeats):
        runtime = importlib.import_module("tfadvmeta.runtime")
        with runtime.as_a_command():
            runtime.start()
    draws = Draws(int(repeats)) if int(repeats) else None
    if draws and command == "evaluate":
        draws.count_attacks()
    status = importlib.import_module(f"tfadvmeta.{command}").main(flags)
    timed = not status or (draws and WARM_UP + draws.repeats in draws.at)
    if not timed:
        sys.exit(status or "it ended before it was timed")
    timings = draws.summary(started) if draws else {"seconds": time.perf_counter() - started}
    print(json.dumps(timings | {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}))


if __name__ == "__main__":
    main()
