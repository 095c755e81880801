"""Writes a model as a SavedModel, an ONNX file or a LiteRT file, which run without tfadvmeta.

tfadvmeta export --output=SAVED [--support=FOLDER] [--model=RUN]
tfadvmeta export --output=birds.onnx --support=FOLDER

With --support, or from an ordinary classifier, the export takes images and gives class names and scores.
Otherwise it is a SavedModel with classify(support_images, support_labels, query_images).
"""

import sys
from collections.abc import Sequence

from tfadvmeta.cli import command
from tfadvmeta.cli.paths import require_paths
from tfadvmeta.common.text import printable
from tfadvmeta.serving.export.config import ExportConfig


def _export(config: ExportConfig) -> None:
    config.require("model", "output")
    format = config.chosen_format()
    require_paths(model=config.model, support=config.support)
    from tfadvmeta import api  # late, so that help and flag errors do not wait for TensorFlow

    exported = api.export(
        str(config.model), str(config.output), support=config.support, head=config.head, crop=config.crop, format=format
    )
    for warning in exported.warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
    call = "predict_bytes(files)" if exported.class_names else "classify(support_images, support_labels, queries)"
    use = f"After model = tf.saved_model.load(path), call model.{call}."
    if format != "savedmodel":
        use = "It takes `images` in [0, 1] and gives `scores`. Its metadata has class_names, image_size and crop."
    print(f"Wrote {config.output}. {use}")


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(ExportConfig, _export, __doc__, arguments)


if __name__ == "__main__":
    sys.exit(main())
