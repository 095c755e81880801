"""Synthetic photos with coarse structure, as real ones have, and near copies of them."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageOps


def photo(seed, size=48):
    coarse = np.random.default_rng(seed).integers(20, 200, (8, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize((size, size), Image.Resampling.BICUBIC)


def brightened(image, factor=1.1):
    """Pillow's own rounds differently between its versions, and some tests know these images by their digests."""
    return Image.fromarray(np.minimum(np.asarray(image) * np.float32(factor), 255).astype(np.uint8))


def reencoded(image):
    image.save(file := io.BytesIO(), "JPEG", quality=70)
    return Image.open(file)


CHANGES = {
    "brightened": brightened,
    "less contrast": lambda image: ImageEnhance.Contrast(image).enhance(0.7),
    "re-encoded": reencoded,
    "rescaled": lambda image: image.resize((131, 97)),
    "mirrored": ImageOps.mirror,
}


def write_photos(folder, names, count, first=0, copies=0, change=lambda image: image):
    """Class k holds the photos of seeds `first + 100 * k` onwards, each with `copies` brightened copies.

    The files are BMP, whose bytes, and so whose split, depend on no compression library.
    """
    for label, name in enumerate(names):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for seed in range(first + 100 * label, first + 100 * label + count):
            for copy in range(copies + 1):
                change(brightened(photo(seed), 1 + 0.03 * copy)).save(folder / name / f"{seed}_{copy}.bmp")
    return folder
