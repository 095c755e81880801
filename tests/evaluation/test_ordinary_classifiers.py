"""Classifiers of fixed classes, against the closed form of a linear one."""

import dataclasses
import shutil

import numpy as np
import pytest
import tensorflow as tf
from evaluation.toys import EPSILON, SIZE, toy_images, write_images
from reports.built_results import saved

from tfadvmeta import api
from tfadvmeta.classifier import ModelInfo
from tfadvmeta.data.benchmarks import corruptions
from tfadvmeta.data.fingerprints import image_digests
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.sources import load_images
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.result import read_result
from tfadvmeta.reports.compare.rows import compare_results
from tfadvmeta.reports.html.page import render_page
from tfadvmeta.reports.terminal import format_result

NAMES = ("wren", "ant", "moth", "bee", "cat")  # not sorted, as a folder's are
IMAGES = toy_images(len(NAMES), 40)
TRAIN, TEST = IMAGES[:, :15], IMAGES[:, 15:]


class NearestMean:
    def __init__(self, train):
        means = train.mean(1).reshape(len(train), -1) / 255 - 0.5
        self.kernel, self.bias = 20 * means.T, -10 * (means**2).sum(1)

    def adapt(self, support_images, support_labels, ways):
        assert support_images.shape[0] == 0
        return ()

    def logits(self, state, images):
        return self.embed(state, images) @ self.kernel.astype(np.float32) + self.bias.astype(np.float32)

    def embed(self, state, images):
        return tf.reshape(images, [-1, len(self.kernel)]) - 0.5

    def exactly_robust(self, images, epsilon):
        """[class][image], of uint8 images of that shape."""
        marks = []
        for label, own in enumerate(images):
            slopes = np.delete(self.kernel.T - self.kernel[:, label], label, 0)
            worst = np.clip(own.reshape(len(own), 1, -1) / 255 + epsilon * np.sign(slopes), 0, 1)
            leads = ((worst - 0.5) * slopes).sum(-1) + np.delete(self.bias - self.bias[label], label)
            marks.append(leads.max(1) < 0)
        return np.array(marks)


MODEL = NearestMean(TRAIN)
INFO = ModelInfo(
    class_names=NAMES,
    train_classes=NAMES,
    image_size=SIZE,
    epsilon=EPSILON,
    train_images=image_digests(ImageSet("", "", np.concatenate(TRAIN), np.zeros(75), NAMES, "")),
)


def evaluate(dataset, model=MODEL, info=INFO, **settings):
    return api.evaluate(model, info=info, dataset=dataset, **{"progress": False, "attack": "none"} | settings)


def by_name(images):
    return dict(zip(NAMES, images, strict=True))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("animals")
    write_images(root / "train", by_name(TRAIN))
    write_images(root / "test", by_name(TEST))
    return root


@pytest.mark.parametrize("attack", ["worst", "autoattack"])
def test_every_test_image_counts_once_and_the_attacks_find_the_exact_figure(folder, tmp_path, attack):
    flags = {"square_queries": 50, "analysis": attack == "worst", "checks": attack == "worst"}
    result = evaluate(folder, attack=attack, output=tmp_path / "result.json", **flags)
    clean, robust = MODEL.exactly_robust(TEST, 0), MODEL.exactly_robust(TEST, EPSILON)
    assert 0.1 < robust.mean() < clean.mean() - 0.1 and result["warnings"] == []
    found = {row["name"]: (row["queries"], row["clean"], *row["robust"]) for row in result["datasets"][0]["per_class"]}
    assert found == {name: (25, clean[label].mean(), robust[label].mean()) for label, name in enumerate(NAMES)}
    assert result["robust"][0]["accuracy"] == robust.mean() and result["episodes"] == 125
    assert result["robust"][0]["ci95"] == pytest.approx(1.96 * robust.std() / np.sqrt(125), rel=0.15)
    assert read_result(tmp_path / "result.json") == result
    for text in (format_result(result), render_page(result)):
        assert "125 test images" in text and "episode" not in text and "-shot" not in text


def test_worst_is_exact_among_200_classes(tmp_path):
    images, names = toy_images(200, 31), tuple(f"kind {number}" for number in range(200))
    model = NearestMean(images[:, 1:])
    write_images(tmp_path, dict(zip(names, images[:, :1], strict=True)))
    result = evaluate(tmp_path, model, ModelInfo(class_names=names, image_size=SIZE), attack="worst", epsilon=0.01)
    exact = model.exactly_robust(images[:, :1], 0.01).mean()
    assert 0.1 < exact < result["clean"]["accuracy"] - 0.1 and result["robust"][0]["accuracy"] == exact


def test_fewer_images_are_the_first_of_the_same_order_and_pair(folder):
    whole, part = evaluate(folder), evaluate(folder, NearestMean(TRAIN[:, :2]), images=110)
    assert (
        evaluate(folder, images=110)["datasets"][0]["per_episode"]["clean"]
        == whole["datasets"][0]["per_episode"]["clean"][:110]
    )
    row = compare_results([whole, part], "ab")[1]
    gains = np.subtract(*(result["datasets"][0]["per_episode"]["clean"][:110] for result in (part, whole)))
    assert row.clean_difference["accuracy"] == pytest.approx(gains.mean()) and "first 110 images" in row.notes[0]
    assert evaluate(folder, images=10**6)["episodes"] == 125 and evaluate(folder, images=1)["clean"]["ci95"] is None


def test_labels_are_matched_by_name(tmp_path):
    result = evaluate(write_images(tmp_path / "one", {"moth": TEST[2]}))
    assert result["clean"]["accuracy"] == MODEL.exactly_robust(TEST, 0)[2].mean() and result["episodes"] == 25
    assert result["warnings"] == []  # one answer for all is right here
    with pytest.raises(UserError, match="cannot answer: Moth.*wren, ant, moth"):
        evaluate(write_images(tmp_path / "odd", {"Moth": TEST[2], "ant": TEST[1]}))


def test_training_images_are_never_tested_by_accident(folder, tmp_path):
    renamed = shutil.copytree(folder / "train", tmp_path / "renamed")
    for dataset, flags in [(folder, {"split": "train"}), (renamed, {})]:
        with pytest.raises(UserError, match=r"trained on (\d+) of the \1 .*--allow_overlap"):
            evaluate(dataset, **flags)
    allowed = evaluate(renamed, split="all", allow_overlap=True)
    assert allowed["episodes"] == 75 and [found["code"] for found in allowed["warnings"]] == ["image_overlap"]

    mixed = evaluate(write_images(tmp_path / "mixed", by_name(IMAGES[:, 10:])))
    assert mixed["clean"] == pytest.approx(evaluate(folder)["clean"])
    assert "trained on: 25 of 150" in format_result(mixed)
    with pytest.raises(UserError, match="trained on"):
        evaluate(folder, info=dataclasses.replace(INFO, train_images="", dataset=str(folder)), split="train")


def test_a_flat_folder_that_it_was_trained_on_gives_its_test_images(tmp_path):
    flat = str(write_images(tmp_path, by_name(IMAGES)))
    train, test = (load_images(flat, split, data_dir=None, image_size=SIZE) for split in ("train", "test"))
    (dataset,) = evaluate(flat, info=dataclasses.replace(INFO, train_images=image_digests(train)))["datasets"]
    assert dataset["protocol"]["sampling"]["data_fingerprint"] == test.fingerprint
    (remark,) = dataset["remarks"]
    assert "only the test split" in remark and "40 of its 200 images" in remark


@pytest.mark.parametrize("flag", [{"episodes": 3}, {"shots": 1}, {"target": "both"}, {"protocol": "mdat"}])
def test_few_shot_flags_are_refused(folder, flag):
    with pytest.raises(UserError, match=f"--{next(iter(flag))}=.*ordinary classifier"):
        evaluate(folder, **flag)


def test_a_model_that_always_gives_the_commonest_class_has_collapsed(tmp_path):
    stuck = NearestMean(TRAIN)
    stuck.bias[0] += 1e3
    result = evaluate(write_images(tmp_path, {"wren": TEST[0], "ant": TEST[1, :3]}), stuck)
    assert [found["code"] for found in result["warnings"]] == ["collapsed"]


class TestCorruptions:
    """The benchmark's own files, with 20 images in place of 10,000."""

    CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
    IMAGES = toy_images(10, 12).repeat(4, 2).repeat(4, 3)
    MODEL = NearestMean(IMAGES[:, 2:])

    def write(self, folder, names):
        """Gives each corruption's marks, [severity][image]."""
        random, marks = np.random.default_rng(0), {}
        (root := folder / "cifar10_c").mkdir()
        np.save(root / "labels.npy", np.tile(np.arange(10).repeat(2), 5).astype(np.uint8))
        for name in names:
            noise = random.normal(0, 1, (5, 10, 2, SIZE, SIZE, 3)).repeat(4, 3).repeat(4, 4)
            scales = random.uniform(5, 25) * np.arange(1, 6).reshape(5, 1, 1, 1, 1, 1)
            images = (self.IMAGES[:, :2] + scales * noise).clip(0, 255).astype(np.uint8)
            np.save(root / f"{name}.npy", images.reshape(-1, 32, 32, 3))
            marks[name] = np.array([[self.MODEL.exactly_robust(part, e).ravel() for part in images] for e in (0, 0.01)])
        return marks

    def evaluate(self, folder, **settings):
        info = ModelInfo(class_names=self.CLASSES, image_size=32)
        return evaluate("cifar10_c", self.MODEL, info, data_dir=folder, **{"attack": None} | settings)

    def test_each_cell_and_both_means(self, tmp_path):
        marks = {name: both[0] for name, both in self.write(tmp_path, [*corruptions.CORE, "spatter"]).items()}
        result = self.evaluate(tmp_path)
        found = result["datasets"][0]["corruptions"]
        cells = {row["name"]: list(row["by_severity"].values()) for row in found["each"]}
        assert cells == {name: own.mean(1).tolist() for name, own in marks.items()} and result["robust"] == []
        core = np.mean([marks[name] for name in corruptions.CORE], (0, 1))
        means = [(mean["corruptions"], mean["clean"]["accuracy"]) for mean in found["means"]]
        assert means == [(15, pytest.approx(core.mean())), (16, pytest.approx(np.mean([*marks.values()])))]
        assert result["clean"] == pytest.approx(found["means"][0]["clean"]) and result["episodes"] == 20
        assert result["clean"]["ci95"] > 1.9 * core.std() / np.sqrt(20)  # 1,500 answers, but 20 images
        path = saved(tmp_path / "result.json", result)
        for text in (format_result(result), render_page(result), api.compare(path, path, format="latex")):
            assert "mean of the core 15" in text and "mean of all 16" in text and "spatter (extra)" in text

    def test_a_part_of_the_benchmark_under_attack(self, tmp_path):
        marks = self.write(tmp_path, ["fog", "saturate"])
        (dataset,) = self.evaluate(tmp_path, epsilon=0.01, checks=False)["datasets"]
        assert "lacks 14 of the 15" in dataset["note"] and [m["name"] for m in dataset["corruptions"]["means"]] == [
            "all"
        ]
        found = {row["name"]: row["robust"][0]["accuracy"] for row in dataset["corruptions"]["each"]}
        assert found == pytest.approx({name: both[1].mean() for name, both in marks.items()})
