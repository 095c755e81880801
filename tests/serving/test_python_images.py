"""The values that Python programs hold images in are read rightly, or refused by name."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageCms
from small import SIZE

from tfadvmeta import api
from tfadvmeta.errors import UserError
from tfadvmeta.serving.reading import read_batches

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
PICTURE = Image.fromarray(PIXELS)


class TrackedTensor:
    """Like PyTorch's tensors, it gives its values only once it is detached."""

    def __init__(self, values, tracked=True):
        self.values, self.tracked = values, tracked

    def detach(self):
        return TrackedTensor(self.values, tracked=False)

    def cpu(self):
        return self

    def __array__(self, dtype=None, copy=None):
        if self.tracked:
            raise RuntimeError("detach it first")
        return self.values


def saved(image=PICTURE, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file


def reads(images):
    return [read for batch in read_batches(images, SIZE, 8) for read in batch]


def pixels(images):
    return np.stack([read.pixels for read in reads(images)])


FORMS = {
    "pil": lambda: PICTURE,
    "opened pil": lambda: Image.open(saved()),
    "buffer just written": saved,
    "bytearray": lambda: bytearray(saved().getvalue()),
    "memoryview": lambda: saved().getbuffer(),
    "string tensor": lambda: tf.constant(saved().getvalue()),
    "tensor": lambda: tf.constant(PIXELS),
    "variable": lambda: tf.Variable(PIXELS / 255),
    "tracked tensor": lambda: TrackedTensor(PIXELS / 255),
    "lists of integers": PIXELS.tolist,
    "lists of floats": (PIXELS / 255).tolist,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_pixels_alone_and_in_a_list(form):
    np.testing.assert_array_equal(pixels(FORMS[form]()), pixels(PIXELS))
    np.testing.assert_array_equal(pixels([FORMS[form](), FORMS[form]()]), pixels([PIXELS, PIXELS]))


def test_each_form_serves_as_a_support_image_and_as_a_query(runs):
    classes = {"a": [make() for make in FORMS.values()], "b": PICTURE.rotate(180), "c": saved(PICTURE.convert("L"))}
    answers = api.predictor(runs / "dn4", classes).predict([PICTURE, PIXELS[::-1, ::-1], PICTURE.convert("L")])
    assert [(each.label, each.in_support) for each in answers] == [("a", True), ("b", True), ("c", True)]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_a_pil_image_is_turned_and_converted_as_its_file_is(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    file = saved(kind=kind, exif=exif, icc_profile=swapped)
    image = Image.open(file)
    np.testing.assert_array_equal(pixels([image, image]), pixels([file.getvalue()] * 2))
    plain = np.asarray(Image.open(saved(kind=kind)))
    np.testing.assert_allclose(pixels(image), pixels(np.rot90(plain, -1)[..., ::-1]), atol=0.2)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGBA", "RGBX", "CMYK", "YCbCr", "HSV", "LAB"])
def test_any_mode_is_read(mode):
    image = PICTURE.convert("P").convert(mode) if mode == "PA" else PICTURE.convert(mode)
    np.testing.assert_array_equal(pixels(image), pixels(np.asarray(image.convert("RGB"))))


def test_an_image_is_read_before_its_owner_closes_or_reuses_it(tmp_path):
    PICTURE.save(tmp_path / "photo.png")

    def images():
        with Image.open(tmp_path / "photo.png") as image:
            yield image
        with (tmp_path / "photo.png").open("rb") as file:
            yield file
        frame = PIXELS.copy()
        yield frame
        frame[:] = 0

    np.testing.assert_array_equal(pixels(images()), pixels([PIXELS] * 3))


def test_what_cannot_be_decoded_gets_an_error_and_the_rest_are_read(tmp_path):
    PICTURE.save(tmp_path / "photo.png")
    with Image.open(tmp_path / "photo.png") as unread, (tmp_path / "photo.png").open("rb") as closed:
        cut = Image.open(io.BytesIO(saved().getvalue()[:200]))
    *failed, last = reads([unread, closed, cut, io.StringIO("text"), tmp_path / "photo.png"])
    for number, cause in enumerate(["closed", "closed", "truncated", "open as text"]):
        assert failed[number].error.startswith(f"image {number}: ") and cause in failed[number].error
    assert last.error is None


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (TrackedTensor(PIXELS.transpose(2, 0, 1) / 255), "put the channels last"),
        (PIXELS.transpose(2, 0, 1)[None], "put the channels last"),
        (PIXELS.astype(np.float32), "if white is 255, convert it to uint8"),
        (PIXELS.astype(np.int32), "not int32 from 0 to 255; if white is 255"),
        (PICTURE.convert("I"), "not int32"),
        (PICTURE.convert("F"), "not float32"),
        (PIXELS > 9, "not bool"),
        (PIXELS * 1j, "not complex128"),
        ({"path": "photo.png"}, "not dict"),
        ([[1, 2], [3]], r"not \[2\]"),
    ],
)
def test_values_that_could_be_misread_are_refused(image, message):
    with pytest.raises(UserError, match=message):
        reads(image)
