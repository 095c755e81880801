"""Measures a model's clean and robust accuracy on few-shot episodes.

  python -m tfadvmeta.evaluate --model=RUN --dataset=cub --data_dir=DIR --epsilon=8/255 --output=result.json

An interrupted evaluation resumes when the same command is run again.
"""

import sys
from collections.abc import Sequence

from tfadvmeta.cli import command
from tfadvmeta.evaluation.config import EvaluateConfig
from tfadvmeta.evaluation.table import format_result


def _evaluate(config: EvaluateConfig) -> None:
    config.require("model")
    from tfadvmeta import api

    print(format_result(api.evaluate(config=config)))


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(EvaluateConfig, _evaluate, __doc__, arguments)


if __name__ == "__main__":
    sys.exit(main())
