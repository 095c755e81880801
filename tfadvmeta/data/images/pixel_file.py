"""Reads rows from a file of decoded images."""

import os
import weakref
from pathlib import Path

import numpy as np

AVAILABLE = hasattr(os, "preadv")  # not on Windows, where the mapping is read


class PixelFile:
    """Reads rather than maps: a mapped page stays resident once touched, so memory would grow to the set's size."""

    def __init__(self, path: Path, size: int) -> None:
        # Held open, so that it outlives its removal from the cache.
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._size = size

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Returns uint8 [len(rows), size, size, 3]. It never seeks, since threads and forks share the position."""
        images = np.empty((len(rows), self._size, self._size, 3), np.uint8)
        for image, row in zip(images, rows.tolist(), strict=True):
            if row < 0 or os.preadv(self._descriptor, [image.data], row * image.nbytes) != image.nbytes:
                raise IndexError(f"there is no image {row}")
        return images

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """A copied image set holds its pixels itself, and a descriptor would mean nothing in another process."""
        return type(None), ()
