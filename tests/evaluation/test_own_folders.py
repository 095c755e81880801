"""A few-shot model on a user's own small, uneven folder."""

import shutil

import numpy as np
import pytest
from evaluation.toys import EPSILON, SIZE, Linear, toy_images, write_images
from reports.built_results import saved

from tfadvmeta import api
from tfadvmeta.classifier import ModelInfo
from tfadvmeta.data.layouts.listing import split_by_class
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.statistics.intervals import over_episodes
from tfadvmeta.reports.compare.rows import compare_results
from tfadvmeta.reports.html.page import render_page
from tfadvmeta.reports.terminal import format_result


def flat(folder, **sizes):
    images = toy_images(len(sizes), max(sizes.values()))
    return write_images(folder, {name: own[:size] for (name, size), own in zip(sizes.items(), images, strict=True)})


def evaluate(folder, model=None, **settings):
    quick = {"image_size": SIZE, "attack": "none", "episodes": 30, "progress": False}
    return api.evaluate(model or Linear(), dataset=folder, **quick | settings)


def shape(result):
    sampling = result["datasets"][0]["protocol"]["sampling"]
    return sampling["ways"], sampling["shots"], sampling["queries"]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return flat(tmp_path_factory.mktemp("photos"), ant=4, bee=7, cat=12)


def test_the_shape_is_picked_and_said(photos):
    result = evaluate(photos, attack="pgd", epsilon=EPSILON, episodes=6, analysis=True)
    assert shape(result) == (3, 2, 2) and [row["images"] for row in result["datasets"][0]["per_class"]] == [4, 7, 12]
    assert 0 < result["robust"][0]["accuracy"] < result["clean"]["accuracy"]
    for text in (" ".join(format_result(result).split()), render_page(result)):
        assert "Picked --ways=3 --shots=2 --queries=2" in text and "ant, has 4 images" in text


@pytest.mark.parametrize(
    ("flags", "expected"),
    [({"shots": 1}, (3, 1, 3)), ({"shots": 3}, (3, 3, 1)), ({"queries": 1}, (3, 3, 1)), ({"ways": 2}, (2, 2, 2))],
)
def test_flags_that_are_given_hold(photos, flags, expected):
    assert shape(evaluate(photos, **flags)) == expected


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ({"shots": 4}, "ant has 4"),
        ({"ways": 4}, "3 classes"),
        ({"protocol": "mavrl"}, "3 classes"),
        ({"attack": "apgd-t"}, "4 ways"),
        ({"images": 5}, "--images is for ordinary"),
        ({"head": "ridge"}, "--head=ridge needs a run"),
    ],
)
def test_flags_that_cannot_fit_are_refused(photos, flags, complaint):
    with pytest.raises(UserError, match=complaint):
        evaluate(photos, **flags)


def test_more_episodes_of_the_same_images_hardly_narrow_the_interval(photos):
    few, many = (evaluate(photos, episodes=count) for count in (50, 400))
    assert many["clean"]["ci95"] > 0.7 * few["clean"]["ci95"]
    assert many["clean"]["ci95"] > 5 * over_episodes(many["datasets"][0]["per_episode"]["clean"])["ci95"]


def test_a_benchmark_keeps_the_papers_interval():
    (dataset,) = evaluate("glyphs", episodes=4)["datasets"]
    assert dataset["clean"] == over_episodes(dataset["per_episode"]["clean"]) and "per_query" not in dataset


def test_copies_and_lone_images_are_left_out(photos, tmp_path):
    messy = shutil.copytree(photos, tmp_path / "messy")
    for path in sorted((messy / "ant").iterdir()):
        shutil.copy(path, path.with_stem(f"{path.stem}_copy"))
    write_images(messy, {"dog": toy_images(1, 1, seed=9)[0]})
    result, plain = evaluate(messy), evaluate(photos)
    assert result["clean"] == pytest.approx(plain["clean"])
    remarks = " ".join(result["datasets"][0]["remarks"])
    assert "copies of other images: 4 in ant" in remarks and "support and query: dog" in remarks
    with pytest.raises(UserError, match="two classes .* bee has only one"):
        evaluate(flat(tmp_path / "thin", ant=5, bee=1))


def test_a_flat_folder_is_split_only_for_a_model_that_was_trained_on_it(tmp_path):
    names = [f"kind {letter * 3}" for letter in "abcdefghijklmnop"]
    folder, splits = flat(tmp_path, **dict.fromkeys(names, 3)), split_by_class(names)

    def tested(**settings):
        return [row["name"] for row in evaluate(folder, **settings)["datasets"][0]["per_class"]]

    assert tested(info=ModelInfo(train_classes=("otter",))) == names
    assert tested(info=ModelInfo(train_classes=tuple(splits["train"]))) == tested(split="test") == splits["test"]
    with pytest.raises(UserError, match="--allow_overlap"):
        tested(info=ModelInfo(train_classes=tuple(splits["train"])), split="all")


class HalfBlind(Linear):
    def embed(self, state, images):
        return super().embed(state, images) * (np.arange(SIZE * SIZE * 3) % 4 == 0).astype(np.float32)


def test_a_paired_difference_allows_for_the_images_too(photos, tmp_path):
    first, other = evaluate(photos, episodes=200), evaluate(photos, HalfBlind(), episodes=150)
    gains = np.subtract(*(r["datasets"][0]["per_episode"]["clean"][:150] for r in (other, first)))
    difference = compare_results([first, other], "ab")[1].clean_difference
    assert difference["accuracy"] == pytest.approx(gains.mean())
    assert difference["ci95"] > 3 * over_episodes(gains)["ci95"]

    (older,) = first["datasets"]
    del older["per_query"], older["interval"]
    text = " ".join(api.compare(saved(tmp_path / "a", first), saved(tmp_path / "b", other)).split())
    assert "earlier release" in text and "not that of the images" in text


@pytest.mark.parametrize(("field", "value"), [("support", [0] * 6), ("queries", [99] * 6), ("clean", [1])])
def test_edited_draws_are_refused(photos, tmp_path, field, value):
    result = evaluate(photos, episodes=2)
    result["datasets"][0]["per_query"][field][0] = value
    with pytest.raises(UserError, match="per_query"):
        api.compare(saved(tmp_path / "result.json", result))
