import os
import re
import struct

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps

from tfadvmeta.data.images.decoding import decode_image, has_image_header, read_image, resized
from tfadvmeta.errors import UserError


@pytest.mark.parametrize(("name", "side"), [("a.png", 252), ("a.jpg", 1400)])
def test_thin_stripes_resize_to_grey(tmp_path, name, side):
    stripes = np.zeros((side, side), np.uint8)
    stripes[:, ::2] = 255
    Image.fromarray(stripes).save(tmp_path / name)
    assert np.abs(read_image(tmp_path / name, 84) / 255 - 0.5).max() <= 0.1


@pytest.mark.parametrize("size", [7, 32, 90])
def test_resizing_never_enlarges_a_perturbation(size):
    rng = np.random.default_rng(0)
    clean = rng.integers(8, 248, (50, 60, 3))
    attacked = clean + 8 * np.kron(rng.choice([-1, 1], (10, 12, 3)), np.ones((5, 5, 1), int))
    before, after = (resized(Image.fromarray(image.astype(np.uint8)), size).astype(int) for image in (clean, attacked))
    assert np.abs(after - before).max() <= 8


def test_reduced_jpeg_decoding_is_close_to_full(tmp_path):
    coarse = Image.fromarray(np.random.default_rng(0).integers(0, 256, (100, 100, 3), np.uint8))
    coarse.resize((1100, 700)).save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as full:
        assert np.abs(read_image(tmp_path / "a.jpg", 32).astype(int) - resized(full, 32)).max() <= 3


def test_quick_decoding_keeps_less_margin_than_a_data_set(tmp_path):
    coarse = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8))
    coarse.resize((800, 704)).save(file := tmp_path / "a.jpg")
    with Image.open(file) as full, Image.open(file) as half:
        half.draft(None, (400, 352))
        quick = decode_image(file.read_bytes(), 224, "", quick=True)
        np.testing.assert_array_equal(quick, resized(half, 224))
        assert np.abs(quick.astype(int) - resized(full, 224)).mean() < 2
        np.testing.assert_array_equal(read_image(file, 224), resized(full, 224))


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_reduced_jpeg_with_odd_sides_is_not_stretched(tmp_path, orientation):
    coarse = Image.fromarray(np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8))
    coarse.getexif()[0x0112] = orientation
    coarse.resize((333, 201)).save(tmp_path / "a.jpg", exif=coarse.getexif(), subsampling=0)
    with Image.open(tmp_path / "a.jpg") as full:
        expected = resized(ImageOps.exif_transpose(full), 16)
    assert np.abs(read_image(tmp_path / "a.jpg", 16).astype(int) - expected).max() <= 3


def test_exif_orientation_is_applied(tmp_path):
    upright = Image.linear_gradient("L").resize((40, 60))
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.save(tmp_path / "upright.jpg")
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.jpg", exif=exif)
    np.testing.assert_allclose(*(read_image(tmp_path / f"{n}.jpg", 16) / 255 for n in ("upright", "turned")), atol=0.02)


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("cmyk.jpg", Image.new("CMYK", (8, 8), (0, 255, 255, 0)), (255, 0, 0)),
        ("palette.png", Image.new("RGB", (8, 8), "red").quantize(), (255, 0, 0)),
        ("opaque.png", Image.new("RGBA", (8, 8), "red"), (255, 0, 0)),
        ("clear.png", Image.new("RGBA", (8, 8), (0, 0, 0, 0)), (255, 255, 255)),
        ("grey.jpg", Image.new("L", (8, 8), 100), (100, 100, 100)),
        ("deep.png", Image.new("I;16", (8, 8), 100 * 257), (100, 100, 100)),
        ("bits.png", Image.new("1", (8, 8), 1), (255, 255, 255)),
    ],
)
def test_colour_modes_keep_their_colour(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    np.testing.assert_allclose(read_image(tmp_path / name, 4).astype(int), np.broadcast_to(expected, (4, 4, 3)), atol=2)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "webp"])
def test_truncated_file_is_named(tmp_path, write_image, suffix):
    path = write_image(tmp_path / f"cut.{suffix}", size=(64, 64))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match=rf"cut\.{suffix}: "):
        read_image(path, 8)


def test_image_past_the_limit_is_refused_undecoded(tmp_path):
    (tmp_path / "vast.pgm").write_bytes(b"P5 9000 9000 255\n")
    with pytest.raises(UserError, match=r"vast\.pgm: more than 80 megapixels"):
        read_image(tmp_path / "vast.pgm", 8)


def test_floating_point_image_is_refused(tmp_path):
    Image.new("F", (4, 4), 0.5).save(tmp_path / "a.tif")
    with pytest.raises(UserError, match="floating-point"):
        read_image(tmp_path / "a.tif", 4)


@pytest.fixture
def photo():
    """Smooth, and unlike itself under any turn or flip."""
    return Image.fromarray(np.random.default_rng(0).integers(40, 216, (3, 4, 3), np.uint8)).resize((96, 64))


def save(image, path, **options):
    if path.suffix == ".heic":
        heif = pillow_heif.from_bytes(image.mode, image.size, image.tobytes())
        heif.save(path, quality=-1, chroma=444, **options)
    else:
        image.save(path, **({} if path.suffix == ".tif" else {"quality": 98}), **options)
    return path


def distance(path, image):
    return np.abs(read_image(path, 16).astype(int) - resized(image, 16)).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "gif", "webp", "avif", "heic", "tif", "jp2", "ppm"])
def test_every_format_is_read_under_any_name(tmp_path, photo, suffix):
    path = save(photo, tmp_path / f"a.{suffix}").rename(tmp_path / "photo")
    assert distance(path, photo) < 2
    assert has_image_header(str(path))
    assert "HEIF" not in Image.OPEN


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "heic", "tif"])
def test_every_orientation_is_applied_once(tmp_path, photo, suffix):
    for orientation in range(1, 9):
        tagged = photo.copy()
        tagged.getexif()[0x0112] = orientation
        path = save(photo, tmp_path / f"{orientation}.{suffix}", exif=tagged.getexif().tobytes())
        assert distance(path, ImageOps.exif_transpose(tagged)) < 2, orientation


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_broken_metadata_does_not_lose_the_photo(tmp_path, photo, suffix):
    assert distance(save(photo, tmp_path / f"a.{suffix}", exif=b"Exif\0\0nonsense", icc_profile=b"x" * 200), photo) < 2


def test_heic_is_read_from_its_image_not_its_thumbnail(tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8))
    plain, with_thumbnail = save(noise, tmp_path / "a.heic"), save(noise, tmp_path / "b.heic", thumbnails=[64])
    assert np.array_equal(read_image(plain, 16), read_image(with_thumbnail, 16))


def icc_profile(space, gamma, colorants=()):
    """The smallest profile of a display: a power curve, and for RGB the primaries in XYZ."""

    def xyz(*values):
        return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(65536 * value) for value in values))

    curve, white = b"curv\0\0\0\0" + struct.pack(">IHH", 1, round(256 * gamma), 0), xyz(0.9642, 1, 0.8249)
    tags = {b"wtpt": white} | ({} if colorants else {b"kTRC": curve})
    for channel, colorant in zip((b"r", b"g", b"b"), colorants, strict=False):
        tags |= {channel + b"XYZ": xyz(*colorant), channel + b"TRC": curve}
    table, body, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for name, value in tags.items():
        table, body = table + name + struct.pack(">II", start + len(body), len(value)), body + value
    header = struct.pack(">I4x4s4s4s4s12x4s28x", start + len(body), b"\2\x10\0\0", b"mntr", space, b"XYZ ", b"acsp")
    return (header + white[8:]).ljust(128, b"\0") + table + body


def srgb_level(linear):
    return 255 * (1.055 * np.asarray(linear) ** (1 / 2.4) - 0.055)


ADOBE_RGB = icc_profile(
    b"RGB ", 563 / 256, [(0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446)]
)
ADOBE_TO_SRGB = np.array([[1.3984, -0.3984, 0], [0, 1, 0], [0, -0.0429, 1.0429]])


@pytest.mark.parametrize(
    ("suffix", "mode"), [("png", "RGB"), ("png", "RGBA"), ("png", "P"), ("jpg", "RGB"), ("heic", "RGB"), ("tif", "RGB")]
)
def test_colour_profile_is_converted_to_srgb(tmp_path, suffix, mode):
    colour = (180, 100, 60)
    image = Image.new("RGB", (16, 16), colour)
    path = save(
        image.quantize() if mode == "P" else image.convert(mode), tmp_path / f"a.{suffix}", icc_profile=ADOBE_RGB
    )
    expected = srgb_level(ADOBE_TO_SRGB @ (np.array(colour) / 255) ** (563 / 256))
    assert np.abs(expected - colour).max() > 15
    np.testing.assert_allclose(read_image(path, 1)[0, 0], expected, atol=2)


@pytest.mark.parametrize(
    "image", [Image.new("L", (4, 4), 51), Image.new("LA", (4, 4), (51, 255)), Image.new("I;16", (4, 4), 13107)]
)
def test_grey_profile_is_converted_to_srgb(tmp_path, image):
    path = save(image, tmp_path / "a.png", icc_profile=icc_profile(b"GRAY", 1))
    np.testing.assert_allclose(read_image(path, 1)[0, 0], [srgb_level(0.2)] * 3, atol=1)


def test_srgb_and_mismatched_profiles_change_nothing(tmp_path, photo):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert distance(save(photo, tmp_path / "a.png", icc_profile=srgb), photo) == 0
    assert distance(save(photo.convert("CMYK"), tmp_path / "a.tif", icc_profile=ADOBE_RGB), photo) == 0


def test_benchmarks_ignore_profiles_and_own_folders_use_them(tmp_path, load):
    folder = tmp_path / "cifar_fs" / "test" / "baby"
    folder.mkdir(parents=True)
    path = save(Image.new("RGB", (8, 8), (180, 100, 60)), folder / "a.png", icc_profile=ADOBE_RGB)
    assert load("cifar_fs", "test", tmp_path).images[0, 0, 0].tolist() == [180, 100, 60]
    assert np.array_equal(load(tmp_path / "cifar_fs").images[0], read_image(path, 8))


@pytest.mark.parametrize(
    ("name", "image", "options", "expected"),
    [
        ("half.png", Image.new("RGBA", (4, 4), (0, 0, 0, 51)), {}, 204),
        ("half_grey.png", Image.new("LA", (4, 4), (0, 51)), {}, 204),
        ("keyed.gif", Image.new("P", (4, 4), 0), {"transparency": 0}, 255),
        ("keyed.png", Image.new("I;16", (4, 4), 1000), {"transparency": 1000}, 255),
        ("big_endian.tif", Image.new("I;16B", (4, 4), 25700), {}, 100),
        ("inverse.tif", Image.new("I;16", (4, 4), 25700), {"tiffinfo": {262: 0}}, 155),
        ("deep.pgm", Image.new("I", (4, 4), 25700), {}, 100),
        ("lab.tif", Image.new("LAB", (4, 4), (128, 128, 128)), {}, 119),
        ("line.png", Image.new("L", (5000, 1), 100), {}, 100),
        ("frames.gif", Image.new("L", (4, 4), 9), {"save_all": True, "append_images": [Image.new("L", (4, 4), 99)]}, 9),
    ],
)
def test_rarer_forms_keep_their_grey(tmp_path, name, image, options, expected):
    image.save(tmp_path / name, **options)
    assert np.abs(read_image(tmp_path / name, 2).astype(int) - expected).max() <= 1


def test_values_that_would_be_clipped_are_refused(tmp_path):
    Image.new("I", (4, 4), 10**6).save(tmp_path / "a.tif")
    with pytest.raises(UserError, match="32-bit pixels"):
        read_image(tmp_path / "a.tif", 4)


def test_postscript_and_vast_files_are_not_opened(tmp_path, photo):
    photo.save(tmp_path / "a.jpg", "EPS")
    with pytest.raises(UserError, match="not an image in a known format"):
        read_image(tmp_path / "a.jpg", 4)
    os.truncate(tmp_path / "a.jpg", 10**9 + 1)
    with pytest.raises(UserError, match="1000 MB at most"):
        read_image(tmp_path / "a.jpg", 4)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "gif", "webp", "avif", "heic", "tif", "jp2", "ppm"])
@pytest.mark.filterwarnings("ignore")
def test_damage_gives_pixels_or_one_line(tmp_path, photo, suffix):
    content = np.frombuffer(save(photo.resize((24, 16)), tmp_path / f"a.{suffix}").read_bytes(), np.uint8)
    rng = np.random.default_rng(0)
    for _ in range(40):
        damaged = content[: rng.choice([len(content), rng.integers(1, len(content))])].copy()
        damaged[rng.integers(min(len(damaged), 400), size=2)] = rng.integers(256, size=2)
        try:
            assert decode_image(damaged.tobytes(), 4, name="a").shape == (4, 4, 3)
        except UserError as error:
            assert re.fullmatch("a: .+", str(error))


def test_deep_and_transparent_heic(tmp_path):
    pixels = np.full((16, 16, 4), [0, 25700, 65535, 32768], np.uint16)
    pillow_heif.from_bytes("RGBA;16", (16, 16), pixels.tobytes()).save(tmp_path / "a.heic", quality=-1, chroma=444)
    np.testing.assert_allclose(read_image(tmp_path / "a.heic", 1)[0, 0], [127.5, 177.5, 255], atol=2)
