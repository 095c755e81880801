"""Reads JPEG and PNG files as `predict` does, in TensorFlow operations alone, for an export's `predict_bytes`."""

import functools

import tensorflow as tf

from tfadvmeta.data.images.decoding import MAX_PIXELS, draft_side
from tfadvmeta.serving.export.colour_profiles import to_srgb
from tfadvmeta.serving.export.file_metadata import integer, jpeg_metadata, png_metadata, substring
from tfadvmeta.serving.export.graphs import checked, squared

_REDUCTIONS = (1, 2, 4, 8)  # by which libjpeg can shrink an image as it decodes it


def from_bytes(files: tf.Tensor, size: int, depth: int | None = None, crop: bool = False) -> tf.Tensor:
    """Returns upright sRGB images [n, size, size, 3] for files [n]. Errors give the file's position.

    `depth` is the number of bits that the support set's 16-bit files use, if it has any.
    """
    images = tf.map_fn(
        lambda number: _read(files[number], size, depth or 0, crop, number),
        tf.range(tf.size(files)),
        fn_output_signature=tf.TensorSpec([size, size, 3]),
        parallel_iterations=4,
    )
    return tf.round(255 * images) / 255


def _read(content: tf.Tensor, size: int, depth: int, crop: bool, number: tf.Tensor) -> tf.Tensor:
    is_png = substring(content, 0, 4) == b"\x89PNG"
    message = "convert HEIC and other formats first: image_bytes must be JPEG or PNG files, unlike number"
    content = checked(content, {message: is_png | tf.io.is_jpeg(content)}, number)
    metadata = tf.cond(is_png, lambda: png_metadata(content), lambda: jpeg_metadata(content))
    small = tf.reduce_prod(tf.cast(metadata.shape[:2], tf.float64)) <= MAX_PIXELS
    conditions = {
        f"more than {MAX_PIXELS // 10**6} megapixels in image": small,
        "an export cannot read this metadata; save again the image at position": metadata.readable,
    }
    content = checked(content, conditions, number)
    fits = tf.reduce_min(metadata.shape[:2]) >= tf.constant(_REDUCTIONS[1:], tf.int64) * draft_side(size)
    halvings = tf.reduce_sum(tf.cast(fits & ~is_png, tf.int32))
    colours, opacity = tf.cond(
        is_png,
        lambda: _decode_png(content, metadata.stated_depth, depth),
        lambda: (_decode_jpeg(content, halvings), tf.ones((1, 1, 1))),
    )
    space = tf.gather([b"", b"GRAY", b"", b"RGB ", b"CMYK"], metadata.shape[2])
    pixels = tf.cast(to_srgb(colours, metadata.profile, space, number), tf.float32) / 255
    over_white = tf.cond(tf.reduce_all(opacity == 1), lambda: pixels, lambda: 1 - (1 - pixels) * opacity)
    extent = tf.cast(metadata.shape[:2], tf.float32) / tf.cast(2**halvings, tf.float32)
    return _upright(squared(over_white[None], size, extent, crop)[0], metadata.orientation)


def _decode_jpeg(content: tf.Tensor, halvings: tf.Tensor) -> tf.Tensor:
    decode = functools.partial(tf.io.decode_jpeg, content, 3, dct_method="INTEGER_ACCURATE")  # Pillow's method
    return tf.switch_case(halvings, [functools.partial(decode, ratio=ratio) for ratio in _REDUCTIONS])


def _decode_png(content: tf.Tensor, stated: tf.Tensor, shared: int) -> tuple[tf.Tensor, tf.Tensor]:
    is_deep = integer(content, 24, 1) == 16
    pixels = tf.cond(is_deep, lambda: _decode_deep_png(content, stated, shared), lambda: tf.io.decode_png(content, 4))
    return pixels[..., :3], tf.cast(pixels[..., 3:], tf.float32) / 255


def _decode_deep_png(content: tf.Tensor, stated: tf.Tensor, shared: int) -> tf.Tensor:
    """Scales to 8 bits from the depth that the values use, since cameras store 10, 12 or 14 bits in 16-bit files."""
    values = tf.cast(tf.io.decode_png(content, 4, tf.uint16), tf.int32)
    colours, stated = values[..., :3], tf.cast(stated, tf.int32)
    peak, depths = tf.reduce_max(colours), tf.constant([8, 10, 12, 14, 16])
    widened = tf.reduce_all(colours % 257 == 0)  # from 8 bits, and so known however dark it is
    own = tf.where(widened, 16, tf.reduce_min(tf.where(peak < 2**depths, depths, 16)))
    as_stated = tf.where((peak < 2 ** tf.minimum(stated, 16)) & (shared != 16), stated, 16)
    white = 2 ** tf.where((stated >= 8) & (stated <= 16), as_stated, tf.maximum(own, shared)) - 1
    opaque = tf.where(tf.reduce_max(values[..., 3]) > white, 65535, white)
    return tf.cast(tf.round(255 * (values / tf.stack([white, white, white, opaque]))), tf.uint8)


def _upright(square: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def among(*values: int) -> tf.Tensor:
        return tf.reduce_any(orientation == tf.constant(values, tf.int64))

    square = tf.where(among(5, 6, 7, 8), tf.transpose(square, [1, 0, 2]), square)
    square = tf.where(among(2, 3, 6, 7), square[:, ::-1], square)
    return tf.where(among(3, 4, 7, 8), square[::-1], square)
