"""Cuts somebody's `classify` graph in two, so that what depends on the support set alone is computed once."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tfadvmeta.classifier import Classifier
from tfadvmeta.common import private_api
from tfadvmeta.data.episodes import Episode
from tfadvmeta.models.calling import is_thread_safe
from tfadvmeta.models.foreign import FunctionClassifier


def split_at_support(model: Classifier, example: Episode) -> FunctionClassifier | None:
    """Returns the model with the support set's features as its state, for episodes shaped like `example`.

    It is None if the support images meet the queries as pixels, as in one batch or one call of another framework.
    The weights are frozen and the model's assertions dropped, so the caller has to compare the two on real images.
    """
    support = tf.TensorSpec(example.support_images.shape), tf.TensorSpec(example.support_labels.shape, tf.int32)
    whole = tf.function(lambda images, labels, queries: model.logits((images, labels), queries), autograph=False)
    traced = whole.get_concrete_function(*support, tf.TensorSpec([None, *example.query_images.shape[1:]]))
    definition, inputs, outputs = private_api.flat_graph(traced)
    for node in definition.node:  # Edges that only order operations would tie the two halves together.
        node.input[:] = [name for name in node.input if not name.startswith("^")]
    flat = tf.compat.v1.wrap_function(lambda: tf.graph_util.import_graph_def(definition, name=""), [])
    *given, queries, logits = map(flat.graph.get_tensor_by_name, [*inputs, *outputs])

    needed = _reached([logits.op], lambda operation: (tensor.op for tensor in operation.inputs))
    # An operation with a state, such as a random one, stays in every call.
    stateful = [each for each in needed if each.op_def.is_stateful]
    per_call, of_support = (
        _reached(sources, lambda operation: (user for tensor in operation.outputs for user in tensor.consumers()))
        for sources in ([queries.op, *stateful], [tensor.op for tensor in given])
    )
    once = of_support - per_call
    names = sorted({tensor.name for each in per_call & needed for tensor in each.inputs if tensor.op in once})
    cut = [flat.graph.get_tensor_by_name(name) for name in names]
    if not cut or example.support_images.size in (tensor.shape.num_elements() for tensor in cut):
        return None
    before, after = flat.prune(given, cut), flat.prune([*cut, queries], logits)
    return FunctionClassifier(
        lambda state, images: after(*state, images),
        lambda images, labels, ways: before(images, labels),
        thread_safe=is_thread_safe(model),
    )


def _reached(operations: Iterable[tf.Operation], neighbours: Any) -> set[tf.Operation]:
    waiting, reached = list(operations), set()
    while waiting:
        if (operation := waiting.pop()) not in reached:
            reached.add(operation)
            waiting.extend(neighbours(operation))
    return reached
