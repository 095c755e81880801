"""The user's labelled images."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from tfadvmeta.data.folders import class_folders
from tfadvmeta.data.listing import Classes, pooled
from tfadvmeta.data.manifests import read_manifest
from tfadvmeta.data.messages import first_few
from tfadvmeta.data.walking import contents
from tfadvmeta.errors import UserError
from tfadvmeta.files import existing
from tfadvmeta.serving.reading import Images, each_image, read_batches

# A folder of class folders, a manifest, or each class's images by its name.
SupportSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Images]

MAX_IMAGES = 10_000


class Support(NamedTuple):
    images: np.ndarray  # float32 [n, size, size, 3] in [0, 1], class by class
    labels: np.ndarray  # int32 [n]
    class_names: tuple[str, ...]
    image_names: tuple[str, ...]  # for messages
    notes: tuple[str, ...]

    @property
    def shots(self) -> list[int]:
        return np.bincount(self.labels).tolist()


def read_support(source: SupportSource, size: int) -> Support:
    """Every image must be readable: a classifier that silently lacks some is not the one that was asked for."""
    notes: list[str] = []
    if isinstance(source, Mapping):
        place = "support"
        classes = {str(name): list(each_image(images)) for name, images in source.items()}
    elif isinstance(source, str | os.PathLike):
        place = f"--support={source}"
        found, notes = _list_classes(existing(source, "support"), place)
        classes = {name: sorted(found[name]) for name in sorted(found)}
    else:
        raise UserError(f"support: expected a path or {{class name: images}}, not {type(source).__name__}")
    shots = [len(images) for images in classes.values()]
    if empty := [name for name, images in classes.items() if not images]:
        raise UserError(f"{place}: no images for {first_few(empty)}")
    if len(classes) < 2:
        raise UserError(f"{place}: needs two classes or more, each a folder of images, but has {len(classes)}")
    if sum(shots) > MAX_IMAGES:
        raise UserError(f"{place}: {sum(shots):,} images, but the most is {MAX_IMAGES:,}; for so many, use finetune")
    sources = [image for images in classes.values() for image in images]
    reads = [read for batch in read_batches(sources, size, len(sources)) for read in batch]
    if errors := [read.error for read in reads if read.error]:
        raise UserError(f"{place}: {len(errors)} of its images cannot be read: {first_few(errors)}")
    numbered = [f"image {number} of {name}" for name, images in classes.items() for number in range(len(images))]
    return Support(
        images=np.stack([read.pixels for read in reads if read.pixels is not None]),
        labels=np.arange(len(shots), dtype=np.int32).repeat(shots),
        class_names=tuple(classes),
        image_names=tuple(read.path or name for read, name in zip(reads, numbered, strict=True)),
        notes=tuple(notes),
    )


def _list_classes(path: Path, place: str) -> tuple[Classes, list[str]]:
    """Also says what was left out."""
    if path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return pooled(read_manifest(path).splits.values()), []
    if not path.is_dir():
        raise UserError(f"{place}: expected a folder or a CSV file")
    classes, (loose, folders) = class_folders(path), contents(path)
    used = {Path(image).relative_to(path).parts[0] for images in classes.values() for image in images}
    left_out = {
        "these folders hold no images, and so are not classes": [f.name for f in folders if f.name not in used],
        "these images are in no class's folder, and so are not used": [Path(image).name for image in loose],
    }
    return classes, [f"in {path}, {what}: {first_few(names)}" for what, names in left_out.items() if names]
