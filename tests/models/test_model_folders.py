"""A model is two files with named weights, and its encoder says for itself how it sees an image."""

import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from safetensors.numpy import load_file
from small import SIZE, SMALL, dropout_network, random_episode, scramble, small_learner, write_colour_classes

from tfadvmeta import api
from tfadvmeta.encoders.preprocessing import Preprocessing
from tfadvmeta.errors import UserError
from tfadvmeta.learners.config import HEADS
from tfadvmeta.models.checkpoints import Checkpoint

TINY = SMALL | {"method": "nt", "learner": "fomaml", "steps": 1, "validate_every": 0, "quiet": True}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    api.train(**TINY, dataset=write_colour_classes(folder / "data", ["train"]), run_dir=folder / "run")
    return folder / "run"


@pytest.fixture
def model(run, tmp_path):
    for name in ("config.json", "model.safetensors"):
        shutil.copy(run / name, tmp_path)
    return tmp_path


def logits(learner):
    episode = random_episode()
    return learner.logits(learner.adapt(*episode[:2], 3), episode.query_images)


def test_two_files_are_the_whole_model_and_hold_no_path(run, model):
    np.testing.assert_array_equal(logits(api.load(model)), logits(api.load(run)))
    blocks = {f"encoder/block{n}/{part}" for n in "1234" for part in ("kernel", "gamma", "beta", "mean", "variance")}
    assert set(load_file(model / "model.safetensors")) == blocks | {"head/kernel", "head/bias"}
    assert all(b"private" not in path.read_bytes() for path in model.iterdir())


def test_weights_are_matched_by_name(model):
    arrays, record = Checkpoint.read(model / "model.safetensors")
    arrays["encoder/block9/gamma"] = arrays.pop("encoder/block2/gamma")
    Checkpoint(arrays, record).write(model / "model.safetensors")
    with pytest.raises(UserError, match="model.safetensors: it has no weight encoder/block2/gamma"):
        api.load(model)


def test_weights_of_another_architecture_are_refused(model):
    config = json.loads((model / "config.json").read_text())
    config["architecture"]["width"] = 5
    (model / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=r"encoder/block1/kernel has shape \(3, 3, 3, 4\)"):
        api.load(model)


def test_a_start_whose_head_does_not_fit_is_refused(run, model):
    settings = TINY | {"dataset": run.parent / "data", "init_from": model, "run_dir": model / "new"}
    with pytest.raises(UserError, match=r"--init_from=.*head/kernel has shape \(4, 3\), where .* needs \(4, 4\)"):
        api.train(**settings | {"ways": 4})
    assert not (model / "new").exists()


@pytest.mark.parametrize("head", HEADS)
def test_a_frozen_encoder_is_neither_copied_nor_carried_in_the_state(head):
    network = dropout_network()
    learner, episode = api.with_head(network, head), random_episode()
    assert {id(variable) for variable in learner.encoder.variables.values()} == {id(v.value) for v in network.weights}
    state = learner.adapt(*episode[:2], 3)
    assert (state.weights, state.moments) == ((), ())
    assert learner.trainable_variables == list(learner.own.values())


@pytest.mark.parametrize(("side", "size"), [(40, 16), (17, 16), (8, 16)])
def test_an_encoder_resizes_as_pillow_does(side, size):
    image = np.random.default_rng(0).random((side, side, 3), np.float32)
    planes = [Image.fromarray(image[..., c]).resize((size, size), Image.Resampling.BILINEAR) for c in range(3)]
    ours = Preprocessing(size, mean=(0.1, 0.2, 0.3), deviation=0.5)(tf.constant(image[None]))[0]
    np.testing.assert_allclose(ours, (np.stack(planes, -1) - [0.1, 0.2, 0.3]) / 0.5, atol=1e-5)


def test_an_encoder_may_work_at_a_smaller_size_than_it_is_attacked_at():
    small, large = (small_learner(learner="cosine", image_size=n * SIZE, encoder_size=SIZE)[0] for n in (1, 3))
    scramble(small), scramble(large)
    images = random_episode(size=3 * SIZE).query_images
    shrunk = tf.image.resize(images, (SIZE, SIZE), antialias=True)
    np.testing.assert_allclose(
        large.encoder((), (), images).embedding, small.encoder((), (), shrunk).embedding, atol=1e-5
    )


def test_an_encoder_may_return_tokens():
    tokens, images = keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Reshape((8, 6))]), random_episode(size=4)[2]
    rows = images.reshape(-1, 8, 6)
    np.testing.assert_array_equal(api.with_head(tokens).encoder((), (), images).descriptors, rows)
    np.testing.assert_allclose(api.with_head(tokens).encoder((), (), images).embedding, rows.mean(1), atol=1e-6)
