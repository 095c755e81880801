"""Writes a model as a SavedModel that needs TensorFlow alone.

tfadvmeta export --output=SAVED [--support=FOLDER] [--model=RUN]

With --support, or from an ordinary classifier, the export takes images and gives class names and scores.
Otherwise it has classify(support_images, support_labels, query_images).
"""

import sys
from collections.abc import Sequence

from tfadvmeta.cli import command
from tfadvmeta.cli.paths import require_paths
from tfadvmeta.common.text import printable
from tfadvmeta.serving.export.config import ExportConfig


def _export(config: ExportConfig) -> None:
    config.require("model", "output")
    require_paths(model=config.model, support=config.support)
    from tfadvmeta import api  # late, so that help and flag errors do not wait for TensorFlow

    exported = api.export(
        str(config.model), str(config.output), support=config.support, head=config.head, crop=config.crop
    )
    for warning in exported.warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
    call = "predict_bytes(files)" if exported.class_names else "classify(support_images, support_labels, queries)"
    print(f"Wrote {config.output}. After model = tf.saved_model.load(path), call model.{call}.")


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(ExportConfig, _export, __doc__, arguments)


if __name__ == "__main__":
    sys.exit(main())
