"""Decodes image files to square RGB pixels."""

import contextlib
import io
import os
import struct
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from tfadvmeta.data.images.colours import DeepPixels, as_rgb
from tfadvmeta.data.images.deep_pixels import is_deep, read_deep
from tfadvmeta.data.layouts.listing import Box
from tfadvmeta.errors import UserError

Extent = tuple[float, float, float, float]


def _suffixes(text: str) -> tuple[str, ...]:
    return tuple(f".{suffix}" for suffix in text.split())


IMAGE_SUFFIXES = _suffixes("jpg jpeg jpe jfif mpo png bmp gif webp avif heic heif hif tif tiff jp2 j2k ppm pgm pbm pnm")
# Most raw files are TIFF files too, of which Pillow would read a thumbnail or the bare sensor values.
UNSUPPORTED_SUFFIXES = _suffixes("dng cr2 cr3 nef arw orf raf rw2 pef jxl")
MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 10**9
# Not all that Pillow knows: it would hand PostScript to Ghostscript to run.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
DECODER_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error)
# libjpeg's reduced decoding drops high frequencies as a box filter nearly would. With this many pixels left
# for each one kept, the resize that follows averages the difference away.
_DRAFT_MARGIN = 4
# A large image needs less margin, since its single pixels matter less. At 224 px, 12 megapixels decode at an eighth.
_LARGE_DRAFT_MARGIN, _LARGE_DRAFT_SIDE = 1.5, 336
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".")


def has_image_header(path: str) -> bool:
    """Returns whether the file begins as an image does, whatever it is called."""
    try:
        with Path(path).open("rb") as file, _open(file):
            return True
    except Image.DecompressionBombError:
        return True
    except DECODER_ERRORS:
        return False


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise UserError(f"{path}: an image file may be {MAX_FILE_BYTES // 10**6} MB at most")
            return file.read()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None


def read_image(path: str | os.PathLike[str], size: int, depth: int | None = None) -> np.ndarray:
    """Returns uint8 [size, size, 3]. `depth` is the `shared_depth` of the images that it will be compared with."""
    return decode_image(read_bytes(path), size, name=str(path), set_depth=lambda: depth)


def is_deep_file(path: str) -> bool:
    """Returns whether it is a 16-bit PNG or TIFF file. One that cannot be read is left for decoding to report."""
    with contextlib.suppress(Image.DecompressionBombError, *DECODER_ERRORS), Path(path).open("rb") as file:
        image = Image.open(file, formats=("PNG", "TIFF"))
        return image.width * image.height <= MAX_PIXELS and is_deep(image)
    return False


def shared_depth(paths: Iterable[str]) -> int | None:
    """Returns the bits that a set's 16-bit files use, or None if it has none. Its brightest image decides."""
    depths, unstated = {}, {}
    for path in filter(is_deep_file, paths):
        with contextlib.suppress(*DECODER_ERRORS):
            content = read_bytes(path)
            deep = read_deep(_open(io.BytesIO(content)), content)
            depths[path] = deep.depth
            if not deep.stated and deep.colours.any():
                unstated[path] = deep.depth
    if not depths:
        return None
    brightest = max(depths, key=depths.__getitem__)
    dark = [path for path, depth in unstated.items() if depth <= depths[brightest] - 4]
    # A few nearly black images are plausible. Many suggest two cameras, or one stray file among the rest.
    if len(dark) > max(1, len(depths) / 4):
        raise UserError(
            f"{brightest} has {depths[brightest]}-bit values, beside which {len(dark)} of {len(depths)} images, such "
            f"as {dark[0]}, would be nearly black; if their depths differ, save them all with 8 bits a channel"
        )
    return depths[brightest]


def decode_image(
    content: bytes,
    size: int,
    name: str,
    box: Box | None = None,
    ignore_profile: bool = False,
    set_depth: Callable[[], int | None] = lambda: None,
    crop: bool = False,
    quick: bool = False,
) -> np.ndarray:
    """Returns uint8 [size, size, 3] in sRGB, upright, with any transparency laid over white. `name` is the file's.

    For a 16-bit file, `set_depth` is asked for the `shared_depth` of its set. With `ignore_profile`, values are taken
    as they are stored: the colour profile is ignored, a 16-bit file spans all 16 bits, and a reduced JPEG keeps its
    rounded-up sides. Those are the benchmarks' pixels, by whose fingerprints runs and results are matched.

    `quick` reduces a large JPEG further. It is not for data sets, which stored runs and models know by their pixels.
    """
    if name.lower().endswith(UNSUPPORTED_SUFFIXES):
        raise UserError(f"{name}: camera raw and JPEG XL files are not read; export it as JPEG or PNG")
    try:
        with _open(io.BytesIO(content)) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            side = draft_side(size) if quick else _DRAFT_MARGIN * size
            extent = None if box else _reduce(image, side)  # a box is in full-size pixels
            deep = read_deep(image, content) if not ignore_profile and is_deep(image) else None
            image.load()
            turn = upright_turn(image)
            depth = _depth(deep, set_depth()) if deep else 16
            scaled = deep.as_image(depth) if deep and depth < 16 else image
            rgb = as_rgb(scaled, None if ignore_profile else image.info.get("icc_profile"))
            if extent and not ignore_profile:
                rgb = Image.fromarray(resized(rgb, size, extent, crop))
            rgb = rgb if turn is None else rgb.transpose(turn)
            return resized(rgb.crop(box) if box else rgb, size, crop=crop)
    except UserError:
        raise
    except UnidentifiedImageError:
        cause = "not an image in a known format, or damaged" if content else "empty file"
    except Image.DecompressionBombError:
        cause = f"more than {MAX_PIXELS // 10**6} megapixels; scale it down"
    except DECODER_ERRORS as error:
        cause = " ".join(str(error).split()) or "damaged"
    raise UserError(f"{name}: {cause}")


def resized(image: Image.Image, size: int, extent: Extent | None = None, crop: bool = False) -> np.ndarray:
    """Resizes the whole image to a square, or with `crop` only its central square.

    Antialiased bilinear has no negative weights, so a change within epsilon stays within epsilon.
    """
    if crop:
        # Both ends lose as many pixels, so that it does not matter whether the image is turned upright first.
        width, height = extent[2:] if extent else image.size
        left, top = (int(side - min(width, height)) // 2 for side in (width, height))
        image = image.crop((left, top, image.width - left, image.height - top))
        extent = extent and (0, 0, width - 2 * left, height - 2 * top)
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, extent))


def draft_side(size: int) -> int:
    """Returns the least side at which a quick decoding reads a JPEG that is then resized to `size`."""
    return min(_DRAFT_MARGIN * size, max(int(_LARGE_DRAFT_MARGIN * size), _LARGE_DRAFT_SIDE))


def _depth(deep: DeepPixels, shared: int | None) -> int:
    """A stated depth holds, except among full-range files, where it is that of values since scaled to 16 bits."""
    return deep.stated if deep.stated and shared != 16 else max(deep.depth, shared or 0)


def _open(file: IO[bytes]) -> Image.Image:
    """Reads the header alone. HEIC's reader is called by name, since registering it would change Pillow for all."""
    kind = file.read(12)[4:]
    file.seek(0)
    if kind.startswith((b"ftyphe", b"ftypmif1", b"ftypmsf1")):
        from pillow_heif import HeifImageFile  # with its codecs, which few runs need

        return HeifImageFile(file)
    return Image.open(file, formats=_FORMATS)


def _reduce(image: Image.Image, side: int) -> Extent | None:
    """Has a large JPEG decoded smaller. Returns where the picture ends, if that is not on a whole pixel."""
    # A HEIC's draft would be its thumbnail, which may show anything.
    draft = image.draft(None, (side, side)) if image.format in ("JPEG", "MPO") else None
    return draft[1] if draft and draft[1][2:] != image.size else None


def upright_turn(image: Image.Image) -> Image.Transpose | None:
    """Pillow's exif_transpose also writes the other tags back, and fails on a good photo if one is malformed."""
    with contextlib.suppress(*DECODER_ERRORS):
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None
