import numpy as np
import pytest
from PIL import Image

from tfadvmeta.data.decoding import read_image, resized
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
