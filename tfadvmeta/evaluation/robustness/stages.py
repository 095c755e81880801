"""Each attack that `evaluate` can run, as a stage."""

import functools
import importlib.util
from typing import Any, NamedTuple

import numpy as np

from tfadvmeta.attacks import scores
from tfadvmeta.attacks.apgd import apgd
from tfadvmeta.attacks.fab import fab
from tfadvmeta.attacks.pgd import mdat_steps
from tfadvmeta.attacks.search import NEVER, Search, fixed_steps
from tfadvmeta.attacks.square import square
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.robustness.progress import AttackProgress, Stage
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode

APGD_STEPS = 100
MARGIN_STEPS = 30
MOST_RIVALS = 9
EXTRA_ROUNDS = (50, 100, 200, 400)
SQUARE_CHUNK = 100  # steps between returns to Python, where an interrupt is noticed


class Pgd(NamedTuple):
    """The settings of a plain PGD. What is left unset follows epsilon, by MDAT's rule or the usual one."""

    steps: int | None = None
    step_size: float | None = None
    mdat: bool = False

    def at(self, epsilon: float) -> dict[str, Any]:
        steps, size, start = (mdat_steps(epsilon), 1 / 255, "normal") if self.mdat else (20, epsilon / 10, "uniform")
        return {"steps": self.steps or steps, "step_size": self.step_size or size, "start": start}

    def describe(self) -> str:
        steps, size = ("min(255ε + 4, 1.25 · 255ε)", "1/255") if self.mdat else ("20", "ε/10")
        size = f"{self.step_size:.4g}" if self.step_size else size
        return f"{self.steps or steps} steps of {size} from a {'normal' if self.mdat else 'uniform'} start"


def ranked_rivals(adapted: AdaptedEpisode) -> np.ndarray:
    """Returns each query's wrong classes by falling clean logit, as [rivals, queries]."""
    order = np.argsort(-adapted.clean_logits, axis=1, kind="stable")
    return order[order != adapted.labels[:, None]].reshape(len(order), -1).T[:MOST_RIVALS]


def _on_each_rival(search: Search, steps: int, progress: AttackProgress, **options: Any) -> None:
    for rank, rivals in enumerate(ranked_rivals(progress.adapted)):
        progress.attempt(search, steps, 2 * progress.epsilon, rivals=rivals, draw=10 + rank, **options)


def _patience_note(patience: int) -> str:
    return "" if patience == NEVER else f", giving up queries that are out of reach {patience + 1} steps running"


def fgsm_stage() -> Stage:
    title = "One step of ε on cross-entropy"
    return Stage("fgsm", title, lambda progress: progress.attempt(fixed_steps, 1, progress.epsilon, "clean"), 2.5)


def pgd_stage(pgd: Pgd) -> Stage:
    title, passes = f"PGD on cross-entropy, {pgd.describe()}", 0.75 * (pgd.steps or (4 if pgd.mdat else 20))
    return Stage("pgd", title, lambda progress: progress.attempt(fixed_steps, **pgd.at(progress.epsilon)), passes)


def apgd_ce_stage(steps: int = APGD_STEPS, patience: int = NEVER) -> Stage:
    def run(progress: AttackProgress) -> None:
        progress.attempt(apgd, steps, 2 * progress.epsilon, patience=patience, draw=1)

    title = f"APGD on cross-entropy, {steps} steps{_patience_note(patience)}"
    return Stage("apgd-ce", title, run, passes=min(0.6 * steps, 10 + patience))


def margin_stage(ways: int, steps: int = MARGIN_STEPS, patience: int = NEVER) -> Stage:
    rivals = "each rival" if ways - 1 <= MOST_RIVALS else f"each of the {MOST_RIVALS} nearest rivals"
    title = f"APGD on the lead of {rivals} over the true class, {steps} steps a rival{_patience_note(patience)}"
    passes = min(2.4 * steps, 10 + 3 * patience) * min(ways - 1, MOST_RIVALS) / 4
    return Stage("margin", title, functools.partial(_on_each_rival, apgd, steps, patience=patience), passes)


def extended_stage() -> Stage:
    def run(progress: AttackProgress) -> None:
        for draw, steps in enumerate(EXTRA_ROUNDS, 20):
            before, among = progress.survived.sum(), progress.promising.copy()
            progress.promising[:] = False
            size, start = progress.epsilon / 4, progress.images
            progress.attempt(apgd, steps, size, start, rivals=scores.NEAREST_RIVAL, among=among, draw=draw)
            if progress.survived.sum() == before:
                return
        progress.converged = not (progress.survived & progress.promising).any()

    title = "Ever longer APGD runs on the margin of survivors that had not settled, until a run breaks none"
    return Stage("extended", title, run, passes=5, alone=False)


def apgd_t_stage(ways: int, steps: int = APGD_STEPS) -> Stage:
    name, loss = ("apgd-t", "targeted DLR") if ways > 3 else ("apgd-dlr", "DLR with the denominator z₁ - z₃")
    rivals, run = min(ways - 1, MOST_RIVALS), functools.partial(_on_each_rival, apgd, steps, loss=scores.dlr)
    return Stage(name, f"APGD on {loss}, {steps} steps on each of {rivals} targets", run, 0.55 * steps * rivals)


def fab_t_stage(ways: int, steps: int = APGD_STEPS) -> Stage:
    rivals, run = min(ways - 1, MOST_RIVALS), functools.partial(_on_each_rival, fab, steps, start="clean")
    return Stage("fab-t", f"Targeted FAB, {steps} steps on each of {rivals} targets", run, 0.75 * steps * rivals)


def square_stage(queries: int) -> Stage:
    def run(progress: AttackProgress) -> None:
        reached = progress.adapted.images
        for elapsed in range(0, queries, SQUARE_CHUNK):
            steps = min(SQUARE_CHUNK, queries - elapsed)
            reached = progress.attempt(square, steps, start=reached, elapsed=elapsed, draw=2)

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
        adapted, rows, ball = progress.adapted, progress.rows(), progress.ball
        model_fn = functools.partial(adapted.target_model.forward, adapted.state)
        for batch in (rows[part] for part in adapted.target_model.batches(len(rows))):
            clean = adapted.images[batch]
            # Each query has a seed, so that its draws do not depend on which others have survived.
            seeds = np.stack([adapted.draw_seed(3, 2, row) for row in batch])
            # These attacks may overshoot the ball, and turn a NaN gradient into a NaN image.
            images = ball.project(attack(model_fn, clean, adapted.labels[batch], ball, count, seeds), clean).numpy()
            progress.offer(batch, np.where(ball.contains(images, clean).numpy()[:, None, None, None], images, clean))

    return Stage(name, f"CleverHans's {title}, {count} steps", run, passes=passes_a_step * count)
