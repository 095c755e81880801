"""The binary downloads of CIFAR and STL-10, whose images are records rather than files.

A reader returns the images of `classes` in each official split, or None if `root` does not hold the download.
"""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from tfadvmeta.common.files import read_text
from tfadvmeta.data.benchmarks.downloads import find
from tfadvmeta.data.cache import Example, Source, digest_of
from tfadvmeta.data.images.decoding import resized
from tfadvmeta.data.images.files import stamp_files
from tfadvmeta.errors import UserError

_CIFAR_10_RECORD = np.dtype([("label", np.uint8), ("planes", np.uint8, (3, 32, 32))])
_CIFAR_100_RECORD = np.dtype([("coarse_label", np.uint8), *_CIFAR_10_RECORD.descr])
_STL_10_RECORD = np.dtype((np.uint8, (3, 96, 96)))


def read_cifar100(root: Path, classes: Collection[str]) -> dict[str, Source] | None:
    if not (names_file := find(root, "fine_label_names.txt")):
        return None
    return {split: _cifar(names_file, [f"{split}.bin"], _CIFAR_100_RECORD, classes) for split in ("train", "test")}


def read_cifar10(root: Path, classes: Collection[str]) -> dict[str, Source] | None:
    if not (names_file := find(root, "batches.meta.txt")):
        return None
    files = {"train": [f"data_batch_{number}.bin" for number in range(1, 6)], "test": ["test_batch.bin"]}
    return {split: _cifar(names_file, names, _CIFAR_10_RECORD, classes) for split, names in files.items()}


def read_stl10(root: Path, classes: Collection[str]) -> dict[str, Source] | None:
    """The unlabelled images are left out."""
    if not (found := find(root, "train_X.bin")):
        return None
    return {split: _stl10(found.parent, split, classes) for split in ("train", "test")}


def _cifar(names_file: Path, files: Sequence[str], record_type: np.dtype, classes: Collection[str]) -> Source:
    parts = [names_file.with_name(name) for name in files]

    def read(size: int) -> Iterator[Example]:
        names = read_text(names_file).split()
        for part in parts:
            for record in _records(part, record_type):
                if record["label"] >= len(names):
                    raise _damaged(part)
                if (name := names[record["label"]]) in classes:
                    image = Image.fromarray(record["planes"].transpose(1, 2, 0))
                    yield Example.of(name, resized(image, size), record["planes"].tobytes())

    stamp = digest_of([stamp_files([str(path) for path in (names_file, *parts)]), sorted(classes)])
    return Source(stamp, read)


def _stl10(folder: Path, split: str, classes: Collection[str]) -> Source:
    files = [folder / name for name in ("class_names.txt", f"{split}_X.bin", f"{split}_y.bin")]
    names_file, images_file, labels_file = files

    def read(size: int) -> Iterator[Example]:
        names = read_text(names_file).split()
        if not set(names) <= set(classes):
            raise _damaged(names_file)
        labels = labels_file.read_bytes()  # counted from 1
        if not all(1 <= label <= len(names) for label in labels):
            raise _damaged(labels_file)
        if (surplus := images_file.stat().st_size - len(labels) * _STL_10_RECORD.itemsize) != 0:
            raise _damaged(labels_file if surplus > 0 else images_file)
        for label, planes in zip(labels, _records(images_file, _STL_10_RECORD), strict=True):
            # Each plane is stored column by column.
            yield Example.of(names[label - 1], resized(Image.fromarray(planes.T), size), planes.tobytes())

    return Source(stamp_files(map(str, files)), read)


def _records(path: Path, record_type: np.dtype) -> Iterator[np.ndarray]:
    size = path.stat().st_size
    if size == 0 or size % record_type.itemsize:
        raise _damaged(path)
    with path.open("rb") as file:
        while content := file.read(record_type.itemsize):
            yield np.frombuffer(content, record_type)[0]


def _damaged(path: Path) -> UserError:
    return UserError(f"{path}: cut short, or not the binary version's file; download it again")
