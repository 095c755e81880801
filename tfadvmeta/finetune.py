"""Trains a robust classifier of fixed classes from a model's encoder, on five or more images of each class.

tfadvmeta finetune --dataset=FOLDER_OR_BENCHMARK --run_dir=RUN [--model=MODEL] [--unlabelled=FOLDER] [flags]

A pretrained encoder such as the default one, or a folder of at most 50 images a class, gets a short run from the
few-shot head at the model's own epsilon. The training defaults in brackets are those of a convnet on more images.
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
    model = None if resuming or config.init_from else config.model
    require_paths(model=model, datasets=[str(config.dataset)], data_dir=config.data_dir)
    from tfadvmeta import api  # late, so that help and flag errors do not wait for TensorFlow

    api.finetune(config=config)


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(FinetuneConfig, _finetune, __doc__, arguments)


if __name__ == "__main__":
    sys.exit(main())
