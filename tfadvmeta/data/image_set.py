"""One split of a data set, decoded."""

import dataclasses
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfadvmeta.data.images.pixel_file import PixelFile

SPLITS = ("train", "val", "test")
CONTENT_KEY = "content:"  # begins a class key that is a digest of the class's files

_WORDNET_ID = re.compile(r"n\d{8}")
_GENERIC_NAME = re.compile(
    r"([a-z]|class|cls|label|category|character|group|folder|id|person|subject|type)?[\W\d_]*", re.IGNORECASE
)


@dataclasses.dataclass(frozen=True, eq=False)
class ImageSet:
    name: str
    split: str
    images: np.ndarray  # uint8 [n, size, size, 3], memory-mapped; sample with `pixels`, which keeps memory flat
    labels: np.ndarray  # int32 [n], indices into class_names
    class_names: tuple[str, ...]
    fingerprint: str  # digest of pixels, labels and class names
    note: str = ""  # what is missing, when this is only a part of a benchmark's split
    class_digests: tuple[str, ...] = ()  # of each class's source files, and so the same at any image size
    image_digests: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, np.uint64))  # likewise, [n]
    file: PixelFile | None = None  # what `images` maps, if it is on disk
    cache_entry: Path | None = None  # its files in the cache, less their endings
    # Set where tasks must keep copies apart: [n], the first row of each image's copies, or -1 to leave the image out.
    originals: np.ndarray | None = None

    def rows(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """uint8 [len(indices), size, size, 3]."""
        indices = np.asarray(indices, np.int64)
        return self.file.read(indices) if self.file else self.images[indices]

    def classes_of(self, mask: np.ndarray) -> list[str]:
        """Returns the names of the classes that have an image in `mask`."""
        return [self.class_names[label] for label in np.unique(self.labels[mask])]

    def pixels(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """float32 [len(indices), size, size, 3] in [0, 1]."""
        return np.divide(self.rows(indices), 255, dtype=np.float32)


def class_keys(image_set: ImageSet) -> tuple[str, ...]:
    """One key per class; two benchmarks share a class when they share a key.

    A name such as "005" or "class_1" says nothing outside its own set, so the class's content stands in for it.
    Case counts: EuroSAT's "Forest" is not CIFAR-100's "forest".
    """
    return tuple(
        f"{CONTENT_KEY}{_content_digest(image_set, label)}" if _is_generic(name) else name
        for label, name in enumerate(image_set.class_names)
    )


def _is_generic(name: str) -> bool:
    return bool(_GENERIC_NAME.fullmatch(name)) and not _WORDNET_ID.fullmatch(name)


def _content_digest(image_set: ImageSet, label: int) -> str:
    if image_set.class_digests:
        return image_set.class_digests[label]
    return hashlib.sha256(image_set.images[image_set.labels == label].tobytes()).hexdigest()[:16]
