"""Decoded images on disk: raw uint8 pixels to memory-map, and a JSON index that is written last."""

import contextlib
import hashlib
import itertools
import json
import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs
from filelock import FileLock

from tfadvmeta.common.files import replacing, write_text
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.images import pixel_file
from tfadvmeta.errors import UserError

_FORMAT = 3  # raise it when the same source would give other pixels, or another index
_COMPUTED_FORMAT = 2  # raise it when the same pixels would give other arrays in `computed_once`


class Example(NamedTuple):
    class_name: str
    pixels: np.ndarray  # uint8 [size, size, 3]
    digest: bytes  # of the image as the source holds it, before resizing
    pixel_depth: int | None = None  # of its set's 16-bit files

    @classmethod
    def of(cls, class_name: str, pixels: np.ndarray, content: bytes, pixel_depth: int | None = None) -> "Example":
        return cls(class_name, pixels, hashlib.sha256(content).digest(), pixel_depth)


class Source(NamedTuple):
    """A source holds the images of one split, not yet decoded."""

    stamp: str  # changes whenever they do
    read: Callable[[int], Iterable[Example]]  # takes the image size


class EmptySource(UserError):
    """The split holds no images."""


def cache_folder() -> Path:
    return Path(os.environ.get("TFADVMETA_CACHE") or platformdirs.user_cache_dir("tfadvmeta", False)).expanduser()


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def joined(sources: Collection[Source]) -> Source:
    stamp = digest_of([source.stamp for source in sources])
    return Source(stamp, lambda size: itertools.chain.from_iterable(source.read(size) for source in sources))


def load_cached(key: Any, source: Source, name: str, split: str, image_size: int) -> ImageSet:
    """Decodes `source` unless the cache holds it as it now is. It replaces an earlier version with the same `key`."""
    folder = cache_folder() / digest_of([key, split])
    version = digest_of([_FORMAT, source.stamp])
    entry = folder / f"{version}-{image_size}"
    try:
        if found := _open(entry, name, split, image_size):
            return found
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            # Another process may have written it while this one waited.
            if found := _open(entry, name, split, image_size):
                return found
            _drop_stale(folder, version)
            _write(entry, source.read(image_size))
            found = _open(entry, name, split, image_size)
    except OSError as error:
        raise UserError(f"{folder.parent}: {error.strerror}; set TFADVMETA_CACHE to another folder") from None
    if found is None:
        raise EmptySource(f"{name} ({split}) holds no images")
    return found


def computed_once(image_set: ImageSet, kind: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Returns an array that depends on the set's pixels alone, and keeps it beside them in the cache."""
    if image_set.cache_entry is None:
        return compute()
    path = image_set.cache_entry.with_suffix(f".{kind}{_COMPUTED_FORMAT}.npy")
    with contextlib.suppress(OSError, ValueError, EOFError):  # absent or damaged
        return np.load(path)
    array = compute()
    with contextlib.suppress(OSError), replacing(path) as scratch:  # a cache that is read-only still serves
        np.save(scratch, array)
    return array


def _open(entry: Path, name: str, split: str, size: int) -> ImageSet | None:
    """Returns None if the entry is absent or damaged."""
    try:
        index = json.loads(entry.with_suffix(".json").read_bytes())
        labels = np.array(index["labels"], np.int32)
        return ImageSet(
            name=name,
            split=split,
            images=np.memmap(entry.with_suffix(".u8"), np.uint8, "r", shape=(len(labels), size, size, 3)),
            labels=labels,
            class_names=tuple(index["class_names"]),
            fingerprint=index["fingerprint"],
            file_digests=np.frombuffer(bytes.fromhex(index["file_digests"]), ">u8"),
            pixel_depth=index["pixel_depth"],
            file=pixel_file.PixelFile(entry.with_suffix(".u8"), size) if pixel_file.AVAILABLE else None,
            cache_entry=entry,
        )
    except (FileNotFoundError, ValueError, KeyError):
        return None


def _drop_stale(folder: Path, version: str) -> None:
    """Deletes other versions, and a killed writer's scratch files. A process that has one open keeps its pixels."""
    for path in folder.iterdir():
        if path.name != "lock" and not path.name.startswith(version):
            path.unlink(missing_ok=True)


def _write(entry: Path, examples: Iterable[Example]) -> None:
    pixel_digest, file_digests, names, depth = hashlib.sha256(), bytearray(), [], None
    with replacing(entry.with_suffix(".u8")) as scratch, scratch.open("wb") as file:
        for example in examples:
            pixels = example.pixels.tobytes()
            file.write(pixels)
            pixel_digest.update(pixels)
            names.append(example.class_name)
            file_digests += example.digest[:8]
            depth = depth or example.pixel_depth
    label_of = {name: label for label, name in enumerate(sorted(set(names)))}
    labels = [label_of[name] for name in names]
    index = {
        "class_names": list(label_of),
        "fingerprint": digest_of([pixel_digest.hexdigest(), labels, list(label_of)]),
        "file_digests": file_digests.hex(),
        "pixel_depth": depth,
        "labels": labels,
    }
    write_text(entry.with_suffix(".json"), json.dumps(index))
