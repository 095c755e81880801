"""Chooses the stages that run, from `--attack` and from the codes of the checks that failed."""

from collections.abc import Collection
from typing import NamedTuple

from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.config import BLACK_BOX_ATTACKS, EvaluateConfig
from tfadvmeta.evaluation.result import SkippedAttack
from tfadvmeta.evaluation.robustness import adaptive_stages, stages
from tfadvmeta.evaluation.robustness.progress import Stage

CE_PATIENCE = 5
MARGIN_PATIENCE = 2
# After these failures a gradient says little, so `worst` grows more patient and averages it. After the first kind,
# it also attacks without it.
MISLEADING_GRADIENTS = {
    *("zero_gradients", "nan_gradients", "wrong_gradient", "non_smooth"),
    *("black_box_stronger", "large_epsilon_survivors"),
}
ROUGH_GRADIENTS = {"gradient_masking", "step_size_sensitive"}
PATIENCE_FACTOR = 5


class Plan(NamedTuple):
    attack: str
    stages: list[Stage]
    skipped: list[SkippedAttack]

    def followed_by(self, norm: str, *later: Stage) -> "Plan":
        """Returns the plan with further attacks on its survivors. Those that lack this norm are noted as skipped."""
        chosen, skipped = [*self.stages], [*self.skipped]
        for stage in later:
            if norm != "linf" and stage.name in ("fab-t", "square", "rays"):
                skipped.append({"name": stage.name, "reason": "it is implemented for L-infinity only"})
            else:
                chosen.append(stage._replace(alone=False))
        return Plan(self.attack, chosen, skipped)


def paper_pgd(config: EvaluateConfig) -> stages.Pgd:
    """Returns the PGD of `--attack=pgd` and of `worst`. Under another attack, `--attack_steps` is that attack's."""
    steps = config.attack_steps if config.attack in ("pgd", "worst") else None
    return stages.Pgd(steps, config.step_size, mdat=config.protocol == "mdat")


def _without_gradients(config: EvaluateConfig, failed: Collection[str]) -> list[Stage]:
    queries = config.square_queries
    transfer = adaptive_stages.transfer_stage(-(-queries // 10))
    if "decisions_only" in failed:
        return [transfer, adaptive_stages.rays_stage(queries)]
    # Square keeps a change whenever the score rises, so on a random model it keeps lucky draws.
    square = [] if "random_outputs" in failed else [stages.square_stage(queries)]
    return [transfer, adaptive_stages.estimated_stage(queries), *square]


def is_rough(failed: Collection[str]) -> bool:
    return not (MISLEADING_GRADIENTS | ROUGH_GRADIENTS).isdisjoint(failed)


def gradient_plan(config: EvaluateConfig, rough: bool, patience_factor: int = 1) -> Plan:
    """Returns the attacks that `worst` always runs. A `rough` model makes searches long, so those meet survivors."""
    pgd, ce = stages.pgd_stage(paper_pgd(config)), stages.apgd_ce_stage(patience=patience_factor * CE_PATIENCE)
    margin = stages.margin_stage(config.way_count(), patience=patience_factor * MARGIN_PATIENCE, together=rough)
    if not rough:
        return Plan("worst", [pgd, ce, margin, stages.extended_stage()], [])
    later = stages.momentum_stage(), ce, margin, stages.extended_stage()
    return Plan("worst", [pgd], []).followed_by(config.norm, *later)


def make_plan(config: EvaluateConfig, failed: Collection[str] = (), attack: str | None = None) -> Plan:
    """Returns the plan of `attack`, or else of `config.attack`."""
    name, steps, ways = attack or str(config.attack), config.attack_steps, config.way_count()
    pgd, square = stages.pgd_stage(paper_pgd(config)), stages.square_stage(config.square_queries)
    if name == "none":
        return Plan(name, [], [])
    if "no_gradients" in failed and name not in BLACK_BOX_ATTACKS:
        reason = "the model gives no gradients"
        if name == "worst":
            plan = Plan(name, [], [{"name": each, "reason": reason} for each in ("pgd", "apgd-ce", "margin")])
            return plan.followed_by(config.norm, *_without_gradients(config, failed))
        if config.norm != "linf":
            raise UserError(f"--norm=l2: {reason}, so only --attack=worst can run")
        return Plan("square", [square], [{"name": name, "reason": reason}])
    if name == "worst":
        rough = is_rough(failed)
        plan = gradient_plan(config, rough, PATIENCE_FACTOR if rough else 1)
        random = "random_outputs" in failed
        if random or rough:
            plan = plan.followed_by(config.norm, adaptive_stages.smoothed_stage(random))
        if random or not MISLEADING_GRADIENTS.isdisjoint(failed):
            plan = plan.followed_by(config.norm, *_without_gradients(config, failed))
        return plan
    if name == "autoattack":
        plan = Plan(name, [stages.apgd_ce_stage()], [])
        if ways < 4:
            stand_in = "apgd-dlr runs in its place" if ways == 3 else "with 2, apgd-ce already climbs the margin"
            plan.skipped.append({"name": "apgd-t", "reason": f"its loss needs 4 classes; {stand_in}"})
        targeted = [stages.apgd_t_stage(ways)] if ways > 2 else []
        return plan.followed_by(config.norm, *targeted, stages.fab_t_stage(ways), square)
    single = {
        "fgsm": stages.fgsm_stage(),
        "pgd": pgd,
        "margin": stages.margin_stage(ways, steps or stages.MARGIN_STEPS),
        "apgd-ce": stages.apgd_ce_stage(steps or stages.APGD_STEPS),
        "apgd-t": stages.apgd_t_stage(ways, steps or stages.APGD_STEPS),
        "fab-t": stages.fab_t_stage(ways, steps or stages.APGD_STEPS),
        "square": square,
    }
    return Plan(name, [single.get(name) or stages.cleverhans_stage(name, steps)], [])
