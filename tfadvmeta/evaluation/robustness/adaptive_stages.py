"""The stages that `worst` adds for a model that hides from gradient attacks. They know it only as a function."""

from collections.abc import Callable

import numpy as np

from tfadvmeta.attacks import scores
from tfadvmeta.attacks.annealing import normalised
from tfadvmeta.attacks.averaging import estimated_gradient, pixel_radius, smoothed_gradient
from tfadvmeta.attacks.rays import rays
from tfadvmeta.attacks.surrogate import fit_surrogate, surrogate_gradient
from tfadvmeta.evaluation.robustness.progress import AttackProgress, Stage, one_by_one
from tfadvmeta.evaluation.robustness.stages import ranked_rivals

STEPS = 20
JUDGED_EVERY = 5  # steps
MOMENTUM = 0.8
SMOOTHED_SAMPLES = 6
TARGETED_RUNS = 2

Gradient = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # (images, labels, rivals)


def _climb(
    progress: AttackProgress, gradient: Gradient, start: np.ndarray, rivals: np.ndarray, steps: int
) -> np.ndarray:
    """Takes ever shorter steps along a running mean of `gradient`, and returns every query's last image."""
    clean, labels = progress.adapted.images, progress.adapted.labels
    images, mean = start.copy(), np.zeros_like(start)
    for left in range(steps, 0, -1):
        if not (rows := progress.rows()).size:
            break
        mean[rows] = MOMENTUM * mean[rows] + normalised(gradient(images[rows], labels[rows], rivals[rows])).numpy()
        images[rows] = progress.ball.ascend(images[rows], mean[rows], clean[rows], progress.epsilon * left / steps / 2)
        if (left - 1) % JUDGED_EVERY == 0:
            progress.offer(rows, images[rows])
    return images


def _on_each_loss(progress: AttackProgress, gradient: Gradient) -> np.ndarray:
    """Climbs the cross-entropy, and then the lead of each of the nearest rivals. Returns the first run's images."""
    adapted = progress.adapted
    losses = [np.full_like(adapted.labels, scores.ALL_RIVALS), *ranked_rivals(adapted)[:TARGETED_RUNS]]
    return [_climb(progress, gradient, adapted.images, rivals.astype(np.int32), STEPS) for rivals in losses][0]


def smoothed_stage(random_model: bool) -> Stage:
    """For a random model this is expectation over transformation (Athalye et al., 2018), and has that name."""

    @one_by_one
    def run(progress: AttackProgress) -> None:
        adapted = progress.adapted
        random, spread = adapted.generator(30), pixel_radius(progress.ball, adapted.images) / 2

        def gradient(images: np.ndarray, labels: np.ndarray, rivals: np.ndarray) -> np.ndarray:
            return smoothed_gradient(
                lambda noisy: adapted.gradient(noisy, labels, rivals), images, spread, SMOOTHED_SAMPLES, random
            )

        _on_each_loss(progress, gradient)

    name, over = ("eot", "draws of the model, each with noise") if random_model else ("smoothed", "noisy copies")
    title = f"Up to {1 + TARGETED_RUNS} runs of {STEPS} steps on gradients averaged over {SMOOTHED_SAMPLES} {over}"
    return Stage(name, title, run, passes=0.5 * (1 + TARGETED_RUNS) * STEPS * SMOOTHED_SAMPLES)


def transfer_stage(queries: int) -> Stage:
    @one_by_one
    def run(progress: AttackProgress) -> None:
        adapted = progress.adapted
        if survivors := int(progress.survived[progress.rows()].sum()):
            images = np.concatenate([adapted.images, adapted.episode.support_images])
            weights = fit_surrogate(adapted.logits, images, queries * survivors, adapted.generator(31))
            progress.transferred = _on_each_loss(progress, lambda *batch: surrogate_gradient(weights, *batch).numpy())

    title = f"Attacks carried over from a small smooth network, fitted to {queries} of the model's answers a survivor"
    return Stage("transfer", title, run, passes=0.3 * queries)


def estimated_stage(queries: int) -> Stage:
    steps = 2 * STEPS
    samples = -(-queries // (4 * steps))

    @one_by_one
    def run(progress: AttackProgress) -> None:
        adapted = progress.adapted
        random, spread = adapted.generator(32), pixel_radius(progress.ball, adapted.images)

        def gradient(images: np.ndarray, labels: np.ndarray, _: np.ndarray) -> np.ndarray:
            return estimated_gradient(lambda near: adapted.answer(near, labels)[2], images, spread, samples, random)

        _climb(progress, gradient, progress.images, np.full_like(adapted.labels, scores.NEAREST_RIVAL), steps)

    title = f"{steps} steps on the margin's gradient as estimated from {2 * samples} forward passes a step"
    return Stage("estimated", title, run, passes=0.11 * queries)


def rays_stage(queries: int) -> Stage:
    @one_by_one
    def run(progress: AttackProgress) -> None:
        adapted, rows = progress.adapted, progress.rows()

        def is_wrong(images: np.ndarray, among: np.ndarray) -> np.ndarray:
            return ~adapted.answer(images, adapted.labels[rows[among]])[1]

        if rows.size:
            clean = adapted.images[rows]
            progress.offer(rows, rays(is_wrong, clean, progress.transferred[rows] - clean, progress.epsilon, queries))

    return Stage("rays", f"RayS, a search with {queries} of the model's decisions", run, passes=0.22 * queries)
