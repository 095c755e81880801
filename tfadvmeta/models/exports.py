"""Our own SavedModels as `Classifier`s, and the record that comes with each."""

import dataclasses
from pathlib import Path
from typing import Any

import pydantic
import tensorflow as tf

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.common.files import read_json
from tfadvmeta.errors import UserError

INFO_FILE = "tfadvmeta.json"
# A format 1 export has `classify` alone, and is read as anybody's model is. Format 2 held the support images' pixels
# where format 3 holds their digests.
FORMAT_VERSION = 3


@dataclasses.dataclass(frozen=True)
class GeneralExport:
    saved: Any

    def adapt(self, support_images: tf.Tensor, support_labels: tf.Tensor, ways: int) -> dict[str, tf.Tensor]:
        return self.saved.adapt(support_images, support_labels)

    def logits(self, state: dict[str, tf.Tensor], images: tf.Tensor) -> tf.Tensor:
        return self.saved.predict(state, images)

    def embed(self, state: dict[str, tf.Tensor], images: tf.Tensor) -> tf.Tensor:
        return self.saved.embed(state, images)


@dataclasses.dataclass(frozen=True)
class FixedExport:
    """Like an ordinary classifier, it ignores the support set."""

    saved: Any

    def adapt(self, support_images: tf.Tensor, support_labels: tf.Tensor, ways: int) -> tf.Tensor:
        return tf.zeros(())

    def logits(self, state: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
        return self.saved.logits(images)

    def embed(self, state: tf.Tensor, images: tf.Tensor) -> None:
        return None

    def copies(self) -> dict[str, tf.Tensor]:
        """The fields of `Copies` or `NearCopies` in `serving.copies`, or none where no support set was baked in."""
        return {name: tf.convert_to_tensor(variable) for name, variable in self.saved.copies.items()}


def read_info(file: Path) -> ModelInfo:
    record = read_json(file, FORMAT_VERSION)
    try:
        return pydantic.TypeAdapter(ModelInfo).validate_python(record.get("info"))
    except pydantic.ValidationError:
        raise UserError(f"{file}: damaged; export the model again") from None
