"""python scripts/photo_pool.py OUT MINI_IMAGENET MINI_PLACES IMAGENETTE IMAGENET_SAMPLES EUROSAT

Writes the unlabelled images that `robust_photos` is trained on. Each argument after OUT is a folder of JPEG files.
"""

import random
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

SIDE = 168
FADED_SHARE = 0.2  # an attack weighs most against faint detail, which these sources have little of

View = Callable[[Image.Image, random.Random], Image.Image]


def whole(image: Image.Image, _: random.Random) -> Image.Image:
    return image


def close_up(image: Image.Image, chance: random.Random) -> Image.Image:
    """Returns the more detailed of two small parts of the image, which often shows only a texture."""
    side = min(*image.size, chance.randint(80, 170))
    corners = [[chance.randint(0, length - side) for length in image.size] for _ in range(2)]
    parts = [image.crop((left, top, left + side, top + side)) for left, top in corners]
    return max(parts, key=lambda part: np.diff(np.float32(part), axis=0).std())


def from_above(image: Image.Image, chance: random.Random) -> Image.Image:
    """Turns a satellite's tile, and takes away some of its haze."""
    tile = image.rotate(90 * chance.randrange(4))
    return Image.blend(tile, ImageOps.autocontrast(tile, 1), chance.uniform(0.1, 0.5))


def write(source: Path, view: View, destination: Path) -> None:
    chance = random.Random(destination.name)
    image = ImageOps.fit(view(Image.open(source).convert("RGB"), chance), (SIDE, SIDE), Image.Resampling.LANCZOS)
    if view is not from_above and chance.random() < FADED_SHARE:
        plain = Image.new("RGB", image.size, (chance.randint(70, 220),) * 3)
        image = Image.blend(image, plain, chance.uniform(0.25, 0.6))
    image.save(destination, quality=95)


def build(out: Path, mini_imagenet: Path, places: Path, imagenette: Path, samples: Path, eurosat: Path) -> None:
    parts: list[tuple[Path, View, int]] = [
        (mini_imagenet, whole, 17_000),
        (places, whole, 11_000),
        (imagenette, whole, 4_000),
        (samples, whole, 1_000),
        (imagenette, close_up, 4_000),
        (samples, close_up, 5_000),
        (eurosat, from_above, 5_000),
    ]
    out.mkdir(parents=True)
    for part, (folder, view, count) in enumerate(parts):
        files = sorted(file for file in folder.rglob("*") if file.suffix.lower() in (".jpg", ".jpeg"))
        random.Random(part).shuffle(files)
        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(write, files[n % len(files)], view, out / f"{part}_{n}.jpg") for n in range(count)]
        for job in jobs:
            job.result()


if __name__ == "__main__":
    if len(sys.argv) != 7:
        sys.exit(__doc__)
    build(*map(Path, sys.argv[1:]))
