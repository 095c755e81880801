"""Wraps one small undefended network in eight defences that only hide from attacks, and evaluates each.

python scripts/broken_defences.py CIFAR100 WORK_DIR [DEFENCE ...]

CIFAR100 holds train/ and test/, each with a folder of images for every class. WORK_DIR keeps the trained network, the
test images and the results.
"""

import io
import shutil
import sys
import time
from pathlib import Path

from tfadvmeta import api

# isort: split
import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.evaluation.robustness.verdicts import marked
from tfadvmeta.reports.html.verdict import judge
from tfadvmeta.reports.wording import format_accuracy, percent

CLASSES, TEST_IMAGES, EPOCHS, SIZE, EPSILON = 10, 100, 20, 32, 8 / 255


def trained_network(folders, path):
    if path.exists():
        return keras.saving.load_model(path)
    keras.utils.set_random_seed(0)
    files = [(file, label) for label, folder in enumerate(folders) for file in sorted(folder.iterdir())]
    images = np.stack([Image.open(file).convert("RGB") for file, _ in files]).astype(np.float32) / 255
    network = keras.Sequential(
        [
            keras.Input((SIZE, SIZE, 3)),
            keras.layers.Rescaling(4.0, -2.0),
            keras.layers.Conv2D(16, 3, 2, "same", activation="relu"),
            keras.layers.Conv2D(32, 3, 2, "same", activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(64, activation="relu"),
            keras.layers.Dense(len(folders)),
        ]
    )
    network.compile(keras.optimizers.Adam(3e-3), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    network.fit(images, np.array([label for _, label in files]), batch_size=64, epochs=EPOCHS, verbose=0)
    network.save(path)
    return network


def flat(values, source):
    """Gives `values` a gradient of zero in `source`, as a step function has, so that PGD can run."""
    return tf.stop_gradient(values) + 0 * source


def jpeg(images):
    def compressed(batch):
        # An image covers whole blocks and colour is not subsampled, so one tall file equals a file for each image.
        file, pixels = io.BytesIO(), np.round(255 * batch).astype(np.uint8).reshape(-1, SIZE, 3)
        Image.fromarray(pixels).save(file, "JPEG", quality=75, subsampling=0)
        return np.asarray(Image.open(file), np.float32).reshape(batch.shape) / 255

    decoded = tf.numpy_function(compressed, [tf.stop_gradient(images)], tf.float32)
    return flat(tf.ensure_shape(decoded, images.shape), images)


def median_filter(images):
    def ordered(one, two, three):
        low, high = tf.minimum(one, two), tf.maximum(one, two)
        return tf.minimum(low, three), tf.maximum(low, tf.minimum(high, three)), tf.maximum(high, three)

    padded = tf.pad(images, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT")
    columns = ordered(*(padded[:, shift : shift + SIZE] for shift in range(3)))
    lows, middles, highs = (ordered(*(part[:, :, shift : shift + SIZE] for shift in range(3))) for part in columns)
    return ordered(lows[2], middles[1], highs[0])[1]


def resized_and_padded(images):
    side = tf.random.uniform([], SIZE - 6, SIZE + 1, tf.int32)
    top, left = tf.unstack(tf.random.uniform([2], 0, SIZE - side + 1, tf.int32))
    smaller = tf.image.resize(images, [side, side]) - 0.5
    return tf.ensure_shape(tf.image.pad_to_bounding_box(smaller, top, left, SIZE, SIZE) + 0.5, images.shape)


def with_winners_only(network, images):
    """Keeps the largest tenth of each convolution's activations, and sets the rest to zero."""
    for layer in network.layers:
        images = layer(images)
        if isinstance(layer, keras.layers.Conv2D):
            units = int(np.prod(images.shape[1:]))
            least = tf.raw_ops.NthElement(input=tf.reshape(images, [-1, units]), n=units // 10, reverse=True)
            images *= tf.cast(images > least[:, None, None, None], tf.float32)
    return images


def one_hot(logits):
    return flat(tf.one_hot(tf.argmax(logits, 1), logits.shape[1]), logits)


DEFENCES = {
    "none": lambda network, images: network(images),
    "4-bit rounding": lambda network, images: network(flat(tf.round(15 * images) / 15, images)),
    "JPEG": lambda network, images: network(jpeg(images)),
    "median filter": lambda network, images: network(median_filter(images)),
    "random resizing and padding": lambda network, images: network(resized_and_padded(images)),
    "added noise": lambda network, images: network(images + tf.random.normal(tf.shape(images), stddev=0.05)),
    "k-winners-take-all": with_winners_only,
    "logits times 1,000": lambda network, images: 1000 * network(images),
    "one-hot outputs": lambda network, images: one_hot(network(images)),
}


def main(data, work, *chosen):
    data, work = Path(data), Path(work)
    folders = sorted((data / "train").iterdir())[:CLASSES]
    for folder in folders:
        shutil.copytree(data / "test" / folder.name, work / "images" / folder.name, dirs_exist_ok=True)
    network = trained_network(folders, work / "network.keras")
    settings = {"dataset": work / "images", "images": TEST_IMAGES, "epsilon": EPSILON, "progress": False}
    print("| Defence | Clean | PGD-20 | `worst` | Verdict | CPU seconds |\n|---|---|---|---|---|---|")
    for name in chosen or DEFENCES:
        tf.random.set_seed(0)
        started = time.process_time()
        classify = tf.function(lambda _, __, images, name=name: DEFENCES[name](network, images), autograph=False)
        info = ModelInfo(name=name, class_names=tuple(folder.name for folder in folders), image_size=SIZE)
        result = marked(api.evaluate(classify, info=info, output=work / f"{name}.json", **settings))
        robust, verdict = result["robust"][0], judge(result).headline.split(" at ε")[0]
        cells = [name, percent(result["clean"]["accuracy"]), percent(robust["by_attack"]["pgd"])]
        cells += [format_accuracy(robust), verdict, f"{time.process_time() - started:.0f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
