"""Trains a robust ordinary classifier from a model's encoder, on many images of each class.

tfadvmeta finetune --model=RUN --dataset=FOLDER_OR_BENCHMARK --run_dir=RUN2 [flags]
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from tfadvmeta.cli import command
from tfadvmeta.cli.paths import require_paths
from tfadvmeta.training.finetune_config import FinetuneConfig


def _finetune(config: FinetuneConfig) -> None:
    config.as_training().require("dataset", "run_dir")
    resuming = Path(str(config.run_dir)).expanduser().exists()  # and so no longer in need of --model
    require_paths(model=None if resuming else config.model, datasets=[str(config.dataset)], data_dir=config.data_dir)
    from tfadvmeta import api  # late, so that help and flag errors do not wait for TensorFlow

    api.finetune(config=config)


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(FinetuneConfig, _finetune, __doc__, arguments)


if __name__ == "__main__":
    sys.exit(main())
