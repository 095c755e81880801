"""The images that a run trains and validates on, and the tasks drawn from them."""

from typing import Any, NamedTuple

from tfadvmeta.data.batches import ImageBatches
from tfadvmeta.data.episodes import EpisodeSampler, EpisodeShape, ImageChunks
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.sources import MissingSplit, has_class_split, load_images, load_split
from tfadvmeta.errors import UserError
from tfadvmeta.store.run_folder import RunFolder
from tfadvmeta.training.budget import CHUNK
from tfadvmeta.training.config import TrainConfig


class Datasets(NamedTuple):
    train: ImageSet
    val: ImageSet | None
    warnings: tuple[str, ...] = ()

    def fingerprints(self) -> dict[str, Any]:
        return {"train": self.train.fingerprint, "val": self.val and self.val.fingerprint}


def load_datasets(config: TrainConfig, earlier: dict[str, Any] | None = None) -> Datasets:
    """Those of the `earlier` record, where there is one. Release 0.1 decoded some photos a little differently."""
    for faithful in (True, False):
        found = _load_both(config, faithful)
        if not earlier or found.fingerprints().items() <= earlier["data"].items():
            return found
    difference = f"the images of --dataset={config.dataset} are not the ones it was trained on"
    raise RunFolder(str(config.run_dir)).conflict(difference)


def _load_both(config: TrainConfig, faithful: bool) -> Datasets:
    train = _load(config, "train", faithful)
    if not config.validation_interval:
        return Datasets(train, None)
    try:
        return Datasets(train, _load(config, "val", faithful))
    except MissingSplit as error:
        if config.validate_every:
            raise UserError(f"--validate_every={config.validate_every}: {error}") from None
        return Datasets(train, None, (f"training without validation: {error}",))


def _load(config: TrainConfig, split: str, faithful: bool) -> ImageSet:
    """A few-shot model needs splits by class, and an ordinary classifier splits by image."""
    assert config.dataset and config.image_size
    pretraining = config.batches != "episodes" and not has_class_split(config.dataset)
    if config.learner == "linear" or (pretraining and split == "train"):
        return load_images(config.dataset, split, data_dir=config.data_dir, image_size=config.image_size)
    if pretraining:
        raise MissingSplit(f"{config.dataset} has no classes to spare for few-shot episodes")
    return load_split(config.dataset, split, data_dir=config.data_dir, image_size=config.image_size, faithful=faithful)


def training_tasks(train: ImageSet, config: TrainConfig) -> EpisodeSampler | ImageBatches:
    if config.batches == "episodes":
        return EpisodeSampler(train, EpisodeShape(config.ways, config.shots, config.queries), config.seed)
    if config.batches == "labelled" and len(train.class_names) < 2:
        raise UserError(f"--dataset={config.dataset}: a classifier needs at least 2 classes to train on")
    # A repeated image would be its own negative.
    if config.batches == "unlabelled" and config.batch_size > len(train.labels):
        raise UserError(f"--batch_size={config.batch_size}: {train.name} has {len(train.labels)} training images")
    return ImageBatches(train, config.batch_size, config.seed)


def validation_tasks(val: ImageSet, config: TrainConfig) -> EpisodeSampler | ImageChunks:
    # The seed is fixed so that runs of any seed validate on the same tasks.
    if config.learner == "linear":
        return ImageChunks(val, CHUNK, 0)
    return EpisodeSampler(val, EpisodeShape(config.ways, config.shots, config.queries), 0)
