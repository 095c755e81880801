"""Pretrained networks against what their own libraries compute, as scripts/pretrained_oracle.py recorded it."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tfadvmeta.encoders.encoder import Encoder
from tfadvmeta.encoders.pretrained.network import Pretrained

TINY = Path(__file__).parents[1] / "stored" / "pretrained"
EXPECTED = dict(np.load(TINY / "expected.npz"))
CASES = [key.split()[:2] for key in EXPECTED if key.endswith("embedding")]


@pytest.mark.parametrize(
    ("name", "size"), [pytest.param(name, int(size), marks=[pytest.mark.slow] * ("/" in name)) for name, size in CASES]
)
def test_embeddings_and_gradients_match_the_source_library(name, size):
    encoder = Encoder(Pretrained.fetch(f"hf://{name}" if "/" in name else str(TINY / name)).build(size), size)
    random = np.random.default_rng(size)
    image = tf.constant(random.random((1, size, size, 3), np.float32))
    with tf.GradientTape() as tape:
        tape.watch(image)
        embedding = encoder((), (), image).embedding[0]
        score = embedding * random.normal(size=len(embedding))
    gradient = tape.gradient(score, image).numpy().ravel()[random.permutation(3 * size**2)[:500]]
    theirs = EXPECTED[f"{name} {size} gradient"]
    np.testing.assert_allclose(embedding, EXPECTED[f"{name} {size} embedding"], atol=1e-3)
    np.testing.assert_allclose(gradient, theirs, atol=1e-3 * np.abs(theirs).max())


@pytest.mark.parametrize("name", ["convnext", "dinov2", "resnet"])
def test_layers_state_the_shapes_that_they_compute(name):
    model = Pretrained.fetch(str(TINY / name)).build(45).model
    assert [each.shape[1:] for each in model(tf.zeros((2, 45, 45, 3)))] == [each.shape[1:] for each in model.outputs]
