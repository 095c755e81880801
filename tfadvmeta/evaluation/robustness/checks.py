"""Checks that the attacks work on this model, on a small sample; and checks on the finished figures."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import special

from tfadvmeta.attacks.balls import Start
from tfadvmeta.evaluation.config import BLACK_BOX_ATTACKS, EvaluateConfig
from tfadvmeta.evaluation.journal import EpisodeRecord
from tfadvmeta.evaluation.robustness import stages
from tfadvmeta.evaluation.robustness.finite_differences import finite_difference_check
from tfadvmeta.evaluation.robustness.inspection import Check, gradient_checks
from tfadvmeta.evaluation.robustness.progress import AttackOutcome, AttackProgress, attack_together
from tfadvmeta.evaluation.robustness.suites import gradient_plan, is_rough, make_plan, paper_pgd
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode, TargetModel
from tfadvmeta.models.calling import own_network

ORDINARY_GAP = 0.05  # of the queries: sound models lose about this much more to a strong attack than to PGD
WIDE_GAP = 0.20  # where accuracy falls steeply with epsilon, sound models reach half of this
ADAPTIVE_GAP = 0.01  # of the queries: the most that a sound model loses to further attacks after `worst`'s own
BLACK_BOX_STEPS = 200
BLACK_BOX_QUERIES = 12


class CheckedModel:
    """A model that `inspect` has prepared, the checks made on it so far, and the plan of attack that they call for."""

    def __init__(self, target_model: TargetModel, checks: Iterable[Check], config: EvaluateConfig) -> None:
        self.target_model, self.config = target_model, config
        self.checks: dict[str, Check] = {}
        self.sample_outcomes: list[AttackOutcome] = []  # of the gradient attacks in `try_attacks`
        self.note(checks)

    def failed(self) -> dict[str, Check]:
        return {code: check for code, check in self.checks.items() if not check.passed}

    def note(self, checks: Iterable[Check]) -> None:
        """Records the checks and updates the plan. A check that has failed once stays failed."""
        self.checks |= {check.code: check for check in checks if not (check.passed and check.code in self.failed())}
        self.plan = make_plan(self.config, self.failed())

    def sample_met_the_plan(self) -> bool:
        """Tells whether `try_attacks` ran the very attacks that are planned, which its sample need not meet again."""
        usual = [stage.record() for stage in gradient_plan(self.config, rough=False).stages]
        return bool(self.sample_outcomes) and [stage.record() for stage in self.plan.stages] == usual

    def check_gradients(self, sample: AdaptedEpisode) -> None:
        """Checks that there are gradients, and that those of somebody else's model are right."""
        checks, model = gradient_checks(sample), self.target_model
        # Differences say nothing of a query whose answer varies by chance or with the other queries.
        if all(check.passed for check in checks) and not (own_network(model.classifier) or model.whole_batch):
            checks.append(finite_difference_check(sample))
        self.note(checks)

    def with_final(self, final: Iterable[Check]) -> dict[str, Check]:
        """Returns all checks. `final` outweighs the sample's, but must not blame the model for a wrong gradient."""
        unfair = ("gradient_masking", "adaptive_stronger") if "wrong_gradient" in self.failed() else ()
        return self.checks | {check.code: check for check in final if check.code not in unfair}

    def try_attacks(self, sample: Sequence[AdaptedEpisode], epsilon: float, no_class: int = -1) -> list[np.ndarray]:
        """Checks the gradient attacks on a sample, if they have a gradient. Returns each episode's survivors.

        `no_class` is the label of "none of these". An unlimited attack makes noise, which rightly keeps that label.
        """
        if self.failed().keys() & {"no_gradients", "wrong_gradient"}:
            return []
        named = [each.correct & (each.labels != no_class) for each in sample]
        queries, right = sum(len(each.labels) for each in sample), sum(map(np.sum, named))
        plan = gradient_plan(self.config, is_rough(self.failed()))
        self.sample_outcomes = outcomes = attack_together(sample, epsilon, plan.stages)
        survivors, usual = [each.survived for each in outcomes], sum(each.by_attack["pgd"].sum() for each in outcomes)

        steps, step_size, start = paper_pgd(self.config).at(epsilon).values()
        finer = _left_by_pgd(sample, [each.correct for each in sample], epsilon, 2 * steps, step_size / 2, start)
        measured = f"PGD leaves {usual} of {queries} queries right, and {finer} with half the step and twice the steps"
        meaning = "PGD has not converged, so its figure depends on its settings as much as on the model."
        steady = not is_alarming(max(usual, finer), min(usual, finer), queries)
        checks = [Check("step_size_sensitive", steady, measured, meaning)]
        if right:
            # Any image is within this radius of any other. A random start would do the attack's work for it.
            radius = 1.0 if self.config.norm == "linf" else float(np.sqrt(sample[0].images[0].size))
            left = _left_by_pgd(sample, named, radius, 50, radius / 25, "clean")
            measured = f"with no limit on the change, PGD leaves {left} of {right} right answers"
            meaning = "A working attack would leave none, so gradient attacks overstate this model's robustness."
            checks.append(Check("large_epsilon_survivors", bool(left <= max(1, 0.1 * right)), measured, meaning))
        # A model that answers at random gives in to any search that asks often enough.
        if self.config.norm == "linf" and "random_outputs" not in self.failed() and any(map(np.any, survivors)):
            checks.append(_black_box_check(sample, survivors, epsilon))
        self.note([masking_check("PGD", usual, sum(map(np.sum, survivors)), queries, epsilon), *checks])
        return survivors


def _left_by_pgd(
    sample: Sequence[AdaptedEpisode], among: Sequence[np.ndarray], radius: float, steps: int, size: float, start: Start
) -> int:
    progresses = [AttackProgress(adapted, radius, rows) for adapted, rows in zip(sample, among, strict=True)]
    stages.run_pgd(*progresses, steps=steps, step_size=size, start=start)
    return sum(progress.survived.sum() for progress in progresses)


def _black_box_check(sample: Sequence[AdaptedEpisode], survivors: list[np.ndarray], epsilon: float) -> Check:
    """Runs Square on the survivors nearest to the boundary, and removes those that it breaks from `survivors`."""
    chosen, broken, searched = [], 0, 0
    for adapted, survived in zip(sample, survivors, strict=True):
        nearest = np.argsort(np.where(survived, -adapted.clean_margin, np.inf))
        chosen.append(survived & np.isin(np.arange(len(survived)), nearest[: max(BLACK_BOX_QUERIES // len(sample), 1)]))
    progresses = [AttackProgress(adapted, epsilon, tried) for adapted, tried in zip(sample, chosen, strict=True)]
    stages.run_square(BLACK_BOX_STEPS, *progresses)
    for progress, survived, tried in zip(progresses, survivors, chosen, strict=True):
        survived[tried] = progress.survived[tried]
        searched += tried.sum()
        broken += (tried & ~survived).sum()
    measured = f"a short black-box search on {searched} of the survivors of the gradient attacks broke {broken}"
    meaning = "The gradients do not lead to the adversarial images, so figures from gradient attacks are too high."
    return Check("black_box_stronger", not broken, measured, meaning)


def is_alarming(weak: int, strong: int, queries: int) -> bool:
    """Tells whether two attacks leave numbers of queries that are far apart, by more than a small sample's luck."""
    gap = weak - strong
    wide = gap >= WIDE_GAP * queries or (gap >= WIDE_GAP / 2 * queries and strong <= weak / 2)
    return bool(wide and special.bdtrc(gap - 1, queries, ORDINARY_GAP) < 0.05)


def masking_check(name: str, weak: int, strong: int, queries: int, epsilon: float) -> Check:
    """Compares the number of queries that the attack `name` left right with the number that all attacks left."""
    measured = (
        f"at epsilon {epsilon:.4g}, {name} leaves {weak / queries:.1%} of {queries} queries right "
        f"and the strongest attacks leave {strong / queries:.1%}"
    )
    passed = not is_alarming(weak, strong, queries)
    if name in BLACK_BOX_ATTACKS:
        return Check("weak_attack", passed, measured, "The model has gradients: use --attack=worst.")
    meaning = "The model misleads ordinary attacks, so only the lowest figure says anything about its robustness."
    return Check("gradient_masking", passed, measured, meaning)


def clean_checks(records: Sequence[EpisodeRecord], ways: int) -> list[Check]:
    """Checks the answers to the clean queries of all episodes."""
    correct = np.concatenate([record["correct"] for record in records])
    chance, queries, sizes = 1 / ways, correct.size, [len(record["correct"]) for record in records]
    favourite = np.average([record["favourite_share"] for record in records], weights=sizes)
    # A test set may itself be nearly all of one class.
    commonest = sum(np.bincount(record["classes"]).max() for record in records) / queries
    at_chance = correct.mean() <= chance + 2 * np.sqrt(chance * (1 - chance) / queries)
    one_answer = favourite >= 0.95 and favourite > (1 + commonest) / 2 and sizes[0] >= 10
    nans = sum(record["nan_queries"] for record in records)
    measured = f"{nans} of {queries} clean queries have NaN logits"
    finite = Check("nan_outputs", not nans, measured, "They count as wrong.")
    if at_chance and not one_answer and queries < 50:
        return [finite]  # So few queries cannot tell a collapsed model from an unlucky one.
    measured = (
        f"clean accuracy is {correct.mean():.1%} where chance is {chance:.1%}, "
        f"and a task's commonest answer takes {favourite:.0%} of its queries"
    )
    meaning = "A model that ignores its input is trivially robust, so the robust accuracy means nothing."
    return [Check("collapsed", not (at_chance or one_answer), measured, meaning), finite]


def worst_checks(records: Sequence[EpisodeRecord], epsilons: Sequence[float]) -> list[Check]:
    """Checks what `worst` left of the queries of all episodes."""
    left, names = np.concatenate([record["survived"] for record in records], 1), records[0]["by_attack"][0]
    if "pgd" not in names:
        return []

    def widest_gap(name: str) -> tuple[int, int, int, float]:
        after = np.sum([[sum(attacks[name]) for attacks in record["by_attack"]] for record in records], 0)
        widest = int(np.argmax(after - left.sum(1)))
        return after[widest], left[widest].sum(), left.shape[1], epsilons[widest]

    checks = [masking_check("PGD", *widest_gap("pgd"))]
    if names.keys() & {"eot", "smoothed"}:
        # Averaging over draws is the ordinary way to attack a random model.
        checks.append(_adaptive_check(*widest_gap("eot" if "eot" in names else "extended")))
    unsettled = sum(not record["converged"] for record in records)
    measured = f"the longest extra search was still breaking queries in {unsettled} of {len(records)} tasks"
    meaning = "The true robust accuracy is lower than this one; try --attack=autoattack as well."
    return [*checks, Check("not_converged", unsettled <= 0.05 * len(records), measured, meaning)]


def _adaptive_check(before: int, after: int, queries: int, epsilon: float) -> Check:
    gap = before - after
    alarming = gap >= 2 * ADAPTIVE_GAP * queries and special.bdtrc(gap - 1, queries, ADAPTIVE_GAP) < 0.01
    measured = f"at epsilon {epsilon:.4g}, adaptive attacks broke {gap} of the gradient attacks' {before} survivors"
    meaning = "The model hides from gradient attacks, so an attack that is made for it may break more still."
    return Check("adaptive_stronger", not alarming, measured, meaning)
