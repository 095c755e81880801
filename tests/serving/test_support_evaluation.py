"""`evaluate --support` measures the classifier that `predict` builds."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from serving.test_cross_validation import images, pixel_model

from tfadvmeta import api, evaluate
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.result import bounds
from tfadvmeta.evaluation.statistics.intervals import over_left_out_images
from tfadvmeta.reports.html.page import render_page
from tfadvmeta.reports.loading import load_result
from tfadvmeta.reports.terminal import format_result

QUICK = {"attack": "none", "progress": False}


def write(folder, count, seed=0, **look):
    for label, name in enumerate("abc"):
        (folder / name).mkdir(parents=True)
        for number, image in enumerate(images(label, count, seed, **look)):
            Image.fromarray(np.rint(255 * image).astype(np.uint8)).save(folder / name / f"{name}{seed}{number}.png")
    return folder


def confusion(answers):
    pairs = Counter((Path(each.path).parent.name, each.label) for each in answers)
    return np.array([[pairs[own, answer] for answer in "abc"] for own in "abc"])


def test_it_gives_predicts_answers_and_keeps_support_copies_out(tmp_path):
    look = {"glare": 0.05}
    model, support, test = (
        pixel_model(),
        write(tmp_path / "support", 6, **look),
        write(tmp_path / "test", 40, 1, **look),
    )
    answers = api.predict(test, model=model, support=support)
    shutil.copy(support / "a" / "a00.png", test / "a")
    Image.open(support / "b" / "b00.png").point(lambda value: value + 3).save(test / "b" / "brighter.png")
    (dataset,) = api.evaluate(model, support=support, dataset=test, **QUICK)["datasets"]
    assert dataset["support"]["confusion"] == confusion(answers).tolist()
    assert 0.4 < dataset["clean"]["accuracy"] == np.trace(confusion(answers)) / 120 < 0.95
    assert dataset["remarks"] == ["Left out exact and near copies of support photos: 2 in a, b."]
    surest = max((each for each in answers if each.label != Path(each.path).parent.name), key=lambda x: x.confidence)
    worst = dataset["support"]["worst"][0]
    assert (worst["file"], worst["taken_for"]) == (Path(surest.path).name, surest.label)
    assert worst["confidence"] == pytest.approx(surest.confidence, abs=1e-4)
    with pytest.raises(UserError, match="only copies of support photos; drop --dataset"):
        api.evaluate(model, support=support, dataset=support, **QUICK)


@pytest.mark.parametrize("name", ["pixels", "dn4", "metasgd"])
@pytest.mark.filterwarnings("ignore:confidence is uncalibrated")
def test_each_left_out_photo_gets_the_answer_of_predict_without_it(name, runs, tmp_path):
    model, shots = (pixel_model(), 5) if name == "pixels" else (api.load(runs / name), 2)
    support, answers = write(tmp_path / "support", shots, signal=0.015, glare=0.05), []
    for number in range(shots):
        asked = sorted(support.glob(f"*/?0{number}.png"))
        rest = {own: sorted(set((support / own).iterdir()) - set(asked)) for own in "abc"}
        answers += api.predict(asked, model=model, support=rest)
    result = api.evaluate(model, support=support, attack="fgsm", epsilon=0.1, checks=False, progress=False)
    (dataset,) = result["datasets"]
    assert dataset["support"]["confusion"] == confusion(answers).tolist()
    assert {check["code"]: check["passed"] for check in dataset["checks"]}["zero_gradients"]
    if name == "pixels":
        wrong = [each.confidence for each in answers if each.label != Path(each.path).parent.name]
        assert [each["confidence"] for each in dataset["support"]["worst"]] == pytest.approx(
            sorted(wrong)[::-1], abs=1e-3
        )
        assert result["robust"][0]["accuracy"] == 0 < result["clean"]["accuracy"]


def test_copies_leave_together(tmp_path):
    support = write(tmp_path / "support", 8, signal=0)
    for file in list(support.glob("*/*")):
        Image.open(file).point(lambda value: value + 2).save(file.with_stem(f"{file.stem} again"))
    result = api.evaluate(pixel_model(), support=support, **QUICK)
    assert (result["episodes"], result["clean"]["accuracy"] < 0.6) == (24, True)


def test_what_goes_wrong_is_shown_without_paths(tmp_path):
    support = write(tmp_path / "private" / "photos", 8, signal=0.05)
    (support / "a" / "a00.png").rename(support / "b" / "<odd>.png")
    files = {"output": tmp_path / "result.json", "report": tmp_path / "report.html"}
    result = api.evaluate(pixel_model(), support=support, attack="pgd", epsilon=0.04, progress=False, **files)
    review, page, text = result["datasets"][0]["support"], files["report"].read_text(), format_result(result)
    for found in (review["suspects"], review["worst"]):
        assert [(each["file"], each["class_name"], each["taken_for"]) for each in found] == [("<odd>.png", "b", "a")]
    assert render_page(load_result(files["output"])) == page
    assert "private" not in page + files["output"].read_text() + text and "<odd>" not in page
    order = [result["date"], 'id="verdict"', "What ε means", "What the attack looks like", "What to do next"]
    order += ["b/&lt;odd&gt;.png", "Confusion matrix", "What was measured", "Loss surfaces", "How far the features"]
    assert [page.index(words) for words in order] == sorted(page.index(words) for words in order)
    assert ["b", "9", "88.89"] in [line.split()[:3] for line in text.splitlines()]
    assert "A guess gets 33.33%" in text and "Verdict: " in text and "mislabelled: b/<odd>.png" in text
    result["datasets"][0]["support"]["confusion"].pop()
    files["output"].write_text(json.dumps(result))
    with pytest.raises(UserError, match="support should have"):
        load_result(files["output"])


@pytest.mark.slow
def test_the_default_model_is_predicts(support, capsys):
    assert evaluate.main([f"--support={support}", "--attack=none"]) == 0
    assert capsys.readouterr().out.startswith("robust_photos with the cosine head")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "no class has two different photos"),
        (["--episodes=3"], "--episodes is for episodes"),
        (["--target=support"], "--target is for episodes"),
        (["--split=val"], "a part of --dataset"),
        (["--dataset=cub"], "is a benchmark"),
        (["--dataset=test", "--split=val"], "has no val split"),
        (["--dataset=test"], "cannot answer: d"),
        (["--output=photos/a/a00.png"], "would overwrite an image"),
    ],
)
def test_mistakes_get_one_line(flags, message, runs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write(Path("photos"), 1)
    (write(Path("test"), 1, 1) / "c").rename("test/d")
    assert evaluate.main([f"--model={runs / 'dn4'}", "--support=photos", *flags]) == 1
    errors = capsys.readouterr().err
    assert (message in errors, errors.count("\n")) == (True, 1)


@pytest.mark.parametrize(("ways", "signal"), [(2, 0.15), (6, 0.3), (6, 0.5)])
def test_the_interval_of_left_out_images_covers_the_true_accuracy(ways, signal):
    """The classifier is the nearest mean of Gaussian classes, whose accuracy fresh points give."""
    random, shots, covered = np.random.default_rng(0), 10, []
    for _ in range(200):
        centres = random.normal(0, signal, (ways, 30))
        shown, fresh = (centres + random.normal(0, 1, (count, ways, 30)) for count in (shots, 200))

        def right(means, points):
            return (2 * points @ means.T - np.square(means).sum(1)).argmax(-1) == np.arange(ways)

        left_out = [right(np.delete(shown, fold, 0).mean(0), shown[fold]) for fold in range(shots)]
        low, high = bounds(over_left_out_images(np.concatenate(left_out)))
        covered.append(low <= right(shown.mean(0), fresh).mean() <= high)
    assert np.mean(covered) >= 0.93
