"""Computes the data behind the report's pictures, from the first few episodes."""

import functools

import numpy as np
import tensorflow as tf

from tfadvmeta.attacks import scores
from tfadvmeta.attacks.balls import Ball
from tfadvmeta.attacks.pgd import Score, pgd
from tfadvmeta.evaluation.config import LARGE_IMAGE
from tfadvmeta.evaluation.evaluator import Evaluator
from tfadvmeta.evaluation.gallery import gallery
from tfadvmeta.evaluation.result import Analysis, Cka, DatasetResult, EpsilonCurve, LossSurface
from tfadvmeta.evaluation.robustness.progress import attack_queries
from tfadvmeta.evaluation.robustness.suites import Plan, make_plan
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode
from tfadvmeta.evaluation.statistics.metrics import f_beta, linear_cka
from tfadvmeta.evaluation.test_sets.kinds import TestSet

CURVE_RADII = (0, 0.25, 0.5, 1, 1.5, 2)  # in units of the main epsilon
CURVE_QUERIES = 300  # four usual episodes
CURVE_EPISODES = 20
BETAS = [round(0.1 * step, 1) for step in range(21)]
SURFACE_OFFSETS = np.linspace(-1, 1, 13)
SURFACES = 3
CKA_STEPS = 10
TEMPERATURE = 0.5


def analyse(evaluator: Evaluator, result: DatasetResult) -> Analysis:
    test_set = evaluator.test_set
    queries = CURVE_QUERIES // (4 if test_set.image_size > LARGE_IMAGE else 1)
    count = min(len(test_set), -(-queries // len(test_set[0].query_labels)), CURVE_EPISODES)
    episodes = [evaluator.adapted(number) for number in range(count)]
    epsilon, plan, has_gradients = evaluator.main_epsilon(), evaluator.plan, "no_gradients" not in evaluator.checks
    if plan.attack in ("autoattack", "none"):  # AutoAttack would take longer here than the evaluation itself.
        plan = make_plan(evaluator.config, evaluator.failed(), "worst" if has_gradients else "square")
    outcome = attack_queries(episodes[0], epsilon, plan.stages)
    class_names = [test_set.class_names[index] for index in episodes[0].episode.classes]
    clean = result["clean"]["accuracy"]
    return {
        "epsilon": epsilon,
        "accuracy_curve": accuracy_curve(test_set, episodes, epsilon, plan),
        "f_beta_curves": [
            {"epsilon": row["epsilon"], "betas": BETAS, "values": [f_beta(clean, row["accuracy"], b) for b in BETAS]}
            for row in result["robust"]
        ],
        "loss_surfaces": loss_surfaces(episodes[0], outcome.images, epsilon, class_names),
        "cka": feature_similarity(episodes[0], epsilon) if has_gradients else None,
        "gallery": gallery(episodes[0], outcome, epsilon, class_names),
    }


def accuracy_curve(test_set: TestSet, episodes: list[AdaptedEpisode], epsilon: float, plan: Plan) -> EpsilonCurve:
    radii = [share * epsilon for share in CURVE_RADII]
    survivors: list[list[np.ndarray]] = [[] for _ in radii]
    for adapted in episodes:
        outcome = None
        for row, radius in zip(survivors, radii, strict=True):
            # No attack's own figure is needed here, so none meets a query that is already broken.
            outcome = attack_queries(adapted, radius, plan.stages, outcome)._replace(by_attack={})
            row.append(outcome.survived)
    return {
        "attack": plan.attack,
        "episodes": len(test_set.values(survivors[0])),
        "points": [{"epsilon": radius, **test_set.accuracy(row)} for radius, row in zip(radii, survivors, strict=True)],
    }


def loss_surfaces(adapted: AdaptedEpisode, attacked: np.ndarray, epsilon: float, names: list[str]) -> list[LossSurface]:
    ball, random = Ball(epsilon, adapted.target_model.norm), np.random.default_rng(adapted.seed)
    surfaces: list[LossSurface] = []
    for row in np.flatnonzero(adapted.correct)[:SURFACES]:
        clean = adapted.images[row]
        attack, across = (
            tf.math.divide_no_nan(epsilon * direction, ball.distance(direction, 0.0)).numpy()
            for direction in (attacked[row] - clean, random.choice(np.array([-1, 1], np.float32), clean.shape))
        )
        grid = [clean + first * attack + second * across for first in SURFACE_OFFSETS for second in SURFACE_OFFSETS]
        logits = adapted.logits(np.clip(grid, 0, 1).astype(np.float32))
        loss = scores.cross_entropy(tf.constant(logits), np.full(len(grid), adapted.labels[row])).numpy().astype(float)
        cells = np.where(np.isfinite(loss), loss.round(5).astype(object), np.array(None))
        offsets, table = SURFACE_OFFSETS.round(5).tolist(), cells.reshape(len(SURFACE_OFFSETS), -1).tolist()
        surfaces.append({"class_name": names[adapted.labels[row]], "offsets": offsets, "loss": table})
    return surfaces


def feature_similarity(adapted: AdaptedEpisode, epsilon: float) -> Cka | None:
    """Compares clean and attacked features. Both attacks take all their steps, to move them as far as they can."""
    model, count = adapted.target_model, max(adapted.target_model.batch_size, 25)
    clean, labels = tf.constant(adapted.images[:count]), tf.constant(adapted.labels[:count])
    embed = functools.partial(model.classifier.embed, adapted.state)
    if (features := embed(clean)) is None:
        return None

    def similarity(score: Score) -> float | None:
        attack = functools.partial(pgd, steps=CKA_STEPS, step_size=epsilon / 4, norm=model.norm)
        images = tf.function(attack, autograph=False)(score, clean, epsilon, adapted.draw_seed(200))
        return linear_cka(np.asarray(features), np.asarray(embed(images)))

    def latent(images: tf.Tensor) -> tf.Tensor:
        return scores.nt_xent(embed(images), tf.concat([features, features], 0), 2, TEMPERATURE)

    def class_wise(images: tf.Tensor) -> tf.Tensor:
        return scores.log_odds(model.logits(adapted.state, images), labels)

    return {"images": len(clean), "latent": similarity(latent), "class_wise": similarity(class_wise)}
