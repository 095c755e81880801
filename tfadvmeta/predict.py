"""python -m tfadvmeta.predict [--model=RUN] --support=FOLDER [--output=labels.csv] IMAGE_OR_FOLDER...

Gives each image a class name and a confidence. FOLDER has a folder for each class, with a few images in each.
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
