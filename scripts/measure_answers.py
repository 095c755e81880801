"""Measures the classifier that `predict` builds from ten photos a class, over many random draws of those photos.

python scripts/measure_answers.py PHOTOS [--model=robust_photos] [--draws=30] [--attack=20]

PHOTOS holds one folder of class folders for each set. Each photo is embedded once, and the draws reuse the features.
"""

import argparse
import tempfile
from pathlib import Path

from tfadvmeta import api

# isort: split
import numpy as np
import tensorflow as tf
from scipy import special, stats

from tfadvmeta.data import fingerprints
from tfadvmeta.encoders.encoder import Features
from tfadvmeta.evaluation.result import bounds
from tfadvmeta.evaluation.statistics.intervals import over_left_out_images
from tfadvmeta.models.loading import load_learner
from tfadvmeta.serving.assessment import MOST_FOLDS, fit_without
from tfadvmeta.serving.cross_validation import HeadFitter, assign_folds, take
from tfadvmeta.serving.support import read_support

SHOTS, EPSILON, ATTACK_STEPS = 10, 4 / 255, 10


def calibration_error(confidence, right):
    """Returns the expected calibration error over ten bins of equal size."""
    bins = np.array_split(np.argsort(confidence), 10)
    return np.mean([abs(confidence[rows].mean() - right[rows].mean()) for rows in bins])


def auroc(known, unknown):
    return stats.mannwhitneyu(unknown, known).statistic / len(known) / len(unknown)


class Photos:
    """Holds one set's features. Only one photo of each group of copies is drawn, as in `evaluate`."""

    def __init__(self, folder, embed, info):
        photos = read_support(folder, info.image_size, info.crop)
        rows = np.unique(fingerprints.originals(photos.image_set()))
        self.name, self.class_names, self.labels = folder.name, photos.class_names, photos.labels[rows]
        self.files = np.array(photos.image_names)[rows]
        parts = [embed(photos.images[part]) for part in np.array_split(rows, -(-len(rows) // 25))]
        self.features = Features(tf.zeros((len(rows), 0, 1)), tf.concat(parts, 0), ())

    def draw(self, random, classes):
        """Returns the support rows with their labels, and the other rows of those classes."""
        members = [random.permutation(np.flatnonzero(self.labels == label)) for label in classes]
        shown, asked = (np.concatenate([rows[part] for rows in members]) for part in (slice(SHOTS), slice(SHOTS, None)))
        return shown, np.searchsorted(classes, self.labels[shown]), asked


def measure_draw(photos, foreign, fitter, random):
    """Returns one draw's figures, its leave-one-out interval, and its answers' confidences and outcomes."""
    ways, features = len(photos.class_names), photos.features
    shown, labels, asked = photos.draw(random, np.arange(ways))
    support, queries, groups = take(features, shown), take(features, asked), np.arange(len(shown))
    fitted = fitter.fit(support, labels, groups)
    scores = special.softmax(fitted.model.head_logits(fitted.head, queries) / fitted.held_out.temperature, 1)
    right = scores.argmax(1) == photos.labels[asked]
    known, other = (fitted.novelty.of(each).numpy() for each in (queries.embedding, foreign))

    folds, left_out = assign_folds(labels, groups, MOST_FOLDS), []
    for fold, each in enumerate(fit_without(fitter, support, labels, groups, folds)):
        logits = each.model.head_logits(each.head, take(support, np.flatnonzero(folds == fold)))
        left_out += list(np.argmax(logits, 1) == labels[folds == fold])

    half = np.sort(random.permutation(ways)[: -(-ways // 2)])
    shown, labels, asked = photos.draw(random, half)
    novelty = fitter.fit(take(features, shown), labels, np.arange(len(shown))).novelty.of(features.embedding).numpy()
    figures = {
        "accuracy": right.mean(),
        "left-out accuracy": np.mean(left_out),
        "ridge chosen": np.argmax(fitted.held_out.accuracies),
        "mean confidence": scores.max(1).mean(),
        "draws within 7 points": abs(scores.max(1).mean() - right.mean()) <= 0.07,
        "AUROC, other sets": auroc(known, other),
        "AUROC, withheld classes": auroc(novelty[asked], novelty[~np.isin(photos.labels, half)]),
        "known answered": np.mean(known <= 1),
        "other sets answered": np.mean(other <= 1),
    }
    return figures, bounds(over_left_out_images(left_out)), scores.max(1), right


def compare_commands(model, photos, random):
    """Prints how many photos of three classes `predict` and `evaluate` each get right."""
    shown, _, asked = photos.draw(random, np.arange(3))
    with tempfile.TemporaryDirectory() as scratch:
        for part, rows in (("support", shown), ("test", asked)):
            for row in rows:
                (folder := Path(scratch, part, photos.class_names[photos.labels[row]])).mkdir(
                    parents=True, exist_ok=True
                )
                (folder / f"{row}{Path(photos.files[row]).suffix}").symlink_to(Path(photos.files[row]).absolute())
        support, test = Path(scratch, "support"), Path(scratch, "test")
        answers = api.predict(test, model=model, support=support)
        result = api.evaluate(model, support=support, dataset=test, attack="none", progress=False)
    right = sum(each.label == Path(each.path).parent.name for each in answers)
    tested = f"{result['clean']['accuracy'] * result['episodes']:.0f} of {result['episodes']}"
    print(f"{photos.name}: predict gets {right} of {len(answers)} right, and evaluate {tested}")


def attack_novelty(model, info, sets, fitter, count, random):
    """Prints how many withheld photos of other sets PGD on the novelty gets answered."""

    @tf.function(autograph=False, reduce_retracing=True)
    def slope(images, novelty):
        with tf.GradientTape() as tape:
            tape.watch(images)
            values = novelty.of(model.encoder((), (), images).embedding)
        return values, tf.sign(tape.gradient(values, images))

    for photos in sets:
        shown, labels, _ = photos.draw(random, np.arange(len(photos.class_names)))
        novelty = fitter.fit(take(photos.features, shown), labels, np.arange(len(shown))).novelty
        files = np.concatenate([each.files[novelty.of(each.features.embedding) > 1] for each in sets if each != photos])
        files = random.permutation(files)[:count].tolist()
        images = clean = read_support({"a": files[:1], "b": files[1:]}, info.image_size, info.crop).images
        answered = np.zeros(len(files), bool)
        for step in np.linspace(EPSILON / 2, 0, ATTACK_STEPS + 1, dtype=np.float32):
            values, signs = slope(images, novelty)
            answered |= values.numpy() <= 1
            images = (images - step * signs.numpy()).clip(clean - EPSILON, clean + EPSILON).clip(0, 1)
        print(
            f"{photos.name}: PGD-{ATTACK_STEPS} at 4/255 gets {answered.sum()} of {len(files)} withheld photos answered"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--model", default="robust_photos", help="Its head must work on the embedding.")
    parser.add_argument("--draws", type=int, default=30)
    parser.add_argument("--attack", type=int, default=20, help="The number of foreign photos to attack for each set.")
    options, random = parser.parse_args(), np.random.default_rng(0)
    model, info = load_learner(options.model)
    embed = tf.function(lambda images: model.encoder((), (), images).embedding, autograph=False, reduce_retracing=True)
    sets = [Photos(folder, embed, info) for folder in sorted(options.photos.iterdir()) if folder.is_dir()]
    fitter, columns = HeadFitter(model), {}
    fitter.answer_fold = tf.function(fitter.answer_fold, autograph=False, reduce_retracing=True)
    for photos in sets:
        foreign = tf.concat([each.features.embedding for each in sets if each != photos], 0)
        draws = [measure_draw(photos, foreign, fitter, random) for _ in range(options.draws)]
        figures, intervals, confidences, right = zip(*draws, strict=True)
        column = {name: np.mean([each[name] for each in figures]) for name in figures[0]}
        (low, high), accuracies = np.transpose(intervals), np.mean(right, 1)
        column["calibration error"] = calibration_error(np.concatenate(confidences), np.concatenate(right))
        # A draw's own test is small, so its accuracy is itself some points from the true one.
        column["interval covers the draw's test"] = np.mean((low <= accuracies) & (accuracies <= high))
        column["interval covers the mean accuracy"] = np.mean((low <= accuracies.mean()) & (accuracies.mean() <= high))
        columns[photos.name] = column | {"interval's width": np.mean(high - low)}
    print(f"In %, over {options.draws} draws".ljust(34), *(name.rjust(9) for name in [*columns, "mean"]))
    for name in columns[sets[0].name]:
        values = [100 * column[name] for column in columns.values()]
        print(name.ljust(34), *(f"{value:9.1f}" for value in [*values, np.mean(values)]), flush=True)
    compare_commands(options.model, sets[0], random)
    if options.attack:
        attack_novelty(model, info, sets, fitter, options.attack, random)


if __name__ == "__main__":
    main()
