"""Converts pixels from an ICC profile to sRGB as `data.images.colours` does, in TensorFlow operations alone.

It reads profiles that consist of primaries and tone curves, such as Display P3 and Adobe RGB, and grey ones.
"""

import numpy as np
import tensorflow as tf

from tfadvmeta.serving.export.file_metadata import integer, length, substring
from tfadvmeta.serving.export.graphs import checked

# The columns are sRGB's primaries in XYZ, adapted to the D50 white that profiles use.
_SRGB_TO_XYZ = np.array([[0.43604, 0.38511, 0.14305], [0.22248, 0.71690, 0.06061], [0.01392, 0.09707, 0.71391]])
_LEVELS = np.linspace(0, 1, 256, dtype=np.float32)
_MOST_TAGS = 100  # as in LittleCMS, which Pillow uses


def to_srgb(pixels: tf.Tensor, profile: tf.Tensor, space: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
    """Converts uint8 [height, width, 3]. `space` is the file's: "RGB ", "GRAY" or "CMYK". `number` is for errors.

    A profile that is broken, or made for another colour space, is ignored.
    """
    applies = (substring(profile, 36, 4) == b"acsp") & (substring(profile, 16, 4) == space)
    return tf.cond(applies, lambda: _apply(pixels, profile, space == b"GRAY", number), lambda: pixels)


def _apply(pixels: tf.Tensor, profile: tf.Tensor, grey: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
    entries = 132 + 12 * tf.range(_MOST_TAGS, dtype=tf.int64)
    offsets = integer(profile, entries + 4, 4)
    listed = entries < 132 + 12 * integer(profile, 128, 4)
    whole = listed & (offsets + integer(profile, entries + 8, 4) <= length(profile))

    def find(names: tf.Tensor | list[bytes]) -> tf.Tensor:
        """Returns the offset of each tag, or 0 where it is missing."""
        matches = whole & (substring(profile, entries, 4) == tf.convert_to_tensor(names)[:, None])
        return tf.reduce_max(tf.where(matches, offsets, 0), 1)

    simple = tf.reduce_all(find([b"A2B0", b"D2B0"]) == 0) & (substring(profile, 20, 4) == b"XYZ ")
    message = "an export cannot apply a colour profile made of look-up tables; convert to sRGB the image at position"
    pixels = checked(pixels, {message: simple}, number)
    curve_offsets = find(tf.where(grey, [b"kTRC"] * 3, [b"rTRC", b"gTRC", b"bTRC"]))
    primary_offsets = find([b"rXYZ", b"gXYZ", b"bXYZ"])
    curves = tf.map_fn(lambda start: _tone_curve(profile, start), curve_offsets, fn_output_signature=tf.float32)
    primaries = _fixed_point(profile, tf.reshape(primary_offsets[:, None] + [8, 12, 16], [-1]))
    matrix = tf.reshape(primaries, [3, 3]) @ np.linalg.inv(_SRGB_TO_XYZ).T.astype(np.float32)
    matrix = tf.where(grey, tf.eye(3), matrix)

    def convert(values: tf.Tensor) -> tf.Tensor:
        places = tf.cast(tf.reshape(values, [-1, 3]), tf.int32) + [0, 256, 512]
        linear = tf.clip_by_value(tf.gather(tf.reshape(curves, [-1]), places) @ matrix, 0, 1)
        encoded = tf.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
        return tf.reshape(tf.cast(tf.round(255 * encoded), tf.uint8), tf.shape(values))

    # Profiles of sRGB differ from each other by rounding, and a tagged copy must equal an untagged one.
    probe = tf.constant(np.indices((18, 18, 18), np.uint8).reshape(3, -1).T * 15)
    changes = tf.reduce_max(tf.abs(tf.cast(convert(probe), tf.int32) - tf.cast(probe, tf.int32))) > 2
    complete = tf.reduce_all((curve_offsets > 0) & (grey | (primary_offsets > 0)))
    return tf.cond(complete & changes, lambda: convert(pixels), lambda: pixels)


def _fixed_point(profile: tf.Tensor, starts: tf.Tensor) -> tf.Tensor:
    """Reads signed numbers of 32 bits, of which 16 are the fraction."""
    return tf.cast((integer(profile, starts, 4) + 2**31) % 2**32 - 2**31, tf.float32) / 65536


def _tone_curve(profile: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    """Returns the linear light of each of the 256 levels, from a tag of type `curv` or `para`."""

    def sample(index: tf.Tensor) -> tf.Tensor:
        return tf.cast(integer(profile, start + 12 + 2 * tf.cast(index, tf.int64), 2), tf.float32)

    count = tf.cast(integer(profile, start + 8, 4), tf.float32)
    place = _LEVELS * tf.maximum(count - 1, 0)
    below, above = sample(tf.floor(place)), sample(tf.math.ceil(place))
    sampled = (below + (above - below) * (place % 1)) / 65535
    sampled = tf.where(count > 1, sampled, _LEVELS ** tf.where(count == 1, below / 256, 1))  # one sample is a gamma

    # The letters are those of the ICC specification's five parametric curves.
    kind = integer(profile, start + 8, 2)
    g, a, b, c, d, e, f = tf.unstack(_fixed_point(profile, start + 12 + 4 * tf.range(7, dtype=tf.int64)), 7)
    power = tf.maximum(a * _LEVELS + b, 0) ** g
    toe = c * _LEVELS
    forms = [
        _LEVELS**g,
        power,
        power + c,
        tf.where(d <= _LEVELS, power, toe),
        tf.where(d <= _LEVELS, power + e, toe + f),
    ]
    curve = tf.where(substring(profile, start, 4) == b"para", tf.gather(forms, tf.minimum(kind, 4)), sampled)
    return (curve - curve[0]) / (1 - curve[0])  # LittleCMS maps the profile's black to sRGB's
