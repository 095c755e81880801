"""Runs the episodes that are not yet in an evaluation's journals, shared among the workers and their devices."""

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


def say(config: EvaluateConfig, text: str) -> None:
    if config.progress:
        tqdm.write(text, sys.stderr)


def run_episodes(replicas: Sequence[Sequence[Evaluator]], config: EvaluateConfig, cluster: Cluster) -> list[Journal]:
    """Returns a full journal for each data set to the chief, and none to others. `replicas` is [device][data set]."""
    evaluators = replicas[0]
    identities = [[each.info.fingerprint, len(each.test_set), each.identity()] for each in evaluators]
    digests = cluster.gather(digest_of(identities))
    if odd := [index for index, digest in enumerate(digests) if digest != digests[0]]:
        raise UserError(f"worker {odd[0]} has another model, data set or flags than the chief; give them all the same")
    devices = sum(cluster.gather(len(replicas)))
    seconds = sum(each.estimated_seconds(devices) for each in evaluators)
    tests = ", ".join(each.test_set.describe() for each in evaluators) + f", on {devices} devices" * (devices > 1)
    say(config, f"Attack {evaluators[0].plan.attack} on {tests}: roughly {tqdm.format_interval(seconds)} left")

    if cluster.is_chief and config.checks and evaluators[0].epsilons:
        say(config, "Trying the attacks on a small sample")
        for evaluator in evaluators:
            evaluator.check_attacks()
    # The chief's checks hold for all, since another device may round a close one the other way.
    chiefs = cluster.on_chief(lambda: [[*each.checks.values()] for each in evaluators])
    for own in replicas[cluster.is_chief :]:
        for evaluator, checks in zip(own, chiefs, strict=True):
            evaluator.checks.clear()
            evaluator.note(Check(*check) for check in checks)

    journals = [evaluator.open_journal() for evaluator in evaluators] if cluster.is_chief else []
    pools = cluster.on_chief(lambda: _waiting_pools(evaluators, journals, devices))
    unit, total = "episode" if evaluators[0].test_set.shape.shots else "task", sum(len(e.test_set) for e in evaluators)
    if done := total - sum(len(numbers) for numbers, _ in pools):
        say(config, f"Resuming: {done} of {total} {unit}s are done")

    def run(own: Sequence[Evaluator], index: int) -> list[EpisodeRecord]:
        numbers, place = pools[index]
        return own[place].run_together(numbers)

    bar = tqdm(
        total=total,
        initial=done,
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
            for index, records in cluster.map([functools.partial(run, own) for own in replicas], range(len(pools))):
                for record in records if cluster.is_chief else ():
                    journals[pools[index][1]].add(record)
                bar.update(len(records))
    except KeyboardInterrupt:
        say(config, f"The finished {unit}s are kept: the same command resumes")
        raise
    return journals


def _waiting_pools(
    evaluators: Sequence[Evaluator], journals: Sequence[Journal], devices: int
) -> list[tuple[list[int], int]]:
    """Returns the numbers of episodes to run together, with their data set's place. Every device gets some."""
    pools = []
    for place, (evaluator, journal) in enumerate(zip(evaluators, journals, strict=True)):
        waiting = [number for number in range(len(evaluator.test_set)) if number not in journal.records]
        size = max(min(evaluator.pool_size(), len(waiting) // devices), 1)
        pools += [(waiting[first : first + size], place) for first in range(0, len(waiting), size)]
    return sorted(pools)  # Data sets take turns, so that the time left is soon right although they differ in cost.
