"""Builds the test sets that the flags ask for: episodes for a few-shot model, and images for an ordinary one."""

from collections.abc import Collection, Sequence

import numpy as np

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.common.text import first_few
from tfadvmeta.data.benchmarks import corruptions
from tfadvmeta.data.episodes import EpisodeShape
from tfadvmeta.data.sources import is_named
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.config import USUAL_SHOTS, EvaluateConfig
from tfadvmeta.evaluation.robustness.inspection import Check
from tfadvmeta.evaluation.test_sets.kinds import (
    CorruptionTestSet,
    EpisodeTestSet,
    ImageTestSet,
    OwnImagesTestSet,
    TestSet,
)
from tfadvmeta.evaluation.test_sets.overlap import Request, Selection, select_images


def build_test_sets(
    sizes: dict[str, int], info: ModelInfo, config: EvaluateConfig, most_ways: int | None
) -> list[tuple[TestSet, list[Check]]]:
    """Returns a test set for each data set, with its checks of overlap. `sizes` gives each data set's image size."""
    _refuse_other_kind_of_test(sizes, info, config)
    data_dir = config.data_dir or info.data_dir
    if size := sizes.get(corruptions.NAME):  # which is always evaluated alone
        versions = corruptions.load_corrupted(data_dir=data_dir, image_size=size)
        count = config.image_count(size, len(next(iter(versions.values())).labels), corrupted=True)
        return [(CorruptionTestSet(versions, info, config.seed, count).noting_size(config.images), [])]
    request = Request(data_dir, config.split, config.way_count(), config.allow_overlap)
    selections = {name: select_images(name, size, info, request) for name, size in sizes.items()}
    if not info.class_names:
        # All the data sets get one shape of episode, so that their average means something.
        owned = {name: _drop_lone_images(chosen) for name, chosen in selections.items() if not is_named(name)}
        usual = EpisodeShape(config.way_count(), config.shots or USUAL_SHOTS, config.query_count(max(sizes.values())))
        free = [name for name in ("ways", "shots", "queries") if not getattr(config, name)]
        shape = _fit_shape(usual, free, list(owned.values()), most_ways) if owned and not config.protocol else usual
        episodes = config.episode_count(max(sizes.values()))
    test_sets: list[tuple[TestSet, list[Check]]] = []
    for name, chosen in selections.items():
        image_set = chosen.image_set.only(chosen.usable)
        if info.class_names:
            count = config.image_count(sizes[name], int(chosen.usable.sum()))
            test_set: TestSet = ImageTestSet(image_set, info, config.seed, count).noting_size(config.images)
        elif name in owned:
            test_set = OwnImagesTestSet(image_set, shape, config.seed, episodes)
            test_set.remarks += _describe_shape(shape, usual, free, owned[name])
        else:
            test_set = EpisodeTestSet(image_set, shape, config.seed, episodes)
        test_set.remarks[:0] = chosen.remarks
        test_sets.append((test_set, chosen.checks))
    return test_sets


def _refuse_other_kind_of_test(datasets: Collection[str], info: ModelInfo, config: EvaluateConfig) -> None:
    few_shot_flags = [name for name in ("episodes", "ways", "shots", "queries") if getattr(config, name)]
    few_shot_flags += ["target"] * (config.target != "queries") + ["protocol"] * (config.protocol == "mdat")
    if info.class_names and few_shot_flags:
        raise UserError(
            f"--{few_shot_flags[0]}={getattr(config, few_shot_flags[0])} is for few-shot tasks, and {info.name} is an "
            "ordinary classifier; --images sets the size of its test, and --head puts a few-shot head on it"
        )
    if config.images and not info.class_names:
        raise UserError(f"--images is for ordinary classifiers; {info.name} is a few-shot model, so use --episodes")
    if corruptions.NAME in datasets and not info.class_names:
        raise UserError(f"--dataset={corruptions.NAME} is for ordinary classifiers, which finetune makes")
    if corruptions.NAME in datasets and config.split not in (None, "test"):
        raise UserError(f"--split={config.split}: {corruptions.NAME} has only test images")


def _drop_lone_images(chosen: Selection) -> dict[str, int]:
    """Leaves out the classes that have a single usable image, and returns the sizes of the others."""
    image_set, names = chosen.image_set, chosen.image_set.class_names
    counts = image_set.class_sizes(chosen.usable)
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
    usual: EpisodeShape, free: Collection[str], class_sizes: Sequence[dict[str, int]], most_ways: int | None
) -> EpisodeShape:
    """Returns the usual shape, with the `free` counts, which no flag gave, cut down to fit the classes."""
    smallest = min(size for sizes in class_sizes for size in sizes.values())
    ways, shots, queries = usual.ways, usual.shots, usual.queries
    if "ways" in free:
        ways = min(ways, most_ways or ways, *map(len, class_sizes))
    if "shots" in free:
        shots = max(1, min(shots, smallest // 2 if "queries" in free else smallest - queries))
    return EpisodeShape(ways, shots, max(1, min(queries, smallest - shots)) if "queries" in free else queries)


def _describe_shape(shape: EpisodeShape, usual: EpisodeShape, free: Sequence[str], sizes: dict[str, int]) -> list[str]:
    remarks = []
    if shape != usual:
        flags = [f"--{name}={getattr(shape, name)}" for name in free]
        smallest = min(sizes, key=sizes.__getitem__)
        remarks.append(
            f"Picked {' '.join(flags)} to fit: there are {len(sizes)} classes, "
            f"and the smallest, {smallest}, has {sizes[smallest]} images."
        )
    if "ways" in free and len(sizes) > shape.ways:
        remarks.append(
            f"An episode has {shape.ways} of the {len(sizes)} classes. "
            f"Telling all of them apart is harder, and --ways={len(sizes)} measures that."
        )
    return remarks
