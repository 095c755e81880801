"""Gives each image a class name and a confidence, from a few photos of each class.

tfadvmeta predict --support=FOLDER [--model=RUN] [--output=labels.csv] IMAGE_OR_FOLDER...
"""

import sys
from collections.abc import Sequence

from tfadvmeta import runtime
from tfadvmeta.cli import command
from tfadvmeta.cli.paths import require_paths
from tfadvmeta.errors import UserError
from tfadvmeta.serving.config import PredictConfig


def _predict(config: PredictConfig) -> None:
    config.require("model")
    if not config.images:
        raise UserError("name at least one image or folder of images to classify")
    require_paths(model=config.model, support=config.support)
    runtime.start()
    from tfadvmeta.serving.job import run_prediction  # not through `api`, which also imports what the other jobs need

    run_prediction(config)


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(PredictConfig, _predict, __doc__, arguments, positional="images")


if __name__ == "__main__":
    sys.exit(main())
