"""An export holds each weight once, and answers as its model does, whatever the encoder does inside."""

import numpy as np
import pytest
import tensorflow as tf
from small import SIZE, dropout_network, random_episode, scramble, small_learner

from tfadvmeta import api

EPISODE = random_episode()
CLASSES = {str(label): EPISODE.support_images[EPISODE.support_labels == label] for label in range(3)}
MODELS = {
    "maml": lambda: small_learner(learner="maml")[0],
    "resizing": lambda: small_learner(learner="dn4", image_size=2 * SIZE, encoder_size=SIZE)[0],
    "frozen": lambda: api.with_head(dropout_network(), "ridge"),
}


def stored_kernels(folder):
    reader = tf.train.load_checkpoint(str(folder / "variables" / "variables"))
    return [reader.get_tensor(name) for name, shape in reader.get_variable_to_shape_map().items() if len(shape) == 4]


@pytest.mark.parametrize("fixed", [True, False], ids=["fixed", "general"])
@pytest.mark.parametrize("name", MODELS)
def test_an_export_holds_each_kernel_once_and_answers_as_its_model_does(name, fixed, tmp_path):
    model, folder = MODELS[name](), tmp_path / "saved"
    scramble(model)
    api.export(model, folder, support=CLASSES if fixed else None)
    kernels = [weight.numpy() for weight in model.encoder.weights if weight.shape.rank == 4]
    stored = stored_kernels(folder)
    assert sorted(each.shape for each in stored) == sorted(each.shape for each in kernels)
    own = [any(np.array_equal(each, kernel) for kernel in kernels) for each in stored]
    assert own == [not (fixed and name == "maml")] * len(kernels)  # Inner steps have changed a fixed MAML's.

    images = random_episode(1, size=model.encoder.image_size).query_images
    expected = [list(each.scores.values()) for each in api.predictor(model, CLASSES).predict(images)]
    exported = api.predictor(folder, None if fixed else CLASSES)
    assert exported.info.image_size == (2 * SIZE if name == "resizing" else SIZE)
    assert np.ptp(expected, axis=0).max() > 1e-4
    np.testing.assert_allclose([list(each.scores.values()) for each in exported.predict(images)], expected, atol=1e-5)
    if fixed:
        served = tf.saved_model.load(str(folder)).signatures["pixels"](images=tf.constant(images))
        np.testing.assert_allclose(served["scores"], expected, atol=1e-5)
