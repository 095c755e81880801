import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy import special
from small import SIZE, scramble, small_learner

from tfadvmeta import api
from tfadvmeta.classifier import ModelInfo
from tfadvmeta.data.images.decoding import read_image
from tfadvmeta.errors import UserError
from tfadvmeta.serving import adapted


def scores(predictions):
    return np.array([list(each.scores.values()) for each in predictions])


def noise(count, seed=0):
    return np.random.default_rng(seed).random((count, SIZE, SIZE, 3), np.float32)


def pixel_model(temperature):
    """Prototypes on the pixels themselves, so that the truth has a formula."""
    model = api.with_head(keras.Sequential([keras.Input((SIZE, SIZE, 3)), keras.layers.Flatten()]), "prototypes")
    model.info = ModelInfo(calibration={"temperature": temperature})
    return model


@pytest.fixture(scope="module")
def by_pixels(support):
    return api.predictor(pixel_model(0.05), support)


def test_copies_of_a_photo_get_its_answer(by_pixels, photo, tmp_path):
    for name in ("red", "grey"):
        plain, exif = photo(name).convert("L" if name == "grey" else "RGB").convert("RGB"), Image.Exif()
        exif[0x0112] = 6
        clear = np.array(plain.convert("RGBA"))
        clear[(clear == 255).all(-1)] = 0
        plain.save(tmp_path / "0.png")
        plain.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "1.jpg", exif=exif, quality=95)
        plain.convert("L" if name == "grey" else "CMYK").save(tmp_path / "2.jpg", quality=95)
        Image.fromarray(clear).save(tmp_path / "3.png")
        plain.resize((3000, 3000), Image.Resampling.BICUBIC).save(tmp_path / "4.jpg", quality=95)
        arrays = [np.asarray(plain), clear, np.asarray(plain) / 255, np.asarray(plain).astype(np.uint16) * 257]
        answers = by_pixels.predict([tmp_path, (tmp_path / "1.jpg").read_bytes(), *arrays])
        assert [each.label for each in answers] == [name] * 10
        assert 0.5 < answers[0].confidence < 0.99
        np.testing.assert_allclose(scores(answers), scores(answers[:1] * 10), atol=0.01)


def test_confidence_is_the_softmax_at_the_calibrated_temperature():
    shown, asked = noise(6), noise(500, 1)  # more than one batch
    means = shown.reshape(3, 2, -1).mean(1)
    expected = special.softmax(-np.square(asked.reshape(500, 1, -1) - means).mean(-1) / 0.003, 1)
    classes = {"c": shown[:2], "a": list(shown[2:4]), "b": tf.constant(shown[4:])}
    answers = api.predict(asked, model=pixel_model(0.003), support=classes, min_confidence=0.7)
    np.testing.assert_allclose(scores(answers), expected, atol=1e-4)
    assert [each.label for each in answers] == ["cab"[row.argmax()] if row.max() > 0.7 else None for row in expected]


@pytest.mark.parametrize("learner", ["ridge", "metasgd"])
def test_a_support_image_gets_its_own_class_and_the_heads_confidence(learner):
    model, shown = small_learner(learner=learner)[0], noise(12)
    labels = np.arange(3).repeat(4)
    predictor = api.predictor(model, {str(label): shown[labels == label] for label in range(3)}, min_confidence=0.9)
    temperature = predictor.info.calibration["temperature"] if learner == "ridge" else 1
    heads = special.softmax(model.logits(model.adapt(shown, labels, 3), shown) / temperature, 1)
    assert (heads.argmax(1) != labels).any()
    answers = predictor.predict([shown, np.rint(255 * shown).astype(np.uint8), noise(3, 1)])
    assert [each.label for each in answers] == [*map(str, labels)] * 2 + [None] * 3
    assert [each.in_support for each in answers] == [True] * 24 + [False] * 3
    np.testing.assert_allclose([each.confidence for each in answers[:12]], heads[range(12), labels], atol=1e-5)


def test_images_that_all_look_alike_are_not_taken_for_copies():
    pages = 1 - noise(5) / 255
    answers = api.predict(pages, model=pixel_model(1.0), support={"a": pages[0], "b": pages[1]})
    assert [each.in_support for each in answers] == [True, True, False, False, False]


@pytest.mark.parametrize("min_confidence", [0, 0.8])
def test_survival_is_exact_for_a_linear_model(min_confidence):
    shown, epsilon, temperature = 0.25 + noise(2) / 2, 0.02, 0.005
    shares = np.linspace(0.11, 0.9, 30, dtype=np.float32)[:, None, None, None]
    asked = shares * shown[0] + (1 - shares) * shown[1]
    leads = (np.square(asked - shown[1]) - np.square(asked - shown[0])).mean((1, 2, 3))
    reach = 2 * epsilon * np.abs(shown[0] - shown[1]).mean()
    bar = temperature * special.logit(min_confidence) if min_confidence else 0
    expected = np.abs(np.abs(leads) - bar) > reach
    classes = {"a": shown[0], "b": shown[1]}
    predictor = api.predictor(pixel_model(temperature), classes, epsilon=epsilon, min_confidence=min_confidence)
    assert 5 < expected.sum() < 25
    assert [each.survives for each in predictor.predict(asked)] == expected.tolist()
    assert not [warning for warning in predictor.warnings if "uncalibrated" not in warning]


def test_the_rule_for_copies_is_never_counted_as_robustness():
    dark, light = (np.full((SIZE, SIZE, 3), level, np.float32) for level in (0.2, 0.8))
    odd = dark + 0.1 * noise(1)[0]  # labelled light, though the head calls it dark
    predictor = api.predictor(pixel_model(1.0), {"dark": [dark] * 4, "light": [light] * 3 + [odd]}, epsilon=0.03)
    answers = predictor.predict([odd, odd + 0.03, dark - 0.1, light])
    assert [each.label for each in answers] == ["light", "dark", "dark", "light"]
    assert [each.survives for each in answers] == [False, False, True, True]


def test_a_fixed_head_takes_fewer_classes_and_gives_way_for_more(runs, support, queries, photo):
    classes = {name: support / name for name in ("blue", "red")}
    assert api.predictor(runs / "metasgd", classes).info.head == "metasgd"
    classes |= {"grey": support / "grey", "noise": noise(2)}
    with pytest.warns(UserWarning, match="at most 3 classes apart, so a ridge head|uncalibrated"):
        answers = api.predict(queries, model=runs / "metasgd", support=classes)
    np.testing.assert_allclose(
        scores(answers), scores(api.predictor(runs / "metasgd", classes, head="ridge").predict(queries))
    )


@pytest.mark.parametrize("traced_from", [1, 99])
def test_a_support_set_encoded_in_parts_gives_the_same_answers(traced_from, support, queries, monkeypatch):
    model = small_learner(learner="ridge")[0]
    scramble(model)
    whole = scores(api.predictor(model, support).predict(queries))
    monkeypatch.setattr(adapted, "PIXELS_PER_PASS", 3 * SIZE**2)
    monkeypatch.setattr(adapted, "_PASSES_THAT_REPAY_TRACING", traced_from)
    np.testing.assert_allclose(scores(api.predictor(model, support).predict(queries)), whole, atol=1e-6)


def test_a_transductive_model_answers_each_image_alone(support, queries):
    predictor = api.predictor(small_learner(learner="prototypes", transductive=True)[0], support)
    np.testing.assert_allclose(scores(predictor.predict(queries))[:1], scores(predictor.predict(queries / "blue.png")))
    assert "answered on its own" in predictor.warnings[0]


def test_an_ordinary_classifier_needs_no_support(ordinary, support, queries):
    image = read_image(queries / "red.png", SIZE)[None] / np.float32(255)
    expected = special.softmax(ordinary.logits(ordinary.adapt(None, None, 3), image) / 0.01, 1)
    np.testing.assert_allclose(scores(api.predict(queries / "red.png", model=ordinary)), expected, atol=1e-5)
    with pytest.raises(UserError, match="has its own 3 classes; drop it, or choose a few-shot --head"):
        api.predictor(ordinary, support)


def test_anybodys_model_is_shown_equal_classes(support, queries, tmp_path):
    def classify(support_images, support_labels, query_images):
        nearness = 1 - tf.reduce_mean(tf.abs(query_images[:, None] - support_images), [2, 3, 4])
        return tf.matmul(nearness, tf.one_hot(support_labels, 3))  # a sum, which the largest class would always win

    module, images = tf.Module(), tf.TensorSpec([None, None, None, 3])
    module.classify = tf.function(classify, [images, tf.TensorSpec([None], tf.int32), images], autograph=False)
    tf.saved_model.save(module, str(tmp_path / "saved"))
    with pytest.raises(UserError, match="--image_size is required"):
        api.predictor(tmp_path / "saved", support)
    answers = api.predictor(tmp_path / "saved", support, image_size=8).predict(queries)
    assert [each.label for each in answers] == ["blue", "grey", "red"]
    with pytest.raises(UserError, match="gives 3 scores an image, for 2 classes"):
        api.predictor(tmp_path / "saved", {"a": noise(1), "b": noise(1, 1)}, image_size=8).predict(queries)


def test_images_are_read_as_they_are_needed(by_pixels):
    endless = (noise(1)[0] for _ in iter(int, 1))
    assert next(by_pixels.stream(endless)).label in by_pixels.class_names
    assert by_pixels.predict([]) == by_pixels.predict(noise(0)) == []


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (255 * noise(1), "floats in .0, 1., not float32 from"),
        (np.nan * noise(1), "not float32 from nan"),
        (np.zeros((SIZE, SIZE, 3), np.int64), "not int64"),
        (np.zeros((3, SIZE, SIZE), np.uint8), r"not \[3, 16, 16\]"),
        (None, "expected a path, bytes or a NumPy array, not NoneType"),
    ],
)
def test_arrays_that_could_be_misread_are_refused(by_pixels, image, message):
    with pytest.raises(UserError, match=message):
        by_pixels.predict(image)
