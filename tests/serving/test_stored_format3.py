"""A stored export of format 3, made from the run in tests/stored/format1/dn4. Never regenerate it."""

import io
import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from small import random_episode

from tfadvmeta import api

CLASSES = {
    name: np.random.default_rng(n).integers(0, 256, (n + 1, 16, 16, 3), np.uint8) for n, name in enumerate("abc")
}


@pytest.fixture(scope="module")
def stored(runs):
    return runs.with_name("format3") / "dn4_fixed"


def test_it_answers_as_its_run_does_and_knows_only_exact_copies(stored, runs):
    asked = [CLASSES["b"], CLASSES["b"] ^ 1, random_episode().query_images]
    answers = api.predictor(stored).predict(asked)
    assert [each.in_support for each in answers] == [True] * 2 + [False] * 8
    for then, now in zip(answers, api.predictor(runs / "dn4", CLASSES).predict(asked), strict=True):
        assert then.label == now.label
        assert then.scores == pytest.approx(now.scores, abs=1e-4)


def test_its_own_graph_reads_a_file(stored):
    Image.fromarray(CLASSES["c"][0]).save(file := io.BytesIO(), "PNG")
    saved = tf.saved_model.load(str(stored))
    answer = saved.predict_bytes([file.getvalue()])
    assert (answer["label"][0].numpy(), answer["in_support"][0].numpy()) == (b"c", True)


def test_it_holds_no_path(stored):
    record = json.loads((stored / "tfadvmeta.json").read_text())
    assert (record["format_version"], record["info"]["data_dir"]) == (3, None)
    content = b"".join(file.read_bytes() for file in stored.rglob("*") if file.is_file())
    assert not [part for part in (b"/tmp", b"/home", b"site-packages", b"tests/", b".py") if part in content]
