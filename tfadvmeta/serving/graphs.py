"""The parts that exported graphs share. Their decoding and resizing agree with `data.decoding`."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tfadvmeta.data.decoding import MAX_PIXELS
from tfadvmeta.learners.neighbours import without_xla


def images_spec(name: str) -> tf.TensorSpec:
    return tf.TensorSpec([None, None, None, 3], tf.float32, name)


def traced(function: Callable[..., Any], *specs: Any) -> Any:
    return tf.function(function, specs, autograph=False)


def traced_for_serving(function: Callable[..., Any], *specs: Any) -> Any:
    return traced(without_xla()(function), *specs)


def checked(value: Any, conditions: Mapping[str, tf.Tensor], *details: tf.Tensor) -> Any:
    """`value`, once every condition holds. The keys are the errors' messages."""
    failures = [tf.debugging.Assert(holds, [message, *details]) for message, holds in conditions.items()]
    with tf.control_dependencies(failures):
        return tf.nest.map_structure(tf.identity, value)


def never_alone(function: Callable[[tf.Tensor], tf.Tensor], images: tf.Tensor) -> tf.Tensor:
    """oneDNN aborts the process on an empty batch, and is many times slower on one image than on two."""
    count = tf.shape(images)[0]
    padded = tf.pad(images, [[0, tf.cast(count == 0, tf.int32)], [0, 0], [0, 0], [0, 0]])
    padded = tf.concat([padded, padded[: tf.cast(count < 2, tf.int32)]], 0)
    return function(tf.ensure_shape(padded, [None, *images.shape[1:]]))[:count]


def from_pixels(images: tf.Tensor, size: int, name: str) -> tf.Tensor:
    """The kernel has no negative weights, so a perturbation within epsilon stays within epsilon."""
    # The slack lets a black-box attack probe just outside the range, and still catches 0 to 255 or normalised pixels.
    images = checked(images, {f"{name} must lie in [0, 1]": tf.reduce_all(tf.abs(images - 0.5) <= 0.75)})
    same = tf.reduce_all(tf.shape(images)[1:3] == size)
    resized = tf.cond(same, lambda: images, lambda: tf.image.resize(images, (size, size), antialias=True))
    return tf.ensure_shape(resized, [None, size, size, 3])


def from_bytes(files: tf.Tensor, size: int) -> tf.Tensor:
    """JPEG and PNG files [n] to images [n, size, size, 3]. Errors give the file's position."""

    def read(number: tf.Tensor) -> tf.Tensor:
        content = files[number]
        is_png = tf.strings.substr(content, 0, 4) == b"\x89PNG"
        known = {"image_bytes must be JPEG or PNG files, unlike number": is_png | tf.io.is_jpeg(content)}
        content = checked(content, known, number)
        sides = tf.cond(is_png, lambda: _png_sides(content), lambda: _jpeg_sides(content))
        small = {f"more than {MAX_PIXELS // 10**6} megapixels in image": tf.reduce_prod(sides) <= MAX_PIXELS}
        content = checked(content, small, number)
        return tf.cond(is_png, lambda: _read_png(content, size), lambda: _read_jpeg(content, size))

    spec = tf.TensorSpec([size, size, 3])
    images = tf.map_fn(read, tf.range(tf.size(files)), fn_output_signature=spec, parallel_iterations=4)
    return tf.round(images) / 255


def _png_sides(content: tf.Tensor) -> tf.Tensor:
    header = tf.io.decode_raw(tf.strings.substr(content, 16, 8), tf.int32, little_endian=False)
    return tf.abs(tf.cast(header, tf.float64))


def _jpeg_sides(content: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.image.extract_jpeg_shape(content)[:2], tf.float64)


def _read_jpeg(content: tf.Tensor, size: int) -> tf.Tensor:
    pixels = tf.io.decode_jpeg(content, 3, dct_method="INTEGER_ACCURATE")  # Pillow's method
    return tf.image.resize(pixels, (size, size), antialias=True)


def _read_png(content: tf.Tensor, size: int) -> tf.Tensor:
    """With any transparency laid over white."""
    pixels = tf.cast(tf.io.decode_png(content, 4), tf.float32)
    ink = (255 - pixels[..., :3]) * (pixels[..., 3:] / 255)
    return 255 - tf.image.resize(ink, (size, size), antialias=True)
