import itertools

import numpy as np
import pytest
from PIL import Image

from tfadvmeta.data.sources import load_images, load_split


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("own_cache")
    monkeypatch.setenv("TFADVMETA_CACHE", str(folder))
    return folder


@pytest.fixture(autouse=True)
def downloads(tmp_path_factory, monkeypatch):
    """The benchmarks that TensorFlow Datasets was asked to fetch. Nothing is ever fetched."""
    asked = []

    def refuse(benchmark, by_hand):
        asked.append(benchmark.name)
        raise RuntimeError(by_hand)

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.getbasetemp() / "no_tfds"))
    monkeypatch.setattr("tfadvmeta.data.benchmarks.finding.prepare", refuse)
    monkeypatch.setattr("tfadvmeta.data.benchmarks.corruptions.prepare", refuse)
    return asked


@pytest.fixture
def write_image():
    """Writes an image of one colour; without a colour, one of noise that no other call repeats."""
    seeds = itertools.count()

    def write(path, colour=None, size=(8, 8)):
        path.parent.mkdir(parents=True, exist_ok=True)
        noise = np.random.default_rng(next(seeds)).integers(0, 256, (*size[::-1], 3), np.uint8)
        (Image.fromarray(noise) if colour is None else Image.new("RGB", size, colour)).save(path)
        return path

    return write


@pytest.fixture
def write_classes(write_image):
    def write(folder, names, count=2):
        for name in names:
            for index in range(count):
                write_image(folder / name / f"{index}.png")
        return folder

    return write


@pytest.fixture
def load():
    def load(dataset, split="test", data_dir=None, size=8):
        return load_split(str(dataset), split, data_dir=data_dir and str(data_dir), image_size=size)

    return load


@pytest.fixture
def by_image():
    def load(dataset, split="test", data_dir=None, size=8):
        return load_images(str(dataset), split, data_dir=data_dir and str(data_dir), image_size=size)

    return load
