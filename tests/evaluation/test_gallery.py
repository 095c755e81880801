"""The gallery's files are decoded and given to the model again, as an auditor would."""

import base64

import numpy as np
import pytest
import tensorflow as tf
from evaluation.toys import SIZE, Linear

from tfadvmeta.data.episodes import EpisodeSampler, EpisodeShape
from tfadvmeta.data.sources import load_split


def decoded(png):
    return tf.io.decode_png(base64.b64decode(png), dtype=tf.uint16).numpy() / 65535


@pytest.mark.parametrize(
    ("norm", "epsilon", "bits"),
    [("linf", 0.003, {16}), ("linf", 0.01, {8, 16}), ("linf", 8 / 255, {8}), ("l2", 0.02, {16}), ("l2", 0.3, {8, 16})],
)
def test_each_file_lies_in_the_ball_and_gets_the_answer_of_its_caption(evaluate, toy_folder, norm, epsilon, bits):
    model, settings = Linear(), {"attack": "pgd", "checks": False, "episodes": 1, "shots": 1, "queries": 19}
    (dataset,) = evaluate(model, norm=norm, epsilon=epsilon, analysis=True, **settings)["datasets"]
    image_set = load_split(str(toy_folder), "test", data_dir=None, image_size=SIZE)
    episode = EpisodeSampler(image_set, EpisodeShape(5, 1, 19), 0)[0]
    state, items = model.adapt(*episode[:2], 5), dataset["analysis"]["gallery"]
    for item in items:
        clean, attacked = decoded(item["clean_png"]), decoded(item["attacked_png"])
        assert 0 < np.linalg.norm((attacked - clean).ravel(), np.inf if norm == "linf" else 2) <= epsilon + 1e-9
        answers = model.logits(state, np.float32([clean, attacked])).numpy().argmax(1)
        names = [image_set.class_names[episode.classes[answer]] for answer in answers]
        assert names == [item["class_name"], item["attacked_prediction"]]
        assert item["survived"] == (names[0] == names[1])
    assert len(items) == 8 and not items[0]["survived"] and {item["bits"] for item in items} <= bits
