"""From the flags to a few-shot model's exams: which classes, and episodes of what shape."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.data import corruptions
from tfadvmeta.data.episodes import EpisodeShape
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.listing import UNSPLIT
from tfadvmeta.data.messages import first_few
from tfadvmeta.data.sources import class_keys, is_flat, is_named, load_split
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.config import USUAL_SHOTS, USUAL_WAYS, EvaluateConfig
from tfadvmeta.evaluation.exams import EpisodeExam, Exam, OwnImagesExam
from tfadvmeta.evaluation.inspection import Check
from tfadvmeta.evaluation.overlap import copies


class _OwnImages(NamedTuple):
    usable: np.ndarray
    sizes: dict[str, int]  # of the classes that are tested
    remarks: list[str]


def episode_exams(
    sizes: dict[str, int], info: ModelInfo, config: EvaluateConfig, most_ways: int | None
) -> list[tuple[Exam, list[Check]]]:
    """`sizes` gives each data set's image size. All get one shape of episode, so that their average means something."""
    if config.images:
        raise UserError(f"--images is for ordinary classifiers; {info.name} is a few-shot model, so use --episodes")
    if corruptions.NAME in sizes:
        raise UserError(f"--dataset={corruptions.NAME} is for ordinary classifiers, which finetune makes")
    image_sets = [_load(name, size, info, config) for name, size in sizes.items()]
    overlaps = [_overlap_checks(image_set, info, config) for image_set in image_sets]
    owned = {image_set.name: _sift(image_set) for image_set in image_sets if not is_named(image_set.name)}
    shape, picked = _fit_shape([] if config.protocol else [own.sizes for own in owned.values()], config, most_ways)
    episodes = config.episode_count(max(sizes.values()))
    exams: list[Exam] = []
    for image_set in image_sets:
        if own := owned.get(image_set.name):
            exams.append(OwnImagesExam(image_set, shape, config.seed, episodes, own.usable))
            exams[-1].remarks += [*own.remarks, *_describe(own.sizes, shape, picked, config)]
        else:
            exams.append(EpisodeExam(image_set, shape, config.seed, episodes))
    return list(zip(exams, overlaps, strict=True))


def _load(name: str, image_size: int, info: ModelInfo, config: EvaluateConfig) -> ImageSet:
    """A flat folder is only split for a model that has met some of its classes."""
    data_dir = config.data_dir or info.data_dir
    if not config.split and name != info.dataset and is_flat(name, data_dir):
        whole = load_split(name, UNSPLIT, data_dir=data_dir, image_size=image_size)
        if not _trained_on(whole, info):
            return whole
    return load_split(name, config.split or "test", data_dir=data_dir, image_size=image_size)


def _trained_on(image_set: ImageSet, info: ModelInfo) -> list[str]:
    known = set(info.train_classes)
    return [name for name, key in zip(image_set.class_names, class_keys(image_set), strict=True) if key in known]


def _overlap_checks(image_set: ImageSet, info: ModelInfo, config: EvaluateConfig) -> list[Check]:
    seen, split = _trained_on(image_set, info), "" if image_set.split == UNSPLIT else f"{image_set.split} "
    overlap = (
        f"the model was trained on {len(seen)} of the {len(image_set.class_names)} {split}classes "
        f"of {image_set.name} ({first_few(seen)})"
    )
    if seen and not config.allow_overlap:
        raise UserError(f"{overlap}; pass --allow_overlap to go on")
    return [Check("class_overlap", False, overlap, "These are not few-shot figures.")] if seen else []


def _sift(image_set: ImageSet) -> _OwnImages:
    """Leaves out copies, since one would be scored against its twin, and the classes that then have a single image."""
    repeated, names = copies(image_set), image_set.class_names
    counts = np.bincount(image_set.labels[~repeated], minlength=len(names))
    lone, remarks = [names[label] for label in np.flatnonzero(counts < 2)], []
    sizes = {names[label]: int(counts[label]) for label in np.flatnonzero(counts >= 2)}
    if len(sizes) < 2:
        cause = f"{first_few(lone)} {'have' if len(lone) > 1 else 'has'} only one" if lone else "it has only one class"
        raise UserError(f"{image_set.name}: a test needs two classes of two different images or more, but {cause}")
    if repeated.any():
        affected = [names[label] for label in np.unique(image_set.labels[repeated])]
        remarks.append(f"Left out exact copies of other images: {repeated.sum()} in {first_few(affected)}.")
    if lone:
        remarks.append(f"Left out classes with one image, which cannot be both support and query: {first_few(lone)}.")
    return _OwnImages(~repeated & (counts >= 2)[image_set.labels], sizes, remarks)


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
