"""The images that a run trains and validates on, and the tasks drawn from them."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfadvmeta.common.text import first_few
from tfadvmeta.data import fingerprints
from tfadvmeta.data.batches import ImageBatches
from tfadvmeta.data.episodes import EpisodeSampler, EpisodeShape, EpisodesInTurn
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.layouts.listing import UNSPLIT, MissingSplit, split_by_class
from tfadvmeta.data.sources import has_class_split, is_flat, is_named, load_split, load_without_labels
from tfadvmeta.errors import UserError
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.run_folder import RunFolder
from tfadvmeta.training.setup.budget import VALIDATION_BATCH


class Datasets(NamedTuple):
    train: ImageSet
    val: tuple[ImageSet, ...]
    warnings: tuple[str, ...] = ()
    copies_apart: bool = False  # whether splits and episodes keep near copies on one side

    def fingerprints(self) -> dict[str, Any]:
        return {"train": self.train.fingerprint, "val": "".join(each.fingerprint for each in self.val) or None}


def load_datasets(config: TrainConfig, earlier: dict[str, Any] | None = None) -> Datasets:
    """Returns the run's images. If it continues the `earlier` record, they must be the ones that it began with."""
    assert config.dataset and config.image_size
    dataset, ordinary = config.dataset, config.learner == "linear"
    # A benchmark keeps its standard splits and episodes, and a run keeps those that it began with.
    copies_apart = earlier["data"].get("copies_apart", False) if earlier else not is_named(dataset)
    # A few-shot model needs splits by class, but it can be pretrained on batches of a set that has none.
    by_image = ordinary or (config.batches != "episodes" and not has_class_split(dataset))
    load = functools.partial(
        load_split,
        dataset,
        data_dir=config.data_dir,
        image_size=config.image_size,
        by_image=by_image,
        near_copies=copies_apart,
        crop=bool(config.crop),
    )
    loose = (
        load_without_labels(dataset, config.data_dir, config.image_size, bool(config.crop))
        if config.batches == "unlabelled"
        else None
    )
    flat = not loose and is_flat(dataset, config.data_dir)
    whole = flat and bool(config.val_dataset)
    if flat and config.batches == "unlabelled" and not whole:  # a few class folders are still images to learn from
        whole = "train" not in split_by_class(load(UNSPLIT).class_names)
    train = loose or load(UNSPLIT if whole else "train")
    val, warnings = tuple[ImageSet, ...](), list[str]()
    ways, shots = (1, 0) if ordinary else (config.ways, config.shots)
    try:
        if config.validation_interval and config.val_dataset:
            others = [_other_validation_set(name, config) for name in config.val_dataset]
            val = tuple(_without_copies(other, train, ways, shots, warnings) for other in others)
        elif config.validation_interval:
            if loose or (by_image and not ordinary):
                raise MissingSplit(f"{dataset} has no classes to spare for few-shot episodes; give --val_dataset")
            val = (_without_copies(load("val"), train, ways, shots, warnings) if copies_apart else load("val"),)
    except MissingSplit as error:
        if config.val_dataset:
            raise UserError(f"--val_dataset: {error}") from None
        if config.validate_every:
            raise UserError(f"--validate_every={config.validate_every}: {error}") from None
        warnings.append(f"training without validation: {error}")
    if copies_apart and not loose:
        splits = [load(UNSPLIT)] if flat else [train] if config.val_dataset else [train, *val]
        warnings += fingerprints.label_conflicts(*splits)
        if config.batches == "episodes":
            train = _grouped(train, config.shots + config.queries, warnings)
    found = Datasets(train, val, tuple(warnings), copies_apart)
    if earlier and not found.fingerprints().items() <= earlier["data"].items():
        flags = f"--dataset={dataset}" + " or --val_dataset" * bool(config.val_dataset)
        raise RunFolder(str(config.run_dir)).conflict(f"the images of {flags} are not the ones it was trained on")
    return found


def _other_validation_set(name: str, config: TrainConfig) -> ImageSet:
    """Returns the val split of a data set that brings splits, and the whole of any other."""
    try:
        split = UNSPLIT if is_flat(name, config.data_dir) else "val"
        return load_split(
            name, split, data_dir=config.data_dir, image_size=config.image_size or 0, crop=bool(config.crop)
        )
    except UserError as error:
        raise UserError(str(error).replace("--dataset=", "--val_dataset=")) from None


def _grouped(train: ImageSet, needed: int, warnings: list[str]) -> ImageSet:
    """Returns `train` with its groups of copies, except in classes that have fewer than `needed` different images."""
    originals, rows = fingerprints.originals(train), np.arange(len(train.labels))
    short = (train.class_sizes(originals == rows) < needed)[train.labels]
    if names := first_few(train.classes_of(short & (originals != rows))):
        warnings.append(
            f"Training episodes need {needed} different images a class, so they will repeat copies in {names}."
        )
    return dataclasses.replace(train, originals=np.where(short, rows, originals))


def _without_copies(val: ImageSet, train: ImageSet, ways: int, shots: int, warnings: list[str]) -> ImageSet:
    """Returns `val` with one image of each group of copies, and none that is a copy of a training image."""
    originals, rows = fingerprints.originals(val), np.arange(len(val.labels))
    usable = (originals == rows) & ~np.isin(originals, originals[fingerprints.originals_in(val, train) >= 0])
    if usable.all():
        return val
    warnings.append(
        "Left out of validation, as exact or near copies of training images or of other validation images: "
        f"{(~usable).sum():,} in {first_few(val.classes_of(~usable))}."
    )
    if (short := usable & (val.class_sizes(usable) <= shots)[val.labels]).any():
        warnings.append(f"Left out of validation, with too few different images: {first_few(val.classes_of(short))}.")
    usable &= ~short
    if len(val.classes_of(usable)) < ways:
        raise MissingSplit(f"{val.name} has too few validation images that are not copies")
    return val.only(usable)


def training_tasks(train: ImageSet, config: TrainConfig) -> EpisodeSampler | ImageBatches:
    if config.batches == "episodes":
        return EpisodeSampler(train, EpisodeShape(config.ways, config.shots, config.queries), config.seed)
    if config.batches == "labelled" and len(train.class_names) < 2:
        raise UserError(f"--dataset={config.dataset}: a classifier needs at least 2 classes to train on")
    # A repeated image would be its own negative.
    if config.batches == "unlabelled" and config.batch_size > len(train.labels):
        raise UserError(f"--batch_size={config.batch_size}: {train.name} has {len(train.labels)} training images")
    return ImageBatches(train, config.batch_size, config.seed)


def validation_tasks(val: Sequence[ImageSet], config: TrainConfig) -> EpisodesInTurn | ImageBatches:
    # The seed is fixed so that runs of any seed validate on the same tasks.
    if config.learner == "linear":
        return ImageBatches(val[0], VALIDATION_BATCH, 0, most=len(val[0].labels))
    queries = config.queries
    for each in val:
        if each.originals is not None or config.val_dataset:  # small classes cost queries, rather than the whole run
            counts = each.class_sizes(each.usable)
            queries = max(min(queries, int(counts[counts > 0].min()) - config.shots), 1)
    return EpisodesInTurn(val, EpisodeShape(config.ways, config.shots, queries), 0)
