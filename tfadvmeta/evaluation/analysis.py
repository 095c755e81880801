"""Computes the data behind the report's pictures, from the first few episodes."""

import functools

import numpy as np
import tensorflow as tf

from tfadvmeta.attacks import scores
from tfadvmeta.attacks.balls import Ball
from tfadvmeta.attacks.pgd import Score, pgd
from tfadvmeta.evaluation.evaluator import Evaluator
from tfadvmeta.evaluation.gallery import GALLERY, gallery
from tfadvmeta.evaluation.result import Analysis, Cka, DatasetResult, EpsilonCurve, LossSurface
from tfadvmeta.evaluation.robustness.progress import attack_queries
from tfadvmeta.evaluation.robustness.suites import Plan, make_plan
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode
from tfadvmeta.evaluation.statistics.metrics import f_beta, linear_cka
from tfadvmeta.evaluation.test_sets.kinds import TestSet

CURVE_RADII = (0, 0.25, 0.5, 1, 1.5, 2)  # in units of the main epsilon
CURVE_EPISODES = 20
BETAS = [round(0.1 * step, 1) for step in range(21)]
SURFACE_OFFSETS = np.linspace(-1, 1, 13)
SURFACES = 3
CKA_STEPS = 10
TEMPERATURE = 0.5


def analyse(evaluator: Evaluator, result: DatasetResult) -> Analysis:
    test_set, wanted, clean = evaluator.test_set, evaluator.analysed_queries(), result["clean"]["accuracy"]
    # A wrong answer costs no attack and gives no picture, so a weak model's gallery needs more queries.
    for_gallery = round(GALLERY / max(clean, 1 / 3))
    wanted = max(wanted, for_gallery)
    lefts = range(wanted, 0, -len(test_set[0].query_labels))[: min(len(test_set), CURVE_EPISODES)]
    # An episode's interval needs all its queries, where a task of plain images can be cut.
    episodes = [evaluator.adapted(number, None if test_set.shape.shots else left) for number, left in enumerate(lefts)]
    epsilon, plan, has_gradients = evaluator.main_epsilon(), evaluator.plan, "no_gradients" not in evaluator.checks
    if plan.attack in ("autoattack", "none"):  # AutoAttack would take longer here than the evaluation itself.
        plan = make_plan(evaluator.config, evaluator.failed(), "worst" if has_gradients else "square")
    # Tasks of plain images share their classes, so small ones are shown together.
    together = 1 if test_set.shape.shots else -(-for_gallery // len(episodes[0].labels))
    pictured = sorted(episodes, key=lambda each: not each.correct.any())[:together]  # Pictures need a right answer.
    shown = [(each, attack_queries(each, epsilon, plan.stages)) for each in pictured]
    class_names = [test_set.class_names[index] for index in pictured[0].episode.classes]
    return {
        "epsilon": epsilon,
        "accuracy_curve": accuracy_curve(test_set, episodes, epsilon, plan),
        "f_beta_curves": [
            {"epsilon": row["epsilon"], "betas": BETAS, "values": [f_beta(clean, row["accuracy"], b) for b in BETAS]}
            for row in result["robust"]
        ],
        "loss_surfaces": loss_surfaces(pictured[0], shown[0][1].images, epsilon, class_names),
        "cka": feature_similarity(pictured, epsilon) if has_gradients else None,
        "gallery": gallery(shown, epsilon, class_names),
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


def feature_similarity(episodes: list[AdaptedEpisode], epsilon: float) -> Cka | None:
    """Compares clean and attacked features. Both attacks take all their steps, to move them as far as they can."""
    adapted = episodes[0]
    model, count = adapted.target_model, max(adapted.target_model.batch_size, 25)
    clean = tf.concat([each.images for each in episodes], 0)[:count]
    labels = tf.concat([each.labels for each in episodes], 0)[:count]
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
