"""One model on one data set: the checks, then the episodes."""

import dataclasses
import time
import typing
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfadvmeta import __version__
from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.evaluation.config import ENSEMBLES, LARGE_IMAGE, EvaluateConfig
from tfadvmeta.evaluation.journal import EpisodeRecord, Journal
from tfadvmeta.evaluation.result import FORMAT_VERSION, AttackRecord, DatasetResult, Protocol
from tfadvmeta.evaluation.robustness.checks import attack_checks, outcome_checks, sample_tasks, single_attack_check
from tfadvmeta.evaluation.robustness.inspection import INSPECTED_QUERIES, Check, first_queries, gradient_checks, inspect
from tfadvmeta.evaluation.robustness.poisoning import Poisoner
from tfadvmeta.evaluation.robustness.progress import AttackOutcome, attack_queries
from tfadvmeta.evaluation.robustness.suites import make_plan, worst
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode, TargetModel
from tfadvmeta.evaluation.statistics import summaries
from tfadvmeta.evaluation.test_sets.kinds import TestSet

BACKWARD_COST = 2.5  # of a forward and backward pass, in forward passes


class Evaluator:
    """Creating one is quick, and finds what is wrong with the input. `check_attacks` and `run_episode` do the work.

    To time one episode of an attack, with the drawing of the episode, the clean pass and the verdicts:

        evaluator = Evaluator(learner, ModelInfo(), test_set, EvaluateConfig(attack="pgd", epsilon=0.01))
        evaluator.run_episode(0)  # traces; a few more warm the kernels for the batch sizes that occur
        evaluator.run_episode(n)  # time this
    """

    def __init__(
        self,
        classifier: Classifier,
        info: ModelInfo,
        test_set: TestSet,
        config: EvaluateConfig,
        inspected: dict[int, tuple[TargetModel, list[Check]]] | None = None,
    ) -> None:
        """Trials that share `inspected` trace the model once for each image size."""
        self.info, self.test_set = info, test_set
        self.config = config = config.replace(ways=test_set.shape.ways)
        self.epsilons = config.epsilons(info.epsilon)
        self.image_size = test_set.image_size
        inspected = {} if inspected is None else inspected
        if self.image_size not in inspected:
            inspected[self.image_size] = inspect(classifier, info, test_set[0], config.norm)
        self.target_model, found = inspected[self.image_size]
        self.checks = {check.code: check for check in found}
        self._sample = self.target_model.task(first_queries(test_set[0], INSPECTED_QUERIES), (config.seed,))
        if self.epsilons or config.analysis or config.report:
            self.note(gradient_checks(self._sample))
        self.plan = make_plan(config, self.failed())
        self._sample_survivors: list[np.ndarray] = []
        self._poisoner: Poisoner | None = None
        self._prepare_poisoning()

    def note(self, checks: list[Check]) -> None:
        self.checks.update({check.code: check for check in checks})

    def _prepare_poisoning(self) -> None:
        if self.config.target == "queries" or not self.epsilons:
            return
        self._poisoner = Poisoner(self._sample, self.config, self.plan)
        if not self._poisoner.has_gradients:
            measured = "the model gives no gradients in its support images"
            meaning = "They met a weak black-box search alone, so the robust accuracy is an upper bound."
            self.note([Check("no_support_gradients", False, measured, meaning)])

    def failed(self) -> set[str]:
        return {code for code, check in self.checks.items() if not check.passed}

    def main_epsilon(self) -> float:
        """The radius for checks and pictures: of those asked for, the nearest to the model's own."""
        usual = self.config.usual_epsilon(self.info.epsilon)
        return min(filter(None, self.epsilons), key=lambda epsilon: abs(epsilon - usual), default=usual)

    def check_attacks(self) -> None:
        """Tries the attacks on a sample, and strengthens the plan where they prove unreliable."""
        if any(self.epsilons) and self.config.target != "support" and "no_gradients" not in self.checks:
            tasks = sample_tasks(self.target_model, self.test_set)
            checks, self._sample_survivors = attack_checks(tasks, self.config, self.main_epsilon(), self.failed())
            self.note(checks)
            self.adopt(self.checks.values())

    def adopt(self, checks: Iterable[Check]) -> None:
        """Takes these findings for its own, and the plan that follows from them."""
        self.checks = {check.code: check for check in checks}
        self.plan = make_plan(self.config, self.failed())
        self._prepare_poisoning()

    def estimated_seconds(self, devices: int = 1) -> float:
        """A rough guess from one timed pass, for use before the first episode has ended."""
        started = time.perf_counter()
        self._sample.logits(self._sample.images)
        forward = (time.perf_counter() - started) / len(self._sample.images)
        config, episodes, first = self.config, len(self.test_set) / devices, self.test_set[0]
        right = max(self._sample.correct.mean(), 1 / config.way_count())
        queries, images = len(first.query_labels), len(first.query_labels) + len(first.support_labels)
        on_queries = right * queries * sum(stage.passes for stage in self.plan.stages)
        passes = {"queries": on_queries, "support": 70 * images, "both": 50 * images + 1.5 * on_queries}[config.target]
        # The checks and the analysis cost about as much as `worst` does on so many queries.
        extra_queries = 150 * config.checks + 900 * bool(config.analysis or config.report)
        extra = right * extra_queries * sum(stage.passes for stage in worst(config).stages)
        extra *= bool(self.epsilons) / (3 if self.image_size > LARGE_IMAGE else 1)
        return forward * (episodes * images + BACKWARD_COST * (episodes * passes * len(self.epsilons) + extra))

    def task(self, number: int) -> AdaptedEpisode:
        return self.target_model.task(self.test_set[number], (self.config.seed, number))

    def run_episode(self, number: int) -> EpisodeRecord:
        task = self.task(number)
        outcomes: list[AttackOutcome] = []
        for epsilon in self.epsilons:
            earlier = outcomes[-1] if outcomes else None
            if self._poisoner:
                outcomes.append(self._poisoner.attack(task, epsilon, earlier))
            else:
                outcomes.append(attack_queries(task, epsilon, self.plan.stages, earlier))
        return {
            "number": number,
            "classes": task.episode.classes[task.labels].tolist(),
            "correct": task.correct.tolist(),
            "standing": [outcome.standing.tolist() for outcome in outcomes],
            "by_attack": [{name: left.tolist() for name, left in outcome.by_attack.items()} for outcome in outcomes],
            "favourite_share": float(np.bincount(task.clean_logits.argmax(1)).max() / len(task.labels)),
            "nan_queries": int(np.isnan(task.clean_logits).any(1).sum()),
            "converged": all(outcome.converged for outcome in outcomes),
        }

    def protocol(self) -> Protocol:
        config = self.config
        return {
            "sampling": self.test_set.sampling(),
            "threat": {
                "attack": self.plan.attack,
                "norm": config.norm,
                "target": config.target,
                "attack_steps": config.attack_steps,
                "step_size": config.step_size,
                "square_queries": config.square_queries,
                "paper": config.protocol,
            },
        }

    def attacks(self) -> list[AttackRecord]:
        if self._poisoner:
            return self._poisoner.records()
        return [{"name": s.name, "description": s.description, "alone": s.alone} for s in self.plan.stages]

    def identity(self) -> list[Any]:
        """What the model is asked, and under which attacks."""
        return [__version__, FORMAT_VERSION, self.test_set.identity(), self.protocol(), self.epsilons, self.attacks()]

    def open_journal(self) -> Journal:
        # Its answers identify a model that has no fingerprint, and tell apart two that share their weights.
        model = [dataclasses.asdict(self.info), self._sample.clean_logits.tolist()]
        return Journal([model, self.identity()])

    def result(self, records: list[EpisodeRecord]) -> DatasetResult:
        checks = dict(self.checks)
        for check in outcome_checks(records, self.config, self.epsilons, self.plan):
            checks[check.code] = check  # every episode outweighs the sample
        if self._sample_survivors and self.plan.attack not in ENSEMBLES and not self._poisoner:
            own = [record["standing"][self.epsilons.index(self.main_epsilon())] for record in records]
            check = single_attack_check(self.plan.attack, own, self._sample_survivors, self.main_epsilon())
            if check.code not in self.failed():
                checks[check.code] = check
        fields = {
            "name": self.test_set.image_set.name,
            "note": self.test_set.image_set.note,
            "remarks": self.test_set.remarks,
            **summaries.figures(self.test_set, records, self.epsilons),
            "warnings": [{"code": c.code, "message": c.message()} for c in checks.values() if not c.passed],
            "protocol": self.protocol(),
            "attacks": self.attacks(),
            "skipped_attacks": self.plan.skipped,
            "checks": [{"code": c.code, "passed": c.passed, "measured": c.measured} for c in checks.values()],
        }
        return typing.cast(DatasetResult, fields)
