"""Image files to square RGB pixels."""

import io
import os
import struct
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from tfadvmeta.data.listing import Box
from tfadvmeta.errors import UserError

# HEIC is listed though Pillow cannot read it, so that a phone's photos are reported rather than skipped.
IMAGE_SUFFIXES = tuple(f".{suffix}" for suffix in "jpg jpeg jfif png bmp gif webp avif tif tiff ppm pgm heic".split())  # noqa: SIM905
MAX_PIXELS = 80_000_000
# libjpeg's reduced decoding drops high frequencies as a box filter nearly would. With this many pixels left
# for each one kept, the resize that follows averages the difference away.
_DRAFT_MARGIN = 4


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".")


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None


def read_image(path: str | os.PathLike[str], size: int) -> np.ndarray:
    """uint8 [size, size, 3]."""
    return decode_image(read_bytes(path), size, name=str(path))


def decode_image(content: bytes, size: int, *, name: str, box: Box | None = None) -> np.ndarray:
    """uint8 [size, size, 3], upright, with any transparency laid over white. `name` is for errors."""
    try:
        with Image.open(io.BytesIO(content)) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if box is None:  # a box is in full-size pixels
                image.draft(None, (size * _DRAFT_MARGIN, size * _DRAFT_MARGIN))
            ImageOps.exif_transpose(image, in_place=True)
            return resized(_as_rgb(image.crop(box) if box else image), size)
    except UnidentifiedImageError:
        cause = "not an image that Pillow can read" if content else "empty file"
    except Image.DecompressionBombError:
        cause = f"more than {MAX_PIXELS // 10**6} megapixels"
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:  # Pillow's decoders raise them all
        cause = str(error)
    raise UserError(f"{name}: {cause}")


def resized(image: Image.Image, size: int) -> np.ndarray:
    """Antialiased bilinear has no negative weights, so a change within epsilon stays within epsilon."""
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits a channel")
    if image.mode.startswith("I"):  # convert() would clip 16-bit grey at 255, not scale it
        image = Image.fromarray(np.rint(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
