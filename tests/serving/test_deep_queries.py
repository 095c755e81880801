"""A dark 16-bit query is scaled as the support set is, however it is given."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tfadvmeta import api


def test_a_dark_twelve_bit_query_gets_the_scores_of_its_eight_bit_copy(runs, tmp_path):
    random = np.random.default_rng(0)
    dark, bright, query = (random.integers(0, most, (16, 16)).astype(np.uint8) for most in (50, 256, 50))
    deep = [np.rint(image * (4095 / 255)).astype(np.uint16) for image in (dark, bright, query)]
    (expected,) = api.predictor(runs / "dn4", {"dark": dark, "bright": bright}).predict(query)
    support = {"dark": deep[0], "bright": deep[1]}
    Image.fromarray(deep[2]).save(file := tmp_path / "query.png")
    api.export(runs / "dn4", tmp_path / "saved", support=support)
    for predictor in (api.predictor(runs / "dn4", support), api.predictor(tmp_path / "saved")):
        for answer in predictor.predict([deep[2], file, file.read_bytes(), Image.fromarray(deep[2])]):
            assert answer.scores == pytest.approx(expected.scores, abs=1e-5)
    saved = tf.saved_model.load(str(tmp_path / "saved"))
    scores = saved.predict_bytes([file.read_bytes()])["scores"][0]
    np.testing.assert_allclose(scores, list(expected.scores.values()), atol=1e-5)
