"""Loads whatever `--model` names."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

from tfadvmeta.classifier import Classifier, ModelInfo
from tfadvmeta.data.sources import is_named
from tfadvmeta.errors import UserError
from tfadvmeta.learners.base import Learner
from tfadvmeta.learners.build import build_learner
from tfadvmeta.learners.config import BACKBONES, GRADIENT_LEARNERS, HEADS, ModelConfig
from tfadvmeta.store.checkpoints import load_checkpoint
from tfadvmeta.store.foreign import load_saved_model
from tfadvmeta.store.places import model_folder
from tfadvmeta.store.run_folder import RunFolder


def load_model(path: str | Path, head: str | None = None) -> tuple[Classifier, ModelInfo]:
    """A run folder, a SavedModel, or the shipped model's name."""
    folder = model_folder(path)
    if not (folder / "saved_model.pb").is_file():
        return load_run(folder, head)
    if head:
        raise UserError(f"--head={head}: {path} is a SavedModel, whose head is fixed; give its run folder")
    return load_saved_model(folder)


def open_run(path: str | Path, flag: str = "model") -> RunFolder:
    """A run that has a checkpoint. `flag` is for errors."""
    run = RunFolder(model_folder(path, flag))
    if not run.record_file.is_file():
        raise UserError(f"--{flag}={path}: not a run folder")
    if not (run.best.exists() or run.latest.exists()):
        raise UserError(f"--{flag}={path}: the run has no checkpoint yet")
    return run


def architecture(run: RunFolder) -> ModelConfig:
    config = run.read()["config"]
    settings = {field.name: config[field.name] for field in dataclasses.fields(ModelConfig) if field.name in config}
    if settings["backbone"] not in BACKBONES:
        settings["backbone"] = run.backbone
    return ModelConfig(**{"white": 1} | settings)


def load_run(path: str | Path, head: str | None = None) -> tuple[Learner, ModelInfo]:
    """Its best checkpoint, or its latest if it was never validated. `head` replaces its own on the same encoder."""
    if head and head not in HEADS:
        raise UserError(f"--head={head}: choose from {', '.join(HEADS)}")
    run = open_run(path)
    record, trained = run.read(), architecture(run)
    config, data = record["config"], record["data"]
    own_head = head in (None, trained.learner)
    built = trained if own_head else dataclasses.replace(trained, learner=head, pools=trained.pool_count)
    class_names = tuple(data["class_names"]) if built.learner == "linear" else ()
    learner = build_learner(built, classes=len(class_names))
    learner.stores_moments = trained.learner not in GRADIENT_LEARNERS
    variables = learner.variables if own_head else learner.encoder_variables
    saved = load_checkpoint(run.best if run.best.exists() else run.latest, variables)
    learner.info = ModelInfo(
        name=run.path.resolve().name,
        train_classes=tuple(data["class_keys"]),
        benchmark_classes=benchmark_classes(record),
        classes_without_images=tuple(data.get("classes_without_images", ())),
        train_images=data.get("image_digests", ""),
        train_fingerprints=data.get("image_fingerprints", ""),
        val_images=data.get("val_digests", ""),
        val_fingerprints=data.get("val_fingerprints", ""),
        head=built.learner,
        class_names=class_names,
        calibration=saved.get("calibration") if own_head else None,
        step=saved["step"],
        **{name: config[name] for name in ("method", "dataset", "data_dir", "epsilon")},
    )
    return learner, describe_learner(learner)


def benchmark_classes(record: dict[str, Any]) -> tuple[str, ...]:
    """Returns the keys of the classes of named benchmarks that a run, or one that it started from, was trained on."""
    config, data = record["config"], record["data"]
    # An older record does not say where each class came from, so any may be a benchmark's unless none can be.
    only_own = not (is_named(config["dataset"]) or config.get("init_from"))
    return tuple(data.get("benchmark_classes", () if only_own else data["class_keys"]))


def describe_learner(learner: Learner, info: ModelInfo | None = None) -> ModelInfo:
    """`info`, or else what the learner remembers, with what its weights and architecture say."""
    digest = hashlib.sha256(b"".join(variable.numpy().tobytes() for variable in learner.variables.values()))
    return dataclasses.replace(
        info or learner.info,
        image_size=learner.encoder.image_size,
        fingerprint=digest.hexdigest()[:16],
        transductive=learner.transductive,
    )
