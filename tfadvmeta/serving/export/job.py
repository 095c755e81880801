"""Runs `export`, which writes a SavedModel, an ONNX file or a LiteRT file, with its record."""

import contextlib
import dataclasses
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.common.files import public_name, sync
from tfadvmeta.data.fingerprints import image_digests, image_fingerprints
from tfadvmeta.data.images.decoding import read_bytes
from tfadvmeta.data.sources import is_named
from tfadvmeta.errors import UserError
from tfadvmeta.learners.base import Learner
from tfadvmeta.models.saved_models import FORMAT_VERSION, INFO_FILE
from tfadvmeta.serving.adapted import adapt
from tfadvmeta.serving.copies import Copies, digests_of, find_copies, support_digests
from tfadvmeta.serving.export.file_decoding import from_bytes
from tfadvmeta.serving.export.fixed_module import fixed_module
from tfadvmeta.serving.export.general_module import general_module
from tfadvmeta.serving.export.graphs import from_pixels, traced
from tfadvmeta.serving.export.portable_files import check_destination, write_portable
from tfadvmeta.serving.reading import each_image
from tfadvmeta.serving.support import Support, SupportSource

_OWN_FILES = {INFO_FILE, "saved_model.pb", "fingerprint.pb", "variables", "assets"}


class Exported(NamedTuple):
    class_names: tuple[str, ...]  # none where the export takes its support set when it is called
    warnings: list[str]


def export_model(
    learner: Learner, info: ModelInfo, path: Path, support: SupportSource | None = None, format: str = "savedmodel"
) -> Exported:
    """Writes the export. Its classes are fixed if there is a support set, or if the model has its own."""
    if learner.encoder.network.foreign:
        raise UserError(f"{info.name} runs outside this package, so it cannot be exported")
    portable = format != "savedmodel"
    with _reported(path), contextlib.suppress(FileNotFoundError):
        if portable:
            check_destination(path, format)
        elif (names := {entry.name for entry in path.iterdir()}) and (INFO_FILE not in names or names - _OWN_FILES):
            raise UserError(f"--output={path}: it holds files that are not an earlier export; choose a new folder")
    if support is None and not info.class_names:
        if portable:
            raise UserError(f"--format={format} has fixed classes: give --support, or a fine-tuned classifier")
        _save(*general_module(learner, info), info, path)
        return Exported((), [])
    sources = None
    if isinstance(support, Mapping):  # listed, since they are read twice and may come from a generator
        support = listed = {str(name): list(each_image(images)) for name, images in support.items()}
        sources = [image for images in listed.values() for image in images]
    adapted = adapt(learner, info, support)
    info = adapted.info
    if adapted.support:
        info = _with_support_images(info, adapted.support)
    if portable:
        with _reported(path):
            write_portable(adapted, _record(info), path, format)
        return Exported(info.class_names, adapted.warnings)
    if adapted.support:
        copies = _served_copies(adapted.support, sources or adapted.support.image_names, info.crop)
        adapted = dataclasses.replace(adapted, copies=copies)
    _save(*fixed_module(adapted, learner.encoder.image_size), info, path)
    return Exported(info.class_names, adapted.warnings)


def _with_support_images(info: ModelInfo, support: Support) -> ModelInfo:
    """Records the support images among the training images, so that `evaluate` does not test on them."""
    images = support.image_set()
    digests = info.train_images + image_digests(images)
    fingerprints = info.train_fingerprints + image_fingerprints(images)
    return dataclasses.replace(info, train_images=digests, train_fingerprints=fingerprints, digest_frame=None)


def _served_copies(support: Support, sources: Iterable[Any], crop: bool) -> Copies:
    """Knows each support image also as the export reads it, since TensorFlow and Pillow round differently."""
    size, digests = support.images.shape[1], support_digests(support.images)
    of_file = traced(
        lambda file: digests_of(from_bytes(file[None], size, support.depth, crop)), tf.TensorSpec([], tf.string)
    )
    served = digests.copy()
    for row, source in enumerate(sources):
        if isinstance(source, str | bytes):
            with contextlib.suppress(tf.errors.OpError):  # a file that only `predict` reads, such as HEIC
                served[row] = of_file(read_bytes(source) if isinstance(source, str) else source)[0]
        elif source.shape[2:] == (3,):
            white = 1 if source.dtype.kind == "f" else np.iinfo(source.dtype).max
            pixels = tf.constant(np.divide(source[None], white, dtype=np.float32))
            served[row] = digests_of(from_pixels(pixels, size, "support", crop))[0]
    return find_copies(np.concatenate([digests, served]), np.tile(support.labels, 2))[0]


def _record(info: ModelInfo) -> str:
    if (dataset := info.dataset) and not is_named(dataset):  # The record holds no path of this machine.
        dataset = public_name(dataset)
        dataset = f"./{dataset}" if is_named(dataset) else dataset  # a folder called "cub" is not that benchmark
    info = dataclasses.replace(info, dataset=dataset, data_dir=None)
    return json.dumps({"format_version": FORMAT_VERSION, "info": dataclasses.asdict(info)}, indent=2)


def _save(module: tf.Module, signatures: dict[str, object], info: ModelInfo, path: Path) -> None:
    """Writes the SavedModel and its record. An earlier export stays until the new one is whole on the disk."""
    with _reported(path):
        folder = Path(os.path.realpath(path))  # so that a link to an export stays a link
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}.") as scratch:
            fresh, earlier = Path(scratch, "new"), Path(scratch, "old")
            tf.saved_model.save(module, str(fresh), signatures)
            (fresh / INFO_FILE).write_text(_record(info), encoding="utf-8")
            for file in filter(Path.is_file, fresh.rglob("*")):
                sync(file)
            try:
                if folder.exists():
                    folder.rename(earlier)
                fresh.rename(folder)
            finally:
                if earlier.exists() and not folder.exists():
                    earlier.rename(folder)


@contextlib.contextmanager
def _reported(path: Path) -> Iterator[None]:
    """Reports a failure to write under the name that the user gave, and not a scratch file's."""
    try:
        yield
    except (OSError, tf.errors.OpError) as error:
        # TensorFlow's messages read "FILE; CAUSE [Op:NAME]".
        cause = getattr(error, "strerror", None) or str(error).rpartition("; ")[2].partition("[")[0]
        raise UserError(f"--output={path}: the export cannot be written ({' '.join(cause.split())})") from None
