"""Trains a robust few-shot model, or resumes a run.

tfadvmeta train --preset=NAME --data_dir=DIR [--run_dir=RUN] [--flagfile=FILE] [flags]
Lists make a sweep, which trains every combination: --preset=A,B --method=nt,at --seed=0,1,2
"""

import sys
from collections.abc import Sequence

from tfadvmeta import runtime
from tfadvmeta.cli import command
from tfadvmeta.cli.help import described
from tfadvmeta.cli.paths import require_paths
from tfadvmeta.common.flagfiles import alternatives, preset_names, preset_summary
from tfadvmeta.errors import MissingBenchmark, UserError
from tfadvmeta.objectives.methods import SUMMARIES
from tfadvmeta.sweeps.plan import TrainingPlan, plan_training
from tfadvmeta.training.config import TrainConfig

_MAIN_PRESETS = ("quickstart", "robust_cifar_fs", "mdat_fc100", "mdat_mini", "mavrl_cifar_fs")
_MAIN_METHODS = ("mdat", "mavrl", "aq", "taught", "nt")
_WITHOUT_DATA = (
    "To train at once, use --preset=quickstart, which needs no data. The presets on CIFAR, such as mdat_fc100 and "
    "mavrl_cifar_fs_cpu, can download their own with tfadvmeta[tfds]."
)


def _read(arguments: Sequence[str]) -> TrainingPlan:
    presets, listed = alternatives(arguments)
    return plan_training({name: command.read_flags(TrainConfig, each) for name, each in presets.items()}, listed)


def _train(plan: TrainingPlan) -> None:
    for recipe in plan.recipes:
        require_paths(datasets=[str(recipe.config.dataset)], data_dir=recipe.config.data_dir)
    runtime.start()
    from tfadvmeta.sweeps.training import run_plan  # late, so that help and flag errors do not wait for TensorFlow

    try:
        run_plan(plan)
    except MissingBenchmark as error:
        raise UserError(f"{error}. {_WITHOUT_DATA}") from None


def _presets_and_methods(full: bool) -> str:
    presets = {name: preset_summary(name) for name in (preset_names() if full else _MAIN_PRESETS)}
    methods = {name: SUMMARIES[name] for name in (SUMMARIES if full else _MAIN_METHODS)}
    more = "" if full else " (--helpfull describes all)"
    return f"\n\n{described(f'Presets{more}:', presets)}\n\n{described(f'Methods{more}:', methods)}"


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(TrainConfig, _train, __doc__, arguments, appendix=_presets_and_methods, read=_read)


if __name__ == "__main__":
    sys.exit(main())
