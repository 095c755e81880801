"""The whole of `export`: a SavedModel that needs TensorFlow alone, with its record."""

import dataclasses
import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.overlap import image_digests
from tfadvmeta.learners.base import Learner
from tfadvmeta.serving.adapted import adapt
from tfadvmeta.serving.fixed_module import fixed_module
from tfadvmeta.serving.general_module import general_module
from tfadvmeta.serving.support import Support, SupportSource
from tfadvmeta.store.exports import FORMAT_VERSION, INFO_FILE

_OWN_FILES = {INFO_FILE, "saved_model.pb", "fingerprint.pb", "variables", "assets"}


class Exported(NamedTuple):
    class_names: tuple[str, ...]  # none where the export takes its support set when it is called
    warnings: list[str]


def export_model(learner: Learner, info: ModelInfo, path: Path, support: SupportSource | None = None) -> Exported:
    """The classes are fixed if there is a support set, or if the model has its own."""
    check_destination(path)
    if support is None and not info.class_names:
        _save(*general_module(learner, info), info, path)
        return Exported((), [])
    adapted = adapt(learner, info, support)
    info = adapted.info
    if adapted.support:  # so that evaluate does not test on them
        info = dataclasses.replace(info, train_images=info.train_images + _digests(adapted.support))
    _save(*fixed_module(adapted), info, path)
    return Exported(info.class_names, adapted.warnings)


def check_destination(path: Path) -> None:
    names = {entry.name for entry in path.iterdir()} if path.exists() else set()
    if names and (INFO_FILE not in names or names - _OWN_FILES):
        raise UserError(f"--output={path}: it holds files that are not an earlier export; choose a new folder")


def _digests(support: Support) -> str:
    pixels = np.rint(255 * support.images).astype(np.uint8)
    return image_digests(ImageSet("support", "all", pixels, support.labels, support.class_names, ""))


def _save(module: tf.Module, signatures: dict[str, object], info: ModelInfo, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as scratch:
        fresh = Path(scratch, "new")
        tf.saved_model.save(module, str(fresh), signatures)
        record = {"format_version": FORMAT_VERSION, "info": dataclasses.asdict(info)}
        (fresh / INFO_FILE).write_text(json.dumps(record, indent=2), encoding="utf-8")
        if path.exists():
            path.rename(Path(scratch, "old"))
        fresh.rename(path)
