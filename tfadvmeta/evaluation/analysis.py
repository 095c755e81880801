"""The data behind the report's pictures, from the first few episodes."""

import numpy as np
import tensorflow as tf

from tfadvmeta.attacks import scores
from tfadvmeta.attacks.pgd import Score, own_graph, score_slope
from tfadvmeta.evaluation.config import LARGE_IMAGE
from tfadvmeta.evaluation.evaluator import Evaluator
from tfadvmeta.evaluation.gallery import gallery
from tfadvmeta.evaluation.result import Analysis, Cka, DatasetResult, EpsilonCurve, LossSurface
from tfadvmeta.evaluation.robustness import stages
from tfadvmeta.evaluation.robustness.progress import AttackOutcome, attack_queries
from tfadvmeta.evaluation.robustness.suites import Plan, worst
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode
from tfadvmeta.evaluation.statistics.metrics import f_beta, linear_cka
from tfadvmeta.evaluation.test_sets.kinds import TestSet

CURVE_RADII = (0, 0.25, 0.5, 1, 1.5, 2)  # in units of the main epsilon
CURVE_QUERIES = 300  # four usual episodes
CURVE_TASKS = 20
BETAS = [round(0.1 * step, 1) for step in range(21)]
SURFACE_OFFSETS = np.linspace(-1, 1, 13)
SURFACES = 3
CKA_STEPS = 10
TEMPERATURE = 0.5


def analyse(evaluator: Evaluator, result: DatasetResult) -> Analysis:
    test_set = evaluator.test_set
    queries, per_task = CURVE_QUERIES // (4 if test_set.image_size > LARGE_IMAGE else 1), len(test_set[0].query_labels)
    tasks = [evaluator.task(number) for number in range(min(len(test_set), -(-queries // per_task), CURVE_TASKS))]
    epsilon, plan, names = evaluator.main_epsilon(), _curve_plan(evaluator), test_set.class_names
    outcome = attack_queries(tasks[0], epsilon, plan.stages)
    class_names = [names[index] for index in tasks[0].episode.classes]
    clean = result["clean"]["accuracy"]
    return {
        "epsilon": epsilon,
        "accuracy_curve": accuracy_curve(test_set, tasks, epsilon, plan),
        "f_beta_curves": [
            {"epsilon": row["epsilon"], "betas": BETAS, "values": [f_beta(clean, row["accuracy"], b) for b in BETAS]}
            for row in result["robust"]
        ],
        "loss_surfaces": loss_surfaces(tasks[0], outcome, epsilon, class_names),
        "cka": feature_similarity(tasks[0], epsilon) if "no_gradients" not in evaluator.checks else None,
        "gallery": gallery(tasks[0], outcome, epsilon, class_names),
    }


def _curve_plan(evaluator: Evaluator) -> Plan:
    """`worst` stands in for AutoAttack, which would take longer than the evaluation itself, and for `none`."""
    if evaluator.plan.attack not in ("autoattack", "none"):
        return evaluator.plan
    if "no_gradients" in evaluator.checks:
        return Plan("square", [stages.square_stage(evaluator.config.square_queries)], [])
    return worst(evaluator.config, evaluator.failed())


def accuracy_curve(test_set: TestSet, tasks: list[AdaptedEpisode], epsilon: float, plan: Plan) -> EpsilonCurve:
    radii = [share * epsilon for share in CURVE_RADII]
    marks: list[list[np.ndarray]] = [[] for _ in radii]
    for task in tasks:
        outcome = None
        for row, radius in zip(marks, radii, strict=True):
            outcome = attack_queries(task, radius, plan.stages, outcome)
            row.append(outcome.standing)
            # No attack's own figure is needed here, so none meets a query that has already fallen.
            outcome = outcome._replace(by_attack=dict.fromkeys(outcome.by_attack, outcome.standing))
    return {
        "attack": plan.attack,
        "episodes": len(test_set.values(marks[0])),
        "points": [{"epsilon": radius, **test_set.accuracy(row)} for radius, row in zip(radii, marks, strict=True)],
    }


def loss_surfaces(
    task: AdaptedEpisode, outcome: AttackOutcome, epsilon: float, class_names: list[str]
) -> list[LossSurface]:
    ball, random = task.ball(epsilon), np.random.default_rng(task.seed)
    surfaces: list[LossSurface] = []
    for row in np.flatnonzero(task.correct)[:SURFACES]:
        clean = task.images[row]
        attack, across = (
            tf.math.divide_no_nan(epsilon * direction, ball.distance(direction, 0.0)).numpy()
            for direction in (outcome.images[row] - clean, random.choice(np.array([-1, 1], np.float32), clean.shape))
        )
        grid = [clean + first * attack + second * across for first in SURFACE_OFFSETS for second in SURFACE_OFFSETS]
        logits = task.logits(np.clip(grid, 0, 1).astype(np.float32))
        loss = scores.cross_entropy(tf.constant(logits), np.full(len(grid), task.labels[row])).numpy().astype(float)
        cells = np.where(np.isfinite(loss), loss.round(5).astype(object), np.array(None))
        surfaces.append(
            {
                "class_name": class_names[task.labels[row]],
                "offsets": SURFACE_OFFSETS.round(5).tolist(),
                "loss": cells.reshape(len(SURFACE_OFFSETS), -1).tolist(),
            }
        )
    return surfaces


def feature_similarity(task: AdaptedEpisode, epsilon: float) -> Cka | None:
    """Both attacks take all their steps, so that the features move as far as the radius lets them."""
    classifier, ball, count = task.target_model.classifier, task.ball(epsilon), max(task.target_model.batch_size, 25)
    clean, labels = tf.constant(task.images[:count]), tf.constant(task.labels[:count])
    features = classifier.embed(task.state, clean)
    if features is None:
        return None

    def similarity(score: Score) -> float | None:
        step = own_graph(lambda images: ball.ascend(images, score_slope(score, images), clean, epsilon / 4))
        images = ball.start(clean, task.draw_seed(200), "uniform")
        for _ in range(CKA_STEPS):
            images = step(images)
        return linear_cka(np.asarray(features), np.asarray(classifier.embed(task.state, images)))

    def latent(images: tf.Tensor) -> tf.Tensor:
        return scores.nt_xent(classifier.embed(task.state, images), tf.concat([features, features], 0), 2, TEMPERATURE)

    def class_wise(images: tf.Tensor) -> tf.Tensor:
        return scores.log_odds(classifier.logits(task.state, images), labels)

    return {"images": len(clean), "latent": similarity(latent), "class_wise": similarity(class_wise)}
