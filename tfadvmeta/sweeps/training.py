"""Trains a sweep: checks every combination, and then trains the runs that are neither finished nor taken."""

import contextlib
import os
from pathlib import Path
from typing import Any

import keras

from tfadvmeta.cluster.discovery import discover_workers
from tfadvmeta.cluster.workers import Cluster
from tfadvmeta.errors import UserError
from tfadvmeta.sweeps import processes
from tfadvmeta.sweeps.folder import final_progress, holds_model, label, runs_in, seeds_in
from tfadvmeta.sweeps.plan import Recipe, TrainingPlan
from tfadvmeta.sweeps.sharing import share
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.job import run_training
from tfadvmeta.training.loop import Progress
from tfadvmeta.training.run_folder import RunFolder
from tfadvmeta.training.setup.datasets import load_datasets
from tfadvmeta.training.setup.parts import assemble, resolve


def run_plan(plan: TrainingPlan, network: keras.Model | None = None) -> Progress | dict[str, Progress]:
    """Trains one run, or a sweep. A single run whose `run_dir` is a sweep's joins that sweep."""
    config = plan.recipes[0].config
    sweep = Path(str(config.run_dir)).expanduser()
    if not (plan.has_lists or runs_in(sweep)):
        return run_training(config, network)
    if holds_model(sweep) or sweep.is_file():
        raise UserError(f"--run_dir={config.run_dir} is a single run or a file; give the sweep a folder of its own")
    return _train_sweep(plan.recipes, sweep, network)


def _train_sweep(recipes: list[Recipe], sweep: Path, network: keras.Model | None) -> dict[str, Progress]:
    # The workers of a cluster end together, since a launcher stops them all soon after the first has failed.
    wait = discover_workers(os.environ) is not None
    configs, finished = _checked_runs(recipes, sweep, network)

    def say(text: str) -> None:
        if not recipes[0].config.quiet:
            print(text, flush=True)

    def note_if_finished(run: RunFolder) -> bool:
        if progress := final_progress(run, configs[label(run)].steps):
            finished[label(run)] = progress
        return bool(progress)

    def train(run: RunFolder) -> None:
        config = configs[label(run)]
        if not note_if_finished(run):
            say(f"\n{label(run)}:")
            if network is None and processes.can_repeat_this_one():
                processes.call_in_new_process(_train_alone, dict(config))
            else:
                _train_alone(dict(config), network)
            note_if_finished(run)

    say(f"{sweep}: {len(finished)} of {len(configs)} runs are finished.")
    waiting = [RunFolder(str(config.run_dir)) for name, config in configs.items() if name not in finished]
    outcome = share(waiting, "train", train, wait)
    outcome.require_success(len(configs))
    if outcome.left_to_others:
        say(f"\nOther processes are training {', '.join(map(label, outcome.left_to_others))}.")
    else:
        say(f"\nEvery run is finished. Next: tfadvmeta evaluate --model={recipes[0].config.run_dir}")
    return {name: finished[name] for name in configs if name in finished}


def _train_alone(settings: dict[str, Any], network: keras.Model | None = None) -> None:
    run_training(TrainConfig(**settings), network, Cluster())


def _checked_runs(
    recipes: list[Recipe], sweep: Path, network: keras.Model | None
) -> tuple[dict[str, TrainConfig], dict[str, Progress]]:
    """Returns the settings of every run and the progress of the finished ones, by label. It writes nothing."""
    configs, finished = dict[str, TrainConfig](), {}
    for recipe in recipes:
        folder, unfinished = _folder_of(recipe, sweep, network), []
        for seed in recipe.seeds:
            run = RunFolder(folder / f"seed_{seed}")
            configs[label(run)] = config = recipe.config.replace(run_dir=run.path, seed=seed)
            if progress := final_progress(run, config.steps):
                finished[label(run)] = progress
            else:
                unfinished.append(config)
                if not run.record_file.exists():
                    run.require_empty()
        if unfinished:  # whatever stops one seed from starting stops them all
            assemble(*resolve(unfinished[0], network), earlier=None)
    # Seed by seed, so that a sweep which is cut short has every recipe.
    seeds = list(dict.fromkeys(seed for recipe in recipes for seed in recipe.seeds))
    return dict(sorted(configs.items(), key=lambda item: seeds.index(item[1].seed))), finished


def _folder_of(recipe: Recipe, sweep: Path, network: keras.Model | None) -> Path:
    """A recipe keeps the folder that it has, although a longer list of presets or methods would name it otherwise."""
    usual, *others = (sweep / name for name in recipe.names)
    conflict = None
    try:
        if _holds(usual, recipe.config, network):
            return usual
    except UserError as error:
        conflict = error
    for folder in others:
        with contextlib.suppress(UserError):
            # With other steps it may be another preset's, which must not be extended in its place.
            steps = [run.read()["config"]["steps"] for run in seeds_in(folder).values()]
            if recipe.config.steps in steps and _holds(folder, recipe.config, network):
                return folder
    if conflict:
        raise conflict
    return usual


def _holds(folder: Path, config: TrainConfig, network: keras.Model | None) -> bool:
    """Tells whether `folder` has runs. Raises `UserError` if any differs from `config` by more than its seed."""
    if not (runs := seeds_in(folder)):
        return False
    resolved = resolve(config.replace(run_dir=next(iter(runs.values())).path), network)[0]
    records = [run.earlier_record(dict(resolved) | {"seed": seed}) for seed, run in runs.items()]
    load_datasets(resolved, records[0])
    return True
