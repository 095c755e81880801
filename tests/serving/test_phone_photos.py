"""An export's graph reads a file as `predict` does, or refuses it."""

import io
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageCms, PngImagePlugin
from small import SIZE

from tfadvmeta import api
from tfadvmeta.data.images.decoding import decode_image
from tfadvmeta.serving.export.file_decoding import from_bytes

PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8)).resize((150, 100))
DISPLAY_P3 = [(0.51512, 0.24120, -0.00105), (0.29198, 0.69225, 0.04189), (0.15710, 0.06657, 0.78407)]
XMP = b'<x:xmpmeta a="\xff"><rdf:Description tiff:Orientation="8"/></x:xmpmeta>'


def encoded(kind="JPEG", image=PICTURE, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def exif(orientation, order=">", kind=3, before=()):
    value = struct.pack(order + ("H2x" if kind == 3 else "I"), orientation)
    entries = [*(struct.pack(order + "HHII", *entry) for entry in before), struct.pack(order + "HHI", 274, kind, 1)]
    head = b"Exif\0\0" + (b"MM" if order == ">" else b"II") + struct.pack(order + "HIH", 42, 8, len(entries))
    return head + b"".join(entries) + value + bytes(4)


def segment(marker, payload):
    return bytes([255, marker]) + (len(payload) + 2).to_bytes(2) + payload


def jpeg_with(*segments):
    return b"\xff\xd8" + segment(0xFE, b"comment") + b"".join(segments) + encoded()[2:]


def png_ending_with(kind, payload):
    chunk = len(payload).to_bytes(4) + kind + payload + zlib.crc32(kind + payload).to_bytes(4)
    return encoded("PNG")[:-12] + chunk + encoded("PNG")[-12:]


def fixed_point(*values):
    return b"".join(struct.pack(">i", round(65536 * value)) for value in values)


def parametric(kind, *values):
    return b"para" + struct.pack(">4xH2x", kind) + fixed_point(*values)


def sampled(*values):
    return b"curv" + struct.pack(f">4xI{len(values)}H", len(values), *values) + bytes(len(values) % 2 * 2)


SRGB_CURVE = parametric(3, 2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)


def profile(curve=SRGB_CURVE, space=b"RGB ", **more):
    points = zip("rgb", DISPLAY_P3, strict=True)
    tags = {f"{name}XYZ": b"XYZ " + bytes(4) + fixed_point(*point) for name, point in points}
    tags = {"kTRC": curve} if space == b"GRAY" else tags | {f"{name}TRC": curve for name in "rgb"}
    tags |= more
    table, body = b"", b""
    for name, content in tags.items():
        table += name.encode() + struct.pack(">II", 132 + 12 * len(tags) + len(body), len(content))
        body += content
    head = struct.pack(">I4xI", 132 + len(table) + len(body), 0x04000000) + b"mntr" + space + b"XYZ " + bytes(12)
    head = (head + b"acsp").ljust(68, b"\0") + fixed_point(0.9642, 1, 0.8249)
    return head.ljust(128, b"\0") + len(tags).to_bytes(4) + table + body


@pytest.fixture(scope="module")
def read():
    graph = tf.function(lambda files: from_bytes(files, SIZE), [tf.TensorSpec([None], tf.string)], autograph=False)
    return lambda content: np.rint(255 * graph([content])[0])


def expected(content):
    return decode_image(content, SIZE, name="").astype(int)


CHANGED = {
    **{f"{n}{order}": encoded(exif=exif(n, order)) for n in range(2, 9) for order in "<>"},
    **{f"png {n}": encoded("PNG", exif=exif(n)) for n in range(2, 9)},
    "png, after the pixels": png_ending_with(b"eXIf", exif(6, "<")[6:]),
    "png xmp": png_ending_with(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + XMP.replace(b"\xff", b"")),
    "mpo": encoded("MPO", exif=exif(6), save_all=True, append_images=[PICTURE.rotate(180)]),
    "progressive": encoded(exif=exif(6), progressive=True),
    "long": encoded(exif=exif(6, "<", kind=4)),
    "after other tags": encoded(exif=exif(6, before=[(271, 2, 6, 8), (272, 99, 500, 9999)])),
    "after a decoy and padding": jpeg_with(segment(0xE5, segment(0xE1, exif(3))), b"\xff\xff", segment(0xE1, exif(6))),
    "given twice": encoded(exif=exif(3, before=[(274, 4, 1, 6)])),
    "after an oversized tag": encoded(exif=exif(6, before=[(271, 2, 500, 9999)])),
    "after a tag that points past the end": encoded(exif=exif(6, before=[(271, 2, 6, 9999)])),
    "xmp": encoded(xmp=XMP),
    "exif before xmp": encoded(xmp=XMP, exif=exif(6)),
    "p3": encoded(icc_profile=profile(), exif=exif(6)),
    "p3 png": encoded("PNG", icc_profile=profile()),
    "p3 palette": encoded("PNG", PICTURE.convert("P"), icc_profile=profile()),
    "p3 in two segments": encoded(icc_profile=profile(padd=bytes(70_000))),
    "linear": encoded(icc_profile=profile(sampled())),
    "gamma": encoded(icc_profile=profile(sampled(563))),
    "table": encoded(icc_profile=profile(sampled(*(round(65535 * (n / 99) ** 1.8) for n in range(100))))),
    "parametric 0": encoded(icc_profile=profile(parametric(0, 1.8))),
    "parametric 1": encoded(icc_profile=profile(parametric(1, 2, 1.1, -0.1))),
    "parametric 2": encoded(icc_profile=profile(parametric(2, 2, 1.09, -0.1, 0.02))),
    "parametric 4": encoded(icc_profile=profile(parametric(4, 2, 0.99, 0, 0.098, 0.1, 0.02, 0.02))),
}
UNCHANGED = {
    **{f"orientation {n}": encoded(exif=exif(n)) for n in (0, 1, 9)},
    "not tiff": encoded(exif=b"Exif\0\0nonsense"),
    "empty": jpeg_with(segment(0xE1, b"Exif\0\0")),
    "cut short": encoded(exif=exif(6)[:-8]),
    "directory past the end": encoded(exif=exif(6)[:10] + b"\xff" * 4 + exif(6)[14:]),
    "cut short after the tag": encoded(exif=exif(3, before=[(274, 4, 1, 6)])[:-8]),
    "as text": encoded(exif=exif(6, kind=2)),
    "after the image": encoded() + encoded(exif=exif(6)),
    "srgb": encoded(icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()),
    "broken profile": encoded(icc_profile=b"nonsense"),
    "half a profile": encoded(icc_profile=profile()[:-40]),
    "grey profile in colour": encoded(icc_profile=profile(sampled(), b"GRAY")),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CHANGED)
def test_orientation_and_profile_are_applied(read, name):
    assert np.abs(expected(CHANGED[name]) - expected(encoded())).max() > 10
    assert np.abs(read(CHANGED[name]) - expected(CHANGED[name])).max() <= 3


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", UNCHANGED)
def test_metadata_that_predict_ignores_is_ignored(read, name):
    np.testing.assert_array_equal(expected(UNCHANGED[name]), expected(encoded()))
    np.testing.assert_array_equal(read(UNCHANGED[name]), read(encoded()))


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_grey_profile_is_applied(read, kind):
    content = encoded(kind, PICTURE.convert("L"), icc_profile=profile(sampled(), b"GRAY"))
    assert np.abs(expected(content) - expected(encoded(kind, PICTURE.convert("L")))).max() > 10
    assert np.abs(read(content) - expected(content)).max() <= 3


@pytest.mark.parametrize("crop", [False, True])
def test_a_large_jpeg_is_reduced_as_predict_reduces_it(crop):
    # Noise shows any difference in the reduction, and these sides end within a reduced pixel.
    sides = [(127, 201), (203, 129), (257, 333), (1031, 523)]
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 2, (40, 40, 3), np.uint8) * 255)
    files = [encoded(image=noise.resize(each, Image.Resampling.NEAREST), exif=exif(6)) for each in sides]
    wanted = [decode_image(content, SIZE, name="", crop=crop) for content in files]
    assert np.abs(np.rint(255 * from_bytes(tf.constant(files), SIZE, crop=crop)) - wanted).max() <= 1


@pytest.mark.parametrize("depth", [8, 10, 12, 14, 16])
def test_a_16_bit_png_is_scaled_from_the_depth_that_it_uses(read, depth):
    grey = np.asarray(PICTURE.convert("L"))
    deep = Image.fromarray(np.rint(grey / 255 * (2**depth - 1)).astype(np.uint16))
    np.testing.assert_array_equal(read(encoded("PNG", deep)), read(encoded("PNG", Image.fromarray(grey))))


def test_a_dark_16_bit_png_is_scaled_as_it_states_or_as_its_support_set_is(read):
    dark, stated = Image.fromarray(np.full((9, 9), 803, np.uint16)), PngImagePlugin.PngInfo()
    stated.add(b"sBIT", bytes([12]))
    assert (read(encoded("PNG", dark, pnginfo=stated)) == 50).all()
    assert (np.rint(255 * from_bytes(tf.constant([encoded("PNG", dark)]), SIZE, 12)) == 50).all()


def test_what_the_graph_cannot_read_is_refused(read):
    text = PngImagePlugin.PngInfo()
    text.add_text("Raw profile type exif", "\nexif\n32\n" + exif(6).hex(), zip=True)
    for content, message in [
        (b"\0\0\0\x18ftypheic" + bytes(20), "convert HEIC and other formats first"),
        (encoded(icc_profile=profile(A2B0=b"mft2" + bytes(60))), "look-up tables; convert to sRGB"),
        (encoded("PNG", pnginfo=text), "cannot read this metadata"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            read(content)


def test_an_export_answers_phone_photos_as_predict_does(runs, tmp_path):
    files = [encoded(exif=exif(n), icc_profile=profile()) for n in range(1, 9)]
    classes = {str(n): encoded(exif=exif(n + 1), icc_profile=profile(), quality=40) for n in range(8)}
    api.export(runs / "dn4", tmp_path / "saved", support=classes, head="prototypes")
    saved = tf.saved_model.load(str(tmp_path / "saved"))
    served = saved.predict_bytes(files)
    live = api.predictor(runs / "dn4", classes, head="prototypes").predict(files)
    assert [label.decode() for label in served["label"].numpy()] == [each.label for each in live] == list(classes)
