"""Benchmarks as their makers ship them, where that is not class folders.

A reader returns None if `root` does not hold the download. With `by_image`, it lists the official splits by image.
"""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tfadvmeta.common.files import read_text
from tfadvmeta.data.image_set import SPLITS
from tfadvmeta.data.layouts.listing import UNSPLIT, Classes, Listing, pooled
from tfadvmeta.data.layouts.manifests import csv_rows
from tfadvmeta.errors import UserError


def find(root: Path, name: str) -> Path | None:
    """Looks for `name` in `root`, and then one level down, where unpacking an archive leaves it."""
    return root / name if (root / name).exists() else min(root.glob(f"*/{name}"), default=None)


def read_flower(root: Path, by_image: bool) -> Listing | None:
    if not (labels := find(root, "imagelabels.mat")):
        return None
    images = _require(root, "jpg")
    with _parsing(labels):
        numbered = enumerate(_read_matlab(labels)["labels"], start=1)
        return _listing((f"{label:03d}", images / f"image_{number:05d}.jpg") for number, label in numbered)


def read_cub(root: Path, by_image: bool) -> Listing | None:
    """The split by class needs only the class folders, which are read as any others are."""
    if not (by_image and (split_file := find(root, "train_test_split.txt"))):
        return None
    is_train = dict(_pairs(split_file))
    files: dict[str, list[tuple[str, Path]]] = {"train": [], "test": []}
    with _parsing(split_file):
        for number, image in _pairs(split_file.with_name("images.txt")):
            split = {"1": "train", "0": "test"}[is_train[number]]
            files[split].append((image.partition("/")[0], split_file.parent / "images" / image))
    return Listing({split: _classes(listed) for split, listed in files.items()})


def read_cars(root: Path, by_image: bool) -> Listing | None:
    """The split by class has only the training images, cropped to the cars, as in BOIL (Oh et al. 2021)."""
    if not (train := find(root, "devkit/cars_train_annos.mat")):
        return None
    meta = train.with_name("cars_meta.mat")
    if not by_image:
        files = _cars(root, "cars_train", train, meta)
        with _parsing(train):
            # These corners count from 1. They are used as they stand, as BOIL does, so that the pixels are the same.
            corners = _read_matlab(train)["annotations"][["bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2"]]
            boxes = {
                str(path): (int(left), int(top), int(right), int(bottom))
                for (_, path), (left, top, right, bottom) in zip(files, corners, strict=True)
            }
        return Listing({UNSPLIT: _classes(files)}, boxes)
    # The test labels were published apart from the devkit, whose own list of test images has none.
    name = "cars_test_annos_withlabels.mat"
    if not (test := find(root, name) or find(root, f"devkit/{name}")):
        raise UserError(f"{root} lacks the labels of the test images; put {name} there")
    annotations = {"train": train, "test": test}
    return Listing({split: _classes(_cars(root, f"cars_{split}", path, meta)) for split, path in annotations.items()})


def _cars(root: Path, folder: str, annotations: Path, meta: Path) -> list[tuple[str, Path]]:
    images = _require(root, folder)
    images = images / folder if (images / folder).is_dir() else images
    with _parsing(meta):
        names = _read_matlab(meta)["class_names"]
    with _parsing(annotations):
        rows = _read_matlab(annotations)["annotations"]
        return [(str(names[int(row["class"]) - 1]), images / row["fname"]) for row in rows]


def read_aircraft(root: Path, by_image: bool) -> Listing | None:
    """The split by class is cropped to the aircraft, as in Meta-Dataset. The official task gives its test no boxes."""
    if not (box_file := find(root, "data/images_box.txt") or find(root, "images_box.txt")):
        return None
    images, splits, boxes = box_file.parent / "images", {}, {}
    for split in SPLITS:
        variants = _pairs(box_file.with_name(f"images_variant_{split}.txt"))
        splits[split] = _classes((variant, images / f"{image}.jpg") for image, variant in variants)
    if by_image:
        return Listing(splits)
    with _parsing(box_file):
        for image, corners in _pairs(box_file):
            left, top, right, bottom = map(int, corners.split())  # inclusive, counted from 1
            boxes[str(images / f"{image}.jpg")] = (left - 1, top - 1, right, bottom)
    return Listing({UNSPLIT: pooled(splits.values())}, boxes)


def read_isic(root: Path, by_image: bool) -> Listing | None:
    if not (truth := find(root, "ISIC2018_Task3_Training_GroundTruth.csv")):
        return None
    images = _require(root, "ISIC2018_Task3_Training_Input")
    with _parsing(truth):
        header, *rows = (cells for _, cells in csv_rows(truth, read_text(truth)))
        return _listing(
            (header[1:][[float(cell) for cell in row[1:]].index(1)], images / f"{row[0]}.jpg") for row in rows
        )


def _listing(files: Iterable[tuple[str, Path]]) -> Listing:
    return Listing({UNSPLIT: _classes(files)})


def _classes(files: Iterable[tuple[str, Path]]) -> Classes:
    return pooled({name: [str(path)]} for name, path in files)


def _pairs(path: Path) -> list[tuple[str, str]]:
    """Returns the first word of each line, and the rest of the line."""
    with _parsing(path):
        pairs = (line.split(maxsplit=1) for line in read_text(path).splitlines() if line.strip())
        return [(first, rest.strip()) for first, rest in pairs]


def _require(root: Path, name: str) -> Path:
    if found := find(root, name):
        return found
    raise UserError(f"{root} holds the labels but not the images; unpack {name}/ there")


def _read_matlab(path: Path) -> dict[str, Any]:
    from scipy.io import matlab  # slow to import, and few runs need it

    try:
        return matlab.loadmat(str(path), squeeze_me=True)
    except matlab.MatReadError as error:
        raise ValueError(error) from None


@contextlib.contextmanager
def _parsing(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UserError(f"{path}: cannot be read as the original file ({error}); download it again") from None
