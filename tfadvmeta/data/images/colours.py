"""Converts any colour mode, bit depth and profile to 8-bit sRGB."""

import functools
import io

import numpy as np
from PIL import ExifTags, Image, ImageCms

_PROFILE_SPACES = {"RGB": "RGB ", "L": "GRAY", "CMYK": "CMYK"}
_DEPTHS = (8, 10, 12, 14, 16)


def depth_of(values: np.ndarray) -> int:
    """Returns the fewest of 8, 10, 12, 14 and 16 bits that hold these unsigned 16-bit values."""
    peak = int(values.max(initial=0))
    # Widening 8 bits to 16 multiplies by 257, so such an image is known however dark it is.
    if peak and not (values % 257).any():
        return 16
    return next(depth for depth in _DEPTHS if peak < 2**depth)


def eight_bit(values: np.ndarray, depth: int | None = None) -> np.ndarray:
    """Scales uint16 values of `depth` bits, by default `depth_of` them, to uint8.

    Pass a set's images together, or their depth, so that a dark image is scaled as the bright ones are.
    """
    white = 2 ** (depth or depth_of(values)) - 1
    return np.rint(np.arange(white + 1) / white * 255).astype(np.uint8).take(values, mode="clip")


def as_rgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Returns the image in 8-bit sRGB, with any transparency laid over white."""
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits a channel")
    if image.mode.startswith("I"):
        image = _eight_bit_grey(image)
    grey = image.mode in ("1", "L", "LA")
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode not in _PROFILE_SPACES:
        image = image.convert("L" if grey else "RGB")
    if profile and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    elif image.mode != "RGB":
        image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image


def white_is_zero(image: Image.Image) -> bool:
    return getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0


def _eight_bit_grey(image: Image.Image) -> Image.Image:
    """Pillow's convert() would clip at 255, not scale."""
    tags = getattr(image, "tag_v2", {})
    depth = 12 if tags.get(ExifTags.Base.BitsPerSample) == (12,) else 16
    values = np.asarray(image)
    if values.min() < 0 or values.max() >= 2**depth:
        raise ValueError("signed and 32-bit pixels have no usual range; save it with 8 or 16 bits a channel")
    levels = eight_bit(values, depth)
    grey = Image.fromarray(255 - levels if white_is_zero(image) else levels)
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]).convert("L"))
    return grey


@functools.lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Returns None for a profile that changes nothing, or that viewers ignore as broken or of another mode."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if source.profile.xcolor_space != _PROFILE_SPACES[mode]:
            return None
        # Without its one-pixel cache, a transform can be shared by threads.
        transform = ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, ImageCms.PyCMSError):
        return None
    lattice = np.indices((18, 18, 18), np.uint8).reshape(3, 1, -1).T * 15
    probe = Image.fromarray(lattice).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    # Profiles of sRGB differ from each other by rounding, and a tagged copy must equal an untagged one.
    return transform if np.abs(change).max() > 2 else None
