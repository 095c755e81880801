"""From the flags to a few-shot model's test_sets: which classes, and episodes of what shape."""

from collections.abc import Sequence

import numpy as np

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.common.text import first_few
from tfadvmeta.data.benchmarks import corruptions
from tfadvmeta.data.episodes import EpisodeShape
from tfadvmeta.data.sources import is_named
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.config import USUAL_SHOTS, USUAL_WAYS, EvaluateConfig
from tfadvmeta.evaluation.robustness.inspection import Check
from tfadvmeta.evaluation.test_sets.kinds import EpisodeTestSet, OwnImagesTestSet, TestSet
from tfadvmeta.evaluation.test_sets.overlap import Selection, select_images


def episode_test_sets(
    sizes: dict[str, int], info: ModelInfo, config: EvaluateConfig, most_ways: int | None
) -> list[tuple[TestSet, list[Check]]]:
    """`sizes` gives each data set's image size. All get one shape of episode, so that their average means something."""
    if config.images:
        raise UserError(f"--images is for ordinary classifiers; {info.name} is a few-shot model, so use --episodes")
    if corruptions.NAME in sizes:
        raise UserError(f"--dataset={corruptions.NAME} is for ordinary classifiers, which finetune makes")
    selections = {name: select_images(name, size, info, config) for name, size in sizes.items()}
    owned = {name: _drop_lone_images(chosen) for name, chosen in selections.items() if not is_named(name)}
    shape, picked = _fit_shape([] if config.protocol else list(owned.values()), config, most_ways)
    episodes = config.episode_count(max(sizes.values()))
    test_sets: list[tuple[TestSet, list[Check]]] = []
    for name, chosen in selections.items():
        if name in owned:
            test_set: TestSet = OwnImagesTestSet(chosen.image_set, shape, config.seed, episodes, chosen.usable)
            test_set.remarks += [*chosen.remarks, *_describe(owned[name], shape, picked, config)]
        else:
            test_set = EpisodeTestSet(chosen.image_set, shape, config.seed, episodes)
        test_sets.append((test_set, chosen.checks))
    return test_sets


def _drop_lone_images(chosen: Selection) -> dict[str, int]:
    """Leaves out the classes that have a single usable image, and returns the sizes of the others."""
    image_set, names = chosen.image_set, chosen.image_set.class_names
    counts = np.bincount(image_set.labels[chosen.usable], minlength=len(names))
    lone = [names[label] for label in np.flatnonzero(counts == 1)]
    sizes = {names[label]: int(counts[label]) for label in np.flatnonzero(counts >= 2)}
    if len(sizes) < 2:
        cause = f"{first_few(lone)} {'have' if len(lone) > 1 else 'has'} only one" if lone else "it has only one class"
        problem = f"{image_set.name}: a test needs two classes of two different images or more, but {cause}"
        raise UserError(". ".join([problem, *(remark.rstrip(".") for remark in chosen.remarks)]))
    if lone:
        chosen.usable &= (counts >= 2)[image_set.labels]
        chosen.remarks.append(
            f"Left out classes with one image, which cannot be both support and query: {first_few(lone)}."
        )
    return sizes


def _fit_shape(
    class_sizes: Sequence[dict[str, int]], config: EvaluateConfig, most_ways: int | None
) -> tuple[EpisodeShape, bool]:
    """The usual shape, cut down where the flags leave it open; and whether it was cut."""
    usual = EpisodeShape(config.way_count(), config.shots or USUAL_SHOTS, config.query_count())
    if not class_sizes:
        return usual, False
    smallest = min(size for sizes in class_sizes for size in sizes.values())
    ways = config.ways or min(USUAL_WAYS, most_ways or USUAL_WAYS, *map(len, class_sizes))
    shots = config.shots or max(1, min(USUAL_SHOTS, smallest - config.queries if config.queries else smallest // 2))
    shape = EpisodeShape(ways, shots, config.queries or max(1, min(usual.queries, smallest - shots)))
    return shape, shape != usual


def _describe(sizes: dict[str, int], shape: EpisodeShape, picked: bool, config: EvaluateConfig) -> list[str]:
    remarks = []
    if picked:
        flags = [
            f"--{name}={getattr(shape, name)}" for name in ("ways", "shots", "queries") if not getattr(config, name)
        ]
        smallest = min(sizes, key=sizes.__getitem__)
        remarks.append(
            f"Picked {' '.join(flags)} to fit: there are {len(sizes)} classes, "
            f"and the smallest, {smallest}, has {sizes[smallest]} images."
        )
    if not config.ways and len(sizes) > shape.ways:
        remarks.append(
            f"An episode has {shape.ways} of the {len(sizes)} classes. "
            f"Telling all of them apart is harder, and --ways={len(sizes)} measures that."
        )
    return remarks
