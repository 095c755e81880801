"""Image filters that take one parameter per image. Images are float32 [n, h, w, 3] in [0, 1], parameters [n]."""

import tensorflow as tf

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601


def resized_crop(images: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
    """Stretches each box [top, left, bottom, right], in fractions of the sides, over its image, bilinearly.

    A box whose right edge is left of its left edge mirrors the image.
    """
    top, left, bottom, right = tf.unstack(boxes, num=4, axis=1)
    shape = tf.shape(images)
    return _mix_axes(images, _bilinear_weights(top, bottom, shape[1]), _bilinear_weights(left, right, shape[2]))


def gaussian_blur(images: tf.Tensor, sigma: tf.Tensor) -> tf.Tensor:
    """`sigma` is in pixels. The image is mirrored about its outermost pixels."""
    shape = tf.shape(images)
    return _mix_axes(images, _gaussian_weights(sigma, shape[1]), _gaussian_weights(sigma, shape[2]))


def adjust_brightness(images: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    return _clipped(images * per_image(factor))


def adjust_contrast(images: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    mean = tf.reduce_mean(greyscale(images), axis=(1, 2, 3))
    return _clipped(images * per_image(factor) + per_image((1 - factor) * mean))


def adjust_saturation(images: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    grey = greyscale(images)
    return _clipped(grey + per_image(factor) * (images - grey))


def shift_hue(images: tf.Tensor, turns: tf.Tensor) -> tf.Tensor:
    """Turns the HSV hue. It avoids tf.image.rgb_to_hsv, which gives wrong hues when XLA fuses it with other filters."""
    red, green, blue = tf.unstack(images, num=3, axis=-1)
    value = tf.maximum(red, tf.maximum(green, blue))
    chroma = value - tf.minimum(red, tf.minimum(green, blue))
    # The branches meet where channels tie, so rounding in the comparisons is harmless.
    scaled_hue = tf.where(
        red >= tf.maximum(green, blue),
        green - blue,
        tf.where(green >= blue, 2 * chroma + blue - red, 4 * chroma + red - green),
    )
    sixths = scaled_hue / tf.maximum(chroma, 1e-12) + 6 * turns[:, None, None]

    def channel(own_hue: int) -> tf.Tensor:
        offset = sixths - own_hue
        distance = tf.abs(offset - 6 * tf.floor(offset / 6 + 0.5))
        return value - chroma * _clipped(distance - 1)

    return _clipped(tf.stack([channel(0), channel(2), channel(4)], axis=-1))


def greyscale(images: tf.Tensor) -> tf.Tensor:
    """Returns grey images that still have three channels."""
    grey = tf.reshape(images, (-1, 3)) @ tf.constant([[weight] * 3 for weight in _LUMA])
    return tf.reshape(grey, tf.shape(images))


def solarise(images: tf.Tensor) -> tf.Tensor:
    """Inverts the values above one half."""
    return tf.minimum(images, 1 - images)


def per_image(values: tf.Tensor) -> tf.Tensor:
    return values[:, None, None, None]


def _clipped(images: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value(images, 0.0, 1.0)


def _mix_axes(images: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """Applies a separable filter as two batched products, so that each image has its own and XLA can compile it."""
    return _clipped(tf.einsum("nxw,nywc->nyxc", columns, tf.einsum("nyh,nhwc->nywc", rows, images)))


def _bilinear_weights(start: tf.Tensor, end: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
    """Returns weights of shape [n, output pixel, input pixel]."""
    length = tf.cast(length, tf.float32)
    pixels = tf.range(length)
    positions = start[:, None] * length + (end - start)[:, None] * (pixels + 0.5) - 0.5
    return tf.nn.relu(1 - tf.abs(tf.clip_by_value(positions, 0.0, length - 1)[:, :, None] - pixels))


def _gaussian_weights(sigma: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
    """Returns weights of shape [n, output pixel, input pixel]."""
    pixels = tf.range(tf.cast(length, tf.float32))
    last = pixels[-1]

    def bell(sources: tf.Tensor) -> tf.Tensor:
        return tf.exp(-0.5 * tf.square((pixels[:, None] - sources) / sigma[:, None, None]))

    before = tf.cast(pixels > 0, tf.float32) * bell(-pixels)
    after = tf.cast(pixels < last, tf.float32) * bell(2 * last - pixels)
    weights = before + bell(pixels) + after
    return weights / tf.reduce_sum(weights, axis=-1, keepdims=True)
