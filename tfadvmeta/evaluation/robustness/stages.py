"""Each attack that `evaluate` can run, as a stage."""

import importlib.util
from typing import Any, NamedTuple

import numpy as np

from tfadvmeta.attacks import scores
from tfadvmeta.attacks.apgd import apgd
from tfadvmeta.attacks.balls import contains
from tfadvmeta.attacks.fab import fab
from tfadvmeta.attacks.pgd import Start, mdat_steps
from tfadvmeta.attacks.search import fixed_steps
from tfadvmeta.attacks.square import square
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.robustness.progress import AttackProgress, Stage
from tfadvmeta.evaluation.robustness.target_model import NEVER, AdaptedEpisode

APGD_STEPS = 100
MARGIN_STEPS = 30
MOST_RIVALS = 9
EXTRA_ROUNDS = (50, 100, 200, 400)
SQUARE_CHUNK = 100  # steps between returns to Python, where an interrupt is noticed


class Pgd(NamedTuple):
    """A plain PGD. What is left unset follows epsilon, by MDAT's rule or the usual one."""

    steps: int | None = None
    step_size: float | None = None
    mdat: bool = False

    def at(self, epsilon: float) -> dict[str, Any]:
        start: Start = "normal" if self.mdat else "uniform"
        steps, step_size = (mdat_steps(epsilon), 1 / 255) if self.mdat else (20, epsilon / 10)
        return {"steps": self.steps or steps, "step_size": self.step_size or step_size, "start": start}

    def describe(self) -> str:
        steps, step_size, start = (
            ("min(255ε + 4, 1.25 · 255ε)", "1/255", "normal") if self.mdat else ("20", "ε/10", "uniform")
        )
        size = f"{self.step_size:.4g}" if self.step_size else step_size
        return f"PGD on cross-entropy, {self.steps or steps} steps of {size} from a {start} start"


def ranked_rivals(task: AdaptedEpisode) -> np.ndarray:
    """[rivals, queries]: the wrong classes by falling clean logit."""
    order = np.argsort(-task.clean_logits, axis=1, kind="stable")
    return order[order != task.labels[:, None]].reshape(len(order), -1).T[:MOST_RIVALS]


def _apgd(progress: AttackProgress, **options: Any) -> None:
    progress.attempt(apgd, step_size=2 * progress.epsilon, **options)


def _apgd_on_each_rival(progress: AttackProgress, **options: Any) -> None:
    for rank, rivals in enumerate(ranked_rivals(progress.task)):
        _apgd(progress, rivals=rivals, attempt=10 + rank, **options)


def _patience_note(patience: int) -> str:
    return "" if patience == NEVER else f", giving up queries that are out of reach {patience + 1} steps running"


def fgsm_stage() -> Stage:
    def run(progress: AttackProgress) -> None:
        progress.attempt(fixed_steps, steps=1, step_size=progress.epsilon, start="clean")

    return Stage("fgsm", "One step of ε on cross-entropy", run, passes=2.5)


def pgd_stage(pgd: Pgd) -> Stage:
    def run(progress: AttackProgress) -> None:
        progress.attempt(fixed_steps, **pgd.at(progress.epsilon))

    return Stage("pgd", pgd.describe(), run, passes=0.75 * (pgd.steps or (4 if pgd.mdat else 20)))


def apgd_ce_stage(steps: int = APGD_STEPS, patience: int = NEVER) -> Stage:
    return Stage(
        "apgd-ce",
        f"APGD on cross-entropy, {steps} steps{_patience_note(patience)}",
        lambda progress: _apgd(progress, steps=steps, patience=patience, attempt=1),
        passes=min(0.6 * steps, 10 + patience),
    )


def margin_stage(ways: int, steps: int = MARGIN_STEPS, patience: int = NEVER) -> Stage:
    rivals = "each rival" if ways - 1 <= MOST_RIVALS else f"each of the {MOST_RIVALS} nearest rivals"
    return Stage(
        "margin",
        f"APGD on the lead of {rivals} over the true class, {steps} steps a rival{_patience_note(patience)}",
        lambda progress: _apgd_on_each_rival(progress, steps=steps, patience=patience),
        passes=min(2.4 * steps, 10 + 3 * patience) * min(ways - 1, MOST_RIVALS) / 4,
    )


def extended_stage() -> Stage:
    def run(progress: AttackProgress) -> None:
        for attempt, steps in enumerate(EXTRA_ROUNDS, 20):
            before, candidates = progress.standing.sum(), progress.promising.copy()
            progress.promising[:] = False
            options = {"rivals": scores.NEAREST_RIVAL, "start": progress.images, "attempt": attempt}
            progress.attempt(apgd, candidates, steps=steps, step_size=progress.epsilon / 4, **options)
            if progress.standing.sum() == before:
                return
        progress.converged = not (progress.standing & progress.promising).any()

    description = "Ever longer APGD runs on the margin of survivors that had not settled, until a run breaks none"
    return Stage("extended", description, run, passes=5, alone=False)


def apgd_t_stage(ways: int, steps: int = APGD_STEPS) -> Stage:
    name, loss = ("apgd-t", "targeted DLR") if ways > 3 else ("apgd-dlr", "DLR with the denominator z₁ - z₃")
    rivals = min(ways - 1, MOST_RIVALS)
    return Stage(
        name,
        f"APGD on {loss}, {steps} steps on each of {rivals} targets",
        lambda progress: _apgd_on_each_rival(progress, steps=steps, goal=scores.dlr),
        passes=0.55 * steps * rivals,
    )


def fab_t_stage(ways: int, steps: int = APGD_STEPS) -> Stage:
    def run(progress: AttackProgress) -> None:
        for rivals in ranked_rivals(progress.task):
            progress.attempt(fab, steps=steps, rivals=rivals, start="clean")

    rivals = min(ways - 1, MOST_RIVALS)
    return Stage("fab-t", f"Targeted FAB, {steps} steps on each of {rivals} targets", run, 0.75 * steps * rivals)


def square_stage(queries: int) -> Stage:
    def run(progress: AttackProgress) -> None:
        reached = progress.task.images.copy()
        for elapsed in range(0, queries, SQUARE_CHUNK):
            rows, steps = progress.rows(), min(SQUARE_CHUNK, queries - elapsed)
            found = progress.attempt(square, steps=steps, start=reached, elapsed=elapsed, attempt=2)
            if found is None:
                return
            reached[rows] = found.images

    return Stage("square", f"Square, a black-box search with {queries} forward passes", run, passes=0.22 * queries)


def cleverhans_stage(name: str, steps: int | None) -> Stage:
    if importlib.util.find_spec("cleverhans") is None:
        raise UserError(f"--attack={name} needs CleverHans: pip install 'tfadvmeta[cleverhans]'")
    from tfadvmeta.attacks import cleverhans

    attack, title, default_steps, passes_a_step = {
        "mim": (cleverhans.mim, "momentum iterative method", 20, 1.5),
        "spsa": (cleverhans.spsa, f"SPSA with {cleverhans.SPSA_SAMPLES} samples a step", 40, 40),
        "cw": (cleverhans.carlini_wagner, "Carlini-Wagner L2 with 5 searches for the constant", 100, 20),
    }[name]
    count = steps or default_steps

    def run(progress: AttackProgress) -> None:
        task, rows = progress.task, progress.rows()
        ball, target_model = task.ball(progress.epsilon), task.target_model

        def model_fn(images: Any) -> Any:
            return target_model.forward(task.state, images)

        for batch in (rows[part] for part in target_model.batches(len(rows))):
            clean = task.images[batch]
            # A seed for each query, so that its draws do not depend on which others still stand.
            seeds = np.stack([task.draw_seed(3, 2, row) for row in batch])
            images = attack(model_fn, clean, task.labels[batch], progress.epsilon, count, target_model.norm, seeds)
            # These attacks may overshoot the ball, and turn a NaN gradient into a NaN image.
            images = np.asarray(ball.project(images, clean))
            progress.offer(batch, np.where(contains(ball, images, clean).numpy()[:, None, None, None], images, clean))

    return Stage(name, f"CleverHans's {title}, {count} steps", run, passes=passes_a_step * count)
