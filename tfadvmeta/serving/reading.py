"""Images as callers give them (files, folders, encoded bytes, arrays) to pixels at a model's size."""

import itertools
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from tfadvmeta.data.colours import as_rgb
from tfadvmeta.data.decoding import MAX_PIXELS, decode_image, read_image, resized
from tfadvmeta.data.walking import images_under
from tfadvmeta.errors import UserError

# A file, a folder, a file's bytes, one image [height, width] or [height, width, channels], or a batch of the latter.
ImageSource: TypeAlias = str | os.PathLike[str] | bytes | np.ndarray
Images: TypeAlias = ImageSource | Iterable[ImageSource]

_MAX_THREADS = 8


class Read(NamedTuple):
    path: str | None
    pixels: np.ndarray | None  # float32 [size, size, 3] in [0, 1]
    error: str | None = None  # names the image


def read_batches(images: Images, size: int, batch_size: int) -> Iterator[list[Read]]:
    """In order, holding one batch at a time. A file or bytes that cannot be read has an `error`; a bad array raises."""
    sources = enumerate(each_image(images))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
        while batch := list(itertools.islice(sources, batch_size)):
            yield list(pool.map(lambda numbered: _read(numbered[0], numbered[1], size), batch))


def each_image(images: Any) -> Iterator[Any]:
    """A folder that holds no image stands for itself, so that it is reported."""
    several = isinstance(images, Iterable) and not (isinstance(images, str | bytes) or _is_array(images))
    for source in images if several else [images]:
        if isinstance(source, str | os.PathLike):
            path = os.path.expanduser(source)  # noqa: PTH111 (a Path would respell the name)
            found = images_under(path) if os.path.isdir(path) else iter(())  # noqa: PTH112
            yield next(found, path)
            yield from found
        elif _is_array(source) and np.ndim(source) == 4:
            yield from np.asarray(source)
        else:
            yield source


def _is_array(source: Any) -> bool:
    """TensorFlow's tensors too. An array of file names is just a list."""
    return hasattr(source, "__array__") and np.asarray(source).dtype.kind not in "OU"


def _read(number: int, source: Any, size: int) -> Read:
    name = f"image {number}"
    if _is_array(source):
        return Read(None, _from_array(np.asarray(source), size, name))
    if not isinstance(source, str | bytes):
        raise UserError(f"{name}: expected a path, bytes or a NumPy array, not {type(source).__name__}")
    path = source if isinstance(source, str) else None
    try:
        pixels = _read_file(source, size) if isinstance(source, str) else decode_image(source, size, name=name)
    except UserError as error:
        return Read(path, None, str(error))
    return Read(path, _scaled(pixels))


def _read_file(path: str, size: int) -> np.ndarray:
    if os.path.isdir(path) and os.access(path, os.R_OK):  # noqa: PTH112
        raise UserError(f"{Path(path)}: the folder holds no images")
    return read_image(path, size)


def _from_array(array: np.ndarray, size: int, name: str) -> np.ndarray:
    planes = array[..., None] if array.ndim == 2 else array
    if planes.ndim != 3 or planes.shape[-1] not in (1, 3, 4) or not planes.size:
        raise UserError(f"{name}: expected [height, width] or [height, width, 1, 3 or 4], not {list(array.shape)}")
    if planes.shape[0] * planes.shape[1] > MAX_PIXELS:
        raise UserError(f"{name}: more than {MAX_PIXELS // 10**6} megapixels; scale it down")
    if planes.dtype.kind == "f" and planes.min() >= 0 and planes.max() <= 1:
        if planes.shape == (size, size, 3):
            return planes.astype(np.float32)  # unrounded, so that an adversarial image arrives as it was made
        planes = np.rint(planes * np.float32(255))
    elif planes.dtype == np.uint16:
        planes = np.rint(planes / np.float32(257))
    elif planes.dtype != np.uint8:
        found = f"{planes.dtype} from {planes.min():g} to {planes.max():g}"
        raise UserError(f"{name}: expected uint8, uint16, or floats in [0, 1], not {found}")
    image = Image.fromarray((planes[..., 0] if planes.shape[-1] == 1 else planes).astype(np.uint8, copy=False))
    return _scaled(resized(as_rgb(image, None), size))


def _scaled(pixels: np.ndarray) -> np.ndarray:
    return np.divide(pixels, 255, dtype=np.float32)
