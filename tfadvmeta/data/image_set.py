"""One split of a data set, decoded."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfadvmeta.data.images.pixel_file import PixelFile

SPLITS = ("train", "val", "test")


@dataclasses.dataclass(frozen=True, eq=False)
class ImageSet:
    name: str
    split: str
    images: np.ndarray  # uint8 [n, size, size, 3], memory-mapped; sample with `pixels`, which keeps memory flat
    labels: np.ndarray  # int32 [n], indices into class_names
    class_names: tuple[str, ...]
    fingerprint: str  # digest of pixels, labels and class names
    note: str = ""  # what is missing, when this is only a part of a benchmark's split
    # [n], a digest of each image's file. Held-out splits are ordered by it, because it is the same at any image size.
    # Models record a digest of the pixels instead (see fingerprints.py), since an image may come from no file. Stored
    # runs depend on both, so neither can replace the other.
    file_digests: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, np.uint64))
    pixel_depth: int | None = None  # the bits that its 16-bit files use, if it has any
    file: PixelFile | None = None  # what `images` maps, if it is on disk
    cache_entry: Path | None = None  # its files in the cache, less their endings
    # Set where tasks must keep copies apart: [n], the first row of each image's copies, or -1 to leave the image out.
    originals: np.ndarray | None = None

    @property
    def usable(self) -> np.ndarray:
        """Returns whether each image may be drawn into a task."""
        return np.ones(len(self.labels), bool) if self.originals is None else self.originals >= 0

    def only(self, usable: np.ndarray) -> "ImageSet":
        """Returns the same rows, of which tasks draw only those in the mask `usable`."""
        return dataclasses.replace(self, originals=np.where(usable, np.arange(len(usable)), -1))

    def class_sizes(self, mask: np.ndarray) -> np.ndarray:
        """Returns how many images of each class are in `mask`."""
        return np.bincount(self.labels[mask], minlength=len(self.class_names))

    def rows(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """Returns these images as uint8 [len(indices), size, size, 3]."""
        indices = np.asarray(indices, np.int64)
        return self.file.read(indices) if self.file else self.images[indices]

    def classes_of(self, mask: np.ndarray) -> list[str]:
        """Returns the names of the classes that have an image in `mask`."""
        return [self.class_names[label] for label in np.unique(self.labels[mask])]

    def pixels(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """Returns these images as float32 [len(indices), size, size, 3] in [0, 1]."""
        return np.divide(self.rows(indices), 255, dtype=np.float32)
