"""The support set chooses the head, the temperature and the threshold of novelty."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from small import SIZE, write_colour_classes

from tfadvmeta import api, predict
from tfadvmeta.encoders.encoder import Features
from tfadvmeta.errors import UserError
from tfadvmeta.learners import closed_form
from tfadvmeta.serving.cross_validation import HeadFitter, assign_folds
from tfadvmeta.serving.novelty import Novelty

PATTERNS = np.random.default_rng(100).normal(0, 1, (8, SIZE, SIZE, 3))


def pixel_model(head="cosine", may_change=True):
    layers = [keras.Input((SIZE, SIZE, 3)), keras.layers.Rescaling(1, -0.5), keras.layers.Flatten()]
    model = api.with_head(keras.Sequential(layers), head)
    model.head_may_change = may_change
    return model


def images(label, count, seed=0, signal=0.01, glare=0.0):
    """Returns noisy images of one pattern. `glare` adds a brightness that says nothing of the class."""
    random = np.random.default_rng([label, seed])
    noise = random.normal(0, 0.08, (count, SIZE, SIZE, 3)) + random.normal(0, glare, (count, 1, 1, 1))
    return (0.5 + signal * PATTERNS[label] + noise).clip(0, 1).astype(np.float32)


def classes(shots, ways=4, **look):
    return {str(label): images(label, shots, **look) for label in range(ways)}


def answered(predictor, **look):
    answers = predictor.predict([images(label, 100, 1, **look) for label in range(4)])
    return answers, np.array([each.label for each in answers]) == np.repeat(list("0123"), 100)


def test_ridge_is_chosen_where_it_is_better_unless_the_head_was_asked_for():
    look = {"signal": 0.02, "glare": 0.15}
    chosen, asked = (api.predictor(pixel_model(may_change=free), classes(10, **look)) for free in (True, False))
    assert (chosen.info.head, chosen.choice.startswith("Chose the damped_ridge head")) == ("damped_ridge", True)
    assert asked.info.head != "damped_ridge" and asked.calibrated
    assert answered(chosen, **look)[1].mean() > answered(asked, **look)[1].mean() + 0.15
    assert api.predictor(pixel_model(), classes(10, signal=0.1)).info.head != "damped_ridge"  # a tie


def test_only_a_head_that_no_flag_named_may_change():
    assert [api.load("robust_cifar_fs", head).head_may_change for head in (None, "cosine")] == [True, False]


def test_confidence_matches_accuracy():
    model = pixel_model()
    draws = [answered(api.predictor(model, classes(30, seed=seed, signal=0.01))) for seed in range(2, 7)]
    confidence = np.mean([each.confidence for answers, _ in draws for each in answers])
    assert 0.5 < (accuracy := np.mean([right for _, right in draws])) < 0.9
    assert confidence == pytest.approx(accuracy, abs=0.05)


@pytest.mark.parametrize(
    "support", [classes(1), classes(2, 8), {name: [*each] * 6 for name, each in classes(2).items()}]
)
def test_too_few_different_photos_are_answered_but_measure_nothing(support):
    predictor = api.predictor(pixel_model(), support)
    assert not predictor.calibrated and "uncalibrated" in predictor.warnings[-1]
    known, foreign = predictor.predict([support["0"][0] * 0.999 + 0.002, images(7, 1, 5)])
    assert (known.label, known.novelty < foreign.novelty) == ("0", True)
    with pytest.raises(UserError, match="--reject_unknown needs a threshold.*10 different photos"):
        api.predictor(pixel_model(), support, reject_unknown=True)


def test_unknown_images_are_withheld_and_most_known_ones_answered():
    predictor = api.predictor(pixel_model(), classes(20, signal=0.05), reject_unknown=True)
    assert 0.9 < np.mean([each.label is not None for each in answered(predictor, signal=0.05)[0]]) < 1
    foreign = predictor.predict(images(6, 20, signal=0.05))
    assert all(each.label is None and each.best_guess and each.novelty > 1 for each in foreign)


@pytest.mark.slow
def test_the_attack_check_counts_a_change_to_or_from_none_of_these():
    support, known, foreign = classes(10, signal=0.05), images(0, 4, 1, 0.06), images(6, 4, 1, 0.05)

    def survives(epsilon, asked, reject=True):
        predictor = api.predictor(pixel_model(), support, reject_unknown=reject, epsilon=epsilon)
        return [each.survives for each in predictor.predict(asked)]

    assert survives(0.001, [known, foreign]) == [True] * 8
    assert survives(0.03, known, reject=False) == [True] * 4
    assert survives(0.03, known) == [False] * 4  # The class would stay, but the answer is withheld.
    assert survives(0.08, foreign) == [False] * 4


def test_an_export_has_the_same_head_confidence_and_novelty(tmp_path):
    model, support, asked = pixel_model(), classes(10, signal=0.02, glare=0.15), images(1, 5, 1)
    api.export(model, tmp_path / "saved", support=support)
    live, loaded = api.predictor(model, support), api.predictor(tmp_path / "saved", reject_unknown=True)
    assert (loaded.info.head, loaded.calibrated) == ("damped_ridge", True)
    expected, again = ([(each.confidence, each.novelty) for each in p.predict(asked)] for p in (live, loaded))
    served = tf.saved_model.load(str(tmp_path / "saved")).signatures["pixels"](images=tf.constant(asked))
    np.testing.assert_allclose(again, expected, atol=1e-4)
    np.testing.assert_allclose(np.transpose([served["confidence"], served["novelty"]]), expected, atol=1e-4)


def test_the_command_names_the_head_and_gives_novelty(runs, tmp_path, capsys):
    photos = write_colour_classes(tmp_path, ["photos"], classes=3, images=4) / "photos"
    flags = [f"--model={runs / 'dn4'}", f"--support={photos}", "--reject_unknown", "--format=json"]
    assert predict.main([*flags, str(photos)]) == 0
    output, errors = capsys.readouterr()
    record = json.loads(output)
    assert (record["head"], record["novelty_threshold"], "The dn4 head got" in errors) == ("dn4", 1, True)
    assert all(each["calibrated"] and each["label"] and each["novelty"] > -1e-3 for each in record["predictions"])


def test_copies_share_a_fold_and_no_fold_takes_a_whole_class():
    labels, groups = np.array([0, 0, 0, 0, 1, 2, 2, 3]), np.array([0, 0, 2, 3, 3, 5, 6, 7])
    assert assign_folds(labels, groups, 10).tolist() == [0, 0, 1, -1, -1, 0, 1, -1]


@pytest.mark.parametrize("value", [0.0, 3.0])
def test_features_that_are_all_alike_give_an_even_guess(value):
    features, labels = Features(tf.zeros((12, 0, 1)), tf.fill((12, 6), value), ()), np.arange(3).repeat(4)
    fitted = HeadFitter(pixel_model()).fit(features, labels, np.arange(12))
    np.testing.assert_allclose(fitted.held_out.probabilities, 1 / 3, atol=0.01)
    assert np.isfinite(fitted.novelty.of(features.embedding)).all()


def test_a_large_support_set_gets_the_same_ridge_from_the_smaller_system(monkeypatch):
    embedding = tf.constant(np.random.default_rng(0).normal(0, 1, (30, 6)), tf.float32)
    support, model = (Features(None, embedding, ()), tf.one_hot([0] * 12 + [1] * 18, 2)), pixel_model("damped_ridge")
    dual = model.fit_head(*support)[0]
    monkeypatch.setattr(closed_form, "MOST_DUAL_ROWS", 10)
    np.testing.assert_allclose(model.fit_head(*support)[0], dual, atol=1e-6)


def test_a_background_makes_images_like_its_own_more_novel():
    known, common, rare = np.eye(3, dtype=np.float32)
    support, members = np.stack([known + 0.5 * common, known + 0.5 * rare]), np.eye(2, dtype=np.float32)
    novelty = Novelty.fit(support, members, None, np.outer(common, common))
    like_background, unlike = novelty.of(np.stack([common, rare])).numpy()
    units = support / np.linalg.norm(support, axis=1, keepdims=True)
    rows = np.vstack([units, 10 * common, np.sqrt(0.5) * np.eye(3)])  # The ridge as plain least squares.
    scores = np.linalg.lstsq(rows, np.eye(6, 2))[0][2]
    assert unlike == pytest.approx((1 - units[1, 2]) * np.exp(-2 * scores.max() - 0.75 * scores.sum()), rel=1e-4)
    assert like_background > 2 * unlike
