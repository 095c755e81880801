"""Builds the export that takes its support set when it is called."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.learners.base import NO_SUPPORT, Learner, State
from tfadvmeta.learners.neighbours import without_xla
from tfadvmeta.models.calling import never_alone
from tfadvmeta.serving.export.graphs import checked, from_pixels, images_spec, traced

# An export passes a `State` around as {"head_0": ..., "moments_0": ...}.
FlatState = dict[str, tf.Tensor]
_PARTS = ("head", "moments", "weights")


def general_module(learner: Learner, info: ModelInfo) -> tuple[tf.Module, dict[str, Any]]:
    """Returns the module and its signatures."""
    size, queries = learner.encoder.image_size, images_spec("query_images")
    support = (images_spec("support_images"), tf.TensorSpec([None], tf.int32, "support_labels"))

    def adapt(support_images: tf.Tensor, support_labels: tf.Tensor) -> FlatState:
        images, labels = support_images, support_labels
        ways = tf.reduce_max(tf.concat([labels, [0]], 0)) + 1
        all_used = tf.reduce_all(labels >= 0) & (tf.size(tf.unique(labels).y) == ways)
        checks = {
            "support_labels needs one label for each support image": tf.size(labels) == tf.shape(images)[0],
            "support_labels must use every label from 0 to its largest": all_used,
        }
        if learner.max_ways:
            checks[f"the head tells at most {learner.max_ways} classes apart"] = ways <= learner.max_ways
        images, labels, ways = checked((images, labels, ways), checks)
        state = learner.adapt(from_pixels(images, size, "support_images", info.crop), labels, ways)
        return {f"{kind}_{index}": part for kind in _PARTS for index, part in enumerate(getattr(state, kind))}

    def predict(state: FlatState, query_images: tf.Tensor) -> tf.Tensor:
        images = from_pixels(query_images, size, "query_images", info.crop)
        return never_alone(lambda batch: learner.logits(_unflatten(state), batch), images)

    def embed(state: FlatState, query_images: tf.Tensor) -> tf.Tensor:
        images, whole = from_pixels(query_images, size, "query_images", info.crop), _unflatten(state)
        moments = None if learner.transductive else whole.moments
        return never_alone(lambda batch: learner.encoder(whole.weights, moments, batch).embedding, images)

    def classify(support_images: tf.Tensor, support_labels: tf.Tensor, query_images: tf.Tensor) -> tf.Tensor:
        return module.predict(module.adapt(support_images, support_labels), query_images)

    module = tf.Module()
    module.weights = dict(learner.variables)
    module.adapt = traced(adapt, *support)
    examples = module.adapt.get_concrete_function().structured_outputs
    state = {name: tf.TensorSpec(part.shape, part.dtype) for name, part in examples.items()}
    module.predict, module.embed = traced(predict, state, queries), traced(embed, state, queries)
    module.classify = traced(classify, *support, queries)

    served, mark = traced(without_xla()(predict), state, queries), f"{info.fingerprint} {info.head}"
    packed = tf.TensorSpec([], tf.string, "state_bytes")
    return module, {
        "serving_default": traced(
            lambda *given: {"logits": served(module.adapt(*given[:2]), given[2])}, *support, queries
        ),
        "adapt": traced(lambda *given: {"state_bytes": _pack(module.adapt(*given), mark)}, *support),
        "predict": traced(lambda text, images: {"logits": served(_unpack(text, state, mark), images)}, packed, queries),
        "embed": traced(
            lambda text, images: {"embedding": module.embed(_unpack(text, state, mark), images)}, packed, queries
        ),
    }


def _unflatten(flat: FlatState) -> State:
    counts = {kind: sum(name.startswith(kind) for name in flat) for kind in _PARTS}
    return State(support=NO_SUPPORT, **{kind: [flat[f"{kind}_{n}"] for n in range(counts[kind])] for kind in _PARTS})


def _pack(state: FlatState, mark: str) -> tf.Tensor:
    """Returns one string, which a client can keep without knowing its parts. `mark` tells it from another model's."""
    return tf.io.serialize_tensor([mark, *(tf.io.serialize_tensor(state[name]) for name in sorted(state))])


def _unpack(packed: tf.Tensor, specs: Mapping[str, tf.TensorSpec], mark: str) -> FlatState:
    parts = tf.io.parse_tensor(packed, tf.string)
    parts = checked(parts, {"state_bytes comes from another model; call adapt again": parts[0] == mark})
    return {
        name: tf.ensure_shape(tf.io.parse_tensor(parts[index], specs[name].dtype), specs[name].shape)
        for index, name in enumerate(sorted(specs), 1)
    }
