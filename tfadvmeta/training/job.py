"""Runs a training job, checking everything before the run folder is touched."""

import contextlib
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from tqdm import tqdm

from tfadvmeta.cluster.sharding import Sharding, copier, require_alike
from tfadvmeta.cluster.workers import Cluster, join
from tfadvmeta.encoders.keras_models import save_network
from tfadvmeta.errors import UserError
from tfadvmeta.learners.build import Backbone
from tfadvmeta.models.calibration import Calibrator
from tfadvmeta.models.checkpoints import Checkpoint
from tfadvmeta.models.version1 import renamed
from tfadvmeta.training.checkpoints import CheckpointSaver
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.loop import Loop, ModelSelection, Progress
from tfadvmeta.training.run_folder import RunFolder, binding_settings
from tfadvmeta.training.setup.parts import RunParts, assemble, resolve
from tfadvmeta.training.setup.teacher import teacher_config
from tfadvmeta.training.step import Replica, Stepper
from tfadvmeta.training.validation import Validator, validate_together


def run_training(config: TrainConfig, network: Backbone | None = None) -> Progress:
    """Trains or resumes a run. `network`, where given, is the backbone, and is copied into the run folder."""
    with join() as cluster:
        config, network = resolve(config, network)
        with _opened(config, network, cluster) as run:
            if run.loop.finished:
                run.loop.say(f"{config.run_dir} has finished its {config.steps} steps. A larger --steps extends it.")
                return run.loop.progress
            if cluster.on_chief(run.needs_teacher):
                _ready_teacher(run, config, network, cluster)
                run.loop.copy_to_devices()
            run.train()
    progress = run.loop.progress
    kept = f"the best is from step {progress.best_step}" if run.loop.selection else "it was not validated"
    run.loop.say(f"Trained {config.steps} steps; {kept}. Next: tfadvmeta evaluate --model={config.run_dir}")
    return progress


class _OpenRun(NamedTuple):
    parts: RunParts
    loop: Loop
    introduction: list[str]

    def needs_teacher(self) -> bool:
        return any(name.startswith("teacher/") for name in self.loop.saver.unrestored)

    def train(self) -> None:
        if not self.loop.finished:
            self.loop.say("\n".join(self.introduction))
            self.loop.finish()


def _ready_teacher(run: _OpenRun, config: TrainConfig, network: Backbone | None, cluster: Cluster) -> None:
    if run.parts.copy_teacher:
        if run.loop.progress.step:
            raise UserError(f"{run.loop.saver.run.frozen}, which held the teacher, is lost; use a new --run_dir")
        run.parts.copy_teacher()
    elif run.parts.teacher and (teaching := teacher_config(config)):
        run.loop.say("First the teacher:")
        with _opened(teaching, network, cluster) as teacher:
            teacher.train()
        Checkpoint.of(teacher.parts.model.variables, {}).assign_to(run.parts.teacher.variables, teaching.run_dir)


@contextlib.contextmanager
def _opened(config: TrainConfig, network: Backbone | None, cluster: Cluster) -> Iterator[_OpenRun]:
    """Checks everything, and only then locks the run folder, restores its state and records its settings."""
    run, settings = RunFolder(str(config.run_dir)), dict(config)
    shared = binding_settings(settings) | {"steps": config.steps, "precision": config.precision}
    require_alike(cluster, {f"--{name}": value for name, value in shared.items()})
    earlier = cluster.on_chief(lambda: run.earlier_record(settings))
    sharding = Sharding(config.tasks_per_step, cluster.gather(len(cluster.devices)))
    share = sharding.share(cluster.index)
    copies = cluster.on_each_device(lambda: assemble(config, network, earlier), most=len(share) or 1)
    parts = copies[0]
    for warning in parts.warnings if cluster.is_chief else ():
        tqdm.write(f"warning: {warning}", sys.stderr)
    require_alike(cluster, {f"the {split} images": parts.data[split] for split in ("train", "val")})
    loop = _build_loop(config, run, copies, share, cluster)
    with _writing_to(run) if cluster.is_chief else contextlib.nullcontext():
        if cluster.is_chief and run.earlier_record(settings) != earlier:
            raise UserError(f"--run_dir={run.path}: another process trained there while this one was starting")
        loop.restore()
        if cluster.is_chief and not loop.finished:
            if isinstance(network, keras.Model) and not (earlier and run.model.backbone.exists()):
                save_network(network, run.model.backbone)
            run.write({"config": settings, "data": parts.data, "validation": parts.validation_size})
        yield _OpenRun(parts, loop, [*parts.introduction, *_plans(loop, sharding, earlier)])


def _build_loop(
    config: TrainConfig, run: RunFolder, copies: Sequence[RunParts], share: Sequence[int], cluster: Cluster
) -> Loop:
    """`copies` has the run's parts on each device in use."""
    parts, selection = copies[0], None
    if (tasks := parts.validation) is not None:
        validators = [Validator(copy.model, tasks, config.epsilon) for copy in copies]
        validate = functools.partial(validate_together, cluster, validators, **parts.validation_size)
        calibrate = Calibrator(parts.model, tasks).fit
        selection = ModelSelection(validate, calibrate, parts.robust_weight, tasks.shape.ways, config.epsilon)
    others = [Replica(copy.objective, copy.trainable, config) for copy in copies[1:]]
    stepper = Stepper(parts.objective, parts.trainable, config, cluster, others)
    changing = set(map(id, stepper.targets))
    frozen = [name for name, v in (parts.model.variables | parts.teacher_variables).items() if id(v) not in changing]
    trainer, upgrade = stepper.variables | parts.teacher_variables, functools.partial(renamed, learner=parts.model)
    return Loop(
        config=config,
        cluster=cluster,
        saver=CheckpointSaver(run, parts.description, parts.model.variables, trainer, frozen, upgrade),
        stepper=stepper,
        batch=lambda number: (parts.task(number), np.array([config.seed, number], np.int64)),
        measure_moments=parts.measure_moments,
        share=share,
        copy_to_devices=copier(*(c.model.variables | c.objective.variables | c.teacher_variables for c in copies)),
        selection=selection,
        say=tqdm.write if cluster.is_chief and not config.quiet else lambda _: None,
    )


def _plans(loop: Loop, sharding: Sharding, earlier: dict[str, Any] | None) -> list[str]:
    config, lines = loop.config, [sharding.describe()]
    if loop.cluster.count > 1:
        lines.append(f"The workers sum {loop.stepper.exchanged_bytes / 1e6:.3g} MB a step.")
    if earlier and config.steps > earlier["config"]["steps"]:
        lines.append(f"Extending from {earlier['config']['steps']} to {config.steps} steps, on the stretched schedule.")
    if loop.progress.step:
        lines.append(f"Resuming at step {loop.progress.step}.")
    if config.profile:
        lines.append(f"Tracing a few steps into {loop.saver.run.profile}.")
    return [line for line in lines if line]


@contextlib.contextmanager
def _writing_to(run: RunFolder) -> Iterator[None]:
    with run.locked():
        try:
            yield
        except OSError as error:
            if not error.filename:
                raise
            kept = "The checkpoints so far are intact, and the same command resumes"
            raise UserError(f"{error.filename}: {error.strerror}" + f". {kept}" * run.latest.exists()) from None
