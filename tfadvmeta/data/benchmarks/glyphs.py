"""A data set that needs no download: distorted characters from the fonts that matplotlib ships."""

import functools
import unicodedata
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from tfadvmeta.data.cache import Example, Source, digest_of
from tfadvmeta.data.images.decoding import resized
from tfadvmeta.data.layouts.listing import UNSPLIT, split_by_class

NAME = "glyphs"
IMAGE_SIZE = 28
CLASS_COUNT = 300
IMAGES_PER_CLASS = 30

_VERSION = 2  # raise it with any change to the images, so that caches are redrawn
_FONTS = ("DejaVuSans.ttf", "DejaVuSans-Bold.ttf", "DejaVuSerif.ttf", "DejaVuSansMono.ttf")
# Latin, Greek, Cyrillic, Armenian, Lao, Georgian, Tifinagh, then arrows, mathematics and pictograms.
_RANGES = ((0x21, 0x2AF), (0x370, 0x587), (0xE81, 0xEB0), (0x10A0, 0x10FA), (0x2D30, 0x2D66), (0x2190, 0x27BF))
_CANVAS = 2 * IMAGE_SIZE
_LOOK_ALIKE = 0.8  # correlation of blurred shapes
# Faint ink on a noisy ground leaves a model that was not trained against attacks breakable at 8/255.
_CONTRAST = (0.15, 0.35)
_NOISE = 0.04


def glyph_source(split: str) -> Source:
    stamp = digest_of([_VERSION, metadata.version("matplotlib"), metadata.version("pillow")])
    return Source(stamp, functools.partial(_draw_split, split))


def _draw_split(split: str, size: int) -> Iterator[Example]:
    shapes = distinct_shapes()
    for name in sorted(shapes) if split == UNSPLIT else split_by_class(shapes)[split]:
        rng = np.random.default_rng(ord(unicodedata.lookup(name)))
        for index in range(IMAGES_PER_CLASS):
            pixels = _coloured(_distorted(shapes[name][index % len(shapes[name])], rng), rng)
            yield Example.of(name, resized(Image.fromarray(pixels), size), pixels.tobytes())


@functools.cache
def distinct_shapes() -> dict[str, list[Image.Image]]:
    """Returns each class's shape in every font that has it, by Unicode name. Mirror images count as look-alikes."""
    fonts = _fonts()
    shapes: dict[str, list[Image.Image]] = {}
    kept = np.empty((0, 16 * 16), np.float32)
    for code in (code for first, last in _RANGES for code in range(first, last + 1)):
        character = chr(code)
        # A character that decomposes is another one with an accent, or in another style.
        if unicodedata.category(character)[0] not in "LNS" or unicodedata.decomposition(character):
            continue
        drawn = [shape for font, codes in fonts if code in codes and (shape := _shape(character, font))]
        if len(drawn) < 2:
            continue
        thumbnails = np.stack([_thumbnail(shape) for shape in drawn])
        if (thumbnails.reshape(len(drawn), -1) @ kept.T).max(initial=0) < _LOOK_ALIKE:
            shapes[unicodedata.name(character)] = drawn
            kept = np.concatenate(
                [kept, *(view.reshape(len(drawn), -1) for view in (thumbnails, thumbnails[..., ::-1]))]
            )
            if len(shapes) == CLASS_COUNT:
                break
    return shapes


def _fonts() -> list[tuple[ImageFont.FreeTypeFont, set[int]]]:
    import matplotlib  # slow to import, and a warm cache does not need it
    from matplotlib.ft2font import FT2Font

    paths = [str(Path(matplotlib.get_data_path(), "fonts", "ttf", name)) for name in _FONTS]
    # The basic layout is the one that every build of Pillow has.
    return [
        (ImageFont.truetype(path, _CANVAS, layout_engine=ImageFont.Layout.BASIC), set(FT2Font(path).get_charmap()))
        for path in paths
    ]


def _shape(character: str, font: ImageFont.FreeTypeFont) -> Image.Image | None:
    """Returns the character centred and scaled to one size, or None for a speck or a rule."""
    page = Image.new("L", (2 * _CANVAS, 2 * _CANVAS))
    ImageDraw.Draw(page).text((_CANVAS, _CANVAS), character, fill=255, font=font, anchor="mm")
    left, top, right, bottom = page.getbbox() or (0, 0, 0, 0)
    if min(right - left, bottom - top) < _CANVAS / 4:
        return None
    x, y, reach = (left + right) / 2, (top + bottom) / 2, 0.68 * max(right - left, bottom - top)
    return page.crop((x - reach, y - reach, x + reach, y + reach)).resize((_CANVAS, _CANVAS), Image.Resampling.BILINEAR)


def _thumbnail(shape: Image.Image) -> np.ndarray:
    """Returns a thumbnail of zero mean and unit length, so that a dot product is a correlation."""
    small = shape.resize((16, 16), Image.Resampling.BOX, box=(6, 6, _CANVAS - 6, _CANVAS - 6))
    values = np.asarray(small.filter(ImageFilter.GaussianBlur(1)), np.float32)
    values -= values.mean()
    return values / np.linalg.norm(values)


def _distorted(shape: Image.Image, rng: np.random.Generator) -> np.ndarray:
    """Returns the ink's coverage, float [size, size], after a random turn, stretch, shear and shift."""
    angle, shear = rng.uniform(-0.25, 0.25, 2)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix = turn @ np.array([[rng.uniform(0.9, 1.2), shear], [0, rng.uniform(0.9, 1.2)]])
    centre = np.full(2, _CANVAS / 2)
    offset = centre - matrix @ centre + rng.uniform(-0.07, 0.07, 2) * _CANVAS
    coefficients = np.column_stack([matrix, offset]).ravel().tolist()
    moved = shape.transform(shape.size, Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR)
    return np.asarray(moved.reduce(_CANVAS // IMAGE_SIZE)) / 255


def _coloured(coverage: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    ground = rng.uniform(0.25, 0.45) + rng.uniform(-0.08, 0.08, 3)
    ink = rng.uniform(*_CONTRAST) * rng.uniform(0.7, 1.3, 3)
    pixels = ground + coverage[..., None] * ink + rng.normal(0, _NOISE, (*coverage.shape, 3))
    return np.rint(255 * pixels.clip(0, 1)).astype(np.uint8)
