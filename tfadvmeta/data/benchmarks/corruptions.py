"""CIFAR-10-C: CIFAR-10's test images under each corruption, at five severities (Hendrycks and Dietterich 2019)."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from tfadvmeta.data.benchmarks.registry import BENCHMARKS, CORRUPTED_CIFAR
from tfadvmeta.data.benchmarks.tfds_source import find_prepared, prepare, tfds_home, tfds_source
from tfadvmeta.data.cache import Example, Source, load_cached
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.images.decoding import resized
from tfadvmeta.data.images.files import stamp_files
from tfadvmeta.data.layouts.listing import UNSPLIT
from tfadvmeta.data.layouts.walking import data_folder, levels
from tfadvmeta.data.splitting import renumbered
from tfadvmeta.errors import UserError

NAME = CORRUPTED_CIFAR
CORE = (
    *("gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    *("snow", "frost", "fog", "brightness", "contrast", "elastic_transform", "pixelate", "jpeg_compression"),
)
EXTRA = ("gaussian_blur", "saturate", "spatter", "speckle_noise")
SEVERITIES = (1, 2, 3, 4, 5)
Corruption = tuple[str, int]  # its name and severity

_CLASSES, _TEST_IMAGES = BENCHMARKS[NAME].class_names, BENCHMARKS[NAME].split_sizes["test"]
_TFDS_NAMES = {"glass_blur": "frosted_glass_blur", "elastic_transform": "elastic"}
_IN_TFDS = {
    (name, severity): dataclasses.replace(
        BENCHMARKS[NAME], tfds=f"cifar10_corrupted/{_TFDS_NAMES.get(name, name)}_{severity}", numbered=True
    )
    for name in CORE + EXTRA
    for severity in SEVERITIES
}


def load_corrupted(*, data_dir: str | None, image_size: int) -> dict[Corruption, ImageSet]:
    """Returns the corruptions that are present, the core ones first. A row shows the same test image in each."""
    root = data_folder(data_dir)
    if not root.is_dir():
        raise UserError(f"--data_dir={root}: no such folder")
    sources = _array_sources(root) or _tfds_sources(root)
    progress = tqdm(sources.items(), desc="Reading CIFAR-10-C", unit="set", delay=1, leave=False, disable=None)
    loaded: dict[Corruption, ImageSet] = {}
    for key, (path, source) in progress:
        image_set = renumbered(load_cached([str(path), key], source, NAME, "test", image_size), _CLASSES)
        found, first = len(image_set.labels), next(iter(sources))
        note = f"{found:,} of {_TEST_IMAGES:,} test images" if found < _TEST_IMAGES else ""
        loaded[key] = dataclasses.replace(image_set, note=note)
        if not np.array_equal(image_set.labels, loaded[first].labels):
            raise UserError(f"{path} and {sources[first][0]} hold other images; fetch both again")
    return loaded


def _array_sources(root: Path) -> dict[Corruption, tuple[Path, Source]]:
    found = {}
    homes = [home for home in (root / NAME, root / "CIFAR-10-C") if home.is_dir()]
    for folder in (*(folder for home in homes for level in levels(home) for folder in level), root):
        labels = folder / "labels.npy"
        for name in CORE + EXTRA:
            if (path := folder / f"{name}.npy").exists():
                stamp = stamp_files([str(path), str(labels)])
                for severity in SEVERITIES:
                    found[name, severity] = path, Source(stamp, functools.partial(_read, path, labels, severity))
        if found:
            break
    return found


def _tfds_sources(root: Path) -> dict[Corruption, tuple[Path, Source]]:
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
    return {key: (path, tfds_source(_IN_TFDS[key], UNSPLIT, path)) for key, path in found.items()}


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
