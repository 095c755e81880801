"""Writes JPEGs of five classes that any encoder tells apart, for the benchmark's workloads on pretrained encoders."""

import itertools
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops

TWELVE_MEGAPIXELS = (4000, 3000)
CLASSES = 5
_SKETCH = 120  # the side at which a picture is drawn, before it is enlarged
_MOST_DISTINCT = 10


def write_classes(folder: Path, per_class: int, size: tuple[int, int]) -> Path:
    for label, number in itertools.product(range(CLASSES), range(per_class)):
        _write(folder / f"class{label}" / f"{number}.jpg", label, number, size)
    return folder


def write_queries(folder: Path, count: int) -> Path:
    """Past the first few, the photos are links to those, so that a thousand do not fill the disk."""
    for number in range(count):
        if number < _MOST_DISTINCT:
            _write(folder / f"{number}.jpg", number % CLASSES, 1000 + number, TWELVE_MEGAPIXELS)
        else:
            (folder / f"{number}.jpg").hardlink_to(folder / f"{number % _MOST_DISTINCT}.jpg")
    return folder


def _write(path: Path, label: int, number: int, size: tuple[int, int]) -> None:
    """A class is a colour and a pattern. The grain gives a file a camera's size, which sets its time to decode."""
    random = np.random.default_rng([label, number])
    y, x = np.mgrid[:_SKETCH, :_SKETCH] * random.uniform(0.3, 0.5) + random.uniform(-30, 0, (2, 1, 1))
    pattern = (np.sin(x), np.sin(y), np.sin(x) * np.sin(y), np.sin(np.hypot(x, y)), 0 * x)[label]
    colour = ((170, 60, 60), (60, 170, 60), (60, 60, 170), (170, 170, 60), (120, 120, 120))[label]
    blotches = np.kron(random.uniform(-20, 20, (6, 6)), np.ones((_SKETCH // 6, _SKETCH // 6)))
    sketch = Image.fromarray((colour + (35 * pattern + blotches)[..., None]).astype(np.uint8))
    grain = Image.fromarray(random.integers(0, 16, size[::-1], np.uint8)).convert("RGB")
    path.parent.mkdir(parents=True, exist_ok=True)
    ImageChops.add(sketch.resize(size, Image.Resampling.BILINEAR), grain).save(path, quality=90)
