"""Loads whatever `--model` names."""

import dataclasses
import hashlib
from pathlib import Path

from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.common.files import read_json
from tfadvmeta.encoders.encoder import Encoder
from tfadvmeta.encoders.pretrained.hub import names_pretrained
from tfadvmeta.encoders.pretrained.network import Pretrained
from tfadvmeta.errors import UserError
from tfadvmeta.learners.base import Learner
from tfadvmeta.learners.build import build_learner, head_on
from tfadvmeta.models.checkpoints import FORMAT_VERSION
from tfadvmeta.models.folder import ModelFolder
from tfadvmeta.models.names import model_folder
from tfadvmeta.models.portable_exports import load_portable_export
from tfadvmeta.models.runtimes import open_file
from tfadvmeta.models.saved_models import load_saved_model


def load_model(
    path: str | Path, head: str | None = None, image_size: int | None = None, crop: bool | None = None
) -> tuple[Classifier, ModelInfo]:
    """`path` is a model's folder, which a run folder is too, a SavedModel, a shipped model or a pretrained encoder."""
    if names_pretrained(path):
        return load_learner(path, head, image_size, crop)
    place = model_folder(path)
    file = open_file(place) if place.is_file() else None
    if not (file or (place / "saved_model.pb").is_file()):
        return load_learner(place, head, image_size, crop)
    if head:
        kind = "an export" if file else "a SavedModel"
        raise UserError(f"--head={head}: {path} is {kind}, whose head is fixed; give its run folder")
    model, info = load_portable_export(file) if file else load_saved_model(place)
    if file and image_size not in (None, info.image_size):
        raise UserError(f"--image_size={image_size}: {path} takes images of {info.image_size} px alone")
    return model, reframed(info, crop=crop)


def open_model(path: str | Path, flag: str = "model") -> ModelFolder:
    """Returns the folder of one of our own models. Errors name `flag`."""
    if names_pretrained(path):
        raise UserError(f"--{flag}={path} is a pretrained encoder and not a trained model; give it as --backbone")
    folder = ModelFolder(model_folder(path, flag))
    if not folder.exists():
        begun = (folder.path / "run.json").exists()
        raise UserError(f"--{flag}={path}: {'the run has no model yet' if begun else 'not a run folder or a model'}")
    return folder


def load_learner(
    path: str | Path, head: str | None = None, image_size: int | None = None, crop: bool | None = None
) -> tuple[Learner, ModelInfo]:
    """Loads one of our own models, or a pretrained encoder. `head` replaces the model's own on the same encoder.

    A pretrained encoder sees images of `image_size`, and a trained model resizes them to its own size.
    """
    if names_pretrained(path):
        return _load_pretrained(Pretrained.fetch(str(path)), head or "cosine", image_size, crop is not False)
    folder = open_model(path)
    architecture, info, _, pretrained = folder.read_description()
    own_size = architecture.image_size
    info = reframed(dataclasses.replace(info, image_size=own_size, crop=bool(architecture.crop)), image_size, crop)
    architecture = architecture.replace(image_size=info.image_size, encoder_size=architecture.encoder_size or own_size)
    learner = build_learner(architecture, pretrained, len(info.class_names))
    record = folder.load_weights(learner)
    info = dataclasses.replace(info, name=folder.path.resolve().name, head=head or architecture.learner)
    info = dataclasses.replace(info, step=record["step"], calibration=record.get("calibration"))
    if (run_record := folder.path / "run.json").exists():  # only a run knows where its data lies
        settings = read_json(run_record, FORMAT_VERSION).get("config", {})
        info = dataclasses.replace(info, dataset=settings.get("dataset"), data_dir=settings.get("data_dir"))
    if head and head != architecture.learner:
        learner = head_on(learner.encoder, head, architecture.transductive, architecture.neighbours)
        info = dataclasses.replace(info, class_names=(), calibration=None)
    learner.info = info
    return learner, describe_learner(learner)


def reframed(info: ModelInfo, image_size: int | None = None, crop: bool | None = None) -> ModelInfo:
    """Applies the flags that change how images are read, and remembers how the training images were."""
    changed = dataclasses.replace(
        info, image_size=image_size or info.image_size, crop=info.crop if crop is None else crop
    )
    if changed == info or not info.image_size:
        return changed
    return dataclasses.replace(changed, digest_frame=info.digest_frame or (info.image_size, info.crop))


def _load_pretrained(
    pretrained: Pretrained, head: str, image_size: int | None, crop: bool
) -> tuple[Learner, ModelInfo]:
    size = image_size or pretrained.architecture.image_size
    learner = head_on(Encoder(pretrained.build(size), size, frozen=True), head)
    learner.info = ModelInfo(name=Path(pretrained.name).name, pretrained=pretrained.name, head=head, crop=crop)
    return learner, describe_learner(learner)


def describe_learner(learner: Learner, info: ModelInfo | None = None) -> ModelInfo:
    """Returns `info`, or else what the learner remembers, completed by what its weights and architecture say."""
    digest = hashlib.sha256(b"".join(variable.numpy().tobytes() for variable in learner.variables.values()))
    return dataclasses.replace(
        info or learner.info,
        image_size=learner.encoder.image_size,
        fingerprint=digest.hexdigest()[:16],
        transductive=learner.transductive,
    )
