"""Runs a training job, checking everything before the run folder is touched."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
from tqdm import tqdm

from tfadvmeta.backbones.custom import save_network
from tfadvmeta.cluster import Cluster, join
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.calibration import Calibrator
from tfadvmeta.evaluation.validation import Validator, validate_together
from tfadvmeta.learners.base import Learner
from tfadvmeta.store.run_folder import RunFolder, binding_settings
from tfadvmeta.training.assembly import Assembly, assemble, resolve
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.keeper import Keeper
from tfadvmeta.training.loop import Loop, Progress, Selection
from tfadvmeta.training.sharing import Deal, copier, require_alike
from tfadvmeta.training.step import Replica, Stepper
from tfadvmeta.training.teacher import teacher_config


def run_training(config: TrainConfig, network: keras.Model | None = None) -> Progress:
    """`network`, where given, is the backbone, and is copied into the run folder."""
    with join() as cluster:
        return _run(*resolve(config, network), cluster)[0]


def _run(
    config: TrainConfig, network: keras.Model | None, cluster: Cluster, closing: bool = True
) -> tuple[Progress, Learner]:
    """`closing` says what to do next, which a run inside another leaves to the outer one."""
    if network is not None and config.half_dtype:
        raise UserError(f"--precision={config.precision} is for the built-in backbones, not for a .keras model")
    say: Callable[[str], None] = tqdm.write if cluster.is_chief and not config.quiet else lambda _: None
    run, settings = RunFolder(str(config.run_dir)), dataclasses.asdict(config)
    shared = binding_settings(settings) | {"steps": config.steps, "precision": config.precision}
    require_alike(cluster, {f"--{name}": value for name, value in shared.items()})
    earlier = cluster.on_chief(lambda: run.earlier_record(settings))
    deal = Deal(config.tasks_per_step, cluster.gather(len(cluster.devices)))
    share = deal.share(cluster.index)
    copies = cluster.on_each_device(lambda: assemble(config, network, earlier), most=len(share) or 1)
    parts = copies[0]
    for warning in parts.warnings if cluster.is_chief else ():
        tqdm.write(f"warning: {warning}", sys.stderr)
    require_alike(cluster, {f"the {split} images": parts.data[split] for split in ("train", "val")})
    loop = _build_loop(config, run, copies, share, cluster, say)

    with _writing_to(run) if cluster.is_chief else contextlib.nullcontext():
        if cluster.is_chief and run.earlier_record(settings) != earlier:
            raise UserError(f"--run_dir={run.path}: another process trained there while this one was starting")
        loop.restore()
        if loop.finished:
            if closing:
                say(f"{run.path} has finished its {config.steps} steps. A larger --steps extends it.")
            return loop.progress, parts.model
        if cluster.is_chief:
            if network is not None:
                save_network(network, run.backbone)
            run.write({"config": settings, "data": parts.data, "validation": parts.validation_size})
        if parts.teacher and not loop.progress.step:  # later, the student's checkpoint holds its teacher
            say("First the teacher:")
            _train_teacher(parts.teacher, config, network, cluster)
            loop.copy_to_devices()
        for line in [*parts.introduction, *_plans(loop, deal, earlier)]:
            say(line)
        loop.finish()
    kept = f"the best is from step {loop.progress.best_step}" if loop.selection else "it was not validated"
    if closing:
        say(f"Trained {config.steps} steps; {kept}. Next: python -m tfadvmeta.evaluate --model={run.path}")
    return loop.progress, parts.model


def _train_teacher(teacher: Learner, student: TrainConfig, network: keras.Model | None, cluster: Cluster) -> None:
    config = teacher_config(student)
    assert config is not None
    _, trained = _run(config, network, cluster, closing=False)
    for name, variable in teacher.encoder_variables.items():
        variable.assign(trained.variables[name])


def _build_loop(
    config: TrainConfig,
    run: RunFolder,
    copies: Sequence[Assembly],
    share: Sequence[int],
    cluster: Cluster,
    say: Callable[[str], None],
) -> Loop:
    """`copies` has an assembly on each device in use."""
    parts, selection = copies[0], None
    if (tasks := parts.validation) is not None:
        validators = [Validator(copy.model, tasks, config.epsilon) for copy in copies]
        validate = functools.partial(validate_together, cluster, validators, **parts.validation_size)
        selection = Selection(validate, Calibrator(parts.model, tasks).fit, parts.robust_weight, tasks.shape.ways)
    others = [Replica(copy.objective, copy.trainable, config) for copy in copies[1:]]
    stepper = Stepper(parts.objective, parts.trainable, config, cluster, others)
    return Loop(
        config=config,
        cluster=cluster,
        keeper=Keeper(run, parts.model.variables, stepper.variables),
        stepper=stepper,
        batch=parts.task,
        settle=parts.settle,
        share=share,
        copy_to_devices=copier(*(copy.model.variables | copy.objective.variables for copy in copies)),
        selection=selection,
        say=say,
    )


def _plans(loop: Loop, deal: Deal, earlier: dict[str, Any] | None) -> list[str]:
    config, lines = loop.config, [deal.describe()]
    if loop.cluster.count > 1:
        lines.append(f"The workers sum {loop.stepper.exchanged_bytes / 1e6:.3g} MB a step.")
    if earlier and config.steps > earlier["config"]["steps"]:
        lines.append(f"Extending from {earlier['config']['steps']} to {config.steps} steps, on the stretched schedule.")
    if loop.progress.step:
        lines.append(f"Resuming at step {loop.progress.step}.")
    if config.profile:
        lines.append(f"Tracing a few steps into {loop.keeper.run.profile}.")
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
