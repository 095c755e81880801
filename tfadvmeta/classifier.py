"""What evaluation needs of a few-shot model, ours or anybody's."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import tensorflow as tf


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """What a model remembers of its training. A foreign model may know none of it."""

    name: str = "model"
    method: str | None = None
    pretrained: str | None = None  # the model that its encoder began as, whose own training images are not known
    dataset: str | None = None
    data_dir: str | None = None
    image_size: int | None = None
    crop: bool = False  # a photo is cut to its central square, where otherwise all of it is squashed into one
    epsilon: float | None = None
    train_classes: tuple[str, ...] = ()  # the name of every class that it was trained on
    benchmark_classes: tuple[str, ...] | None = None  # those of named benchmarks; None if the record does not say
    # The digests and fingerprints of its training and validation images, end to end; see data/fingerprints.py.
    train_images: str = ""
    train_fingerprints: str = ""
    val_images: str = ""
    val_fingerprints: str = ""
    digest_frame: tuple[int, bool] | None = None  # the digests' `image_size` and `crop`, if not those above
    pixel_depth: int | None = None  # the bits that its 16-bit images used, with which queries are read too
    head: str | None = None  # the learner in use
    class_names: tuple[str, ...] = ()  # of an ordinary classifier's logits; a few-shot model has none of its own
    calibration: dict[str, Any] | None = None  # from validation; see models/calibration.py
    step: int | None = None
    fingerprint: str | None = None  # a digest of the weights
    transductive: bool = False  # trained to normalise by the query batch, so queries influence one another


class Classifier(Protocol):
    """Images are float32 [n, height, width, 3] in [0, 1]. Each method runs eagerly and under `tf.function`."""

    def adapt(self, support_images: tf.Tensor, support_labels: tf.Tensor, ways: int) -> Any:
        """Returns an immutable nest of tensors, differentiable in `support_images`. Labels are int32 from 0."""

    def logits(self, state: Any, images: tf.Tensor) -> tf.Tensor:
        """Returns logits [n, ways], which are differentiable in `images` and in `state`."""

    def embed(self, state: Any, images: tf.Tensor) -> tf.Tensor | None:
        """Returns embeddings [n, features], or None if the model does not show its features."""
