"""CIFAR-10-C: CIFAR-10's test images under each corruption, at five severities (Hendrycks and Dietterich 2019)."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from tfadvmeta.data.benchmarks.image_benchmarks import IMAGE_BENCHMARKS
from tfadvmeta.data.benchmarks.tfds_source import find_prepared, prepare, tfds_home, tfds_source
from tfadvmeta.data.cache import Example, Source, load_cached
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.image_splits import renumbered
from tfadvmeta.data.images.decoding import resized
from tfadvmeta.data.images.files import stamp_files
from tfadvmeta.data.layouts.listing import UNSPLIT
from tfadvmeta.data.layouts.walking import data_folder, levels
from tfadvmeta.errors import UserError

NAME = "cifar10_c"
IMAGE_SIZE = 32
CORE = (
    *("gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    *("snow", "frost", "fog", "brightness", "contrast", "elastic_transform", "pixelate", "jpeg_compression"),
)
EXTRA = ("gaussian_blur", "saturate", "spatter", "speckle_noise")
SEVERITIES = (1, 2, 3, 4, 5)
Corruption = tuple[str, int]  # its name and severity

_CIFAR_10 = IMAGE_BENCHMARKS["cifar10"]
_CLASSES = _CIFAR_10.origin.classes(UNSPLIT)
_TFDS_NAMES = {"glass_blur": "frosted_glass_blur", "elastic_transform": "elastic"}
_IN_TFDS = {
    (name, severity): dataclasses.replace(
        _CIFAR_10.origin, tfds=f"cifar10_corrupted/{_TFDS_NAMES.get(name, name)}_{severity}", numbered=True
    )
    for name in CORE + EXTRA
    for severity in SEVERITIES
}


def load_corrupted(*, data_dir: str | None, image_size: int) -> dict[Corruption, ImageSet]:
    """All that are present, the core ones first. A row shows the same test image in each."""
    root = data_folder(data_dir)
    if not root.is_dir():
        raise UserError(f"--data_dir={root}: no such folder")
    sources = _array_sources(root) or _tfds_sources(root)
    progress = tqdm(sources.items(), desc="Reading CIFAR-10-C", unit="set", delay=1, leave=False, disable=None)
    loaded = {key: _load(key, source, image_size) for key, source in progress}
    (first, first_set), *others = loaded.items()
    for key, image_set in others:
        if not np.array_equal(image_set.labels, first_set.labels):
            raise UserError(f"{sources[key].place} and {sources[first].place} hold other images; fetch both again")
    return loaded


def _load(key: Corruption, source: Source, image_size: int) -> ImageSet:
    image_set = load_cached(source._replace(place=f"{source.place} {key}"), NAME, "test", image_size)
    found, whole = len(image_set.labels), _CIFAR_10.sizes["test"]
    note = f"{found:,} of {whole:,} test images" if found < whole else ""
    return dataclasses.replace(renumbered(image_set, _CLASSES), note=note)


def _array_sources(root: Path) -> dict[Corruption, Source]:
    homes = [home for home in (root / NAME, root / "CIFAR-10-C") if home.is_dir()]
    for folder in (*(folder for home in homes for level in levels(home) for folder in level), root):
        paths = {name: path for name in CORE + EXTRA if (path := folder / f"{name}.npy").exists()}
        if paths:
            labels = folder / "labels.npy"
            return {
                (name, severity): Source(
                    str(path), stamp_files([str(path), str(labels)]), functools.partial(_read, path, labels, severity)
                )
                for name, path in paths.items()
                for severity in SEVERITIES
            }
    return {}


def _tfds_sources(root: Path) -> dict[Corruption, Source]:
    for folder in (root, tfds_home()):
        found = {key: path for key, origin in _IN_TFDS.items() if (path := find_prepared(origin, folder))}
        if found:
            break
    else:
        by_hand = (
            f"{NAME} is not in {root / NAME}: download CIFAR-10-C.tar from https://zenodo.org/records/2535967 "
            "and unpack it there"
        )
        found = {key: prepare(origin, by_hand) for key, origin in _IN_TFDS.items()}
    return {key: tfds_source(_IN_TFDS[key], UNSPLIT, path) for key, path in found.items()}


def _read(path: Path, labels_path: Path, severity: int, size: int) -> Iterator[Example]:
    images, labels = _array(path), _array(labels_path)
    if labels.ndim != 1 or len(labels) % len(SEVERITIES) or not np.isin(labels, range(len(_CLASSES))).all():
        raise UserError(f"{labels_path}: expected a label from 0 to 9 for each image of the five severities")
    if images.dtype != np.uint8 or images.shape != (len(labels), 32, 32, 3):
        expected = f"uint8 {(len(labels), 32, 32, 3)}"
        raise UserError(f"{path}: expected {expected} to match labels.npy, found {images.dtype} {images.shape}")
    for row in np.arange(len(labels)).reshape(len(SEVERITIES), -1)[severity - 1]:
        yield Example.of(_CLASSES[int(labels[row])], resized(Image.fromarray(images[row]), size), images[row].tobytes())


def _array(path: Path) -> np.ndarray:
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))  # which never unpickles
    except (ValueError, EOFError):
        raise UserError(f"{path}: cut short, or not a plain NumPy array; download it again") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
