"""Finds the shape, orientation, colour profile and depth of a JPEG or PNG file, in TensorFlow operations alone.

The rules are Pillow's, also for malformed metadata, so that an export sees the image that `predict` sees.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

_MOST_SEGMENTS = 100_000
_MOST_COMPRESSED_PROFILE_BYTES = 100_000  # which bounds the memory that inflating it can take
_ORIENTATION_TAG = 0x0112
_TIFF_TYPE_BYTES = np.array([0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0])  # 0 for a type that is skipped


class Metadata(NamedTuple):
    shape: tf.Tensor  # the height, the width and the number of colour channels
    orientation: tf.Tensor  # EXIF's 1 to 8; any other value means upright
    profile: tf.Tensor  # the ICC profile's bytes, or none
    stated_depth: tf.Tensor  # the bits of a colour that a PNG file says are significant, or 0
    readable: tf.Tensor  # false where the file has metadata that `predict` would read and this module cannot


def length(content: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.strings.length(content), tf.int64)


def substring(content: tf.Tensor, start: tf.Tensor | int, count: tf.Tensor | int = -1) -> tf.Tensor:
    """Returns `count` bytes of one string, or fewer where it ends. `start` may be a vector, and -1 counts all."""
    start = tf.minimum(tf.cast(start, tf.int64), length(content))
    return tf.strings.substr(content, start, tf.cast(count, tf.int64) + tf.zeros_like(start))


def integer(content: tf.Tensor, start: tf.Tensor | int, width: int, little: tf.Tensor | bool = False) -> tf.Tensor:
    """Returns the unsigned integer of `width` bytes at each `start`. Bytes past the end count as zero."""
    digits = tf.cast(tf.io.decode_raw(substring(content, start, width), tf.uint8, fixed_length=width), tf.int64)
    places = 256 ** np.arange(width, dtype=np.int64)
    return tf.reduce_sum(digits * tf.where(little, places, places[::-1]), -1)


def jpeg_metadata(content: tf.Tensor) -> Metadata:
    def following(start: tf.Tensor) -> tf.Tensor:
        head = integer(content, start, 4)
        marker, size = head // 0x10000, head % 0x10000
        has_size = (marker >= 0xFFC0) & (marker < 0xFFFF) & ((marker < 0xFFD0) | (marker > 0xFFD9))
        # The scan (FFDA) ends the metadata. Padding between segments is passed a byte at a time.
        return tf.where(marker == 0xFFDA, length(content), start + tf.where(has_size, 2 + size, 1))

    starts = _segment_starts(content, 2, following)

    def payloads(marker: bytes, name: bytes) -> tf.Tensor:
        named = (substring(content, starts, 2) == marker) & (substring(content, starts + 4, len(name)) == name)
        sizes = tf.maximum(integer(content, starts + 2, 2) - 2 - len(name), 0)
        return substring(content, starts + 4 + len(name), tf.where(named, sizes, 0))[named]

    exif = tf.strings.reduce_join(payloads(b"\xff\xe1", b"Exif\0\0"))
    xmp = _last(payloads(b"\xff\xe1", b"http://ns.adobe.com/xap/1.0/\0"))
    # Each part of a profile begins with its number and the number of parts.
    parts = payloads(b"\xff\xe2", b"ICC_PROFILE\0")
    parts = parts[length(parts) >= 2]
    numbers = tf.cast(tf.io.decode_raw(parts, tf.uint8, fixed_length=2), tf.int32)
    profile = tf.strings.reduce_join(tf.strings.substr(tf.gather(parts, tf.argsort(numbers[:, 0])), 2, -1))
    profile = tf.where(tf.reduce_all(numbers[:, 1] == tf.size(parts)), profile, b"")
    shape, readable = tf.image.extract_jpeg_shape(content, tf.int64), tf.size(starts) <= _MOST_SEGMENTS
    return Metadata(shape, _orientation(exif, xmp), profile, tf.constant(0, tf.int64), readable)


def png_metadata(content: tf.Tensor) -> Metadata:
    def following(start: tf.Tensor) -> tf.Tensor:
        is_last = substring(content, start + 4, 4) == b"IEND"
        return tf.where(is_last, length(content), start + 12 + integer(content, start, 4))

    starts = _segment_starts(content, 8, following)

    def chunk(prefix: bytes) -> tf.Tensor:
        named = substring(content, starts + 4, len(prefix)) == prefix
        return _last(substring(content, starts + 8, tf.where(named, integer(content, starts, 4), 0))[named])

    exif, xmp = chunk(b"eXIf"), chunk(b"iTXtXML:com.adobe.xmp\0\0")
    compressed = tf.strings.regex_replace(chunk(b"iCCP"), r"^\C*?\x00\x00", "", replace_global=False)  # drops its name
    small = length(compressed) <= _MOST_COMPRESSED_PROFILE_BYTES
    profile = tf.cond(
        small & (compressed != b""), lambda: tf.io.decode_compressed(compressed, "ZLIB"), lambda: tf.constant(b"")
    )
    # ImageMagick once wrote EXIF as hexadecimal text, and XMP may be compressed.
    as_text = [chunk(kind + b"Raw profile type exif\0") for kind in (b"tEXt", b"zTXt")]
    unread = tf.strings.join([*as_text, chunk(b"iTXtXML:com.adobe.xmp\0\1")])
    readable = small & ((unread == b"") | (exif != b"")) & (tf.size(starts) <= _MOST_SEGMENTS)
    has_colour = integer(content, 25, 1) // 2 % 2
    shape = tf.stack([integer(content, 20, 4), integer(content, 16, 4), 1 + 2 * has_colour])
    return Metadata(shape, _orientation(exif, xmp), profile, integer(chunk(b"sBIT"), 0, 1), readable)


def _segment_starts(content: tf.Tensor, first: int, following: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
    _, starts = tf.while_loop(
        lambda start, _: start < length(content),
        lambda start, found: (tf.ensure_shape(following(start), []), found.write(found.size(), start)),
        (tf.constant(first, tf.int64), tf.TensorArray(tf.int64, 0, dynamic_size=True, element_shape=[])),
        maximum_iterations=_MOST_SEGMENTS + 1,
    )
    return tf.reshape(starts.stack(), [-1])


def _last(strings: tf.Tensor) -> tf.Tensor:
    return tf.strings.reduce_join(strings[-1:])


def _orientation(exif: tf.Tensor, xmp: tf.Tensor) -> tf.Tensor:
    """EXIF is a TIFF directory of 12-byte entries: tag, type, count, and the value or its offset."""
    exif = tf.strings.regex_replace(exif, r"^Exif\x00\x00", "", replace_global=False)
    little = substring(exif, 0, 2) == b"II"
    is_tiff = tf.reduce_any(substring(exif, 0, 4) == [b"II*\0", b"MM\0*", b"II\0*", b"MM*\0"])
    directory = integer(exif, 4, 4, little)
    count = integer(exif, directory, 2, little)
    entries = directory + 2 + 12 * tf.range(count + 1)  # one too many, since `substr` needs at least one
    kinds, values = integer(exif, entries + 2, 2, little), integer(exif, entries + 8, 4, little)
    sizes = tf.gather(_TIFF_TYPE_BYTES, tf.minimum(kinds, 14)) * integer(exif, entries + 4, 4, little)
    # Pillow skips a value that passes the end, and reads nothing of a directory that does.
    skipped = (sizes > 4) & (values + sizes > length(exif))
    read = (entries[-1] <= length(exif)) & ~skipped & (sizes > 0) & (tf.range(count + 1) < count)
    is_short, is_long = (kinds == 3) | (kinds == 8), (kinds == 4) | (kinds == 9)
    places = tf.where(sizes > 4, values, entries + 8)
    values = tf.where(is_short, integer(exif, places, 2, little), integer(exif, places, 4, little))
    values = tf.where(is_short | is_long, values, 0)[read & (integer(exif, entries, 2, little) == _ORIENTATION_TAG)]
    digit = tf.strings.regex_replace(xmp, r'^\C*?tiff:Orientation(?:="|>)([0-9])\C*', r"\1", replace_global=False)
    from_xmp = tf.argmax(tf.cast(digit == list("012345678"), tf.int32))
    return tf.where(is_tiff | (exif == b""), tf.concat([values, [from_xmp]], 0)[0], 0)
