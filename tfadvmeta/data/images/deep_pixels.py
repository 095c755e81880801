"""The values of 16-bit PNG and TIFF files, in which cameras and scanners often store 10, 12 or 14 bits."""

import io
import sys

import numpy as np
from PIL import ExifTags, Image

from tfadvmeta.data.images.colours import DeepPixels, tiff_tag

_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def is_deep(image: Image.Image) -> bool:
    """Tells from the header alone whether the image's depth is in doubt. The image must not be loaded yet."""
    if image.format not in ("PNG", "TIFF") or tiff_tag(image, ExifTags.Base.BitsPerSample) == (12,):
        return False
    return image.mode.startswith("I") or (image.mode in ("RGB", "RGBA") and ";16" in _raw_mode(image))


def read_deep(image: Image.Image, content: bytes) -> DeepPixels:
    """Takes an image for which `is_deep` holds, not yet loaded, and the bytes of its file."""
    deep = DeepPixels.of(image, np.asarray(image) if image.mode.startswith("I") else _both_bytes(image, content))
    stated = _stated_depth(image, content)
    # By the PNG standard, sBIT gives the depth of values that were then scaled to 16 bits. Not all writers scale them.
    return deep._replace(stated=16 if stated and int(deep.colours.max()) >> stated else stated)


def _both_bytes(image: Image.Image, content: bytes) -> np.ndarray:
    """Pillow keeps the high byte of a colour. Told that the byte order is the other one, it keeps the low byte."""
    mode = _raw_mode(image)
    high = np.asarray(image).astype(np.uint16)
    if tiff_tag(image, ExifTags.Base.PlanarConfiguration) == 2 or mode.startswith("RGBa"):
        if 0 < high[..., :3].max() < 64:
            raise ValueError("the low bits of planar or premultiplied 16-bit colour cannot be read; save it as PNG")
        return high * 257
    # Grey with alpha has no other byte order, but its four bytes can be read as four channels.
    other = "RGBA" if mode == "LA;16B" else mode[:-1] + _OTHER_BYTE_ORDER[mode[-1]]
    with Image.open(io.BytesIO(content), formats=("PNG", "TIFF")) as again:
        again.tile = [
            tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
            for tile in again.tile
        ]
        low = np.asarray(again)
    return high << 8 | (low[..., [1, 1, 1, 3]] if mode == "LA;16B" else low)


def _raw_mode(image: Image.Image) -> str:
    tiles = getattr(image, "tile", None)
    args = tiles[0].args if tiles else ""
    return args[0] if isinstance(args, tuple) else args


def _stated_depth(image: Image.Image, content: bytes) -> int | None:
    if image.format == "TIFF":
        # Writers also put the brightest value here, or 65535 whatever the depth.
        most = np.max(tiff_tag(image, ExifTags.Base.MaxSampleValue) or 0)
        return next((depth for depth in (10, 12, 14) if most == 2**depth - 1), None)
    start = 8  # Pillow skips the sBIT chunk, which comes before the pixels
    while (kind := content[start + 4 : start + 8]) not in (b"IDAT", b""):
        if kind == b"sBIT":
            return content[start + 8] if 8 <= content[start + 8] <= 16 else None
        start += 12 + int.from_bytes(content[start : start + 4])
    return None
