"""Checks that the attacks work on this model, on a small sample; and checks on the finished figures."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from tfadvmeta.attacks.search import fixed_steps
from tfadvmeta.evaluation.config import BLACK_BOX_ATTACKS, LARGE_IMAGE, EvaluateConfig
from tfadvmeta.evaluation.journal import EpisodeRecord
from tfadvmeta.evaluation.robustness import stages
from tfadvmeta.evaluation.robustness.inspection import Check, first_queries
from tfadvmeta.evaluation.robustness.progress import AttackProgress, attack_queries
from tfadvmeta.evaluation.robustness.suites import Plan, paper_pgd, worst
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode, TargetModel
from tfadvmeta.evaluation.test_sets.kinds import TestSet

ORDINARY_GAP = 0.05  # of the queries: sound models lose about this much more to a strong attack than to PGD
WIDE_GAP = 0.20  # where accuracy falls steeply with epsilon, sound models reach half of this
BLACK_BOX_STEPS = 200
BLACK_BOX_QUERIES = 12
_MASKING = "The model misleads ordinary attacks, so only the lowest figure says anything about its robustness."


def sample_tasks(target_model: TargetModel, test_set: TestSet) -> list[AdaptedEpisode]:
    """The first queries of the evaluation itself."""
    wanted = 25 if test_set.image_size > LARGE_IMAGE else 60
    per_task = len(test_set[0].query_labels) if test_set.shape.shots else wanted
    return [
        target_model.task(first_queries(test_set[number], wanted - taken), (test_set.seed, number))
        for number, taken in enumerate(range(0, wanted, per_task))
    ]


def is_alarming(weak: int, strong: int, queries: int) -> bool:
    """Whether two attacks leave numbers of queries that are far apart, and by more than a small sample's luck."""
    gap = weak - strong
    wide = gap >= WIDE_GAP * queries or (gap >= WIDE_GAP / 2 * queries and strong <= weak / 2)
    return bool(wide and special.bdtrc(gap - 1, queries, ORDINARY_GAP) < 0.05)


def masking_check(name: str, weak: int, strong: int, queries: int, epsilon: float) -> Check:
    measured = (
        f"at epsilon {epsilon:.4g}, {name} leaves {weak / queries:.1%} of {queries} queries right "
        f"and the strongest attacks leave {strong / queries:.1%}"
    )
    return Check("gradient_masking", not is_alarming(weak, strong, queries), measured, _MASKING)


def attack_checks(
    tasks: Sequence[AdaptedEpisode], config: EvaluateConfig, epsilon: float, failed: set[str]
) -> tuple[list[Check], list[np.ndarray]]:
    """Also gives the queries of each task that survived everything. `failed` holds the codes found so far."""
    queries = sum(len(task.labels) for task in tasks)
    outcomes = [attack_queries(task, epsilon, worst(config).stages) for task in tasks]
    survivors = [outcome.standing.copy() for outcome in outcomes]
    after_pgd = sum(outcome.by_attack["pgd"].sum() for outcome in outcomes)

    def count_after(run: Callable[[AttackProgress], object], radius: float = epsilon) -> int:
        progresses = [AttackProgress(task, radius) for task in tasks]
        for progress in progresses:
            run(progress)
        return sum(progress.standing.sum() for progress in progresses)

    checks = [_step_size_check(count_after, paper_pgd(config), epsilon, after_pgd, queries)]
    if any(task.correct.any() for task in tasks):
        checks.append(_large_epsilon_check(count_after, tasks))
    # A model that answers at random gives in to any search that asks often enough.
    if config.norm == "linf" and "random_outputs" not in failed and any(map(np.any, survivors)):
        checks.append(_black_box_check(tasks, survivors, epsilon))
    strong = sum(standing.sum() for standing in survivors)
    return [masking_check("PGD", after_pgd, strong, queries, epsilon), *checks], survivors


def single_attack_check(
    name: str, own: Sequence[Sequence[bool]], survivors: Sequence[np.ndarray], epsilon: float
) -> Check:
    """Compares what one attack left of each episode with what all attacks left of the sample."""
    pairs = [
        (sum(weak[: len(strong)]), strong.sum(), len(strong)) for weak, strong in zip(own, survivors, strict=False)
    ]
    weak_count, strong_count, queries = np.sum(pairs, 0)
    check = masking_check(name, weak_count, strong_count, queries, epsilon)
    if name in BLACK_BOX_ATTACKS:
        return check._replace(code="weak_attack", meaning="The model has gradients: use --attack=worst.")
    return check


def _black_box_check(tasks: Sequence[AdaptedEpisode], survivors: list[np.ndarray], epsilon: float) -> Check:
    """Strikes the queries that it breaks from `survivors`."""
    fallen = searched = 0
    for task, standing in zip(tasks, survivors, strict=True):
        tried = _nearest_survivors(task, standing, BLACK_BOX_QUERIES // len(tasks))
        progress = AttackProgress(task, epsilon, tried)
        stages.square_stage(BLACK_BOX_STEPS).run(progress)
        searched += tried.sum()
        fallen += (tried & ~progress.standing).sum()
        standing[tried] = progress.standing[tried]
    measured = f"a short black-box search on {searched} of the survivors of the gradient attacks broke {fallen}"
    meaning = "The gradients do not lead to the adversarial images, so figures from gradient attacks are too high."
    return Check("black_box_stronger", not fallen, measured, meaning)


def _nearest_survivors(task: AdaptedEpisode, standing: np.ndarray, count: int) -> np.ndarray:
    nearest = np.argsort(np.where(standing, -task.clean_margin, np.inf))[: max(count, 1)]
    return standing & np.isin(np.arange(len(standing)), nearest)


def _step_size_check(
    count_after: Callable[..., int], pgd: stages.Pgd, epsilon: float, usual: int, queries: int
) -> Check:
    options = pgd.at(epsilon)
    finer = count_after(stages.pgd_stage(stages.Pgd(2 * options["steps"], options["step_size"] / 2, pgd.mdat)).run)
    measured = f"PGD leaves {usual} of {queries} queries right, and {finer} with half the step and twice the steps"
    meaning = "PGD has not converged, so its figure depends on its settings as much as on the model."
    return Check(
        "step_size_sensitive", not is_alarming(max(usual, finer), min(usual, finer), queries), measured, meaning
    )


def _large_epsilon_check(count_after: Callable[..., int], tasks: Sequence[AdaptedEpisode]) -> Check:
    # Any image is within this radius of any other. A random start would do the attack's work for it.
    radius = 1.0 if tasks[0].target_model.norm == "linf" else float(np.sqrt(tasks[0].images[0].size))
    left = count_after(
        lambda progress: progress.attempt(fixed_steps, steps=50, step_size=radius / 25, start="clean"), radius
    )
    right = sum(task.correct.sum() for task in tasks)
    measured = f"with no limit on the change, PGD leaves {left} of {right} right answers"
    meaning = "A working attack would leave none, so gradient attacks overstate this model's robustness."
    return Check("large_epsilon_survivors", bool(left <= max(1, 0.1 * right)), measured, meaning)


def outcome_checks(
    records: Sequence[EpisodeRecord], config: EvaluateConfig, epsilons: Sequence[float], plan: Plan
) -> list[Check]:
    correct = np.concatenate([record["correct"] for record in records])
    chance, queries, sizes = 1 / config.way_count(), correct.size, [len(record["correct"]) for record in records]
    favourite = np.average([record["favourite_share"] for record in records], weights=sizes)
    # A test set may itself be nearly all of one class.
    commonest = sum(np.bincount(record["classes"]).max() for record in records) / queries
    at_chance = correct.mean() <= chance + 2 * np.sqrt(chance * (1 - chance) / queries)
    one_answer = favourite >= 0.95 and favourite > (1 + commonest) / 2 and sizes[0] >= 10
    nan_queries = sum(record["nan_queries"] for record in records)
    checks = [
        Check(
            "collapsed",
            not (at_chance or one_answer),
            f"clean accuracy is {correct.mean():.1%} where chance is {chance:.1%}, "
            f"and a task's commonest answer takes {favourite:.0%} of its queries",
            "A model that ignores its input is trivially robust, so the robust accuracy means nothing.",
        ),
        Check(
            "nan_outputs",
            not nan_queries,
            f"{nan_queries} of {queries} clean queries have NaN logits",
            "They count as wrong.",
        ),
    ]
    if at_chance and not one_answer and queries < 50:
        del checks[0]  # so few queries cannot tell a collapsed model from an unlucky one
    if any(epsilons) and plan.attack == "worst" and config.target == "queries":
        left = np.sum([np.sum(record["standing"], 1) for record in records], 0)
        after_pgd = np.sum([[sum(marks["pgd"]) for marks in record["by_attack"]] for record in records], 0)
        widest = int(np.argmax(after_pgd - left))
        checks.append(masking_check("PGD", after_pgd[widest], left[widest], queries, epsilons[widest]))
        unsettled = sum(not record["converged"] for record in records)
        measured = f"the longest extra search was still breaking queries in {unsettled} of {len(records)} tasks"
        meaning = "The true robust accuracy is lower than this one; try --attack=autoattack as well."
        checks.append(Check("not_converged", unsettled <= 0.05 * len(records), measured, meaning))
    return checks
