"""Turns what callers give (files, folders, encoded bytes, PIL images, arrays) into pixels at a model's size."""

import itertools
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from tfadvmeta.data.images.colours import as_rgb, depth_of, eight_bit
from tfadvmeta.data.images.decoding import (
    DECODER_ERRORS,
    MAX_FILE_BYTES,
    MAX_PIXELS,
    decode_image,
    read_bytes,
    resized,
    upright_turn,
)
from tfadvmeta.data.layouts.walking import images_under
from tfadvmeta.errors import UserError

# A file, a folder, a file's bytes, an open file, a PIL image, or an array. An array may also be a tensor or nested
# lists, and is one image [height, width] or [height, width, channels], or a batch of the latter.
ImageSource: TypeAlias = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | np.ndarray
Images: TypeAlias = ImageSource | Iterable[ImageSource]

_MAX_THREADS = 8
_WHITE = np.float32(255)
_TOO_LARGE = f"more than {MAX_PIXELS // 10**6} megapixels; scale it down"


class LoadedImage(NamedTuple):
    path: str | None = None
    pixels: np.ndarray | None = None  # float32 [size, size, 3] in [0, 1]
    error: str | None = None  # names the image


def read_batches(
    images: Images, size: int, batch_size: int, depth: int | None = None, crop: bool = False
) -> Iterator[list[LoadedImage]]:
    """Yields one batch at a time, in order. An image that cannot be decoded has an `error`; a bad array raises.

    `depth` is the number of bits that the 16-bit images beside these use.
    """
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
        # An array is read at once, since it may be large, and its owner may fill it with the next image.
        started = (
            pool.submit(_read, number, source, size, depth, crop)
            if isinstance(source, str | bytes)
            else _read(number, source, size, depth, crop)
            for number, source in enumerate(each_image(images))
        )
        while batch := list(itertools.islice(started, batch_size)):
            yield [each.result() if isinstance(each, Future) else each for each in batch]


def each_image(images: Any) -> Iterator[Any]:
    """Yields each image as a path, bytes or an array. What is none, such as an empty folder, is left to be reported."""
    images = _plain(images)
    several = isinstance(images, Iterable) and not isinstance(images, str | bytes | np.ndarray | Mapping)
    for source in map(_plain, images) if several else [images]:
        if isinstance(source, str):
            path = os.path.expanduser(source)  # noqa: PTH111 (a Path would respell the name)
            found = images_under(path) if os.path.isdir(path) else iter(())  # noqa: PTH112
            yield next(found, path)
            yield from found
        else:
            yield from source if isinstance(source, np.ndarray) and source.ndim == 4 else [source]


def _plain(source: Any) -> Any:
    """Returns the path, bytes or array that `source` stands for, the error that reading it gave, or else itself."""
    if isinstance(source, os.PathLike):
        return os.fsdecode(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, Image.Image) or hasattr(source, "read"):
        try:
            return _from_pil(source) if isinstance(source, Image.Image) else _from_open_file(source)
        except AssertionError:  # which is how Pillow says so
            return ValueError("the PIL image's file was closed before it was read; call load() while it is open")
        except (*DECODER_ERRORS, TypeError) as error:
            return error
    if hasattr(source, "__array__"):
        return _from_tensor(source)
    return _from_lists(source) if isinstance(source, list | tuple) else source


def _from_pil(image: Image.Image) -> np.ndarray:
    """Returns upright sRGB pixels, as for the file that the image was opened from."""
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)
    image.load()
    if image.mode in ("I", "F") and not image.format:  # made from an array, so no file says what white is
        return np.asarray(image)
    deep = image.mode.startswith("I;16")  # left as it is, since its depth depends on the other images
    turn, rgb = upright_turn(image), image if deep else as_rgb(image, image.info.get("icc_profile"))
    return np.asarray(rgb if turn is None else rgb.transpose(turn), np.uint16 if deep else np.uint8)


def _from_open_file(file: Any) -> bytes:
    """Reads from the start, as Pillow does, since a buffer that was just written stands at its end."""
    if not isinstance(file.read(0), bytes):
        raise ValueError('the file is open as text; open it with "rb"')
    if hasattr(file, "seekable") and file.seekable():
        file.seek(0)
    if len(content := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise ValueError(f"an image file may be {MAX_FILE_BYTES // 10**6} MB at most")
    return content


def _from_tensor(tensor: Any) -> Any:
    """An array of file names, or of files' bytes, becomes a list of them."""
    try:
        tensor = tensor.detach().cpu() if hasattr(tensor, "detach") else tensor
        value = tensor.numpy() if hasattr(tensor, "numpy") else tensor
        array = np.asarray(value, object if isinstance(value, bytes) else None)  # or NumPy would drop final zeros
    except (TypeError, RuntimeError) as error:
        raise UserError(f"images: NumPy cannot read this {type(tensor).__name__} ({error})") from None
    return array.tolist() if array.dtype.kind in "OUS" else array


def _from_lists(lists: Any) -> Any:
    """Nested lists of numbers become an array. Python's integers have no width, so those up to 255 are 8-bit."""
    first = lists
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if not isinstance(first, numbers.Real):
        return lists
    try:
        array = np.array(lists)
    except ValueError:  # images of different sizes
        return lists
    return array.astype(np.uint8) if array.dtype.kind == "i" and 0 <= array.min() <= array.max() <= 255 else array


def _read(number: int, source: Any, size: int, depth: int | None, crop: bool) -> LoadedImage:
    name, path = f"image {number}", source if isinstance(source, str) else None
    if isinstance(source, np.ndarray):
        return LoadedImage(pixels=_from_array(source, size, name, depth, crop))
    if isinstance(source, Exception):
        return LoadedImage(error=f"{name}: {' '.join(str(source).split()) or 'damaged'}")
    if not isinstance(source, str | bytes):
        also = "a PIL image, a tensor and an open file are read too"
        raise UserError(f"{name}: expected a path, bytes or a NumPy array, not {type(source).__name__}; {also}")
    if path and os.path.isdir(path) and os.access(path, os.R_OK):  # noqa: PTH112
        return LoadedImage(path, error=f"{path}: the folder holds no images")
    try:
        content = read_bytes(source) if isinstance(source, str) else source
        pixels = decode_image(content, size, name=path or name, set_depth=lambda: depth, crop=crop, quick=True)
        return LoadedImage(path, pixels / _WHITE)
    except UserError as error:
        return LoadedImage(path, error=str(error))


def _from_array(array: np.ndarray, size: int, name: str, depth: int | None, crop: bool) -> np.ndarray:
    planes = array[..., None] if array.ndim == 2 else array
    if planes.ndim != 3 or planes.shape[-1] not in (1, 3, 4) or not planes.size:
        hint = "; put the channels last" if array.ndim == 3 and len(array) in (1, 3, 4) else ""
        raise UserError(f"{name}: expected [height, width] or [height, width, 1, 3 or 4], not {[*array.shape]}{hint}")
    if planes.shape[0] * planes.shape[1] > MAX_PIXELS:
        raise UserError(f"{name}: {_TOO_LARGE}")
    if planes.dtype.kind == "f" and planes.min() >= 0 and planes.max() <= 1:
        if planes.shape == (size, size, 3):
            return planes.astype(np.float32)  # unrounded, so that an adversarial image arrives as it was made
        planes = np.rint(planes * _WHITE)
    elif planes.dtype == np.uint16:
        planes = eight_bit(planes, max(depth_of(planes), depth or 0))
    elif planes.dtype != np.uint8:
        found = f" from {planes.min():g} to {planes.max():g}" if planes.dtype.kind in "fiu" else ""
        hint = "; if white is 255, convert it to uint8" if found and 0 <= planes.min() <= planes.max() <= 255 else ""
        raise UserError(f"{name}: expected uint8, uint16, or floats in [0, 1], not {planes.dtype}{found}{hint}")
    image = Image.fromarray((planes[..., 0] if planes.shape[-1] == 1 else planes).astype(np.uint8, copy=False))
    return resized(as_rgb(image, None), size, crop=crop) / _WHITE
