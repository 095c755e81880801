"""Random views of a batch, drawn per image from a seed."""

import dataclasses
import math

import tensorflow as tf

from tfadvmeta.data.images import filters

_MAX_LOG_ASPECT = math.log(4 / 3)
_JITTER_RANGE = 0.4  # of brightness, contrast and saturation, either way, at strength 1
_HUE_RANGE = 0.1  # in turns
_BLUR_SIGMAS = (0.1, 2.0)


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The defaults change nothing. `flip`, `grey`, `blur`, `solarise` and `transpose` are probabilities."""

    shift: float = 0.0  # the most, in whole pixels, as a fraction of the side; the gap is black
    min_crop_area: float = 1.0
    jitter_probability: float = 0.0
    jitter_strength: float = 1.0
    flip: float = 0.0
    grey: float = 0.0
    blur: float = 0.0
    solarise: float = 0.0
    transpose: float = 0.0  # of a square image; with a flip, it makes a quarter turn


_SHIFT = Augmentation(shift=4 / 32, flip=0.5)
_CROP = Augmentation(min_crop_area=0.6, flip=0.5)
_TURN = Augmentation(min_crop_area=0.3, flip=0.5, transpose=0.5)
_MILD = dataclasses.replace(_CROP, jitter_probability=0.8, jitter_strength=0.5, grey=0.1)
_PAPER = Augmentation(min_crop_area=0.08, jitter_probability=0.8, flip=0.5, grey=0.2)

VIEWS: dict[str, tuple[Augmentation, Augmentation]] = {
    "none": (Augmentation(), Augmentation()),
    "shift": (_SHIFT, _SHIFT),
    "crop": (_CROP, _CROP),
    "mild": (_MILD, _MILD),
    "turn": (_TURN, _TURN),
    "simclr": (_PAPER, _PAPER),
    "paper": (_PAPER, dataclasses.replace(_PAPER, solarise=0.2)),
}


def augment(images: tf.Tensor, seed: tf.Tensor, recipe: Augmentation) -> tf.Tensor:
    """Returns a random view of each image. Images are floats [n, h, w, 3] in [0, 1], and `seed` is two integers."""
    images = tf.convert_to_tensor(images)
    if recipe == Augmentation() or images.shape[0] == 0:
        return images
    dtype, images = images.dtype, tf.cast(images, tf.float32)
    # Each part has its own columns, so switching one off leaves the others' draws as they were.
    draws = _uniform((tf.shape(images)[0], 14), seed)
    crop, jitter, blur, grey, solarise = tf.split(draws, (5, 5, 2, 1, 1), axis=1)
    shape = images.shape
    if recipe.shift:
        images = _shifted(images, crop, recipe)
    elif recipe.min_crop_area < 1 or recipe.flip:
        images = filters.resized_crop(images, _boxes(crop, recipe))
    if recipe.transpose:
        chosen = _uniform((tf.shape(images)[0], 1), tf.random.fold_in(seed, 1, alg="philox"))[:, 0] < recipe.transpose
        images = _choose(chosen, tf.transpose(images, [0, 2, 1, 3]), images)
    if recipe.jitter_probability and recipe.jitter_strength:
        jittered = _jittered(images, recipe.jitter_strength * (2 * jitter[:, 1:] - 1))
        images = _choose(jitter[:, 0] < recipe.jitter_probability, jittered, images)
    if recipe.grey:
        images = _choose(grey[:, 0] < recipe.grey, filters.greyscale(images), images)
    if recipe.blur:
        blurred = filters.gaussian_blur(images, _between(*_BLUR_SIGMAS, blur[:, 1]))
        images = _choose(blur[:, 0] < recipe.blur, blurred, images)
    if recipe.solarise:
        images = _choose(solarise[:, 0] < recipe.solarise, filters.solarise(images), images)
    return tf.cast(tf.ensure_shape(images, shape), dtype)


def mixup(images: tf.Tensor, seed: tf.Tensor, most: float) -> tuple[tf.Tensor, tf.Tensor]:
    """Blends each image with the one before it (Zhang et al., 2018). Returns the blends, and that image's shares."""
    shares = tf.cast(most * _uniform((tf.shape(images)[0], 1), seed)[:, 0], images.dtype)
    return images + filters.per_image(shares) * (tf.roll(images, 1, 0) - images), shares


def _uniform(shape: tuple[tf.Tensor, int], seed: tf.Tensor) -> tf.Tensor:
    """Draws from [0, 1) alike with and without XLA, which shares Philox's integers but makes other floats of them."""
    steps = 2**24
    return tf.cast(tf.random.stateless_uniform(shape, seed, 0, steps, tf.int32, alg="philox"), tf.float32) / steps


def _shifted(images: tf.Tensor, draws: tf.Tensor, recipe: Augmentation) -> tf.Tensor:
    """Returns a window of each padded image, mirrored or not."""
    _, height, width, _ = images.shape
    margin = round(recipe.shift * height)
    corner = tf.cast(draws[:, 2:4] * (2 * margin + 1), tf.int32)
    columns = tf.where(draws[:, 4:] < recipe.flip, tf.range(width)[::-1], tf.range(width))
    padded = tf.pad(images, [[0, 0], [margin, margin], [margin, margin], [0, 0]])
    rows = tf.gather(padded, corner[:, :1] + tf.range(height), axis=1, batch_dims=1)
    return tf.gather(rows, corner[:, 1:] + columns, axis=2, batch_dims=1)


def _boxes(draws: tf.Tensor, recipe: Augmentation) -> tf.Tensor:
    area, aspect, top, left, flip = tf.unstack(draws, num=5, axis=1)
    area = _between(recipe.min_crop_area, 1.0, area)
    # Only aspects that fit in the image are drawn, so no draw is rejected and the area stays uniform.
    stretch = tf.exp((aspect - 0.5) * tf.minimum(_MAX_LOG_ASPECT, -tf.math.log(area)))
    height, width = tf.sqrt(area) / stretch, tf.sqrt(area) * stretch
    top, left = top * (1 - height), left * (1 - width)
    mirrored = tf.cast(flip < recipe.flip, tf.float32)
    return tf.stack([top, left + mirrored * width, top + height, left + (1 - mirrored) * width], axis=1)


def _jittered(images: tf.Tensor, amounts: tf.Tensor) -> tf.Tensor:
    brightness, contrast, saturation = tf.unstack(tf.nn.relu(1 + _JITTER_RANGE * amounts[:, :3]), num=3, axis=1)
    images = filters.adjust_brightness(images, brightness)
    images = filters.adjust_contrast(images, contrast)
    images = filters.adjust_saturation(images, saturation)
    return filters.shift_hue(images, _HUE_RANGE * amounts[:, 3])


def _between(low: float, high: float, draw: tf.Tensor) -> tf.Tensor:
    return low + (high - low) * draw


def _choose(chosen: tf.Tensor, changed: tf.Tensor, unchanged: tf.Tensor) -> tf.Tensor:
    return tf.where(filters.per_image(chosen), changed, unchanged)
