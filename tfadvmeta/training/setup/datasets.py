"""The images that a run trains and validates on, and the tasks drawn from them."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfadvmeta.common.text import first_few
from tfadvmeta.data import fingerprints
from tfadvmeta.data.batches import ImageBatches
from tfadvmeta.data.episodes import EpisodeSampler, EpisodeShape, EpisodesInTurn
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.layouts.listing import UNSPLIT, MissingSplit, split_by_class
from tfadvmeta.data.sources import (
    has_class_split,
    is_flat,
    is_named,
    load_all_training_images,
    load_split,
    load_without_labels,
)
from tfadvmeta.errors import UserError
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.run_folder import RunFolder
from tfadvmeta.training.setup.budget import VALIDATION_BATCH


class Datasets(NamedTuple):
    train: ImageSet
    val: tuple[ImageSet, ...]
    warnings: tuple[str, ...] = ()
    copies_apart: bool = False  # whether splits and episodes keep near copies on one side
    unlabelled: ImageSet | None = None

    @property
    def trained_on(self) -> list[ImageSet]:
        return [self.train, self.unlabelled] if self.unlabelled else [self.train]

    def fingerprints(self) -> dict[str, Any]:
        train, val = ("".join(each.fingerprint for each in sets) for sets in (self.trained_on, self.val))
        return {"train": train, "val": val or None}


def load_datasets(config: TrainConfig, earlier: dict[str, Any] | None = None) -> Datasets:
    """Returns the run's images. If it continues the `earlier` record, they must be the ones that it began with."""
    if config.trial_steps is None:
        # A benchmark keeps its standard splits and episodes, and a run keeps those that it began with.
        copies_apart = earlier["data"].get("copies_apart", False) if earlier else not is_named(str(config.dataset))
        found = _load_splits(config, copies_apart)
    else:
        train = all_training_images(config)
        found = Datasets(train, (), tuple(fingerprints.label_conflicts(train)), copies_apart=True)
    if config.unlabelled:
        found = found._replace(unlabelled=_unlabelled_images(config, [found.train, *found.val]))
    if earlier and not found.fingerprints().items() <= earlier["data"].items():
        others = "".join(f" or --{name}" for name in ("val_dataset", "unlabelled") if getattr(config, name))
        difference = f"the images of --dataset={config.dataset}{others} are not the ones it was trained on"
        raise RunFolder(str(config.run_dir)).conflict(difference)
    return found


def all_training_images(config: TrainConfig) -> ImageSet:
    return load_all_training_images(str(config.dataset), config.data_dir, config.image_size or 0, bool(config.crop))


def _loader(dataset: str, config: TrainConfig, **options: Any) -> Callable[[str], ImageSet]:
    """Returns a function that loads a split as the run reads images."""
    size, crop = config.image_size or 0, bool(config.crop)
    return functools.partial(load_split, dataset, data_dir=config.data_dir, image_size=size, crop=crop, **options)


def _without_labels(dataset: str, config: TrainConfig) -> ImageSet | None:
    return load_without_labels(dataset, config.data_dir, config.image_size or 0, bool(config.crop))


def _load_splits(config: TrainConfig, copies_apart: bool) -> Datasets:
    dataset, ordinary, warnings = str(config.dataset), config.learner == "linear", list[str]()
    if config.batches == "unlabelled" and (loose := _without_labels(dataset, config)):
        return Datasets(loose, _validation_sets(config, loose, None, warnings), tuple(warnings), copies_apart)
    # A few-shot model needs splits by class, but it can be pretrained on batches of a set that has none.
    by_image = ordinary or (config.batches != "episodes" and not has_class_split(dataset))
    load = _loader(dataset, config, by_image=by_image, near_copies=copies_apart)
    flat = is_flat(dataset, config.data_dir)
    train = load(UNSPLIT if flat and _trains_on_every_class(config, load) else "train")

    def own_val() -> ImageSet:
        return _without_copies(load("val"), train, config, warnings) if copies_apart else load("val")

    val = _validation_sets(config, train, own_val if ordinary or not by_image else None, warnings)
    if copies_apart:
        splits = [load(UNSPLIT)] if flat else [train] if config.val_dataset else [train, *val]
        warnings += fingerprints.label_conflicts(*splits)
        if config.batches == "episodes":
            train = _grouped(train, config.shots + config.queries, warnings)
    return Datasets(train, val, tuple(warnings), copies_apart)


def _trains_on_every_class(config: TrainConfig, load: Callable[[str], ImageSet]) -> bool:
    """Class folders that are too few to split are still images to learn from without labels."""
    if config.val_dataset:
        return True
    return config.batches == "unlabelled" and "train" not in split_by_class(load(UNSPLIT).class_names)


def _validation_sets(
    config: TrainConfig, train: ImageSet, own_val: Callable[[], ImageSet] | None, warnings: list[str]
) -> tuple[ImageSet, ...]:
    """`own_val` loads the val split of --dataset, if it can have one. Unless a flag asks for it, it may be missing."""
    if not config.validation_interval:
        return ()
    try:
        if config.val_dataset:
            others = [_other_validation_set(name, config) for name in config.val_dataset]
            return tuple(_without_copies(other, train, config, warnings) for other in others)
        if not own_val:
            raise MissingSplit(f"{config.dataset} has no classes to spare for few-shot episodes; give --val_dataset")
        return (own_val(),)
    except MissingSplit as error:
        if config.val_dataset or config.validate_every:
            flag = "--val_dataset" if config.val_dataset else f"--validate_every={config.validate_every}"
            raise UserError(f"{flag}: {error}") from None
        warnings.append(f"training without validation: {error}")
        return ()


def _unlabelled_images(config: TrainConfig, labelled: Sequence[ImageSet]) -> ImageSet:
    """Leaves out the copies of labelled images, since any of those may be held out to measure the run."""
    name = str(config.unlabelled)
    try:
        images = _without_labels(name, config) or all_training_images(config.replace(dataset=name))
    except UserError as error:
        raise UserError(str(error).replace("--dataset=", "--unlabelled=")) from None
    new = np.all([fingerprints.originals_in(images, each) < 0 for each in labelled], 0)
    if not new.any():
        raise UserError(f"--unlabelled={name}: all its images are in --dataset too")
    return images.only(new)


def _other_validation_set(name: str, config: TrainConfig) -> ImageSet:
    """Returns the val split of a data set that brings splits, and the whole of any other."""
    try:
        return _loader(name, config)(UNSPLIT if is_flat(name, config.data_dir) else "val")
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


def _without_copies(val: ImageSet, train: ImageSet, config: TrainConfig, warnings: list[str]) -> ImageSet:
    """Returns `val` with one image of each group of copies, and none that is a copy of a training image."""
    ways, shots = (1, 0) if config.learner == "linear" else (config.ways, config.shots)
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
