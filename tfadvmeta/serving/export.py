"""A learner as a SavedModel that needs TensorFlow alone."""

import dataclasses
import json
import tempfile
from pathlib import Path

import tensorflow as tf

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.errors import UserError
from tfadvmeta.learners.base import Learner
from tfadvmeta.store.foreign import FORMAT_VERSION, INFO_FILE

_OWN_FILES = {INFO_FILE, "saved_model.pb", "fingerprint.pb", "variables", "assets"}


def export_model(learner: Learner, info: ModelInfo, path: Path) -> None:
    check_destination(path)
    images = [None, None, None, 3]
    signature = [
        tf.TensorSpec(images, tf.float32, "support_images"),
        tf.TensorSpec([None], tf.int32, "support_labels"),
        tf.TensorSpec(images, tf.float32, "query_images"),
    ]

    def classify(support_images: tf.Tensor, support_labels: tf.Tensor, query_images: tf.Tensor) -> tf.Tensor:
        return _classify(learner, support_images, support_labels, query_images)

    module = tf.Module()
    module.weights = dict(learner.variables)
    module.classify = tf.function(classify, input_signature=signature, autograph=False)
    serve = tf.function(
        lambda *inputs: {"logits": module.classify(*inputs)}, input_signature=signature, autograph=False
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as scratch:
        fresh = Path(scratch, "new")
        tf.saved_model.save(module, str(fresh), {"serving_default": serve})
        record = {"format_version": FORMAT_VERSION, "info": dataclasses.asdict(info)}
        (fresh / INFO_FILE).write_text(json.dumps(record, indent=2), encoding="utf-8")
        if path.exists():
            path.rename(Path(scratch, "old"))
        fresh.rename(path)


def check_destination(path: Path) -> None:
    names = {entry.name for entry in path.iterdir()} if path.exists() else set()
    if names and (INFO_FILE not in names or names - _OWN_FILES):
        raise UserError(f"--output={path}: it holds files that are not an earlier export; choose a new folder")


def _classify(
    learner: Learner, support_images: tf.Tensor, support_labels: tf.Tensor, query_images: tf.Tensor
) -> tf.Tensor:
    ways = tf.reduce_max(tf.concat([support_labels, [0]], 0)) + 1
    checks = {
        "support_labels needs one label for each support image": tf.size(support_labels) == tf.shape(support_images)[0],
        "support_labels must use every label from 0 to its largest": tf.reduce_all(support_labels >= 0)
        & (tf.size(tf.unique(support_labels).y) == ways),
    }
    if learner.max_ways:
        checks[f"this model's head tells at most {learner.max_ways} classes apart"] = ways <= learner.max_ways
    # The slack lets a black-box attack probe just outside the range, and still catches 0 to 255 or normalised pixels.
    for name, images in (("support_images", support_images), ("query_images", query_images)):
        checks[f"{name} must lie in [0, 1]"] = tf.reduce_all(tf.abs(images - 0.5) <= 0.75)
    with tf.control_dependencies([tf.debugging.Assert(holds, [message]) for message, holds in checks.items()]):
        support_images, query_images, ways = tf.identity_n([support_images, query_images, ways])
    size, count = learner.encoder.image_size, tf.shape(query_images)[0]
    # oneDNN aborts the process on an empty batch, and is many times slower on one image than on two.
    query_images = tf.pad(query_images, [[0, tf.cast(count == 0, tf.int32)], [0, 0], [0, 0], [0, 0]])
    query_images = tf.concat([query_images, query_images[: tf.cast(count < 2, tf.int32)]], 0)
    state = learner.adapt(_resized(support_images, size), support_labels, ways)
    return learner.logits(state, _resized(query_images, size))[:count]


def _resized(images: tf.Tensor, size: int) -> tf.Tensor:
    """The kernel has no negative weights, so a perturbation within epsilon stays within epsilon."""
    same = tf.reduce_all(tf.shape(images)[1:3] == size)
    resized = tf.cond(same, lambda: images, lambda: tf.image.resize(images, (size, size), antialias=True))
    return tf.ensure_shape(resized, [None, size, size, 3])
