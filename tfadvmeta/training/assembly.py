"""From a run's settings to its model, objective, tasks and validation."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfadvmeta.backbones.custom import describe_network, load_network
from tfadvmeta.data.episodes import EpisodeSampler, ImageChunks
from tfadvmeta.data.fingerprints import image_digests, image_fingerprints
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.sources import (
    absolute_dataset,
    class_keys,
    default_image_size,
    is_named,
)
from tfadvmeta.errors import UserError
from tfadvmeta.learners.base import Learner
from tfadvmeta.learners.build import build_learner
from tfadvmeta.learners.config import BACKBONES
from tfadvmeta.objectives.averaging import Averaging
from tfadvmeta.objectives.base import Objective
from tfadvmeta.objectives.build import build_objective
from tfadvmeta.objectives.tasks import TaskObjective
from tfadvmeta.store.run_folder import RunFolder
from tfadvmeta.training.budget import validation_size
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.datasets import Datasets, load_datasets, training_tasks, validation_tasks
from tfadvmeta.training.moments import moment_setter
from tfadvmeta.training.teacher import teacher_config
from tfadvmeta.training.warm_start import inherit_architecture, warm_start


@dataclasses.dataclass(frozen=True, kw_only=True)
class Assembly:
    model: Learner  # what is validated and kept
    teacher: Learner | None  # still untrained
    objective: Objective
    trainable: list[tf.Variable]
    task: Callable[[int], Any]  # a pure function of the task's number
    settle: Callable[[], None] | None  # readies the model to be validated or kept
    validation: EpisodeSampler | ImageChunks | None
    validation_size: dict[str, int]
    robust_weight: float  # of robust accuracy against clean, in choosing the best checkpoint
    data: dict[str, Any]  # for the run's record
    introduction: list[str]
    warnings: tuple[str, ...]


def resolve(config: TrainConfig, network: keras.Model | None) -> tuple[TrainConfig, keras.Model | None]:
    """With the defaults that depend on the data, paths that hold in any working directory, and a user's backbone."""
    config.require("dataset", "run_dir")
    if config.init_from:
        if network is not None:
            raise UserError("--init_from brings its own backbone; leave out one of the two")
        config = inherit_architecture(config)
    if network is None and config.backbone not in BACKBONES:
        network = load_network(Path(config.backbone).expanduser())
    dataset = str(config.dataset)
    backbone, own_size = describe_network(network) if network is not None else (config.backbone, None)
    run, white = RunFolder(str(config.run_dir)), config.white
    if network is not None and not white and run.record_file.exists():
        white = run.read()["config"].get("white", 1)  # a run from before this setting gave every backbone [0, 1]
    resolved = dataclasses.replace(
        config,
        dataset=absolute_dataset(dataset, config.data_dir),
        data_dir=config.data_dir and str(Path(config.data_dir).expanduser().absolute()),
        image_size=config.image_size or own_size or default_image_size(dataset),
        backbone=backbone,
        white=white,
    )
    return resolved, network


def assemble(config: TrainConfig, network: keras.Model | None, earlier: dict[str, Any] | None) -> Assembly:
    """Takes what `resolve` returns, and the record of the run that is continued. Writes nothing to the run folder."""
    datasets = load_datasets(config, earlier)
    train, classes = datasets.train, len(datasets.train.class_names)
    tasks, validation = training_tasks(train, config), validation_tasks(datasets.val, config) if datasets.val else None

    trained = model = build_learner(config, network, classes)
    origin = warm_start(trained, config, train) if config.init_from else {}
    teaching = teacher_config(config)
    teacher = build_learner(teaching, network) if teaching else None
    method = build_objective(trained, config, classes, teacher)
    objective: Objective = method
    if config.averaging:
        model = build_learner(config, network, classes)
        for name, variable in model.variables.items():
            variable.assign(trained.variables[name])
        objective = Averaging(method, trained.variables, model.variables, config.averaging)
    # Running moments lag the weights. A few-shot head is fitted under them, but a fixed one can fall to chance.
    fixed_head = config.learner == "linear" and not config.linear_only
    most = len(validation) if isinstance(validation, ImageChunks) else 1000
    return Assembly(
        model=model,
        teacher=teacher,
        objective=objective,
        trainable=method.trainable,
        task=lambda number: method.task(
            tasks[number], np.random.default_rng([config.seed, number, 1]), config.training_epsilon(number)
        ),
        settle=moment_setter(model.encoder, train, config) if fixed_head else None,
        validation=validation,
        # An extended run keeps its validation episodes, so that its scores stay comparable.
        validation_size=earlier["validation"] if earlier else validation_size(method.passes, config, most),
        # Choosing an undefended baseline by its robustness would defend it a little.
        robust_weight=0.5 if method.attacks else 0.0,
        data=datasets.fingerprints() | {"note": train.note} | _what_it_saw(config, datasets, origin),
        introduction=_introduction(config, method, train),
        warnings=datasets.warnings,
    )


def _what_it_saw(config: TrainConfig, datasets: Datasets, origin: dict[str, Any]) -> dict[str, Any]:
    """With what the model that it started from saw, so that `evaluate` keeps both out of a test."""
    train, val = datasets.train, datasets.val
    keys, inherited = class_keys(train), origin.get("class_keys", ())
    without_images = origin.get("classes_without_images", ()) if "image_digests" in origin else inherited
    of_benchmarks = (*(keys if is_named(str(config.dataset)) else ()), *origin.get("benchmark_classes", inherited))
    record = {
        "copies_apart": datasets.copies_apart,
        "class_names": train.class_names,
        "class_keys": tuple(dict.fromkeys((*keys, *inherited))),
        "benchmark_classes": tuple(dict.fromkeys(of_benchmarks)),
        "classes_without_images": tuple(without_images),
    }
    for prefix, image_set in (("image", train), ("val", val)):
        for kind, describe in (("digests", image_digests), ("fingerprints", image_fingerprints)):
            earlier, own = origin.get(f"{prefix}_{kind}", ""), describe(image_set) if image_set else ""
            record[f"{prefix}_{kind}"] = earlier if own in earlier else earlier + own
    return record


def _introduction(config: TrainConfig, objective: TaskObjective, train: ImageSet) -> list[str]:
    steps, _ = objective.attack_plan(config.epsilon)
    attack = "FGSM" if config.attack == "fgsm" else f"PGD-{steps}"
    scaled = "" if config.epsilon_schedule == ("constant",) else f", scaled by {','.join(config.epsilon_schedule)}"
    against = f"against {attack} at epsilon {config.epsilon:.4g}{scaled}" if objective.attacks else "with no attack"
    tasks = (
        f"{config.ways}-way {config.shots}-shot" if config.batches == "episodes" else f"batches of {config.batch_size}"
    )
    part = f" (a part: {train.note})" if train.note else ""
    return [
        f"{config.method}: {config.learner} on {config.backbone}, {tasks}, {against}",
        f"{train.name}: {len(train.class_names)} classes, {len(train.labels):,} images of {config.image_size} px{part}",
    ]
