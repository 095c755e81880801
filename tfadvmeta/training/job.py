"""Runs a training job, checking everything before the run folder is touched."""

import contextlib
import functools
import shutil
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
from tfadvmeta.training import trial
from tfadvmeta.training.checkpoints import CheckpointSaver
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.loop import Loop, ModelSelection, Progress
from tfadvmeta.training.run_folder import RunFolder, binding_settings
from tfadvmeta.training.setup.parts import RunParts, assemble, resolve
from tfadvmeta.training.setup.teacher import teacher_config
from tfadvmeta.training.step import Replica, Stepper
from tfadvmeta.training.validation import Validator, validate_together


def run_training(config: TrainConfig, network: Backbone | None = None, cluster: Cluster | None = None) -> Progress:
    """Trains or resumes a run. `network`, where given, is the backbone, and is copied into the run folder."""
    with cluster or join() as cluster:
        config, network = resolve(config, network)
        with _opened(config, network, cluster) as run:
            loop, finished_before = run.loop, run.loop.finished
            if not finished_before:
                _ready_teacher(run, config, network, cluster)
                if config.trial_steps and not loop.progress.step:
                    _run_trial(run, config, network, cluster)
                run.train()
                if cluster.is_chief and config.trial_steps:
                    shutil.rmtree(loop.saver.run.trial, ignore_errors=True)
    if loop.progress.trial:
        loop.say(trial.describe(loop.progress.trial, loop.progress.kept_start))
    loop.say(_conclusion(config, loop, finished_before))
    return loop.progress


def _conclusion(config: TrainConfig, loop: Loop, finished_before: bool) -> str:
    progress, evaluate = loop.progress, f"Next: tfadvmeta evaluate --model={config.run_dir}"
    if finished_before and not progress.kept_start:
        return f"{config.run_dir} has finished its {config.steps} steps. A larger --steps extends it."
    if config.trial_steps is not None:
        return f"{evaluate} --dataset=OTHER_IMAGES"
    kept = f"the best is from step {progress.best_step}" if loop.selection else "it was not validated"
    return f"Trained {config.steps} steps; {kept}. {evaluate}"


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
    if not cluster.on_chief(run.needs_teacher):
        return
    if run.parts.copy_teacher:
        if run.loop.progress.step:
            raise UserError(f"{run.loop.saver.run.frozen}, which held the teacher, is lost; use a new --run_dir")
        run.parts.copy_teacher()
    elif run.parts.teacher and (teaching := teacher_config(config)):
        run.loop.say("First the teacher:")
        with _opened(teaching, network, cluster) as teacher:
            teacher.train()
        Checkpoint.of(teacher.parts.model.variables, {}).assign_to(run.parts.teacher.variables, teaching.run_dir)
    run.loop.copy_to_devices()


def _run_trial(run: _OpenRun, config: TrainConfig, network: Backbone | None, cluster: Cluster) -> None:
    kept, held = trial.hold_out(run.parts.train, run.parts.origin)
    if not held.any():
        _warn(cluster, "training without a trial: no class can spare an image that is new to the starting model")
        return
    run.loop.say(f"First a trial, which holds {held.sum():,} images out:")
    shorter = config.replace(run_dir=run.loop.saver.run.trial, steps=min(config.trial_steps or 0, config.steps))
    with _opened(shorter, network, cluster, only=kept) as tried:
        if not tried.loop.finished:
            _ready_teacher(tried, shorter, network, cluster)
            tried.train()
    trial.judge(run.parts, run.loop, tried.loop, kept, held, config.epsilon)
    run.loop.copy_to_devices()


def _warn(cluster: Cluster, warning: str) -> None:
    if cluster.is_chief:
        tqdm.write(f"warning: {warning}", sys.stderr)


@contextlib.contextmanager
def _opened(
    config: TrainConfig, network: Backbone | None, cluster: Cluster, only: np.ndarray | None = None
) -> Iterator[_OpenRun]:
    """Checks everything, and only then locks the run folder, restores its state and records its settings."""
    run, settings = RunFolder(str(config.run_dir)), dict(config)
    shared = binding_settings(settings) | {"steps": config.steps, "precision": config.precision}
    require_alike(cluster, {f"--{name}": value for name, value in shared.items()})
    earlier = cluster.on_chief(lambda: run.earlier_record(settings))
    sharding = Sharding(config.tasks_per_step, cluster.gather(len(cluster.devices)))
    share = sharding.share(cluster.index)
    copies = cluster.on_each_device(lambda: assemble(config, network, earlier, only), most=len(share) or 1)
    parts = copies[0]
    for warning in parts.warnings if only is None else ():  # a trial's would repeat its run's
        _warn(cluster, warning)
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
    stepper = Stepper(parts.objective, parts.trainable, config, cluster, others, parts.head)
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
