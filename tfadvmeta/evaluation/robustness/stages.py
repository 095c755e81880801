"""Each attack that `evaluate` can run, as a stage."""

import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfadvmeta.attacks import scores
from tfadvmeta.attacks.annealing import annealed
from tfadvmeta.attacks.apgd import apgd
from tfadvmeta.attacks.balls import Start
from tfadvmeta.attacks.fab import fab
from tfadvmeta.attacks.pgd import mdat_steps
from tfadvmeta.attacks.search import NEVER, Search, fixed_steps
from tfadvmeta.attacks.square import square
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.robustness.progress import AttackProgress, Attempt, Stage, one_by_one, search_together
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode

APGD_STEPS = 100
MARGIN_STEPS = 30
MOST_RIVALS = 9
EXTRA_ROUNDS = (50, 100, 200, 400)
MOMENTUM_ROUNDS = (100, 200, 400)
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


def _on_each_rival(
    search: Search,
    steps: int,
    *progresses: AttackProgress,
    start: Start = "uniform",
    patience: int = NEVER,
    together: bool = True,
    **options: Any,
) -> None:
    """Takes the rivals in turn, since a broken query needs no more. If `together`, as many as fit share a search."""
    model, ranked = progresses[0].adapted.target_model, [ranked_rivals(each.adapted) for each in progresses]
    together = together or getattr(model.classifier, "encodes_support_each_call", False)
    room, done = model.search_size(steps, patience) if together and not model.whole_batch else 0, 0
    while done < len(ranked[0]) and (survivors := sum(each.rows().size for each in progresses)):
        ranks = slice(done, done + max(room // survivors, 1))
        pairs = zip(progresses, ranked, strict=True)
        attempts = [Attempt(progress, start, rivals[ranks], draw=10 + done) for progress, rivals in pairs]
        search_together(attempts, search, steps, 2 * progresses[0].epsilon, patience=patience, **options)
        done = ranks.stop


def run_pgd(*progresses: AttackProgress, steps: int, step_size: float, start: Start) -> None:
    search_together([Attempt(progress, start) for progress in progresses], fixed_steps, steps, step_size)


def run_square(queries: int, *progresses: AttackProgress) -> None:
    """Its random numbers depend on the batch, so episodes share one only where they are always the same episodes."""
    reached = [progress.adapted.images for progress in progresses]
    for elapsed in range(0, queries, SQUARE_CHUNK):
        attempts = [Attempt(progress, start, draw=2) for progress, start in zip(progresses, reached, strict=True)]
        reached = search_together(attempts, square, min(SQUARE_CHUNK, queries - elapsed), elapsed=elapsed)


def _while_breaking(
    search: Callable[[Sequence[AttackProgress], int], None], rounds: Sequence[int], going: Sequence[AttackProgress]
) -> Sequence[AttackProgress]:
    """Takes each episode through `rounds` of steps while they break queries. Returns those where the last one did."""
    for steps in rounds:
        before = [each.survived.sum() for each in going]
        search(going, steps)
        if not (going := [each for each, count in zip(going, before, strict=True) if each.survived.sum() < count]):
            break
    return going


def _patience_note(patience: int) -> str:
    return "" if patience == NEVER else f", giving up queries that are out of reach {patience + 1} steps running"


def fgsm_stage() -> Stage:
    def run(*progresses: AttackProgress) -> None:
        run_pgd(*progresses, steps=1, step_size=progresses[0].epsilon, start="clean")

    return Stage("fgsm", "One step of ε on cross-entropy", run, 2.5)


def pgd_stage(pgd: Pgd) -> Stage:
    title, passes = f"PGD on cross-entropy, {pgd.describe()}", 0.75 * (pgd.steps or (4 if pgd.mdat else 20))
    return Stage("pgd", title, lambda *progresses: run_pgd(*progresses, **pgd.at(progresses[0].epsilon)), passes)


def apgd_ce_stage(steps: int = APGD_STEPS, patience: int = NEVER) -> Stage:
    def run(*progresses: AttackProgress) -> None:
        attempts = [Attempt(progress, draw=1) for progress in progresses]
        search_together(attempts, apgd, steps, 2 * progresses[0].epsilon, patience=patience)

    title = f"APGD on cross-entropy, {steps} steps{_patience_note(patience)}"
    return Stage("apgd-ce", title, run, passes=min(0.6 * steps, 10 + patience))


def momentum_stage() -> Stage:
    def run(*progresses: AttackProgress) -> None:
        def search(going: Sequence[AttackProgress], steps: int) -> None:
            attempts = [Attempt(each, each.images, scores.NEAREST_RIVAL) for each in going]
            search_together(attempts, annealed, steps, going[0].epsilon / 8)

        _while_breaking(search, MOMENTUM_ROUNDS, progresses)

    title = (
        f"Runs of {MOMENTUM_ROUNDS[0]} or more ever shorter steps with momentum on the margin, until one breaks none"
    )
    return Stage("momentum", title, run, passes=0.6 * MOMENTUM_ROUNDS[0], alone=False)


def margin_stage(ways: int, steps: int = MARGIN_STEPS, patience: int = NEVER, together: bool = False) -> Stage:
    rivals = "each rival" if ways - 1 <= MOST_RIVALS else f"each of the {MOST_RIVALS} nearest rivals"
    title = f"APGD on the lead of {rivals} over the true class, {steps} steps a rival{_patience_note(patience)}"
    passes = min(2.4 * steps, 10 + 3 * patience) * min(ways - 1, MOST_RIVALS) / 4
    run = functools.partial(_on_each_rival, apgd, steps, patience=patience, together=together)
    return Stage("margin", title, run, passes)


def extended_stage() -> Stage:
    def run(*progresses: AttackProgress) -> None:
        def search(going: Sequence[AttackProgress], steps: int) -> None:
            attempts = [Attempt(each, each.images, scores.NEAREST_RIVAL, each.promising.copy()) for each in going]
            for each in going:
                each.promising[:] = False
            search_together(attempts, apgd, steps, going[0].epsilon / 4)

        for each in _while_breaking(search, EXTRA_ROUNDS, progresses):
            each.converged = not (each.survived & each.promising).any()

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
    run = one_by_one(functools.partial(run_square, queries))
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

    @one_by_one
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
