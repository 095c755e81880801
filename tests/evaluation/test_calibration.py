import json

import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from tfadvmeta.data.episodes import EpisodeSampler, EpisodeShape
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.models.calibration import Calibrator, fit_temperature, temperature_for

NOISE, APART = 0.1, 0.045


class NearestMean:
    def adapt(self, support_images, support_labels, ways):
        return tf.math.unsorted_segment_mean(support_images, support_labels, ways)

    def logits(self, means, images):
        return -tf.reduce_sum(tf.square(images[:, None] - means), [2, 3, 4])


@pytest.fixture(scope="module")
def images():
    random, labels = np.random.default_rng(0), np.arange(60, dtype=np.int32).repeat(40)
    pixels = random.normal(0.5, APART, (60, 4, 4, 3))[labels] + random.normal(0, NOISE, (len(labels), 4, 4, 3))
    return ImageSet("blobs", "val", np.rint(255 * pixels).astype(np.uint8), labels, tuple(map(str, range(60))), "")


def answers(sampler, count):
    model, episodes = NearestMean(), [sampler[number] for number in range(count)]
    logits = [model.logits(model.adapt(*each[:2], len(each.classes)), each.query_images).numpy() for each in episodes]
    return logits, np.concatenate([each.query_labels for each in episodes])


def test_the_temperature_that_made_the_labels_is_found():
    random = np.random.default_rng(0)
    logits = 1000 + 30 * random.normal(size=(20_000, 4))
    assert fit_temperature(logits, (logits / 17 + random.gumbel(size=logits.shape)).argmax(1)) == pytest.approx(
        17, 0.03
    )


def test_a_few_right_answers_do_not_make_a_model_certain():
    logits = np.array([[1.0, 0.0]] * 8)
    assert special.expit(1 / fit_temperature(logits, np.zeros(8, int))) == pytest.approx(9 / 10, abs=1e-3)


@pytest.mark.parametrize("validation_shots", [1, 5])
def test_confidence_matches_accuracy_at_other_ways_and_shots(images, validation_shots):
    tasks = EpisodeSampler(images, EpisodeShape(5, validation_shots, 15), 0)
    record = json.loads(json.dumps(Calibrator(NearestMean(), tasks).fit(answers(tasks, 60)[0])))
    for ways, shots in [(5, 1), (5, 5), (2, 2), (20, 1), (10, 20)]:
        logits, labels = answers(EpisodeSampler(images, EpisodeShape(ways, shots, 10), 1), 300 // ways)
        chances = special.softmax(np.concatenate(logits) / temperature_for(record, [shots] * ways), 1)
        assert chances.max(1).mean() == pytest.approx((chances.argmax(1) == labels).mean(), abs=0.05), (ways, shots)


def test_logits_that_are_not_finite_give_no_calibration(images):
    tasks = EpisodeSampler(images, EpisodeShape(5, 1, 2), 0)
    assert Calibrator(NearestMean(), tasks).fit([np.full((10, 5), np.nan)]) is None
