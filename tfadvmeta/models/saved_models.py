"""Loads a SavedModel as a `Classifier`: one of our own exports, with its record, or anybody's."""

import functools
import hashlib
import json
from pathlib import Path
from typing import Any

import pydantic
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.common.files import check_format, read_text
from tfadvmeta.errors import UserError
from tfadvmeta.models.foreign import ARGUMENTS, FunctionClassifier, from_classify

INFO_FILE = "tfadvmeta.json"
# A format 1 export has `classify` alone, and is read as anybody's model is. Format 2 held the support images' pixels
# where format 3 holds their digests.
FORMAT_VERSION = 3


def load_saved_model(path: Path) -> tuple[Classifier, ModelInfo]:
    """Takes one of our exports, or any SavedModel with `classify`, as a function or a signature."""
    info = read_info(read_text(file), file) if (file := path / INFO_FILE).exists() else None
    try:
        saved = tf.saved_model.load(str(path))
    except (OSError, ValueError, KeyError, IndexError, RuntimeError, DecodeError, tf.errors.OpError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise UserError(f"{path}: not a SavedModel that TensorFlow can load ({cause})") from None
    # A function of each model refers to `saved`, without which its variables would be freed.
    if info and hasattr(saved, "copies"):  # Its classes are fixed, so it ignores the support set.
        copies = {name: tf.convert_to_tensor(variable) for name, variable in saved.copies.items()}
        both = getattr(saved, "logits_and_novelty", None)
        return FunctionClassifier(
            lambda state, images: saved.logits(images), copies=copies, logits_and_novelty=both, thread_safe=True
        ), info
    if info and hasattr(saved, "adapt"):

        def adapt(support_images: tf.Tensor, support_labels: tf.Tensor, ways: int) -> dict[str, tf.Tensor]:
            return saved.adapt(support_images, support_labels)

        return FunctionClassifier(saved.predict, adapt, saved.embed, balances_classes=True, thread_safe=True), info
    if hasattr(saved, "classify"):
        traces, classify = saved.classify.concrete_functions, lambda *given: saved.classify(*given)
    elif "classify" in getattr(saved, "signatures", {}):
        traces, classify = [saved.signatures["classify"]], functools.partial(_call_signature, saved)
    else:
        raise UserError(f"{path}: the SavedModel has no function classify({', '.join(ARGUMENTS)})")
    model = from_classify(classify, thread_safe=True)
    return model, info or ModelInfo(name=path.resolve().name, image_size=_image_size(traces), fingerprint=_digest(path))


def read_info(text: str, file: Path) -> ModelInfo:
    """Reads the record of an export in any format. Errors name `file`."""
    try:
        record = json.loads(text)
        check_format(file, record, FORMAT_VERSION)
        return pydantic.TypeAdapter(ModelInfo).validate_python(record.get("info"))
    except (json.JSONDecodeError, pydantic.ValidationError):
        raise UserError(f"{file}: damaged; export the model again") from None


def _call_signature(saved: Any, *given: tf.Tensor) -> dict[str, tf.Tensor]:
    return saved.signatures["classify"](**dict(zip(ARGUMENTS, given, strict=True)))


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
