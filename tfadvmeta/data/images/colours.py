"""Converts any colour mode, bit depth and profile to 8-bit sRGB."""

import functools
import io
from typing import Any, NamedTuple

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


class DeepPixels(NamedTuple):
    colours: np.ndarray  # uint16 [height, width] or [height, width, 3]
    alpha: np.ndarray | None  # uint16 [height, width]
    white_is_zero: bool
    stated: int | None = None  # the depth that the file gives, if its values fit in it

    @classmethod
    def of(cls, image: Image.Image, values: np.ndarray) -> "DeepPixels":
        """`values` are the image's own, in all their bits."""
        if values.min() < 0 or values.max() > 65535:
            raise ValueError("signed and 32-bit pixels have no usual range; save it with 8 or 16 bits a channel")
        colours, alpha = (values[..., :3], values[..., 3]) if image.mode == "RGBA" else (values, None)
        if "transparency" in image.info:
            alpha = np.where(np.atleast_3d(colours == image.info["transparency"]).all(axis=2), 0, 65535)
        return cls(colours.astype(np.uint16), alpha, tiff_tag(image, ExifTags.Base.PhotometricInterpretation) == 0)

    @property
    def depth(self) -> int:
        """Returns the depth that this image shows by itself."""
        return self.stated or depth_of(self.colours)

    def as_image(self, depth: int) -> Image.Image:
        levels = eight_bit(self.colours, depth)
        image = Image.fromarray(255 - levels if self.white_is_zero else levels)
        if self.alpha is not None:
            # Some writers give opacity the full range whatever the colours' depth.
            image.putalpha(Image.fromarray(eight_bit(self.alpha, 16 if self.alpha.max() >> depth else depth)))
        return image


def as_rgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Returns the image in 8-bit sRGB, with any transparency laid over white."""
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits a channel")
    if image.mode.startswith("I"):
        # Pillow's convert() would clip at 255, not scale.
        depth = 12 if tiff_tag(image, ExifTags.Base.BitsPerSample) == (12,) else 16
        image = DeepPixels.of(image, np.asarray(image)).as_image(depth)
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


def tiff_tag(image: Image.Image, tag: int) -> Any:
    return getattr(image, "tag_v2", {}).get(tag)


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
