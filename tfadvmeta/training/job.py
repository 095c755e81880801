"""Assembles a run from its settings, checking everything before the run folder is touched."""

import dataclasses
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
from tqdm import tqdm

from tfadvmeta.backbones.custom import describe_network, load_network, save_network
from tfadvmeta.data.episodes import EpisodeSampler, EpisodeShape
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.sources import MissingSplit, class_keys, default_image_size, is_named, load_split
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.validation import Validator
from tfadvmeta.learners.build import build_learner
from tfadvmeta.learners.config import BACKBONES
from tfadvmeta.objectives.episodic import EpisodicObjective
from tfadvmeta.store.run_folder import RunFolder
from tfadvmeta.training.budget import validation_size
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.loop import Loop, Progress
from tfadvmeta.training.step import Stepper


def run_training(config: TrainConfig, network: keras.Model | None = None) -> Progress:
    """`network`, where given, is the backbone, and is copied into the run folder."""
    config.require("dataset", "run_dir")
    if network is None and config.backbone not in BACKBONES:
        network = load_network(Path(config.backbone).expanduser())
    config = _resolved(config, network)
    say: Callable[[str], None] = (lambda _: None) if config.quiet else tqdm.write
    run, settings = RunFolder(str(config.run_dir)), dataclasses.asdict(config)
    earlier = run.earlier_record(settings)

    learner = build_learner(config, network)
    objective = EpisodicObjective(learner, config)
    shape = EpisodeShape(config.ways, config.shots, config.queries)
    train, val = _load(config, "train"), _validation_set(config)
    episodes = EpisodeSampler(train, shape, config.seed)
    data = {"train": train.fingerprint, "val": val and val.fingerprint, "note": train.note}
    if earlier and any(earlier["data"][split] != data[split] for split in ("train", "val")):
        raise run.conflict(f"the images of --dataset={config.dataset} are not the ones it was trained on")
    data |= {"class_names": train.class_names, "class_keys": class_keys(train)}  # type: ignore[dict-item]
    # An extended run keeps its validation episodes, so that its scores stay comparable.
    size = earlier["validation"] if earlier else validation_size(objective, config)
    # The seed is fixed so that runs of any seed validate on the same episodes.
    validator = val and Validator(learner, EpisodeSampler(val, shape, 0), config.epsilon)

    def task(number: int) -> Any:
        return objective.task(episodes[number], np.random.default_rng([config.seed, number, 1]))

    stepper = Stepper(objective, learner.trainable_variables, config)
    validate = functools.partial(validator.run, **size) if validator else None
    # Choosing an undefended baseline by its robustness would defend it a little.
    robust_weight = 0.5 if objective.attacks else 0.0
    loop = Loop(config, run, learner.variables, stepper, task, validate, robust_weight, say)
    with run.locked():
        loop.restore()
        if loop.progress.step == config.steps:
            say(f"{run.path} has finished its {config.steps} steps. A larger --steps extends it.")
            return loop.progress
        if network is not None:
            save_network(network, run.backbone)
        run.write({"config": settings, "data": data, "validation": size})
        _introduce(objective, train, say)
        if earlier and config.steps > earlier["config"]["steps"]:
            say(f"Extending from {earlier['config']['steps']} to {config.steps} steps, on the stretched schedule.")
        if loop.progress.step:
            say(f"Resuming at step {loop.progress.step}.")
        loop.finish()
    kept = f"the best is from step {loop.progress.best_step}" if validate else "it was not validated"
    say(f"Trained {config.steps} steps; {kept}. Next: python -m tfadvmeta.evaluate --model={run.path}")
    return loop.progress


def _resolved(config: TrainConfig, network: keras.Model | None) -> TrainConfig:
    """With the defaults that depend on the data, and with paths that hold in any working directory."""
    dataset = str(config.dataset)
    backbone, own_size = describe_network(network) if network is not None else (config.backbone, None)
    return dataclasses.replace(
        config,
        dataset=dataset if is_named(dataset) else str(Path(dataset).expanduser().absolute()),
        data_dir=config.data_dir and str(Path(config.data_dir).expanduser().absolute()),
        image_size=config.image_size or own_size or default_image_size(dataset),
        backbone=backbone,
    )


def _load(config: TrainConfig, split: str) -> ImageSet:
    assert config.dataset and config.image_size
    return load_split(config.dataset, split, data_dir=config.data_dir, image_size=config.image_size)


def _validation_set(config: TrainConfig) -> ImageSet | None:
    if not config.validation_interval:
        return None
    try:
        return _load(config, "val")
    except MissingSplit as error:
        if config.validate_every:
            raise UserError(f"--validate_every={config.validate_every}: {error}") from None
        print(f"warning: training without validation: {error}", file=sys.stderr)
        return None


def _introduce(objective: EpisodicObjective, train: ImageSet, say: Callable[[str], None]) -> None:
    config = objective.config
    steps, _ = objective.attack_plan(config.epsilon)
    attack = "FGSM" if config.attack == "fgsm" else f"PGD-{steps}"
    against = f"against {attack} at epsilon {config.epsilon:.4g}" if objective.attacks else "with no attack"
    say(f"{config.method}: {config.learner} on {config.backbone}, {config.ways}-way {config.shots}-shot, {against}")
    part = f" (a part: {train.note})" if train.note else ""
    say(f"{train.name}: {len(train.class_names)} classes, {len(train.labels):,} images of {config.image_size} px{part}")
