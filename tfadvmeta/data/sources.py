"""From `--dataset` to images."""

from pathlib import Path

from tfadvmeta.data.cache import load_cached
from tfadvmeta.data.decoding import is_image_name
from tfadvmeta.data.image_files import file_source
from tfadvmeta.data.image_set import ImageSet, class_keys
from tfadvmeta.errors import UserError

__all__ = ["MissingSplit", "class_keys", "default_image_size", "is_named", "load_split"]

_SIZES = {"cifar_fs": 32, "fc100": 32, "mini_imagenet": 84, "cub": 84, "flower": 84, "eurosat": 64}


class MissingSplit(UserError):
    """The data set exists but lacks the split."""


def is_named(dataset: str) -> bool:
    return dataset in _SIZES


def default_image_size(dataset: str) -> int:
    return _SIZES.get(dataset, 84)


def load_split(dataset: str, split: str, *, data_dir: str | None, image_size: int) -> ImageSet:
    root = (Path(data_dir or ".", dataset) if is_named(dataset) else Path(dataset)).resolve()
    if not root.is_dir():
        raise UserError(f"{root}: no such folder")
    if not (root / split).is_dir():
        raise MissingSplit(f"{root} has no {split} split")
    classes = {
        folder.name: sorted(str(file) for file in folder.iterdir() if is_image_name(file.name))
        for folder in (root / split).iterdir()
    }
    return load_cached(file_source(str(root), classes), dataset, split, image_size)
