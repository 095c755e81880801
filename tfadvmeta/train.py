"""python -m tfadvmeta.train --preset=NAME --data_dir=DIR --run_dir=RUN [flags]

Trains a robust few-shot model. --flagfile=FILE reads flags from a file, and typed flags win.
"""

import sys
import textwrap
from collections.abc import Sequence

from tfadvmeta.cli import command
from tfadvmeta.cli.paths import require_paths
from tfadvmeta.flagfiles import preset_names
from tfadvmeta.training.config import TrainConfig


def _train(config: TrainConfig) -> None:
    config.require("dataset", "run_dir")
    require_paths(datasets=[str(config.dataset)], data_dir=config.data_dir)
    from tfadvmeta import api  # late, so that help and flag errors do not wait for TensorFlow

    api.train(config=config)


def main(arguments: Sequence[str] | None = None) -> int:
    usage = __doc__ + textwrap.fill(f"Presets: {', '.join(preset_names())}.", 100)
    return command.run(TrainConfig, _train, usage, arguments)


if __name__ == "__main__":
    sys.exit(main())
