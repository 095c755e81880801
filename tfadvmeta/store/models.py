"""Loads whatever `--model` names."""

import dataclasses
import hashlib
from pathlib import Path

from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.errors import UserError
from tfadvmeta.learners.base import Learner
from tfadvmeta.learners.build import build_learner
from tfadvmeta.learners.config import BACKBONES, ModelConfig
from tfadvmeta.store.checkpoints import load_checkpoint
from tfadvmeta.store.foreign import load_saved_model
from tfadvmeta.store.run_folder import RunFolder


def load_model(path: str | Path) -> tuple[Classifier, ModelInfo]:
    """A run folder or a SavedModel."""
    folder = Path(path).expanduser()
    return load_saved_model(folder) if (folder / "saved_model.pb").is_file() else load_run(folder)


def load_run(path: str | Path) -> tuple[Learner, ModelInfo]:
    """Its best checkpoint, or its latest if it was never validated."""
    run = RunFolder(path)
    if not run.record_file.is_file():
        raise UserError(f"--model={path}: " + ("not a run folder" if run.path.exists() else "no such folder"))
    checkpoint = run.best if run.best.exists() else run.latest
    if not checkpoint.exists():
        raise UserError(f"--model={path}: the run has no checkpoint yet")
    record = run.read()
    config, data = record["config"], record["data"]
    settings = {field.name: config[field.name] for field in dataclasses.fields(ModelConfig) if field.name in config}
    if settings["backbone"] not in BACKBONES:
        settings["backbone"] = run.backbone
    learner = build_learner(ModelConfig(**settings))
    step = load_checkpoint(checkpoint, learner.variables)["step"]
    remembered = {name: config[name] for name in ("method", "dataset", "data_dir", "epsilon")}
    learner.info = ModelInfo(
        name=run.path.resolve().name, train_classes=tuple(data["class_keys"]), step=step, **remembered
    )
    return learner, describe_learner(learner)


def describe_learner(learner: Learner, info: ModelInfo | None = None) -> ModelInfo:
    """`info`, or else what the learner remembers, with what its weights and architecture say."""
    digest = hashlib.sha256(b"".join(variable.numpy().tobytes() for variable in learner.variables.values()))
    return dataclasses.replace(
        info or learner.info,
        image_size=learner.encoder.image_size,
        fingerprint=digest.hexdigest()[:16],
        transductive=learner.transductive,
    )
