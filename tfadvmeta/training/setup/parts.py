"""Builds a run's model, objective, tasks and validation from its settings."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.data.batches import ImageBatches
from tfadvmeta.data.episodes import EpisodesInTurn
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.sources import NO_CLASS, absolute_dataset, default_image_size
from tfadvmeta.encoders.encoder import Encoder
from tfadvmeta.encoders.keras_models import describe_network, load_network
from tfadvmeta.encoders.pretrained.network import Pretrained
from tfadvmeta.errors import UserError
from tfadvmeta.learners.base import Learner
from tfadvmeta.learners.build import Backbone, build_encoder, build_learner, learner_on
from tfadvmeta.models.folder import Description, ModelFolder
from tfadvmeta.objectives.averaging import Averaging
from tfadvmeta.objectives.base import Objective
from tfadvmeta.objectives.build import build_objective
from tfadvmeta.objectives.semi_supervised import SemiSupervised
from tfadvmeta.objectives.tasks import TaskObjective
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.setup.budget import validation_size
from tfadvmeta.training.setup.datasets import Datasets, load_datasets, training_tasks, validation_tasks
from tfadvmeta.training.setup.description import describe_run
from tfadvmeta.training.setup.few_shot_start import set_few_shot_head
from tfadvmeta.training.setup.moments import moment_setter
from tfadvmeta.training.setup.teacher import build_teacher
from tfadvmeta.training.setup.warm_start import copy_weights, inherit_architecture, origin_of


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunParts:
    model: Learner  # what is validated and kept
    description: Description  # of that model
    origin: ModelInfo  # of the model that it started from
    train: ImageSet
    has_few_shot_head: bool  # whether the model's linear layer was just set from the class means
    teacher: Encoder | None  # still untrained
    teacher_variables: dict[str, tf.Variable]
    copy_teacher: Callable[[], None] | None  # readies a teacher that is the encoder as it starts, and needs no training
    objective: Objective
    trainable: list[tf.Variable]
    head: list[tf.Variable]  # those of them that are the learner's own, and not the encoder's
    task: Callable[[int], Any]  # a pure function of the task's number
    measure_moments: Callable[[], None] | None  # readies the model to be validated or kept
    validation: EpisodesInTurn | ImageBatches | None
    validation_size: dict[str, int]
    robust_weight: float  # of robust accuracy against clean, in choosing the best checkpoint
    data: dict[str, Any]  # for the run's record
    introduction: list[str]
    warnings: tuple[str, ...]


def resolve(config: TrainConfig, network: Backbone | None) -> tuple[TrainConfig, Backbone | None]:
    """Fills in the defaults that depend on the data, makes paths absolute, and loads a user's or a hub's backbone."""
    config.require("dataset", "run_dir")
    if config.init_from:
        if network is not None:
            raise UserError("--init_from brings its own backbone; leave out one of the two")
        config, network = inherit_architecture(config), origin_of(config).read_description().pretrained
    if network is None and config.backbone_is_file:
        network = load_network(Path(config.backbone).expanduser())
    elif network is None and config.backbone_is_pretrained:
        network = Pretrained.fetch(config.backbone)
    backbone, own_size = config.backbone, network.architecture.image_size if isinstance(network, Pretrained) else None
    if isinstance(network, keras.Model):
        backbone, own_size = describe_network(network)
        if not config.white and (own := ModelFolder(str(config.run_dir))).exists():
            config = config.replace(white=own.read_description().architecture.white)  # always 1 in a version 1 run
    resolved = config.replace(
        dataset=absolute_dataset(str(config.dataset), config.data_dir),
        data_dir=config.data_dir and Path(config.data_dir).expanduser().absolute(),
        image_size=config.image_size or own_size or default_image_size(str(config.dataset)),
        backbone=backbone,
        crop=True if config.crop is None and isinstance(network, Pretrained) else config.crop,
    )
    return resolved, network


def assemble(
    config: TrainConfig, network: Backbone | None, earlier: dict[str, Any] | None, only: np.ndarray | None = None
) -> RunParts:
    """Takes what `resolve` returns, and the record of the run that is continued. It writes nothing.

    `only` is a mask over the training images, for a run that is to leave some of them out.
    """
    datasets = load_datasets(config, earlier)
    if only is not None:
        datasets = datasets._replace(train=datasets.train.only(only))
    train, classes = datasets.train, len(datasets.train.class_names)
    tasks, validation = training_tasks(train, config), validation_tasks(datasets.val, config) if datasets.val else None
    trained = model = build_learner(config, network, classes)
    if config.half_dtype and not model.encoder.network.mixed_precision:
        raise UserError(f"--precision={config.precision} is for the built-in backbones, not for a .keras model")
    origin = _warm_start(trained, config, train) if config.init_from else ModelInfo()
    # A run that resumes, or that starts from a classifier of the same classes, has a trained layer already.
    if few_shot_head := config.few_shot_start and origin.class_names != train.class_names:
        set_few_shot_head(trained, train)
    teacher = build_teacher(config, network)
    method = build_objective(trained, config, classes, teacher)
    if teacher and datasets.unlabelled:
        method = SemiSupervised(method, trained.encoder, teacher, datasets.unlabelled)
    objective: Objective = method
    if config.averaging:
        frozen = trained.encoder.frozen
        model = learner_on(trained.encoder if frozen else build_encoder(config, network), config, classes)
        averaged = trained.own if frozen else trained.variables
        for name, variable in averaged.items():
            model.variables[name].assign(variable)
        objective = Averaging(method, averaged, model.variables, config.averaging)
    # Running moments lag the weights. A few-shot head is fitted under them, but a fixed one can fall to chance.
    fixed_head = config.learner == "linear" and model.updates_moments and not config.few_shot_start
    most = len(validation) if isinstance(validation, ImageBatches) else 1000
    return RunParts(
        model=model,
        description=describe_run(config, datasets, origin, network if isinstance(network, Pretrained) else None),
        origin=origin,
        train=train,
        has_few_shot_head=few_shot_head,
        teacher=teacher,
        teacher_variables={f"teacher/{name}": value for name, value in method.teacher_variables.items()},
        copy_teacher=functools.partial(method.copy_teacher, train) if config.copies_teacher else None,
        objective=objective,
        trainable=method.trainable,
        head=list(trained.own.values()),
        task=lambda number: method.task(
            tasks[number], np.random.default_rng([config.seed, number, 1]), config.training_epsilon(number)
        ),
        measure_moments=_moment_setter(model, config, train) if fixed_head else None,
        validation=validation,
        # An extended run keeps its validation episodes, so that its scores stay comparable.
        validation_size=earlier["validation"] if earlier else validation_size(method.passes, config, most),
        # Choosing an undefended baseline by its robustness would defend it a little.
        robust_weight=0.5 if method.attacks else 0.0,
        data=datasets.fingerprints() | {"note": train.note, "copies_apart": datasets.copies_apart},
        introduction=_introduction(config, method, datasets),
        warnings=datasets.warnings,
    )


def _warm_start(learner: Learner, config: TrainConfig, train: ImageSet) -> ModelInfo:
    """Returns what the origin was trained on. A run that resumes gets its weights from its checkpoint instead."""
    origin = origin_of(config)
    if origin.path != ModelFolder(str(config.run_dir)).path:
        theirs = copy_weights(origin, learner, train.class_names)
        if learner.encoder.stores_moments and not theirs.encoder.stores_moments:
            _moment_setter(learner, config, train)()
    return origin.read_description().training


def _moment_setter(learner: Learner, config: TrainConfig, train: ImageSet) -> Callable[[], None]:
    return moment_setter(learner.encoder, ImageBatches(train, config.batch_size, config.seed), str(config.augmentation))


def _introduction(config: TrainConfig, objective: TaskObjective, datasets: Datasets) -> list[str]:
    train, unlabelled = datasets.train, datasets.unlabelled
    steps, _ = objective.attack_plan(config.epsilon)
    attack = "FGSM" if config.attack == "fgsm" else f"PGD-{steps}"
    scaled = "" if config.epsilon_schedule == ("constant",) else f", scaled by {','.join(config.epsilon_schedule)}"
    against = f"against {attack} at epsilon {config.epsilon:.4g}{scaled}" if objective.attacks else "with no attack"
    tasks = (
        f"{config.ways}-way {config.shots}-shot" if config.batches == "episodes" else f"batches of {config.batch_size}"
    )
    part = f" (a part: {train.note})" if train.note else ""
    classes = "" if train.class_names == (NO_CLASS,) else f"{len(train.class_names)} classes, "
    return [
        f"{config.method}: {config.learner} on {config.backbone}, {tasks}, {against}",
        f"{train.name}: {classes}{train.usable.sum():,} images of {config.image_size} px{part}",
        *([f"{unlabelled.name}: {unlabelled.usable.sum():,} images without labels"] if unlabelled else []),
    ]
