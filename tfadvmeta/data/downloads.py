"""Benchmarks as their makers ship them, where that is not class folders. A reader returns None if it finds nothing."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tfadvmeta.data.listing import UNSPLIT, Box, Classes, Listing
from tfadvmeta.data.manifests import csv_rows
from tfadvmeta.errors import UserError
from tfadvmeta.files import read_text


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


def read_cars(root: Path) -> Listing | None:
    """The cross-domain benchmark uses only the training images, uncropped."""
    if not (annotations := find(root, "devkit/cars_train_annos.mat")):
        return None
    images = _require(root, "cars_train")
    images = images / "cars_train" if (images / "cars_train").is_dir() else images
    meta = annotations.with_name("cars_meta.mat")
    with _parsing(meta):
        names = _read_matlab(meta)["class_names"]
    with _parsing(annotations):
        rows = _read_matlab(annotations)["annotations"]
        return _listing((str(names[int(row["class"]) - 1]), images / row["fname"]) for row in rows)


def read_aircraft(root: Path) -> Listing | None:
    """Cropped to the aircraft, as in Meta-Dataset, which also removes the copyright banner."""
    if not (box_file := find(root, "data/images_box.txt") or find(root, "images_box.txt")):
        return None

    def lines(path: Path) -> list[tuple[Path, str]]:
        pairs = (line.split(maxsplit=1) for line in read_text(path).splitlines() if line.strip())
        return [(path.parent / "images" / f"{image}.jpg", rest.strip()) for image, rest in pairs]

    boxes = {}
    with _parsing(box_file):
        for image, corners in lines(box_file):
            left, top, right, bottom = map(int, corners.split())  # inclusive, counted from 1
            boxes[str(image)] = (left - 1, top - 1, right, bottom)
    files = []
    for part in ("train", "val", "test"):
        variants = box_file.with_name(f"images_variant_{part}.txt")
        with _parsing(variants):
            files += [(variant, image) for image, variant in lines(variants)]
    return _listing(files, boxes)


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
    classes: Classes = {}
    for name, path in files:
        classes.setdefault(name, []).append(str(path))
    return Listing({UNSPLIT: classes}, boxes or {})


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
