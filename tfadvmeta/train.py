"""Trains a robust few-shot model, or resumes a run.

tfadvmeta train --preset=NAME --data_dir=DIR --run_dir=RUN [--flagfile=FILE] [flags]
"""

import sys
from collections.abc import Sequence

from tfadvmeta.cli import command
from tfadvmeta.cli.help import described
from tfadvmeta.cli.paths import require_paths
from tfadvmeta.common.flagfiles import preset_names, preset_summary
from tfadvmeta.objectives.methods import SUMMARIES
from tfadvmeta.training.config import TrainConfig

_MAIN_PRESETS = ("quickstart", "robust_cifar_fs", "mdat_fc100", "mdat_mini", "mavrl_cifar_fs")
_MAIN_METHODS = ("mdat", "mavrl", "aq", "taught", "nt")


def _train(config: TrainConfig) -> None:
    config.require("dataset", "run_dir")
    require_paths(datasets=[str(config.dataset)], data_dir=config.data_dir)
    from tfadvmeta import api  # late, so that help and flag errors do not wait for TensorFlow

    api.train(config=config)


def _presets_and_methods(full: bool) -> str:
    presets = {name: preset_summary(name) for name in (preset_names() if full else _MAIN_PRESETS)}
    methods = {name: SUMMARIES[name] for name in (SUMMARIES if full else _MAIN_METHODS)}
    more = "" if full else " (--helpfull describes all)"
    return f"\n\n{described(f'Presets{more}:', presets)}\n\n{described(f'Methods{more}:', methods)}"


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(TrainConfig, _train, __doc__, arguments, appendix=_presets_and_methods)


if __name__ == "__main__":
    sys.exit(main())
