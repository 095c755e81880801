"""Runs the tasks that are not yet in an evaluation's journals, shared among the workers and their devices."""

import contextlib
import functools
import sys
from collections.abc import Sequence

from tqdm import tqdm

from tfadvmeta.cluster import Cluster
from tfadvmeta.data.cache import digest_of
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.config import EvaluateConfig
from tfadvmeta.evaluation.inspection import Check
from tfadvmeta.evaluation.journal import EpisodeRecord, Journal
from tfadvmeta.evaluation.trial import Trial

Replicas = Sequence[Sequence[Trial]]  # [this worker's device][data set]


def say(config: EvaluateConfig, text: str) -> None:
    if config.progress:
        tqdm.write(text, sys.stderr)


def run_tasks(replicas: Replicas, config: EvaluateConfig, cluster: Cluster) -> list[Journal]:
    """The chief gets a full journal for each data set, and the other workers none."""
    trials = replicas[0]
    _require_one_evaluation(trials, cluster)
    devices = sum(cluster.gather(len(replicas)))
    seconds = sum(trial.estimated_seconds(devices) for trial in trials)
    tests = ", ".join(trial.exam.describe() for trial in trials) + f", on {devices} devices" * (devices > 1)
    say(config, f"Attack {trials[0].plan.attack} on {tests}: roughly {tqdm.format_interval(seconds)} left")
    _agree_on_attacks(replicas, config, cluster)

    journals = [trial.open_journal() for trial in trials] if cluster.is_chief else []
    # Data sets take turns, so that the time left is soon right although they differ in cost.
    tasks = sorted((number, place) for place, trial in enumerate(trials) for number in range(len(trial.exam)))
    waiting = cluster.on_chief(
        lambda: [index for index, (number, place) in enumerate(tasks) if number not in journals[place].records]
    )
    unit = "episode" if trials[0].exam.shape.shots else "task"
    if len(waiting) < len(tasks):
        say(config, f"Resuming: {len(tasks) - len(waiting)} of {len(tasks)} {unit}s are done")

    def run(own: Sequence[Trial], index: int) -> EpisodeRecord:
        number, place = tasks[index]
        return own[place].run_episode(number)

    bar = tqdm(
        total=len(tasks),
        initial=len(tasks) - len(waiting),
        unit=unit,
        smoothing=0.05,
        mininterval=0.2 if sys.stderr.isatty() else 30,
        maxinterval=60,
        leave=False,
        disable=not config.progress,
    )
    try:
        # A lone process stops at once, where workers have to stop together.
        with bar, cluster.deferring_signals() if cluster.count > 1 else contextlib.nullcontext():
            for index, record in cluster.map([functools.partial(run, own) for own in replicas], waiting):
                if cluster.is_chief:
                    journals[tasks[index][1]].add(record)
                bar.update()
    except KeyboardInterrupt:
        say(config, f"The finished {unit}s are kept: the same command resumes")
        raise
    return journals


def _require_one_evaluation(trials: Sequence[Trial], cluster: Cluster) -> None:
    own = digest_of([[trial.info.fingerprint, len(trial.exam), trial.identity()] for trial in trials])
    digests = cluster.gather(own)
    if odd := [index for index, digest in enumerate(digests) if digest != digests[0]]:
        raise UserError(f"worker {odd[0]} has another model, data set or flags than the chief; give them all the same")


def _agree_on_attacks(replicas: Replicas, config: EvaluateConfig, cluster: Cluster) -> None:
    """The chief's findings hold for all, since another device may round a close check the other way."""
    trials = replicas[0]

    def check() -> list[list[Check]]:
        if config.checks and trials[0].epsilons:
            say(config, "Trying the attacks on a small sample")
            for trial in trials:
                trial.check_attacks()
        return [[*trial.checks.values()] for trial in trials]

    findings = cluster.on_chief(check)
    for own in replicas[cluster.is_chief :]:
        for trial, checks in zip(own, findings, strict=True):
            trial.adopt(Check(*check) for check in checks)
