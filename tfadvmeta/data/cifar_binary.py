"""The binary download of CIFAR-100, whose images are records rather than files."""

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from tfadvmeta.data.cache import Example, Source, digest_of
from tfadvmeta.data.decoding import resized
from tfadvmeta.data.downloads import find
from tfadvmeta.data.image_files import stamp_files
from tfadvmeta.errors import UserError
from tfadvmeta.files import read_text

_RECORD = np.dtype([("coarse_label", np.uint8), ("label", np.uint8), ("planes", np.uint8, (3, 32, 32))])


def cifar_source(root: Path, classes: Collection[str]) -> Source | None:
    """None if `root` does not hold the download."""
    if not (names_file := find(root, "fine_label_names.txt")):
        return None
    parts = [names_file.with_name("train.bin"), names_file.with_name("test.bin")]

    def read(size: int) -> Iterator[Example]:
        names = read_text(names_file).split()
        for part in parts:
            for record in _records(part, len(names)):
                if (name := names[record["label"]]) in classes:
                    image = Image.fromarray(record["planes"].transpose(1, 2, 0))
                    yield Example(name, resized(image, size), record["planes"].tobytes())

    stamp = digest_of([stamp_files([str(path) for path in (names_file, *parts)]), sorted(classes)])
    return Source(str(names_file.parent), stamp, read)


def _records(path: Path, class_count: int) -> np.ndarray:
    try:
        records = np.memmap(path, _RECORD, "r")
        if records["label"].max() < class_count:
            return records
    except ValueError:
        pass
    raise UserError(f"{path}: cut short, or not CIFAR-100's binary version; download it again")
