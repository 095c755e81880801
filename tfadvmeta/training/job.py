"""Runs a training job, checking everything before the run folder is touched."""

import dataclasses
import functools
from collections.abc import Callable

import keras
from tqdm import tqdm

from tfadvmeta.backbones.custom import save_network
from tfadvmeta.evaluation.validation import Validator
from tfadvmeta.store.run_folder import RunFolder
from tfadvmeta.training.assembly import assemble, resolve
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.loop import Loop, Progress
from tfadvmeta.training.step import Stepper


def run_training(config: TrainConfig, network: keras.Model | None = None) -> Progress:
    """`network`, where given, is the backbone, and is copied into the run folder."""
    config, network = resolve(config, network)
    say: Callable[[str], None] = (lambda _: None) if config.quiet else tqdm.write
    run, settings = RunFolder(str(config.run_dir)), dataclasses.asdict(config)
    earlier = run.earlier_record(settings)
    parts = assemble(config, network, earlier)

    validate, ways = None, config.ways
    if parts.validation is not None:
        validator = Validator(parts.model, parts.validation, config.epsilon)
        validate, ways = functools.partial(validator.run, **parts.validation_size), parts.validation.shape.ways
    stepper = Stepper(parts.objective, parts.trainable, config)
    loop = Loop(config, run, parts.model.variables, stepper, parts.task, validate, parts.robust_weight, ways, say)
    with run.locked():
        loop.restore()
        if loop.progress.step == config.steps:
            say(f"{run.path} has finished its {config.steps} steps. A larger --steps extends it.")
            return loop.progress
        if network is not None:
            save_network(network, run.backbone)
        run.write({"config": settings, "data": parts.data, "validation": parts.validation_size})
        for line in parts.introduction:
            say(line)
        if earlier and config.steps > earlier["config"]["steps"]:
            say(f"Extending from {earlier['config']['steps']} to {config.steps} steps, on the stretched schedule.")
        if loop.progress.step:
            say(f"Resuming at step {loop.progress.step}.")
        loop.finish()
    kept = f"the best is from step {loop.progress.best_step}" if validate else "it was not validated"
    say(f"Trained {config.steps} steps; {kept}. Next: python -m tfadvmeta.evaluate --model={run.path}")
    return loop.progress
