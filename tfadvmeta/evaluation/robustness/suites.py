"""From `--attack`, and from what the checks found, to the stages that run."""

import dataclasses
from collections.abc import Collection
from typing import NamedTuple

from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.config import BLACK_BOX_ATTACKS, EvaluateConfig
from tfadvmeta.evaluation.result import SkippedAttack
from tfadvmeta.evaluation.robustness import stages
from tfadvmeta.evaluation.robustness.progress import Stage

CE_PATIENCE = 5
MARGIN_PATIENCE = 2
WARY_FACTOR = 5
# After these findings a slope says little: `worst` grows more patient, and after the first kind it adds Square.
MISLEADING_GRADIENTS = {"zero_gradients", "nan_gradients", "black_box_stronger", "large_epsilon_survivors"}
ROUGH_GRADIENTS = {"gradient_masking", "step_size_sensitive"}


class Plan(NamedTuple):
    attack: str
    stages: list[Stage]
    skipped: list[SkippedAttack]


def paper_pgd(config: EvaluateConfig) -> stages.Pgd:
    """The PGD of `--attack=pgd` and of `worst`. Under another attack, `--attack_steps` is that attack's."""
    steps = config.attack_steps if config.attack in ("pgd", "worst") else None
    return stages.Pgd(steps, config.step_size, mdat=config.protocol == "mdat")


def _on_survivors(stage: Stage) -> Stage:
    return dataclasses.replace(stage, alone=False)


def worst(config: EvaluateConfig, findings: Collection[str] = ()) -> Plan:
    factor = 1 if (MISLEADING_GRADIENTS | ROUGH_GRADIENTS).isdisjoint(findings) else WARY_FACTOR
    chosen = [
        stages.pgd_stage(paper_pgd(config)),
        stages.apgd_ce_stage(patience=factor * CE_PATIENCE),
        stages.margin_stage(config.way_count(), patience=factor * MARGIN_PATIENCE),
        stages.extended_stage(),
    ]
    if MISLEADING_GRADIENTS.isdisjoint(findings):
        return Plan("worst", chosen, [])
    if config.norm != "linf":
        return Plan("worst", chosen, [_linf_only("square")])
    return Plan("worst", [*chosen, _on_survivors(stages.square_stage(config.square_queries))], [])


def _linf_only(name: str) -> SkippedAttack:
    return {"name": name, "reason": "it is implemented for L-infinity only"}


def autoattack(config: EvaluateConfig) -> Plan:
    later: list[Stage] = []
    skipped: list[SkippedAttack] = []
    if config.way_count() < 4:
        stand_in = (
            "apgd-dlr runs in its place" if config.way_count() == 3 else "with 2, apgd-ce already climbs the margin"
        )
        skipped.append({"name": "apgd-t", "reason": f"its loss needs 4 classes; {stand_in}"})
    if config.way_count() > 2:
        later.append(stages.apgd_t_stage(config.way_count()))
    if config.norm == "linf":
        later += [stages.fab_t_stage(config.way_count()), stages.square_stage(config.square_queries)]
    else:
        skipped += [_linf_only("fab-t"), _linf_only("square")]
    return Plan("autoattack", [stages.apgd_ce_stage(), *map(_on_survivors, later)], skipped)


def make_plan(config: EvaluateConfig, findings: Collection[str] = ()) -> Plan:
    """`findings` are the codes of the checks that failed."""
    name, steps = str(config.attack), config.attack_steps
    if name == "none":
        return Plan(name, [], [])
    if "no_gradients" in findings and name not in BLACK_BOX_ATTACKS:
        if config.norm != "linf":
            raise UserError("--norm=l2: the model gives no gradients, and the black-box attacks are L-infinity only")
        skipped: SkippedAttack = {"name": name, "reason": "the model gives no gradients"}
        return Plan("square", [stages.square_stage(config.square_queries)], [skipped])
    if name == "worst":
        return worst(config, findings)
    if name == "autoattack":
        return autoattack(config)
    single = {
        "fgsm": stages.fgsm_stage(),
        "pgd": stages.pgd_stage(paper_pgd(config)),
        "margin": stages.margin_stage(config.way_count(), steps or stages.MARGIN_STEPS),
        "apgd-ce": stages.apgd_ce_stage(steps or stages.APGD_STEPS),
        "apgd-t": stages.apgd_t_stage(config.way_count(), steps or stages.APGD_STEPS),
        "fab-t": stages.fab_t_stage(config.way_count(), steps or stages.APGD_STEPS),
        "square": stages.square_stage(config.square_queries),
    }
    return Plan(name, [single.get(name) or stages.cleverhans_stage(name, steps)], [])
