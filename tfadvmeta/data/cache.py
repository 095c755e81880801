"""Decoded images on disk: raw uint8 pixels to memory-map, and a JSON index that is written last."""

import contextlib
import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from tfadvmeta.common.files import replacing, write_text
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.images import pixel_file
from tfadvmeta.errors import UserError

_FORMAT = 2  # raise it when the same source would give other pixels
_COMPUTED_FORMAT = 2  # raise it when the same pixels would give other arrays in `computed_once`


class Example(NamedTuple):
    class_name: str
    pixels: np.ndarray  # uint8 [size, size, 3]
    digest: bytes  # of the image as the source holds it, before resizing

    @classmethod
    def of(cls, class_name: str, pixels: np.ndarray, content: bytes) -> "Example":
        return cls(class_name, pixels, hashlib.sha256(content).digest())


class Source(NamedTuple):
    """The images of one split, not yet decoded."""

    place: str  # where they come from
    stamp: str  # changes whenever they do
    read: Callable[[int], Iterable[Example]]  # takes the image size


class EmptySource(UserError):
    """A split without images."""


def cache_folder() -> Path:
    if chosen := os.environ.get("TFADVMETA_CACHE"):
        return Path(chosen).expanduser()
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Caches" / "tfadvmeta"
    return Path(
        os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache", "tfadvmeta"
    )


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def load_cached(source: Source, name: str, split: str, image_size: int) -> ImageSet:
    """Decodes `source` unless the cache holds it as it now is."""
    folder = cache_folder() / digest_of([source.place, split])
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
    """None if the entry is absent or damaged."""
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
            class_digests=tuple(index["class_digests"]),
            image_digests=np.frombuffer(bytes.fromhex(index.get("image_digests", "")), ">u8"),
            file=pixel_file.PixelFile(entry.with_suffix(".u8"), size) if pixel_file.AVAILABLE else None,
            cache_entry=entry,
        )
    except (FileNotFoundError, ValueError, KeyError):
        return None


def _drop_stale(folder: Path, version: str) -> None:
    """Also clears the scratch files of a killed writer. A process that has a stale entry mapped keeps its pixels."""
    for path in folder.iterdir():
        if path.name != "lock" and not path.name.startswith(version):
            path.unlink(missing_ok=True)


def _write(entry: Path, examples: Iterable[Example]) -> None:
    pixel_digest = hashlib.sha256()
    names = []
    image_digests = bytearray()
    class_sums: dict[str, int] = {}
    with replacing(entry.with_suffix(".u8")) as scratch, scratch.open("wb") as file:
        for example in examples:
            pixels = example.pixels.tobytes()
            file.write(pixels)
            pixel_digest.update(pixels)
            names.append(example.class_name)
            image_digests += example.digest[:8]
            # A sum does not depend on the files' order, and so not on their names.
            class_sums[example.class_name] = class_sums.get(example.class_name, 0) + int.from_bytes(example.digest)
        file.flush()
        os.fsync(file.fileno())
    label_of = {name: label for label, name in enumerate(sorted(class_sums))}
    labels = [label_of[name] for name in names]
    index = {
        "class_names": list(label_of),
        "class_digests": [digest_of(class_sums[name]) for name in label_of],
        "fingerprint": digest_of([pixel_digest.hexdigest(), labels, list(label_of)]),
        "image_digests": image_digests.hex(),
        "labels": labels,
    }
    write_text(entry.with_suffix(".json"), json.dumps(index))
