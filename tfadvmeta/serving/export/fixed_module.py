"""Builds the export whose classes are fixed. It takes images, and gives class names and scores."""

import dataclasses
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfadvmeta.learners.base import NO_SUPPORT
from tfadvmeta.learners.dn4 import DN4
from tfadvmeta.learners.neighbours import without_xla
from tfadvmeta.serving.adapted import AdaptedModel
from tfadvmeta.serving.export.file_decoding import from_bytes
from tfadvmeta.serving.export.graphs import from_pixels, images_spec, traced


def fixed_answers(adapted: AdaptedModel) -> tuple[tf.Module, AdaptedModel, Callable[[tf.Tensor], dict[str, tf.Tensor]]]:
    """Returns a module of what an export stores, the model as it is stored, and the function that gives its outputs.

    It leaves out what tells of single support images and is not needed.
    """
    state, names = adapted.state._replace(support=NO_SUPPORT), adapted.info.class_names
    if isinstance(adapted.model, DN4):
        # In their own order, the descriptors are each image's feature map, which shows where its edges and colours lie.
        pools, *rest = state.head
        state = state._replace(head=[tf.gather(pools, tf.argsort(tf.reduce_sum(pools, -1)), batch_dims=1), *rest])
    # As variables, since constants would be repeated in each graph, and a graph may not pass 2 GB.
    state, copies, novelty = tf.nest.map_structure(
        lambda part: None if part is None else tf.Variable(part, trainable=False),
        (state, adapted.copies, adapted.novelty),
    )
    module = tf.Module()
    module.copies = copies._asdict() if copies else {}
    module.class_names = tf.Variable([name.encode(errors="backslashreplace") for name in names], trainable=False)
    adapted = dataclasses.replace(adapted, state=state, copies=copies, novelty=novelty)

    def answer(images: tf.Tensor) -> dict[str, tf.Tensor]:
        scores, labels, in_support, novelty = adapted.answer(images)
        # TensorFlow Serving's row format wants a first axis of images on every output.
        return {
            "label": tf.gather(module.class_names, labels),
            "confidence": tf.gather(scores, labels, batch_dims=1),
            "in_support": in_support,
            "novelty": novelty,
            "classes": tf.tile(module.class_names[None], [tf.size(labels), 1]),
            "scores": scores,
        }

    return module, adapted, answer


def fixed_module(adapted: AdaptedModel, size: int) -> tuple[tf.Module, dict[str, Any]]:
    """Returns the module and its signatures."""
    module, adapted, answer = fixed_answers(adapted)
    sized = traced(without_xla()(answer), tf.TensorSpec([None, size, size, 3]))
    # Only what the answer reads is kept, so adapted weights take the place of the encoder's own.
    module.weights = list(sized.get_concrete_function().variables)
    files, pixels = tf.TensorSpec([None], tf.string, "image_bytes"), images_spec("images")
    depth, crop = adapted.info.pixel_depth, adapted.info.crop
    module.predict_bytes = traced(lambda image_bytes: sized(from_bytes(image_bytes, size, depth, crop)), files)
    module.predict_pixels = traced(lambda images: sized(from_pixels(images, size, "images", crop)), pixels)
    module.logits = traced(lambda images: adapted.logits(from_pixels(images, size, "images", crop)), pixels)
    module.logits_and_novelty = traced(adapted.logits_and_novelty, tf.TensorSpec([None, size, size, 3]))
    return module, {"serving_default": module.predict_bytes, "pixels": module.predict_pixels}
