"""A model that crops sees a photo's central square, wherever the photo is read, and at any --image_size."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.photos import photo, write_photos
from tfadvmeta import api
from tfadvmeta.data.images.decoding import decode_image
from tfadvmeta.data.sources import load_split
from tfadvmeta.errors import UserError
from tfadvmeta.serving.export.file_decoding import from_bytes

TINY = Path(__file__).parents[1] / "stored" / "pretrained" / "dinov2"


def widened(image, left=20, right=20):
    """Puts red bars beside a square image."""
    wide = Image.new("RGB", (left + image.width + right, image.height), "red")
    wide.paste(image, (left, 0))
    return wide


def encoded(image, kind="PNG", orientation=1):
    (exif := Image.Exif())[274] = orientation
    image.save(file := io.BytesIO(), kind, exif=exif, quality=100, subsampling=0)
    return file.getvalue()


def scores(images, **settings):
    return np.array([[*each.scores.values()] for each in api.predict(images, **settings)])


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("wide"), "abc", 4, change=widened)


@pytest.fixture(scope="module")
def run(wide, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    episodes = {"method": "nt", "learner": "cosine", "ways": 2, "shots": 1, "queries": 1, "val_dataset": wide}
    api.train(backbone=TINY, image_size=16, dataset=wide, run_dir=folder, steps=1, validate_every=0, **episodes)
    return folder


@pytest.mark.parametrize("orientation", [1, 2, 6])
def test_files_and_exports_keep_only_the_central_square(orientation):
    expected = decode_image(encoded(photo(1), orientation=orientation), 16, "square")
    content = encoded(widened(photo(1)), orientation=orientation)
    np.testing.assert_array_equal(decode_image(content, 16, "wide", crop=True), expected)
    np.testing.assert_allclose(255 * from_bytes(tf.constant([content]), 16, crop=True)[0], expected, atol=1.01)
    assert np.abs(decode_image(content, 16, "wide") - expected.astype(int)).mean() > 20


def test_a_large_jpeg_that_is_decoded_smaller_is_cropped_alike():
    square = photo(2, 1203)
    found = decode_image(encoded(widened(square, 401, 401), "JPEG"), 16, "wide", crop=True)
    assert np.abs(found - decode_image(encoded(square), 16, "square").astype(int)).mean() < 2


def test_cropped_and_squashed_images_are_cached_apart(wide, tmp_path):
    squashed, cropped = (
        load_split(str(wide), "all", data_dir=None, image_size=16, crop=crop) for crop in (False, True)
    )
    squares = load_split(str(write_photos(tmp_path, "abc", 4)), "all", data_dir=None, image_size=16)
    assert cropped.fingerprint == squares.fingerprint != squashed.fingerprint
    assert squashed.cache_entry.with_suffix(".u8").exists()


@pytest.mark.filterwarnings("ignore")
def test_a_pretrained_backbone_crops_unless_told_not_to(run, wide, tmp_path):
    squares = write_photos(tmp_path, "abc", 4)
    assert json.loads((run / "config.json").read_text())["architecture"]["crop"] is True
    images = [photo(7), widened(photo(7)), np.asarray(widened(photo(7))), encoded(widened(photo(7)))]
    for model in (run, TINY):
        cropped = scores(images, model=model, support=wide, image_size=16)
        np.testing.assert_allclose(cropped, cropped[[0] * 4], atol=1e-6)
    square, squashed = api.predict(images[:2], model=run, support=squares, crop=False)
    assert squashed.novelty > 1.1 * square.novelty


@pytest.mark.filterwarnings("ignore")
def test_an_export_crops_as_its_model_does(run, wide, tmp_path):
    api.export(run, tmp_path / "saved", support=wide)
    saved, content = tf.saved_model.load(str(tmp_path / "saved")), encoded(widened(photo(7)))
    expected = scores([content], model=run, support=wide)
    # TensorFlow and Pillow round a few pixels differently, so the export's own reading is the reference.
    square = encoded(photo(7))
    np.testing.assert_array_equal(*(saved.predict_bytes([file])["scores"] for file in (content, square)))
    np.testing.assert_allclose(scores([content], model=tmp_path / "saved"), expected, atol=1e-5)


def test_a_trained_model_resizes_larger_images_to_its_own_size(run):
    images = np.stack([photo(seed, 40) for seed in range(2)]) / np.float32(255)
    own, larger = (api.load(run, image_size=size).encoder for size in (None, 40))
    expected = own((), (), tf.image.resize(images, (16, 16), antialias=True)).embedding
    np.testing.assert_allclose(larger((), (), images).embedding, expected, atol=1e-4)


@pytest.mark.parametrize("flags", [{}, {"image_size": 40}, {"crop": False}])
def test_it_knows_its_training_images_however_they_are_read(run, wide, flags):
    with pytest.raises(UserError, match="trained on 3 of the 3 classes"):
        api.evaluate(run, dataset=wide, split="all", attack="none", **flags)
