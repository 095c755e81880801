"""Reads the support set: the user's labelled images."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from tfadvmeta.common.files import existing
from tfadvmeta.common.text import first_few
from tfadvmeta.data.image_set import SPLITS
from tfadvmeta.data.images.colours import depth_of
from tfadvmeta.data.images.decoding import shared_depth
from tfadvmeta.data.layouts import manifests
from tfadvmeta.data.layouts.folders import read_folder, why_no_labels
from tfadvmeta.data.layouts.listing import UNSPLIT, Classes, pooled, share_classes
from tfadvmeta.data.layouts.walking import contents, images_under
from tfadvmeta.errors import UserError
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
    depth: int | None = None  # the bits that its 16-bit files use, with which queries should be read too

    @property
    def shots(self) -> list[int]:
        return np.bincount(self.labels).tolist()


def read_support(source: SupportSource, size: int, crop: bool = False) -> Support:
    """Reads every image or raises, since a classifier that silently lacks some is not the one that was asked for."""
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
    paths = [image for image in sources if isinstance(image, str)]
    arrays = [image for image in sources if isinstance(image, np.ndarray) and image.dtype == np.uint16]
    # Read one by one, a dark 16-bit image would be scaled unlike the bright ones.
    depth = max([shared_depth(paths) or 0, *map(depth_of, arrays)]) or None
    loaded = [each for batch in read_batches(sources, size, len(sources), depth, crop) for each in batch]
    if errors := [each.error for each in loaded if each.error]:
        raise UserError(f"{place}: {len(errors)} of its images cannot be read: {first_few(errors)}")
    numbered = (f"image {number} of {name}" for name, images in classes.items() for number in range(len(images)))
    names = tuple(each.path or name for each, name in zip(loaded, numbered, strict=True))
    labels = np.arange(len(shots), dtype=np.int32).repeat(shots)
    return Support(np.array([each.pixels for each in loaded]), labels, tuple(classes), names, tuple(notes), depth)


def _list_classes(path: Path, place: str) -> tuple[Classes, list[str]]:
    """Returns each class's files, and notes on what was left out."""
    if path.is_dir():
        listing = read_folder(path, class_lists=False)
    elif path.suffix.lower() in manifests.SUFFIXES:
        listing = manifests.read_manifest(path)
    else:
        raise UserError(f"{place}: expected a folder or a CSV file")
    if not listing.splits:
        raise UserError(f"{place}: needs two classes or more, but {why_no_labels(path)}")
    classes, notes = pooled(listing.splits.values()), [listing.note]
    if share_classes(listing.splits):
        split = next(split for split in SPLITS if split in listing.splits)
        notes.append(f"only the {split} split is used, so that the rest can measure the classifier")
        if absent := sorted(classes.keys() - listing.splits[split].keys()):
            notes.append(f"these classes are not in the {split} split, and so are not used: {first_few(absent)}")
        classes = listing.splits[split]
    elif path.is_dir() and UNSPLIT in listing.splits and not listing.note:
        notes += _notes_on_unused(path, classes)
    return classes, [f"in {path}, {note}" for note in notes if note]


def _notes_on_unused(root: Path, classes: Classes) -> list[str]:
    loose, folders = contents(root)
    used = {os.path.relpath(image, root).partition(os.sep)[0] for images in classes.values() for image in images}
    left_out = {
        "these folders hold no images, and so are not classes": [f for f in folders if not any(images_under(f))],
        "these images are in no class's folder, and so are not used": [
            image for image in map(Path, loose) if image.name not in used
        ],
    }
    return [f"{what}: {first_few([path.name for path in paths])}" for what, paths in left_out.items() if paths]
