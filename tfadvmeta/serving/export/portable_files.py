"""Writes an ONNX or LiteRT file through its makers' converter, and checks it in the runtime that it is meant for."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfadvmeta.common.files import replacing
from tfadvmeta.errors import UserError
from tfadvmeta.models.calling import cause_of
from tfadvmeta.models.extras import from_extra
from tfadvmeta.models.runtimes import LiteRtFile, ModelFile, OnnxFile, quietly
from tfadvmeta.models.saved_models import INFO_FILE
from tfadvmeta.serving.adapted import AdaptedModel
from tfadvmeta.serving.export.portable_graph import portable_graph

TOLERANCE = 1e-3
_READERS: dict[str, Any] = {"onnx": OnnxFile, "litert": LiteRtFile}
_LIBRARIES = {"onnx": ("tf2onnx", "onnxruntime"), "litert": ("ai_edge_litert",)}


def check_destination(path: Path, format: str) -> None:
    """Raises unless the converter is installed, and `path` is new or an earlier export of that format."""
    for library in _LIBRARIES[format]:
        from_extra(library, format, f"--format={format}")
    try:
        ours = not path.exists() or (path.is_file() and INFO_FILE in _READERS[format](path).metadata)
    except UserError:
        ours = False
    if not ours:
        raise UserError(f"--output={path}: it exists and is not an earlier export; choose a new file")


def write_portable(adapted: AdaptedModel, record: str, path: Path, format: str) -> None:
    """Writes the file. An earlier export stays until the new one has given the model's scores."""
    info = adapted.info
    facts = {"class_names": info.class_names, "image_size": info.image_size, "crop": info.crop}
    # The escape of a name's undecodable byte is valid JSON.
    metadata = {
        name: json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()
        for name, value in facts.items()
    }
    failure = f"--format={format}: {info.name} cannot be converted"
    with replacing(path.resolve()) as scratch:
        try:
            graph = portable_graph(adapted, info.image_size or 0)
            with quietly():
                (_write_onnx if format == "onnx" else _write_litert)(graph, metadata | {INFO_FILE: record}, scratch)
            difference = _difference(_READERS[format](scratch), adapted, graph)
        except OSError:
            raise
        except Exception as error:  # the converters and runtimes raise many kinds
            lacking = re.search(r"'tf\.(\w+)' op is neither|No Op registered for (\w+)", str(error))
            cause = f"the format lacks the operation {lacking[1] or lacking[2]}" if lacking else cause_of(error)
            cause = cause.removeprefix(f"{scratch}: ")
            raise UserError(f"{failure} ({cause}); export it as a SavedModel") from None
        if not difference <= TOLERANCE:
            raise UserError(f"{failure}: its answers would change by {difference:.2g}; export it as a SavedModel")


def _write_onnx(graph: Any, metadata: dict[str, str], path: Path) -> None:
    from tfadvmeta.models.to_onnx import from_function

    model = from_function(graph)
    model.graph.output.sort(key=lambda output: output.name != "scores")  # Many callers take the first output.
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=value)
    path.write_bytes(model.SerializeToString())


def _write_litert(graph: Any, metadata: dict[str, str], path: Path) -> None:
    function, owner = graph.get_concrete_function(), tf.Module()
    if any(operation.type == "Einsum" for operation in function.graph.get_operations()):
        raise ValueError("it has an Einsum, which can crash LiteRT's converter")
    owner.weights = list(function.variables)  # Without an owner of its variables, the file would get no signature.
    path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([function], owner).convert())
    with zipfile.ZipFile(path, "a") as archive:
        for name, text in metadata.items():
            archive.writestr(zipfile.ZipInfo(name), text)


def _difference(file: ModelFile, adapted: AdaptedModel, graph: Any) -> float:
    """Returns the largest error of any output, relative where it is above 1, in batches of one image and of several."""
    size = adapted.info.image_size or 0
    images = np.random.default_rng(0).random((2, size, size, 3), np.float32)
    if adapted.support:
        images = np.concatenate([adapted.support.images[[0, -1]], images[:1]])
    # The scores are the model's own, since the graph may compute them in another way.
    expected = graph(images) | {"scores": adapted.answer(tf.constant(images))[0]}
    errors = [
        np.max(np.abs(found - values[:count]) / max(1, np.abs(values).max()))
        for count in (1, len(images))
        for found, values in zip(file.run_all(images[:count], list(expected)), expected.values(), strict=True)
    ]
    return float(np.max(errors))
