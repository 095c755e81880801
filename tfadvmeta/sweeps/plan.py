"""Turns settings that hold lists into the combinations to run. Importing this does not import TensorFlow."""

import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfadvmeta.common.settings import is_list, listed_values
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.config import EvaluateConfig
from tfadvmeta.training.config import TrainConfig

MOST_RUNS = 1000


class Recipe(NamedTuple):
    """One preset with one method, which is trained once for each seed."""

    names: tuple[str, ...]  # of its folder: the one to use, and then those that other lists would have given it
    config: TrainConfig  # whose `run_dir` is the sweep's
    seeds: tuple[int, ...]


class TrainingPlan(NamedTuple):
    recipes: list[Recipe]
    has_lists: bool


def plan_training(
    presets: Mapping[str, Mapping[str, Any]], presets_listed: bool = False, base: TrainConfig | None = None
) -> TrainingPlan:
    """`presets` holds all the settings under each preset's name, which is empty where there is no preset."""
    recipes, has_lists = list[Recipe](), presets_listed
    for preset, settings in presets.items():
        lists = {name: listed_values(name, settings[name]) for name in ("method", "seed") if name in settings}
        has_lists |= any(is_list(settings[name]) for name in lists)
        if len(presets) * math.prod(map(len, lists.values())) > MOST_RUNS:
            raise UserError(f"a sweep has at most {MOST_RUNS:,} runs; shorten --preset, --method or --seed")
        for method in _each("method", lists):
            configs = [TrainConfig.of(base, {**settings, **method, **seed}) for seed in _each("seed", lists)]
            names = _names(preset, configs[0].method, presets_listed, is_list(settings.get("method")))
            recipes.append(Recipe(names, configs[0], tuple(dict.fromkeys(config.seed for config in configs))))
    for recipe in recipes:
        recipe.config.require("dataset")
    if len(folders := {recipe.config.run_dir for recipe in recipes}) > 1:
        raise UserError("the presets name different run folders; give the sweep one --run_dir")
    folder = folders.pop() or _default_folder(presets, recipes[0].config, has_lists)
    return TrainingPlan([each._replace(config=each.config.replace(run_dir=folder)) for each in recipes], has_lists)


def _each(name: str, lists: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [{name: value} for value in lists[name]] if name in lists else [{}]


def _names(preset: str, method: str, presets_listed: bool, methods_listed: bool) -> tuple[str, ...]:
    both = f"{preset}_{method}"
    first = method if not presets_listed else both if methods_listed else preset
    return tuple(dict.fromkeys([first, both, preset, method])) if preset else (method,)


def _default_folder(presets: Collection[str], config: TrainConfig, has_lists: bool) -> Path:
    """The name leaves out whatever is listed, so that a longer list finds the same sweep."""
    if len(presets) > 1:
        return Path("runs", "sweep")
    (preset,), data = presets, Path(str(config.dataset)).absolute().stem
    return Path("runs", f"{preset or data}_sweep" if has_lists else preset or f"{config.method}_{data}")


class EvaluationPlan(NamedTuple):
    configs: list[EvaluateConfig]  # one for each number of shots
    has_lists: bool


def plan_evaluation(settings: Mapping[str, Any], base: EvaluateConfig | None = None) -> EvaluationPlan:
    """With a list of shots, `result.json` becomes `result_1shot.json` and so on, and so does a report."""
    if not is_list(settings.get("shots")):
        return EvaluationPlan([EvaluateConfig.of(base, settings)], False)
    configs = {}
    for shots in listed_values("shots", settings["shots"]):
        config = EvaluateConfig.of(base, {**settings, "shots": shots})
        files = {flag: Path(name) for flag in ("output", "report") if (name := getattr(config, flag))}
        renamed = {flag: path.parent / f"{path.stem}_{config.shots}shot{path.suffix}" for flag, path in files.items()}
        configs[config.shots] = config.replace(**renamed)
    return EvaluationPlan(list(configs.values()), True)
