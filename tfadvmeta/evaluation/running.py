"""Runs the tasks that are not yet in an evaluation's journals, shared among the workers and their devices."""

import contextlib
import functools
import sys
from collections.abc import Sequence

from tqdm import tqdm

from tfadvmeta.cluster.workers import Cluster
from tfadvmeta.data.cache import digest_of
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.config import EvaluateConfig
from tfadvmeta.evaluation.evaluator import Evaluator
from tfadvmeta.evaluation.journal import EpisodeRecord, Journal
from tfadvmeta.evaluation.robustness.inspection import Check

Replicas = Sequence[Sequence[Evaluator]]  # [this worker's device][data set]


def say(config: EvaluateConfig, text: str) -> None:
    if config.progress:
        tqdm.write(text, sys.stderr)


def run_tasks(replicas: Replicas, config: EvaluateConfig, cluster: Cluster) -> list[Journal]:
    """The chief gets a full journal for each data set, and the other workers none."""
    evaluators = replicas[0]
    _require_one_evaluation(evaluators, cluster)
    devices = sum(cluster.gather(len(replicas)))
    seconds = sum(evaluator.estimated_seconds(devices) for evaluator in evaluators)
    tests = ", ".join(evaluator.test_set.describe() for evaluator in evaluators) + f", on {devices} devices" * (
        devices > 1
    )
    say(config, f"Attack {evaluators[0].plan.attack} on {tests}: roughly {tqdm.format_interval(seconds)} left")
    _agree_on_attacks(replicas, config, cluster)

    journals = [evaluator.open_journal() for evaluator in evaluators] if cluster.is_chief else []
    # Data sets take turns, so that the time left is soon right although they differ in cost.
    tasks = sorted(
        (number, place) for place, evaluator in enumerate(evaluators) for number in range(len(evaluator.test_set))
    )
    waiting = cluster.on_chief(
        lambda: [index for index, (number, place) in enumerate(tasks) if number not in journals[place].records]
    )
    unit = "episode" if evaluators[0].test_set.shape.shots else "task"
    if len(waiting) < len(tasks):
        say(config, f"Resuming: {len(tasks) - len(waiting)} of {len(tasks)} {unit}s are done")

    def run(own: Sequence[Evaluator], index: int) -> EpisodeRecord:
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


def _require_one_evaluation(evaluators: Sequence[Evaluator], cluster: Cluster) -> None:
    own = digest_of(
        [[evaluator.info.fingerprint, len(evaluator.test_set), evaluator.identity()] for evaluator in evaluators]
    )
    digests = cluster.gather(own)
    if odd := [index for index, digest in enumerate(digests) if digest != digests[0]]:
        raise UserError(f"worker {odd[0]} has another model, data set or flags than the chief; give them all the same")


def _agree_on_attacks(replicas: Replicas, config: EvaluateConfig, cluster: Cluster) -> None:
    """The chief's findings hold for all, since another device may round a close check the other way."""
    evaluators = replicas[0]

    def check() -> list[list[Check]]:
        if config.checks and evaluators[0].epsilons:
            say(config, "Trying the attacks on a small sample")
            for evaluator in evaluators:
                evaluator.check_attacks()
        return [[*evaluator.checks.values()] for evaluator in evaluators]

    findings = cluster.on_chief(check)
    for own in replicas[cluster.is_chief :]:
        for evaluator, checks in zip(own, findings, strict=True):
            evaluator.adopt(Check(*check) for check in checks)
