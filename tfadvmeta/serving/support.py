"""Reads the user's labelled images: the support set, and the photos on which its classifier is tested."""

import hashlib
import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.common.files import existing, public_name
from tfadvmeta.common.text import first_few
from tfadvmeta.data.cache import digest_of
from tfadvmeta.data.image_set import SPLITS, ImageSet
from tfadvmeta.data.images.colours import depth_of
from tfadvmeta.data.images.decoding import shared_depth
from tfadvmeta.data.layouts import manifests
from tfadvmeta.data.layouts.folders import read_folder, why_no_labels
from tfadvmeta.data.layouts.listing import UNSPLIT, Classes, Listing, pooled, share_classes
from tfadvmeta.data.layouts.walking import contents, images_under
from tfadvmeta.errors import UserError
from tfadvmeta.serving.reading import Images, each_image, read_batches

# A folder of class folders, a manifest, or each class's images by its name.
SupportSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Images]

MAX_IMAGES = 10_000
_FILES_PER_BATCH = 64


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

    def image_set(self, name: str = "support") -> ImageSet:
        return _image_set(name, UNSPLIT, [_levels(image) for image in self.images], self.labels, self.class_names)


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
    pixels, loaded = np.empty((len(sources), size, size, 3), np.float32), []
    for row, each in enumerate(
        itertools.chain.from_iterable(read_batches(sources, size, _FILES_PER_BATCH, depth, crop))
    ):
        pixels[row] = 0 if each.pixels is None else each.pixels
        loaded.append(each._replace(pixels=None))
    if errors := [each.error for each in loaded if each.error]:
        raise UserError(f"{place}: {len(errors)} of its images cannot be read: {first_few(errors)}")
    numbered = (f"image {number} of {name}" for name, images in classes.items() for number in range(len(images)))
    names = tuple(each.path or name for each, name in zip(loaded, numbered, strict=True))
    labels = np.arange(len(shots), dtype=np.int32).repeat(shots)
    return Support(pixels, labels, tuple(classes), names, tuple(notes), depth)


def read_test_photos(
    dataset: str, path: str, split: str | None, support: Support, info: ModelInfo
) -> tuple[ImageSet, list[str], list[str]]:
    """Reads labelled photos exactly as `predict` reads its queries. Returns them with their files and any notes."""
    place = f"--dataset={dataset}"
    listing = _read_listing(Path(path), place)
    split = split or next((split for split in reversed(SPLITS) if split in listing.splits), UNSPLIT)
    if split != UNSPLIT and split not in listing.splits:
        raise UserError(f"{place} has no {split} split, only {', '.join(listing.splits)}")
    classes = pooled(listing.splits.values()) if split == UNSPLIT else listing.splits[split]
    names = tuple(sorted(classes))
    files = [file for name in names for file in sorted(classes[name])]
    if len(files) > MAX_IMAGES:
        raise UserError(f"{place}: {len(files):,} images, but the most is {MAX_IMAGES:,}; list fewer in a CSV file")
    images = []
    for batch in read_batches(files, support.images.shape[1], _FILES_PER_BATCH, support.depth, info.crop):
        if errors := [each.error for each in batch if each.error]:
            raise UserError(f"{place}: some of its images cannot be read: {first_few(errors)}")
        images += [_levels(each.pixels) for each in batch if each.pixels is not None]
    labels = np.arange(len(names), dtype=np.int32).repeat([len(classes[name]) for name in names])
    notes = [f"in {dataset}, {listing.note}"] if listing.note else []
    return _image_set(public_name(dataset), split, images, labels, names), files, notes


def _levels(image: np.ndarray) -> np.ndarray:
    return np.rint(255 * image).astype(np.uint8)


def _image_set(
    name: str, split: str, images: Sequence[np.ndarray], labels: np.ndarray, class_names: tuple[str, ...]
) -> ImageSet:
    pixels = np.ascontiguousarray(images)
    fingerprint = digest_of([hashlib.sha256(pixels.data).hexdigest(), labels.tolist(), class_names])
    return ImageSet(name, split, pixels, labels, class_names, fingerprint)


def _read_listing(path: Path, place: str) -> Listing:
    if path.is_dir():
        listing = read_folder(path, class_lists=False)
    elif path.suffix.lower() in manifests.SUFFIXES:
        listing = manifests.read_manifest(path)
    else:
        raise UserError(f"{place}: expected a folder or a CSV file")
    if not listing.splits:
        raise UserError(f"{place}: needs two classes or more, but {why_no_labels(path)}")
    return listing


def _list_classes(path: Path, place: str) -> tuple[Classes, list[str]]:
    """Returns each class's files, and notes on what was left out."""
    listing = _read_listing(path, place)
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
