"""Rows of a file of decoded images."""

import threading
import weakref
from pathlib import Path

import numpy as np


class PixelFile:
    """Reads rather than maps: a mapped page stays resident once touched, so memory would grow to the set's size."""

    def __init__(self, path: Path, size: int) -> None:
        # Held open, so that it outlives its removal from the cache.
        self._file = path.open("rb", buffering=0)
        weakref.finalize(self, self._file.close)
        self._size = size
        self._lock = threading.Lock()

    def read(self, rows: np.ndarray) -> np.ndarray:
        """uint8 [len(rows), size, size, 3]."""
        images = np.empty((len(rows), self._size, self._size, 3), np.uint8)
        with self._lock:
            for image, row in zip(images, rows.tolist(), strict=True):
                self._file.seek(row * image.nbytes)
                if self._file.readinto(image.data) != image.nbytes:
                    raise IndexError(f"{self._file.name} has no image {row}")
        return images
