"""Evaluates one model on one data set: first the checks, then the episodes."""

import dataclasses
import time
import typing
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from tfadvmeta import __version__
from tfadvmeta.classifier import ModelInfo
from tfadvmeta.data.episodes import EpisodeSampler
from tfadvmeta.evaluation.config import COSTLY_IMAGE, ENSEMBLES, LARGE_IMAGE, EvaluateConfig
from tfadvmeta.evaluation.journal import EpisodeRecord, Journal
from tfadvmeta.evaluation.result import FORMAT_VERSION, AttackRecord, DatasetResult, Protocol
from tfadvmeta.evaluation.robustness.checks import CheckedModel, clean_checks, masking_check, worst_checks
from tfadvmeta.evaluation.robustness.fixed_encoders import FeatureCache, has_fixed_encoder
from tfadvmeta.evaluation.robustness.inspection import INSPECTED_QUERIES, Check, first_queries
from tfadvmeta.evaluation.robustness.poisoning import Poisoner
from tfadvmeta.evaluation.robustness.progress import AttackOutcome, attack_together
from tfadvmeta.evaluation.robustness.suites import make_plan
from tfadvmeta.evaluation.robustness.support_once import with_support_encoded_once
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode, TargetModel
from tfadvmeta.evaluation.statistics import summaries
from tfadvmeta.evaluation.test_sets.kinds import TestSet
from tfadvmeta.models.likely_cause import likely_cause

BACKWARD_COST = 2.5  # of a forward and backward pass, in forward passes
ANALYSED_QUERIES = 300  # four usual episodes


class Evaluator(CheckedModel):
    """Creating one is quick, and finds what is wrong with the input. The attacks come later."""

    def __init__(
        self, target_model: TargetModel, checks: list[Check], info: ModelInfo, test_set: TestSet, config: EvaluateConfig
    ) -> None:
        super().__init__(target_model, checks, config.for_classes(test_set.shape.ways))
        self.info, self.test_set, self.epsilons = info, test_set, config.epsilons(info.epsilon)
        self._sample = AdaptedEpisode(target_model, first_queries(test_set[0], INSPECTED_QUERIES), (config.seed,))
        if self.epsilons and config.target == "queries":
            self.target_model = with_support_encoded_once(self._sample)
        if self.target_model is not target_model:
            self._sample = AdaptedEpisode(self.target_model, self._sample.episode, self._sample.seed)
        if self.epsilons or config.analysis or config.report:
            self.check_gradients(self._sample)
        self._sample_survivors: list[np.ndarray] = []
        classifier, self._features = target_model.classifier, None
        if has_fixed_encoder(classifier) and isinstance(test_set.tasks, EpisodeSampler) and target_model.is_plain:
            self._features = FeatureCache(classifier, test_set.tasks)
        poisoning = config.target != "queries" and self.epsilons
        self._poisoner = Poisoner(self._sample, config, self.plan.attack) if poisoning else None
        if self._poisoner and not self._poisoner.has_gradients:
            measured = "the model gives no gradients in its support images"
            meaning = "They met a weak black-box search alone, so the robust accuracy is an upper bound."
            self.note([Check("no_support_gradients", False, measured, meaning)])

    def main_epsilon(self) -> float:
        """Returns the radius for checks and pictures: of those asked for, the nearest to the model's own."""
        usual = self.config.usual_epsilon(self.info.epsilon)
        return min(filter(None, self.epsilons), key=lambda epsilon: abs(epsilon - usual), default=usual)

    def check_attacks(self) -> None:
        """Tries the attacks on the evaluation's first queries, and strengthens the plan where they prove unreliable."""
        if any(self.epsilons) and self.config.target != "support":
            test_set, wanted = self.test_set, 25 if self.test_set.image_size > LARGE_IMAGE else 60
            lefts = range(wanted, 0, -len(test_set[0].query_labels))[: None if test_set.shape.shots else len(test_set)]
            sample = [self.adapted(number, left) for number, left in enumerate(lefts)]
            self._sample_survivors = self.try_attacks(sample, self.main_epsilon())

    def estimated_seconds(self, devices: int = 1) -> float:
        """Returns a rough guess from one timed pass, for use before the first episode has ended."""
        started = time.perf_counter()
        self._sample.logits(self._sample.images)
        forward = (time.perf_counter() - started) / len(self._sample.images)
        config, episodes, first = self.config, len(self.test_set) / devices, self.test_set[0]
        right = max(self._sample.correct.mean(), 1 / config.way_count())
        queries, images = len(first.query_labels), len(first.query_labels) + len(first.support_labels)
        on_queries = right * queries * sum(stage.passes for stage in self.plan.stages)
        passes = {"queries": on_queries, "support": 70 * images, "both": 50 * images + 1.5 * on_queries}[config.target]
        # The checks and the analysis cost about as much as `worst` does on so many queries.
        for_checks = 150 * config.checks / (3 if self.test_set.image_size > LARGE_IMAGE else 1)
        extra_queries = for_checks + 3 * self.analysed_queries() * bool(config.analysis or config.report)
        extra = right * extra_queries * sum(stage.passes for stage in make_plan(config, attack="worst").stages)
        extra *= bool(self.epsilons)
        return forward * (episodes * images + BACKWARD_COST * (episodes * passes * len(self.epsilons) + extra))

    def analysed_queries(self) -> int:
        """Returns about how many queries the pictures rest on. Each costs as much as three of the evaluation's."""
        test_set = self.test_set
        if test_set.image_size > COSTLY_IMAGE or self.info.pretrained:
            return int(np.clip(len(test_set) * len(test_set[0].query_labels) // 6, 8, 24))
        return ANALYSED_QUERIES // (4 if test_set.image_size > LARGE_IMAGE else 1)

    def adapted(self, number: int, queries: int | None = None) -> AdaptedEpisode:
        episode = first_queries(self.test_set[number], queries)
        known = self._features.state_and_logits(number, episode) if self._features else None
        return AdaptedEpisode(self.target_model, episode, (self.config.seed, number), known)

    def pool_size(self) -> int:
        """Returns the number of episodes that are best run together."""
        return self.target_model.pool_size if self.epsilons and not self._poisoner else 1

    def run_together(self, numbers: Sequence[int]) -> list[EpisodeRecord]:
        """Returns a record for each episode. Their queries share batches, which changes only rounding."""
        episodes = {number: self.adapted(number) for number in numbers}
        outcomes = {number: self._known_outcomes(number, adapted) for number, adapted in episodes.items()}
        waiting, latest = [number for number in numbers if not outcomes[number]], None
        for epsilon in self.epsilons if waiting else ():
            attack = self._poisoner.attack_each if self._poisoner else attack_together
            latest = attack([episodes[number] for number in waiting], epsilon, self.plan.stages, latest)
            for number, outcome in zip(waiting, latest, strict=True):
                outcomes[number].append(outcome)
        return [self._record(number, episodes[number], outcomes[number]) for number in numbers]

    def _known_outcomes(self, number: int, adapted: AdaptedEpisode) -> list[AttackOutcome]:
        """Returns what the checks found, if they ran this evaluation's attacks on this whole episode."""
        same = self.sample_met_the_plan() and not self._poisoner
        known = self.sample_outcomes[number : number + 1] if same and len(self.epsilons) == 1 else []
        return [outcome for outcome in known if len(outcome.survived) == len(adapted.labels)]

    def _record(self, number: int, adapted: AdaptedEpisode, outcomes: Sequence[AttackOutcome]) -> EpisodeRecord:
        return {
            "number": number,
            "classes": adapted.episode.classes[adapted.labels].tolist(),
            "correct": adapted.correct.tolist(),
            "answers": adapted.clean_logits.argmax(1).tolist(),
            "confidences": special.softmax(np.nan_to_num(adapted.clean_logits).astype(float), 1).max(1).tolist(),
            "survived": [outcome.survived.tolist() for outcome in outcomes],
            "by_attack": [{name: left.tolist() for name, left in outcome.by_attack.items()} for outcome in outcomes],
            "favourite_share": float(np.bincount(adapted.clean_logits.argmax(1)).max() / len(adapted.labels)),
            "nan_queries": int(np.isnan(adapted.clean_logits).any(1).sum()),
            "converged": all(outcome.converged for outcome in outcomes),
        }

    def protocol(self) -> Protocol:
        config = self.config
        return {
            "sampling": self.test_set.sampling(),
            "threat": {
                "attack": self.plan.attack,
                "norm": config.norm,  # type: ignore[typeddict-item]
                "target": config.target,  # type: ignore[typeddict-item]
                "attack_steps": config.attack_steps,
                "step_size": config.step_size,
                "square_queries": config.square_queries,
                "paper": config.protocol,
            },
        }

    def attacks(self) -> list[AttackRecord]:
        stages = self.plan.stages
        return self._poisoner.records(stages) if self._poisoner else [stage.record() for stage in stages]

    def identity(self) -> list[Any]:
        """Returns what the model is asked, and under which attacks."""
        return [__version__, FORMAT_VERSION, self.test_set.identity(), self.protocol(), self.epsilons, self.attacks()]

    def open_journal(self) -> Journal:
        # Its answers identify a model that has no fingerprint, and tell apart two that share their weights.
        model = [dataclasses.asdict(self.info), self._sample.clean_logits.tolist()]
        return Journal([model, self.identity()])

    def result(self, records: list[EpisodeRecord]) -> DatasetResult:
        final, epsilon = clean_checks(records, self.config.way_count()), self.main_epsilon()
        if any(self.epsilons) and self.plan.attack == "worst" and not self._poisoner:
            final += worst_checks(records, self.epsilons)
        if self._sample_survivors and self.plan.attack not in ENSEMBLES and not self._poisoner:
            # What this one attack left of the sample is compared with what all attacks left of it.
            own = (record["survived"][self.epsilons.index(epsilon)] for record in records)
            pairs = zip(own, self._sample_survivors, strict=False)
            weak, strong, queries = np.sum([(sum(one[: len(each)]), each.sum(), len(each)) for one, each in pairs], 0)
            check = masking_check(self.plan.attack, weak, strong, queries, epsilon)
            final += [] if check.code in self.failed() else [check]
        checks = self.with_final(final)
        if (collapsed := checks.get("collapsed")) and not collapsed.passed:
            first = self.test_set[0]
            cause = likely_cause(self.target_model.classifier, first.query_images, first.query_labels)
            checks["collapsed"] = collapsed._replace(meaning=f"{collapsed.meaning} {cause}".strip())
        fields = {
            "name": self.test_set.image_set.name,
            "note": self.test_set.image_set.note,
            "remarks": self.test_set.remarks,
            **({"pretrained": self.info.pretrained} if self.info.pretrained else {}),
            **summaries.figures(self.test_set, records, self.epsilons),
            "warnings": [{"code": c.code, "message": c.message()} for c in checks.values() if not c.passed],
            "protocol": self.protocol(),
            "attacks": self.attacks(),
            "skipped_attacks": self.plan.skipped,
            "checks": [{"code": c.code, "passed": c.passed, "measured": c.measured} for c in checks.values()],
        }
        return typing.cast(DatasetResult, fields)
