"""Other people's few-shot models as `Classifier`s: TensorFlow functions and plain Python callables."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfadvmeta.attacks.outputs import only_output
from tfadvmeta.classifier import Classifier
from tfadvmeta.errors import UserError
from tfadvmeta.models.bridge import bridged

ARGUMENTS = ("support_images", "support_labels", "query_images")

Classify = Callable[[Any, Any, Any], Any]  # takes ARGUMENTS and returns logits [queries, ways]
Gradient = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], Any]


@dataclasses.dataclass(frozen=True)
class FunctionClassifier:
    """A `Classifier` made of functions. By default its state is the support set itself, and it shows no features."""

    logits: Callable[..., tf.Tensor]
    adapt: Callable[..., Any] = lambda support_images, support_labels, ways: (support_images, support_labels)
    embed: Callable[..., tf.Tensor | None] = lambda state, images: None
    balances_classes: bool = False  # It is known to take classes of any sizes, and to favour none.
    encodes_support_each_call: bool = False
    thread_safe: bool = False  # as a SavedModel is
    copies: dict[str, tf.Tensor] | None = None  # An export's fields of `Copies` or `NearCopies` in `serving.copies`.
    logits_and_novelty: Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]] | None = None  # of a fixed export


def from_classify(classify: Classify, thread_safe: bool = False) -> FunctionClassifier:
    """Wraps a function of tensors that takes the support set with every batch of queries."""

    def logits(state: tuple[tf.Tensor, tf.Tensor], images: tf.Tensor) -> tf.Tensor:
        outputs = only_output(classify(*state, images))
        if outputs.shape.rank is None:  # as from a NumPy callable; the attacks' loops need a rank
            outputs = tf.reshape(outputs, [tf.shape(outputs)[0], -1])
        return outputs if outputs.dtype == tf.float32 else tf.cast(outputs, tf.float32)  # a cast drops Keras's logits

    return FunctionClassifier(logits, encodes_support_each_call=True, thread_safe=thread_safe)


def as_classifier(model: Any, gradient: Gradient | None = None) -> Classifier:
    """Takes a `Classifier`, or `classify(support_images, support_labels, query_images)`, which returns logits.

    A `tf.function` is differentiated by TensorFlow. Any other callable is given NumPy arrays, and has gradients
    only through `gradient(support_images, support_labels, query_images, weights)`. That returns the gradient of
    `sum(weights * logits)` in the query images, or the pair (in the support images, in the query images).
    """
    if all(hasattr(model, method) for method in ("adapt", "logits", "embed")):
        return model
    if not callable(classify := getattr(model, "classify", model)):
        raise UserError(f"model: expected a path, a Classifier or classify({', '.join(ARGUMENTS)}), not {type(model)}")
    if gradient is None and isinstance(classify, tf.types.experimental.Callable):
        return from_classify(classify)

    def both_gradients(*arrays: np.ndarray) -> list[np.ndarray]:
        assert gradient
        found = gradient(*arrays)
        pair = list(map(np.asarray, found if isinstance(found, tuple) else (np.zeros_like(arrays[0]), found)))
        if [part.shape for part in pair] != [arrays[0].shape, arrays[2].shape]:
            raise ValueError(f"the gradient callable returned shape {pair[-1].shape} for images of {arrays[2].shape}")
        return pair

    return from_classify(bridged(classify, lambda: both_gradients if gradient else None))
