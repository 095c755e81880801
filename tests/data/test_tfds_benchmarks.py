import shutil
import sys

import numpy as np
import pytest

from tfadvmeta.data.benchmarks import corruptions, tfds_source
from tfadvmeta.data.benchmarks.corruptions import load_corrupted
from tfadvmeta.errors import UserError

tfds = pytest.importorskip("tensorflow_datasets")

NAMES = ["apple", "baby", "bed", "bee", "train"]


class Small(tfds.core.GeneratorBasedBuilder, skip_registration=True):
    """One image a class in each of two splits; its pixels are ten times its label."""

    VERSION = tfds.core.Version("3.0.2")

    def _info(self):
        features = {"image": tfds.features.Image(shape=(32, 32, 3)), "label": tfds.features.ClassLabel(names=NAMES)}
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(features), supervised_keys=("image", "label")
        )

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(), "test": self._generate_examples()}

    def _generate_examples(self):
        for label in range(len(NAMES)):
            yield label, {"image": np.full((32, 32, 3), 10 * label, np.uint8), "label": label}


@pytest.fixture(scope="module", autouse=True)
def no_public_bucket():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True)
        yield


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    builder = Small(data_dir=tmp_path_factory.mktemp("tfds"))
    builder.download_and_prepare()
    return builder.data_dir


@pytest.fixture
def fetch_with(monkeypatch, tmp_path, downloads):
    """Runs the real download step, with a stand-in for `tfds.builder`."""

    def install(builder):
        monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
        monkeypatch.setattr(tfds, "builder", builder)
        monkeypatch.setattr("tfadvmeta.data.benchmarks.finding.prepare", tfds_source.prepare)

    return install


def values(image_set):
    return sorted(
        (image_set.class_names[label], image.max())
        for label, image in zip(image_set.labels, image_set.images, strict=True)
    )


def test_both_benchmarks_come_from_cifar100(tmp_path, prepared, load, monkeypatch):
    shutil.copytree(prepared, tmp_path / "cifar100" / "3.0.2")
    assert values(load("cifar_fs", "test", tmp_path)) == [("baby", 10)] * 2 + [("bed", 20)] * 2
    assert values(load("fc100", "test", tmp_path)) == [("baby", 10)] * 2 + [("bee", 30)] * 2
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    assert load("cifar_fs", "test", tmp_path).note == "2 of 20 classes, 2 of 600 images a class"
    with pytest.raises(UserError, match=r"pip install 'tfadvmeta\[tfds\]'"):
        load("cifar_fs", "train", tmp_path)


def test_numbered_classes_follow_the_label(tmp_path, prepared, load):
    shutil.copytree(prepared, tmp_path / "oxford_flowers102" / "2.1.1")
    assert values(load("flower", "test", tmp_path)) == [("005", 40)] * 2


def test_absent_set_is_prepared(tmp_path, fetch_with, load):
    fetch_with(lambda name, data_dir: {"cifar100": Small}[name](data_dir=data_dir))
    assert load("fc100", "test", tmp_path).class_names == ("baby", "bee")


def test_failed_download_says_how_to_do_it_by_hand(tmp_path, fetch_with, load):
    def offline(name, data_dir):
        raise ConnectionError("no route\nand a long story")

    fetch_with(offline)
    with pytest.raises(UserError, match=r"cub: download CUB_200_2011.tgz from .*no route\)$"):
        load("cub", "test", tmp_path)


def test_damaged_records_are_named(tmp_path, prepared, load):
    folder = shutil.copytree(prepared, tmp_path / "cifar100" / "3.0.2")
    next(folder.glob("*train.tfrecord*")).write_bytes(b"x" * 100)
    with pytest.raises(UserError, match="3.0.2: .*delete the folder"):
        load("fc100", "test", tmp_path)


def test_split_by_image_keeps_the_official_splits_apart(tmp_path, prepared, by_image):
    shutil.copytree(prepared, tmp_path / "cifar100" / "3.0.2")
    test = by_image("cifar100", "test", tmp_path)
    assert values(test) == [(name, 10 * label) for label, name in enumerate(NAMES)]
    assert (len(test.class_names), test.note) == (100, "5 of 10,000 test images")
    assert len(by_image("cifar100", "all", tmp_path).labels) == 10


def test_corruptions_take_their_published_names(tmp_path, prepared):
    for config in ("elastic_5", "frosted_glass_blur_2"):
        shutil.copytree(prepared, tmp_path / "cifar10_corrupted" / config / "1.0.0")
    loaded = load_corrupted(data_dir=str(tmp_path), image_size=8)
    assert list(loaded) == [("glass_blur", 2), ("elastic_transform", 5)]
    assert ("cat", 30) in values(loaded["glass_blur", 2])


def test_names_asked_of_tfds_are_its_own():
    from tensorflow_datasets.image_classification.cifar10_corrupted import Cifar10Corrupted

    asked = {origin.tfds.removeprefix("cifar10_corrupted/") for origin in corruptions._IN_TFDS.values()}
    assert asked == set(Cifar10Corrupted.builder_configs)
