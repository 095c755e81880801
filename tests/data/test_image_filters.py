import colorsys
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageEnhance, ImageOps
from scipy import ndimage

from tfadvmeta.data.images import filters

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 20, 24, 3), np.uint8)
IMAGES = tf.constant(PIXELS / 255, tf.float32)
SIGMAS = [0.1, 0.8, 2.0]


def with_pillow(change, parameters):
    return np.stack([change(Image.fromarray(image), p) for image, p in zip(PIXELS, parameters, strict=True)]) / 255


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (filters.adjust_brightness, ImageEnhance.Brightness),
        (filters.adjust_contrast, ImageEnhance.Contrast),
        (filters.adjust_saturation, ImageEnhance.Color),
    ],
)
def test_colour_adjustments_match_pillow(ours, theirs):
    factors = [0.6, 1.0, 1.4]
    expected = with_pillow(lambda image, factor: theirs(image).enhance(factor), factors)
    np.testing.assert_allclose(ours(IMAGES, tf.constant(factors)), expected, atol=1.5 / 255)


def test_greyscale_and_solarise_match_pillow():
    grey = with_pillow(lambda image, mode: image.convert(mode).convert("RGB"), "LLL")
    np.testing.assert_allclose(filters.greyscale(IMAGES), grey, atol=0.51 / 255)
    np.testing.assert_allclose(filters.solarise(IMAGES), with_pillow(ImageOps.solarize, [128] * 3), atol=1e-6)


def test_hue_matches_colorsys():
    def shifted(pixel, turn):
        hue, saturation, value = colorsys.rgb_to_hsv(*pixel / 255)
        return colorsys.hsv_to_rgb((hue + turn) % 1, saturation, value)

    turns = [-0.1, 0.0, 0.3]
    expected = [np.apply_along_axis(shifted, 2, image, turn) for image, turn in zip(PIXELS, turns, strict=True)]
    np.testing.assert_allclose(filters.shift_hue(IMAGES, tf.constant(turns)), expected, atol=1e-5)


def test_crop_matches_pillow():
    boxes = [(0, 0, 1, 1), (0.1, 0.25, 0.6, 0.75), (0.53, 0.0, 1.0, 0.3)]

    def crop(image, box):
        top, left, bottom, right = box
        return image.resize((24, 20), Image.Resampling.BILINEAR, (24 * left, 20 * top, 24 * right, 20 * bottom))

    ours = filters.resized_crop(IMAGES, tf.constant(boxes, tf.float32))
    np.testing.assert_allclose(ours, with_pillow(crop, boxes), atol=1.01 / 255)


def test_blur_matches_scipy():
    expected = [
        ndimage.gaussian_filter(image / 255, (sigma, sigma, 0), mode="mirror", truncate=8)
        for image, sigma in zip(PIXELS, SIGMAS, strict=True)
    ]
    np.testing.assert_allclose(filters.gaussian_blur(IMAGES, tf.constant(SIGMAS)), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="TensorFlow Addons has no build for Python 3.12 or later")
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_blur_and_crop_match_tensorflow_addons():
    from tensorflow_addons import image as addons  # from the dev extra

    blurred = [addons.gaussian_filter2d(IMAGES[index], 25, sigma) for index, sigma in enumerate(SIGMAS)]
    np.testing.assert_allclose(filters.gaussian_blur(IMAGES, tf.constant(SIGMAS)), blurred, atol=1e-5)
    # The middle half, with pixel centres at whole coordinates.
    cropped = addons.transform(IMAGES, [0.5, 0, 5.75, 0, 0.5, 4.75, 0, 0], "bilinear")
    np.testing.assert_allclose(
        filters.resized_crop(IMAGES, tf.constant([[0.25, 0.25, 0.75, 0.75]] * 3)), cropped, atol=1e-5
    )
