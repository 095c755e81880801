"""python -m tfadvmeta.export --model=RUN --output=SAVED

Writes a SavedModel with classify(support_images, support_labels, query_images), which needs TensorFlow alone.
"""

import sys
from collections.abc import Sequence

from tfadvmeta.cli import command
from tfadvmeta.serving.config import ExportConfig


def _export(config: ExportConfig) -> None:
    config.require("model", "output")
    from tfadvmeta import api  # late, so that help and flag errors do not wait for TensorFlow

    api.export(str(config.model), str(config.output))
    print(f"Wrote {config.output}. Call tf.saved_model.load(path).classify(support_images, support_labels, queries).")


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(ExportConfig, _export, __doc__, arguments)


if __name__ == "__main__":
    sys.exit(main())
