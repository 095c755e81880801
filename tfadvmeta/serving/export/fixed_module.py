"""The export whose classes are fixed: images in, names and scores out."""

import dataclasses
from typing import Any

import tensorflow as tf

from tfadvmeta.learners.base import NO_SUPPORT, Learner, State
from tfadvmeta.learners.dn4 import DN4
from tfadvmeta.serving.adapted import Adapted
from tfadvmeta.serving.export.file_decoding import from_bytes
from tfadvmeta.serving.export.graphs import from_pixels, images_spec, traced, traced_for_serving


def fixed_module(adapted: Adapted) -> tuple[tf.Module, dict[str, Any]]:
    """The module and its signatures."""
    assert isinstance(adapted.model, Learner)
    encoder, names = adapted.model.encoder, adapted.info.class_names
    size = encoder.image_size
    # As variables, since constants would be repeated in each graph, and a graph may not pass 2 GB.
    state, copies = tf.nest.map_structure(
        lambda part: None if part is None else tf.Variable(part, trainable=False),
        (_shareable(adapted), adapted.copies),
    )
    module = tf.Module()
    module.weights = [*state.weights, *state.moments, *state.head, *encoder.untrained]
    module.encoder = () if state.weights else list(encoder.weights)
    module.copies = copies._asdict() if copies else {}
    module.class_names = tf.Variable([name.encode(errors="backslashreplace") for name in names], trainable=False)
    adapted = dataclasses.replace(adapted, state=state, copies=copies)

    def answer(images: tf.Tensor) -> dict[str, tf.Tensor]:
        scores, labels, in_support = adapted.answer(images)
        # TensorFlow Serving's row format wants a first axis of images on every output.
        return {
            "label": tf.gather(module.class_names, labels),
            "confidence": tf.gather(scores, labels, batch_dims=1),
            "in_support": in_support,
            "classes": tf.tile(module.class_names[None], [tf.size(labels), 1]),
            "scores": scores,
        }

    sized = traced_for_serving(answer, tf.TensorSpec([None, size, size, 3]))
    files, pixels = tf.TensorSpec([None], tf.string, "image_bytes"), images_spec("images")
    module.predict_bytes = traced(
        lambda image_bytes: sized(from_bytes(image_bytes, size, adapted.info.pixel_depth)), files
    )
    module.predict_pixels = traced(lambda images: sized(from_pixels(images, size, "images")), pixels)
    module.logits = traced(lambda images: adapted.logits(from_pixels(images, size, "images")), pixels)
    return module, {"serving_default": module.predict_bytes, "pixels": module.predict_pixels}


def _shareable(adapted: Adapted) -> State:
    """Returns the state without what tells of single support images and is not needed to answer."""
    state = adapted.state._replace(support=NO_SUPPORT)
    if not isinstance(adapted.model, DN4):
        return state
    # In their own order, the descriptors are each image's feature map, which shows where its edges and colours lie.
    pools, *rest = state.head
    return state._replace(head=[tf.gather(pools, tf.argsort(tf.reduce_sum(pools, -1)), batch_dims=1), *rest])
