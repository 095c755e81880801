"""Loads whatever `--model` names."""

import contextlib
import dataclasses
import hashlib
from pathlib import Path

from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.common.files import read_json
from tfadvmeta.encoders.encoder import Encoder
from tfadvmeta.encoders.keras_models import load_network
from tfadvmeta.encoders.pretrained.hub import NotBuiltHere, names_pretrained
from tfadvmeta.encoders.pretrained.network import Pretrained
from tfadvmeta.errors import UserError
from tfadvmeta.learners.base import Learner
from tfadvmeta.learners.build import build_learner, head_on
from tfadvmeta.models.checkpoints import FORMAT_VERSION
from tfadvmeta.models.folder import ModelFolder
from tfadvmeta.models.foreign_config import PIXEL_FLAGS, ForeignConfig
from tfadvmeta.models.hub_models import is_classifier, load_hub_model
from tfadvmeta.models.names import model_folder
from tfadvmeta.models.networks import as_model, of_keras, of_onnx
from tfadvmeta.models.portable_exports import load_portable_export
from tfadvmeta.models.runtimes import ModelFile, OnnxFile, open_file
from tfadvmeta.models.saved_models import INFO_FILE, load_saved_model


def load_model(
    path: str | Path,
    head: str | None = None,
    image_size: int | None = None,
    crop: bool | None = None,
    flags: ForeignConfig | None = None,
    few_shot: bool = False,
) -> tuple[Classifier, ModelInfo]:
    """`path` is a model or run folder, a shipped model, an export, an ONNX or Keras file, or a hub's model.

    Somebody else's network is an encoder if `head`, `few_shot` or a job's `flags` ask for one. Without flags, so is
    every model of a hub.
    """
    on_hub = names_pretrained(path)
    few_shot = few_shot or bool(head) or (flags.asks_for_few_shot() if flags else on_hub)
    flags = flags or ForeignConfig()
    if on_hub:
        flags.refuse(path, PIXEL_FLAGS)
        if not (classifier := not few_shot and is_classifier(str(path))):
            flags.refuse(f"{path} under a few-shot head")
            with contextlib.suppress(NotBuiltHere):
                return load_learner(path, head, image_size, crop)
        network, few_shot = load_hub_model(str(path), classifier), not classifier
    elif (place := model_folder(path)).suffix == ".keras" and place.is_file():
        network = of_keras(load_network(place), place.name)
    elif isinstance(file := open_file(place), OnnxFile) and INFO_FILE not in file.metadata:
        network = of_onnx(file)
    else:
        flags.refuse(path)
        return _load_finished(path, file or place, head, image_size, crop)
    if crop is not None:
        network = network._replace(info=dataclasses.replace(network.info, crop=crop))
    return as_model(network, flags, head, image_size, few_shot)


def _load_finished(
    path: str | Path, found: ModelFile | Path, head: str | None, image_size: int | None, crop: bool | None
) -> tuple[Classifier, ModelInfo]:
    """Loads a model that takes images in [0, 1] as they are: one of our own, an export, or a SavedModel."""
    if isinstance(found, Path) and found.is_file():
        raise UserError(f"--model={path}: a model's file ends in .onnx, .tflite or .keras; a pickle is never read")
    if isinstance(found, Path) and not (found / "saved_model.pb").is_file():
        return load_learner(found, head, image_size, crop)
    if head:
        kind = "a SavedModel" if isinstance(found, Path) else "an export"
        raise UserError(f"--head={head}: {path} is {kind}, whose head is fixed; give its run folder")
    model, info = load_saved_model(found) if isinstance(found, Path) else load_portable_export(found)
    if isinstance(found, ModelFile) and image_size not in (None, info.image_size):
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
        return _load_pretrained(Pretrained.fetch(str(path)), head, image_size, crop is not False)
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
        learner = head_on(learner.encoder, head, architecture)
        info = dataclasses.replace(info, class_names=(), calibration=None)
    learner.info, learner.head_may_change = info, not head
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
    pretrained: Pretrained, head: str | None, image_size: int | None, crop: bool
) -> tuple[Learner, ModelInfo]:
    size = image_size or pretrained.architecture.image_size
    learner = head_on(Encoder(pretrained.build(size), size, frozen=True), head or "cosine")
    learner.head_may_change, head = not head, head or "cosine"
    learner.info = ModelInfo(name=Path(pretrained.name).name, pretrained=pretrained.name, head=head, crop=crop)
    return learner, describe_learner(learner)


def describe_learner(learner: Learner, info: ModelInfo | None = None) -> ModelInfo:
    """Returns `info`, or else what the learner remembers, completed by what its weights and architecture say."""
    digest = hashlib.sha256()
    for variable in learner.variables.values():
        digest.update(variable.numpy().tobytes())
    return dataclasses.replace(
        info or learner.info,
        image_size=learner.encoder.image_size,
        fingerprint=learner.info.fingerprint if learner.encoder.network.foreign else digest.hexdigest()[:16],
        transductive=learner.transductive,
    )
