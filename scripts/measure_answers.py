"""Measures `predict`'s bias with uneven shots, its calibration, and how often it answers "none of these".

It uses the test classes of the run's data set: python scripts/measure_answers.py RUN DATA_DIR [HEAD]
"""

import sys

from tfadvmeta import runtime

runtime.start()

import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402
from scipy import special  # noqa: E402

from tfadvmeta.data.sources import load_split  # noqa: E402
from tfadvmeta.evaluation.statistics.intervals import over_episodes  # noqa: E402
from tfadvmeta.models.calibration import temperature_for  # noqa: E402
from tfadvmeta.models.loading import load_learner  # noqa: E402
from tfadvmeta.reports.wording import format_accuracy  # noqa: E402

UNEVEN_TASKS, QUERIES, CALIBRATION_QUERIES = 300, 5, 2000
SHAPES = [(5, 5), (5, 1), (5, 20), (2, 5), (20, 5)]


def calibration_error(probabilities, labels):
    """Returns the expected calibration error in points, over ten bins of equal size."""
    confidence, right = probabilities.max(1), probabilities.argmax(1) == labels
    bins = np.array_split(np.argsort(confidence), 10)
    return 100 * np.mean([abs(confidence[rows].mean() - right[rows].mean()) for rows in bins])


def main(run, data_dir, head=None):
    model, info = load_learner(run, head)
    test = load_split(info.dataset, "test", data_dir=data_dir, image_size=info.image_size)
    members = [np.flatnonzero(test.labels == label) for label in range(len(test.class_names))]
    random, images = np.random.default_rng(0), tf.TensorSpec([None, None, None, 3])

    @tf.function(input_signature=[images, tf.TensorSpec([None], tf.int32), images], autograph=False)
    def classify(support, labels, queries):
        return model.logits(model.adapt(support, labels, tf.reduce_max(labels) + 1), queries)

    def draw(classes):
        return [random.permutation(members[index]) for index in random.choice(len(members), classes, replace=False)]

    def logits(drawn, shots):
        support = np.concatenate([rows[:count] for rows, count in zip(drawn, shots, strict=False)])
        queries = np.concatenate([rows[-QUERIES:] for rows in drawn])
        return classify(test.pixels(support), np.arange(len(shots)).repeat(shots), test.pixels(queries)).numpy()

    def probabilities(drawn, shots):
        temperature = temperature_for(info.calibration, shots) if info.calibration else 1
        return special.softmax(logits(drawn, shots) / temperature, 1)

    labels, figures, known, unknown = np.arange(5).repeat(QUERIES), [], [], []
    for _ in range(UNEVEN_TASKS):
        drawn, shots = draw(6), random.integers(1, 11, 5)  # the sixth class is none of these
        whole, cut, large = probabilities(drawn, shots), logits(drawn[:5], [shots.min()] * 5), shots > np.median(shots)
        known.append(whole[:-QUERIES])
        unknown.append(whole[-QUERIES:])
        answers = known[-1].argmax(1)
        figures.append(
            [large.mean(), large[answers].mean(), np.mean(answers == labels), np.mean(cut.argmax(1) == labels)]
        )
    names = ("queries of large classes", "answers for large classes", "accuracy", "accuracy when cut")
    for name, column in zip(names, np.transpose(figures), strict=True):
        print(f"{name}: {format_accuracy(over_episodes(column, 5, QUERIES))}")
    if not info.calibration:
        return
    known, unknown, labels = np.concatenate(known), np.concatenate(unknown), np.tile(labels, UNEVEN_TASKS)
    for minimum in (0.4, 0.5, 0.7):
        kept, right = known.max(1) >= minimum, known.argmax(1) == labels
        print(
            f"minimum {minimum}: answers {kept.mean():.1%} of known images, {right[kept].mean():.1%}"
            f" of them rightly, and {np.mean(unknown.max(1) >= minimum):.1%} of unknown ones"
        )
    print(f"5-way, 1 to 10 shots: calibration error {calibration_error(known, labels):.1f}")
    for ways, shots in (shape for shape in SHAPES if shape[0] <= (model.max_ways or len(members))):
        tasks = CALIBRATION_QUERIES // (ways * QUERIES)
        raw = np.concatenate([logits(draw(ways), [shots] * ways) for _ in range(tasks)])
        errors = [
            calibration_error(special.softmax(raw / each, 1), np.tile(np.arange(ways).repeat(QUERIES), tasks))
            for each in (temperature_for(info.calibration, [shots] * ways), 1)
        ]
        print(f"{ways}-way {shots}-shot: calibration error {errors[0]:.1f}, and {errors[1]:.1f} uncalibrated")


if __name__ == "__main__":
    main(*sys.argv[1:])
