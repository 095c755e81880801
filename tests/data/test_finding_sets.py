"""Where a data set is looked for, what it is called, and what is said when it cannot be read."""

import configparser
from pathlib import Path

import pytest

from tfadvmeta.data import sources
from tfadvmeta.data.benchmarks import corruptions
from tfadvmeta.data.benchmarks.registry import BENCHMARKS
from tfadvmeta.errors import UserError
from tfadvmeta.serving.support import read_support


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("mini_imagenet", "mini_imagenet/processed_images/test"),
        ("mini_imagenet", "processed_images/test"),
        ("mini_imagenet", "mini-imagenet/archive/miniImageNet/test"),
        ("fc100", "fc100/FC100/test"),
        ("fc100", "FC100/test"),
        ("cifar_fs", "cifar_fs/meta-test"),
        ("cifar_fs", "cifar_fs/CIFAR-FS/meta_test"),
        ("cub", "cub/archive/CUB_200_2011/CUB_200_2011/images"),
        ("crop_disease", "crop_disease/PlantVillage-Dataset/raw/color"),
    ],
)
def test_benchmark_inside_wrapper_folders(tmp_path, write_classes, load, name, folder):
    classes = BENCHMARKS[name].classes("test")[:2]
    write_classes(tmp_path / folder, classes)
    if name == "crop_disease":
        write_classes((tmp_path / folder).with_name("grayscale"), classes, count=1)
    image_set = load(name, "test", tmp_path)
    assert (set(image_set.class_names), len(image_set.labels)) == (set(classes), 4)


def test_two_copies_are_not_chosen_between(tmp_path, write_classes, load):
    for copy in ("large", "small"):
        write_classes(tmp_path / "eurosat" / copy, ["Forest", "River"])
    with pytest.raises(UserError, match="could be any of .*large, .*small"):
        load("eurosat", "test", tmp_path)


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("mini_imagenet/mini-imagenet-cache-test.pkl", "is pickled"),
        ("mini-imagenet-cache-test.pkl", "is pickled"),
        ("mini_imagenet/miniimagenet/test_data.hdf5", "is an HDF5 file"),
        ("mini_imagenet/data/test-00000.parquet", "is a Parquet"),
        ("mini_imagenet/download.tar.gz", "is an archive"),
    ],
)
def test_unread_download_is_named(tmp_path, load, file, cause):
    path = tmp_path / file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    for dataset in ("mini_imagenet", path, path.parent):
        with pytest.raises(UserError, match=f"{path.name} {cause}"):
            load(dataset, "test", tmp_path)


def test_path_is_made_absolute_where_it_was_found(tmp_path, monkeypatch):
    for folder in ("data/archive", "here"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    found = [sources.absolute_dataset(dataset, "data") for dataset in ("archive", "here", "fc100")]
    assert found == [str(tmp_path / "data" / "archive"), str(tmp_path / "here"), "fc100"]


@pytest.mark.parametrize(("folder", "name"), [("pets", "pets"), ("fc100", "./fc100")])
def test_name_hides_the_folders_above(tmp_path, write_classes, load, by_image, folder, name):
    write_classes(tmp_path / folder, ["ant", "bee"], 4)
    assert load(tmp_path / folder).name == by_image(tmp_path / folder).name == name


def test_loop_of_links_gets_one_line(tmp_path, load, by_image):
    loop = tmp_path / "loop"
    loop.symlink_to(loop)
    for flag, read in [
        ("data_dir", lambda: load("fc100", "test", loop)),
        ("data_dir", lambda: by_image("pets", "test", loop)),
        ("data_dir", lambda: corruptions.load_corrupted(data_dir=str(loop), image_size=8)),
        ("dataset", lambda: load(loop)),
        ("dataset", lambda: load(loop / "inner")),
        ("support", lambda: read_support(loop, 8)),
    ]:
        with pytest.raises(UserError, match=f"^--{flag}=.+$"):
            read()


def test_requirements_cover_avif_and_cub():
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parents[2] / "setup.cfg")
    (pillow,) = (line for line in setup["options"]["install_requires"].split() if line.startswith("pillow>="))
    assert tuple(map(int, pillow.removeprefix("pillow>=").split("."))) >= (11, 3)
    assert "opencv-python-headless" in setup["options.extras_require"]["tfds"].split()
