"""Benchmarks as their makers ship them, where that is not class folders. A reader returns None if it finds nothing."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tfadvmeta.common.files import read_text
from tfadvmeta.data.image_set import SPLITS
from tfadvmeta.data.layouts.listing import UNSPLIT, Box, Classes, Listing
from tfadvmeta.data.layouts.manifests import csv_rows
from tfadvmeta.errors import UserError


def find(root: Path, name: str) -> Path | None:
    """`name` in `root`, or one level down, where unpacking an archive leaves it."""
    return root / name if (root / name).exists() else min(root.glob(f"*/{name}"), default=None)


def read_flower(root: Path) -> Listing | None:
    if not (labels := find(root, "imagelabels.mat")):
        return None
    images = _require(root, "jpg")
    with _parsing(labels):
        numbered = enumerate(_read_matlab(labels)["labels"], start=1)
        return _listing((f"{label:03d}", images / f"image_{number:05d}.jpg") for number, label in numbered)


def read_cub_by_image(root: Path) -> Listing | None:
    if not (split_file := find(root, "train_test_split.txt")):
        return None
    is_train = dict(_pairs(split_file))
    files: dict[str, list[tuple[str, Path]]] = {"train": [], "test": []}
    with _parsing(split_file):
        for number, image in _pairs(split_file.with_name("images.txt")):
            split = {"1": "train", "0": "test"}[is_train[number]]
            files[split].append((image.partition("/")[0], split_file.parent / "images" / image))
    return Listing({split: _classes(listed) for split, listed in files.items()})


def read_cars(root: Path) -> Listing | None:
    """The cross-domain benchmark uses only the training images, uncropped."""
    if not (annotations := find(root, "devkit/cars_train_annos.mat")):
        return None
    return _listing(_cars(root, "cars_train", annotations, annotations.with_name("cars_meta.mat")))


def read_cars_by_image(root: Path) -> Listing | None:
    if not (train := find(root, "devkit/cars_train_annos.mat")):
        return None
    # The test labels were published apart from the devkit, whose own list of test images has none.
    name = "cars_test_annos_withlabels.mat"
    if not (test := find(root, name) or find(root, f"devkit/{name}")):
        raise UserError(f"{root} lacks the labels of the test images; put {name} there")
    meta = train.with_name("cars_meta.mat")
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


def read_aircraft(root: Path) -> Listing | None:
    """Cropped to the aircraft, as in Meta-Dataset, which also removes the copyright banner."""
    if not (box_file := _aircraft_boxes(root)):
        return None
    boxes = {}
    with _parsing(box_file):
        for image, corners in _pairs(box_file):
            left, top, right, bottom = map(int, corners.split())  # inclusive, counted from 1
            boxes[str(box_file.parent / "images" / f"{image}.jpg")] = (left - 1, top - 1, right, bottom)
    return _listing((file for split in SPLITS for file in _aircraft(box_file.parent, split)), boxes)


def read_aircraft_by_image(root: Path) -> Listing | None:
    """Uncropped: the official task gives no boxes for its test images."""
    if not (box_file := _aircraft_boxes(root)):
        return None
    return Listing({split: _classes(_aircraft(box_file.parent, split)) for split in SPLITS})


def _aircraft_boxes(root: Path) -> Path | None:
    return find(root, "data/images_box.txt") or find(root, "images_box.txt")


def _aircraft(folder: Path, split: str) -> list[tuple[str, Path]]:
    variants = _pairs(folder / f"images_variant_{split}.txt")
    return [(variant, folder / "images" / f"{image}.jpg") for image, variant in variants]


def read_isic(root: Path) -> Listing | None:
    if not (truth := find(root, "ISIC2018_Task3_Training_GroundTruth.csv")):
        return None
    images = _require(root, "ISIC2018_Task3_Training_Input")
    with _parsing(truth):
        header, *rows = (cells for _, cells in csv_rows(truth, read_text(truth)))
        return _listing(
            (header[1:][[float(cell) for cell in row[1:]].index(1)], images / f"{row[0]}.jpg") for row in rows
        )


def _listing(files: Iterable[tuple[str, Path]], boxes: Mapping[str, Box] | None = None) -> Listing:
    return Listing({UNSPLIT: _classes(files)}, boxes or {})


def _classes(files: Iterable[tuple[str, Path]]) -> Classes:
    classes: Classes = {}
    for name, path in files:
        classes.setdefault(name, []).append(str(path))
    return classes


def _pairs(path: Path) -> list[tuple[str, str]]:
    """The first word of each line, and the rest."""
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
