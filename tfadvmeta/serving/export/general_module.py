"""The export that takes its support set when it is called."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.learners.base import NO_SUPPORT, Learner, Outputs, State
from tfadvmeta.serving.export.graphs import checked, from_pixels, images_spec, never_alone, traced, traced_for_serving

# The parts of a `State` that the support set decided, as {"head_0": ..., "moments_0": ...}.
Decided = dict[str, tf.Tensor]
_PARTS = ("head", "moments", "weights")


def general_module(learner: Learner, info: ModelInfo) -> tuple[tf.Module, dict[str, Any]]:
    """The module and its signatures."""
    size, queries = learner.encoder.image_size, images_spec("query_images")
    support = (images_spec("support_images"), tf.TensorSpec([None], tf.int32, "support_labels"))

    def adapt(support_images: tf.Tensor, support_labels: tf.Tensor) -> Decided:
        return _decided(_adapt(learner, support_images, support_labels))

    def outputs(state: Decided, images: tf.Tensor) -> Outputs:
        return learner.predict(_restored(state), images)

    def predict(state: Decided, query_images: tf.Tensor) -> tf.Tensor:
        return never_alone(
            lambda images: outputs(state, images).logits, from_pixels(query_images, size, "query_images")
        )

    def embed(state: Decided, query_images: tf.Tensor) -> tf.Tensor:
        images = from_pixels(query_images, size, "query_images")
        whole = _restored(state)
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

    served, mark = traced_for_serving(predict, state, queries), f"{info.fingerprint} {info.head}"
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


def _adapt(learner: Learner, support_images: tf.Tensor, support_labels: tf.Tensor) -> State:
    ways = tf.reduce_max(tf.concat([support_labels, [0]], 0)) + 1
    checks = {
        "support_labels needs one label for each support image": tf.size(support_labels) == tf.shape(support_images)[0],
        "support_labels must use every label from 0 to its largest": tf.reduce_all(support_labels >= 0)
        & (tf.size(tf.unique(support_labels).y) == ways),
    }
    if learner.max_ways:
        checks[f"the head tells at most {learner.max_ways} classes apart"] = ways <= learner.max_ways
    support_images, support_labels, ways = checked((support_images, support_labels, ways), checks)
    return learner.adapt(
        from_pixels(support_images, learner.encoder.image_size, "support_images"), support_labels, ways
    )


def _decided(state: State) -> Decided:
    return {f"{kind}_{index}": part for kind in _PARTS for index, part in enumerate(getattr(state, kind))}


def _restored(decided: Decided) -> State:
    counts = {kind: sum(name.startswith(kind) for name in decided) for kind in _PARTS}
    return State(support=NO_SUPPORT, **{kind: [decided[f"{kind}_{n}"] for n in range(counts[kind])] for kind in _PARTS})


def _pack(state: Decided, mark: str) -> tf.Tensor:
    """One string, which a client can keep without knowing its parts. `mark` tells it from another model's."""
    return tf.io.serialize_tensor([mark, *(tf.io.serialize_tensor(state[name]) for name in sorted(state))])


def _unpack(packed: tf.Tensor, specs: Mapping[str, tf.TensorSpec], mark: str) -> Decided:
    parts = tf.io.parse_tensor(packed, tf.string)
    parts = checked(parts, {"state_bytes comes from another model; call adapt again": parts[0] == mark})
    return {
        name: tf.ensure_shape(tf.io.parse_tensor(parts[index], specs[name].dtype), specs[name].shape)
        for index, name in enumerate(sorted(specs), 1)
    }
