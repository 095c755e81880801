"""From a run's settings to its model, objective, tasks and validation."""

import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfadvmeta.backbones.custom import describe_network, load_network
from tfadvmeta.data.episodes import EpisodeSampler, EpisodeShape
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.sources import MissingSplit, class_keys, default_image_size, is_named, load_split
from tfadvmeta.errors import UserError
from tfadvmeta.learners.base import Learner
from tfadvmeta.learners.build import build_learner
from tfadvmeta.learners.config import BACKBONES
from tfadvmeta.objectives.base import Objective
from tfadvmeta.objectives.episodic import EpisodicObjective
from tfadvmeta.store.run_folder import RunFolder
from tfadvmeta.training.budget import validation_size
from tfadvmeta.training.config import TrainConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class Assembly:
    model: Learner  # what is validated and kept
    objective: Objective
    trainable: list[tf.Variable]
    task: Callable[[int], Any]  # a pure function of the task's number
    validation: EpisodeSampler | None
    validation_size: dict[str, int]
    robust_weight: float  # of robust accuracy against clean, in choosing the best checkpoint
    data: dict[str, Any]  # for the run's record
    introduction: list[str]


def resolve(config: TrainConfig, network: keras.Model | None) -> tuple[TrainConfig, keras.Model | None]:
    """With the defaults that depend on the data, paths that hold in any working directory, and a user's backbone."""
    config.require("dataset", "run_dir")
    if network is None and config.backbone not in BACKBONES:
        network = load_network(Path(config.backbone).expanduser())
    dataset = str(config.dataset)
    backbone, own_size = describe_network(network) if network is not None else (config.backbone, None)
    resolved = dataclasses.replace(
        config,
        dataset=dataset if is_named(dataset) else str(Path(dataset).expanduser().absolute()),
        data_dir=config.data_dir and str(Path(config.data_dir).expanduser().absolute()),
        image_size=config.image_size or own_size or default_image_size(dataset),
        backbone=backbone,
    )
    return resolved, network


def assemble(config: TrainConfig, network: keras.Model | None, earlier: dict[str, Any] | None) -> Assembly:
    """Takes what `resolve` returns, and the record of the run that is continued. Writes nothing to the run folder."""
    learner = build_learner(config, network)
    objective = EpisodicObjective(learner, config)
    shape = EpisodeShape(config.ways, config.shots, config.queries)
    train, val = _load(config, "train"), _validation_set(config)
    episodes = EpisodeSampler(train, shape, config.seed)
    data = {"train": train.fingerprint, "val": val and val.fingerprint, "note": train.note}
    if earlier and any(earlier["data"][split] != data[split] for split in ("train", "val")):
        difference = f"the images of --dataset={config.dataset} are not the ones it was trained on"
        raise RunFolder(str(config.run_dir)).conflict(difference)
    return Assembly(
        model=learner,
        objective=objective,
        trainable=learner.trainable_variables,
        task=lambda number: objective.task(episodes[number], np.random.default_rng([config.seed, number, 1])),
        # The seed is fixed so that runs of any seed validate on the same episodes.
        validation=EpisodeSampler(val, shape, 0) if val else None,
        # An extended run keeps its validation episodes, so that its scores stay comparable.
        validation_size=earlier["validation"] if earlier else validation_size(objective, config),
        # Choosing an undefended baseline by its robustness would defend it a little.
        robust_weight=0.5 if objective.attacks else 0.0,
        data=data | {"class_names": train.class_names, "class_keys": class_keys(train)},
        introduction=_introduction(objective, train),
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


def _introduction(objective: EpisodicObjective, train: ImageSet) -> list[str]:
    config = objective.config
    steps, _ = objective.attack_plan(config.epsilon)
    attack = "FGSM" if config.attack == "fgsm" else f"PGD-{steps}"
    against = f"against {attack} at epsilon {config.epsilon:.4g}" if objective.attacks else "with no attack"
    part = f" (a part: {train.note})" if train.note else ""
    return [
        f"{config.method}: {config.learner} on {config.backbone}, {config.ways}-way {config.shots}-shot, {against}",
        f"{train.name}: {len(train.class_names)} classes, {len(train.labels):,} images of {config.image_size} px{part}",
    ]
