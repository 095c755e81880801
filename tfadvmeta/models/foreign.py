"""Other people's models as `Classifier`s: SavedModels, TensorFlow functions and plain Python callables."""

import dataclasses
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfadvmeta.attacks.outputs import only_output
from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.errors import UserError
from tfadvmeta.models.exports import INFO_FILE, FixedExport, GeneralExport, read_info

ARGUMENTS = ("support_images", "support_labels", "query_images")

Classify = Callable[[Any, Any, Any], Any]  # takes ARGUMENTS and returns logits [queries, ways]
Gradient = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], Any]


@dataclasses.dataclass(frozen=True)
class OneCallClassifier:
    """A model that takes the support set with every batch of queries, so its state is the support set itself."""

    classify: Classify

    def adapt(self, support_images: tf.Tensor, support_labels: tf.Tensor, ways: int) -> tuple[tf.Tensor, tf.Tensor]:
        return support_images, support_labels

    def logits(self, state: tuple[tf.Tensor, tf.Tensor], images: tf.Tensor) -> tf.Tensor:
        outputs = only_output(self.classify(*state, images))
        if outputs.shape.rank is None:  # as from a NumPy callable; the attacks' loops need a rank
            outputs = tf.reshape(outputs, [tf.shape(outputs)[0], -1])
        return outputs if outputs.dtype == tf.float32 else tf.cast(outputs, tf.float32)  # a cast drops Keras's logits

    def embed(self, state: Any, images: tf.Tensor) -> None:
        return None


def as_classifier(model: Any, gradient: Gradient | None = None) -> Classifier:
    if all(hasattr(model, method) for method in ("adapt", "logits", "embed")):
        return model
    classify = getattr(model, "classify", model)
    if not callable(classify):
        raise UserError(f"model: expected a path, a Classifier or classify({', '.join(ARGUMENTS)}), not {type(model)}")
    return from_callable(classify, gradient)


def from_callable(classify: Classify, gradient: Gradient | None = None) -> OneCallClassifier:
    """`classify(support_images, support_labels, query_images)` returns logits [queries, ways].

    A `tf.function` is differentiated by TensorFlow. Any other callable is given NumPy arrays, and has gradients
    only through `gradient(support_images, support_labels, query_images, weights)`. That returns the gradient of
    `sum(weights * logits)` in the query images, or the pair (in the support images, in the query images).
    """
    if gradient is None and isinstance(classify, tf.types.experimental.Callable):
        return OneCallClassifier(classify)

    def forward(*arrays: Any) -> tf.Tensor:
        # Copies, since the arrays share TensorFlow's memory and the callable may write to them.
        return tf.numpy_function(
            lambda *given: np.asarray(classify(*map(np.array, given)), np.float32), arrays, tf.float32
        )

    if gradient is None:
        return OneCallClassifier(forward)

    def both_slopes(*arrays: np.ndarray) -> list[np.ndarray]:
        slopes = gradient(*map(np.array, arrays))
        given = slopes if isinstance(slopes, tuple) else (np.zeros_like(arrays[0]), slopes)
        pair = [np.asarray(slope, np.float32) for slope in given]
        if [slope.shape for slope in pair] != [arrays[0].shape, arrays[2].shape]:
            raise ValueError(f"the gradient callable returned shape {pair[-1].shape} for images of {arrays[2].shape}")
        return pair

    def differentiable(support_images: tf.Tensor, support_labels: tf.Tensor, query_images: tf.Tensor) -> tf.Tensor:
        @tf.custom_gradient
        def in_images(support: tf.Tensor, queries: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
            def backward(weights: tf.Tensor) -> list[tf.Tensor]:
                slopes = tf.numpy_function(both_slopes, [support, support_labels, queries, weights], [tf.float32] * 2)
                return [tf.ensure_shape(slope, x.shape) for slope, x in zip(slopes, (support, queries), strict=True)]

            return forward(support, support_labels, queries), backward

        return in_images(support_images, query_images)

    return OneCallClassifier(differentiable)


def load_saved_model(path: Path) -> tuple[Classifier, ModelInfo]:
    """One of our exports, or any SavedModel with `classify`, as a function or a signature."""
    known = read_info(path / INFO_FILE) if (path / INFO_FILE).exists() else None
    try:
        loaded = tf.saved_model.load(str(path))
    except (OSError, ValueError, KeyError, IndexError, RuntimeError, DecodeError, tf.errors.OpError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise UserError(f"{path}: not a SavedModel that TensorFlow can load ({cause})") from None
    if known and hasattr(loaded, "copies"):
        return FixedExport(loaded), known
    if known and hasattr(loaded, "adapt"):
        return GeneralExport(loaded), known
    signatures = getattr(loaded, "signatures", {})
    if hasattr(loaded, "classify"):
        traces = loaded.classify.concrete_functions

        def classify(*tensors: tf.Tensor) -> Any:
            return loaded.classify(*tensors)
    elif "classify" in signatures:
        traces = [signatures["classify"]]

        def classify(*tensors: tf.Tensor) -> Any:
            return loaded.signatures["classify"](**dict(zip(ARGUMENTS, tensors, strict=True)))
    else:
        raise UserError(f"{path}: the SavedModel has no function classify({', '.join(ARGUMENTS)})")
    info = known or ModelInfo(name=path.resolve().name, image_size=_image_size(traces), fingerprint=_digest(path))
    # The closures hold `loaded`, without which its variables would be freed.
    return OneCallClassifier(classify), info


def _image_size(traces: list[Any]) -> int | None:
    specs = [spec for trace in traces for spec in tf.nest.flatten(trace.structured_input_signature)]
    heights = {spec.shape[1] for spec in specs if isinstance(spec, tf.TensorSpec) and spec.shape.rank == 4}
    return heights.pop() if len(heights) == 1 else None


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted([*folder.glob("saved_model.*"), *folder.glob("variables/variables.*")]):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
