"""Values of fewer than 16 bits in 16-bit files."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tfadvmeta.data.images import colours
from tfadvmeta.data.images.decoding import read_image
from tfadvmeta.errors import UserError
from tfadvmeta.serving.support import read_support

PICTURE = np.random.default_rng(0).integers(0, 256, (8, 8, 3))
GREY = PICTURE[..., :1]


def deep(picture, depth):
    return np.rint(picture / 255 * (2**depth - 1)).astype(np.uint16)


def write_png(path, values, stated=None):
    """Pillow writes no 16-bit colour. Each row is stored as its difference from the pixel to the left."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    height, width, channels = values.shape
    octets = values.astype(">u2").view(np.uint8)
    rows = b"".join(b"\1" + row.tobytes() for row in np.diff(octets, axis=1, prepend=np.uint8(0)))
    header = chunk(b"IHDR", struct.pack(">IIBB3x", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels]))
    header += chunk(b"sBIT", bytes([stated] * channels)) if stated else b""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b""))
    return path


def write_tiff(path, values, order="<", compress=False):
    height, width, channels = values.shape
    body = values.astype(f"{order}u2").tobytes()
    body = zlib.compress(body) if compress else body
    tags = {256: width, 257: height, 258: 16, 259: 8 if compress else 1, 262: 2 if channels == 3 else 1}
    tags |= {273: 8 + 2 + 12 * 9 + 4, 277: channels, 278: height, 279: len(body)}
    table = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, value) for tag, value in tags.items())
    path.write_bytes(
        (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, 9) + table + bytes(4) + body
    )
    return path


def assert_shows(pixels, picture):
    np.testing.assert_allclose(*np.broadcast_arrays(np.asarray(pixels, float), picture), atol=1)


@pytest.mark.parametrize("depth", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("picture", [GREY, PICTURE], ids=["grey", "colour"])
def test_every_depth_gives_the_same_picture(tmp_path, picture, depth):
    values, path = deep(picture, depth), tmp_path / "a"
    assert_shows(read_image(write_png(path, values), 8), picture)
    for opaque in (2**depth - 1, 65535):
        assert_shows(read_image(write_png(path, np.dstack([values, np.full((8, 8), opaque)])), 8), picture)
    for order in "<>":
        for compress in (False, True):
            assert_shows(read_image(write_tiff(path, values, order, compress), 8), picture)
    assert_shows(colours.eight_bit(values), picture)


def test_stated_depth_keeps_a_dark_image_dark(tmp_path):
    dark, path = GREY // 8, tmp_path / "a.tif"
    assert_shows(read_image(write_png(path, deep(dark, 12), stated=12), 8), dark)
    assert_shows(read_image(write_png(path, deep(dark, 12) << 4, stated=12), 8), dark)
    Image.fromarray(deep(dark, 12)[..., 0]).save(path, tiffinfo={281: 4095})
    assert_shows(read_image(path, 8), dark)
    assert_shows(read_image(write_png(path, deep(dark // 4, 16)), 8), dark // 4)


@pytest.mark.parametrize("depth", [12, 16])
def test_dark_images_are_scaled_as_the_rest_of_their_set(tmp_path, load, by_image, depth):
    dark = PICTURE / 8.1
    write_png(tmp_path / "train" / "day" / "a.png", deep(PICTURE, depth))
    write_png(tmp_path / "train" / "night" / "a.png", deep(dark, depth))
    query = write_png(tmp_path / "test" / "night" / "a.png", deep(dark, depth))
    assert_shows(by_image(tmp_path, "test").images[0], dark)
    assert_shows(load(tmp_path, "all").images[0], PICTURE)
    support = read_support(tmp_path, 8)
    assert_shows(255 * support.images[1], dark)
    assert_shows(read_image(query, 8, support.depth), dark)


def test_brighter_image_in_another_split_rescales_a_cached_one(tmp_path, load):
    write_png(tmp_path / "test" / "night" / "a.png", deep(GREY / 8, 12))
    assert_shows(load(tmp_path).images[0], GREY / 2)
    write_png(tmp_path / "train" / "day" / "a.png", deep(GREY, 12))
    assert_shows(load(tmp_path).images[0], GREY / 8)


def test_set_of_mixed_depths_is_refused(tmp_path, load):
    for name, depth in {"ant/a": 12, "ant/b": 12, "bee/a": 12, "bee/odd": 16}.items():
        write_png(tmp_path / f"{name}.png", deep(GREY, depth))
    for read in (lambda: load(tmp_path), lambda: read_support(tmp_path, 8)):
        with pytest.raises(UserError, match=r"^\S+odd\.png has 16-bit values, beside which 3 of 4 .* nearly black"):
            read()


def test_a_set_and_its_held_out_splits_know_their_depth(tmp_path, write_classes, load, by_image):
    assert load(write_classes(tmp_path / "plain", ["ant"])).pixel_depth is None
    for number in range(1, 6):
        write_png(tmp_path / "deep" / "ant" / f"{number}.png", deep(np.roll(PICTURE, number, 0) / number, 12))
    for _ in ("decoded", "cached"):
        assert load(tmp_path / "deep").pixel_depth == 12
        assert [by_image(tmp_path / "deep", split).pixel_depth for split in ("train", "all")] == [12, 12]
