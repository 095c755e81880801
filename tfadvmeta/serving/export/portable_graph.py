"""Builds the graph that ONNX and LiteRT files are converted from: images of the model's size in, numbers out."""

import dataclasses
from typing import Any

import tensorflow as tf

from tfadvmeta.encoders.encoder import Features, Tensors
from tfadvmeta.encoders.preprocessing import CONVERTING
from tfadvmeta.learners.balance import shrunk
from tfadvmeta.learners.dn4 import DN4
from tfadvmeta.runtime import scoped
from tfadvmeta.serving.adapted import AdaptedModel
from tfadvmeta.serving.export.fixed_module import fixed_answers
from tfadvmeta.serving.export.graphs import traced


def portable_graph(adapted: AdaptedModel, size: int) -> Any:
    """Returns a `tf.function` with the SavedModel's outputs of floats, and `logits`, whose softmax is `scores`."""
    model = adapted.model
    if isinstance(model, DN4):
        model = _PlainDN4(model.encoder, model.neighbours, scale=model.scale)
    # Copies of support images are known by hashes of strings, which these formats lack.
    *_, answer = fixed_answers(dataclasses.replace(adapted, model=model, copies=None))

    def numbers(images: tf.Tensor) -> dict[str, tf.Tensor]:
        with scoped(CONVERTING, True):
            outputs = {name: value for name, value in answer(images).items() if value.dtype.is_floating}
        del outputs["confidence"]  # It is the largest score.
        # A confident softmax rounds the gradient away, so `evaluate` attacks its input.
        return outputs | {"logits": outputs["scores"].op.inputs[0]}

    return traced(numbers, tf.TensorSpec([None, size, size, 3], tf.float32, "images"))


class _PlainDN4(DN4):
    """Computes DN4's logits without the loops and sparse sums that make it fast in TensorFlow and do not convert."""

    def head_logits(self, head: Tensors, features: Features) -> tf.Tensor:
        pools, owners, reliabilities = head
        (count, size, channels), positions = pools.shape, features.descriptors.shape[1]
        queries = tf.reshape(tf.math.l2_normalize(features.descriptors, -1), [-1, channels])
        cosines = tf.matmul(queries, tf.reshape(pools, [-1, channels]), transpose_b=True)
        largest = tf.math.top_k(tf.reshape(cosines, [-1, size]), self.neighbours).values
        by_pool = tf.reduce_sum(tf.reshape(largest, [-1, positions, count, self.neighbours]), [1, 3])
        members = tf.one_hot(owners, reliabilities.shape[0])
        return self.scaled(shrunk(by_pool @ (members / tf.reduce_sum(members, 0)), reliabilities), positions)
