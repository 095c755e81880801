import subprocess
import sys

import pytest

from tfadvmeta.data.layouts.listing import MissingSplit, split_by_class
from tfadvmeta.data.sources import default_image_size, is_named
from tfadvmeta.errors import UserError


@pytest.mark.parametrize("spelling", ["val", "valid", "Validation"])
def test_split_folders(tmp_path, write_image, write_classes, load, spelling):
    write_classes(tmp_path / "train", ["ant"])
    write_image(tmp_path / spelling / "rose" / "a.png", "red")
    write_image(tmp_path / spelling / "leaf" / "a.png", "lime", size=(20, 9))
    image_set = load(tmp_path, "val")
    assert image_set.class_names == ("leaf", "rose")
    assert image_set.images[image_set.labels.argsort(), 0, 0].tolist() == [[0, 255, 0], [255, 0, 0]]
    with pytest.raises(MissingSplit, match="no test split, only"):
        load(tmp_path, "test")


def test_stray_files_are_not_data(tmp_path, write_image, load):
    for name in ("a.jpg", "b.JPG", "more/c.png", "._a.jpg", ".ipynb_checkpoints/a.jpg"):
        write_image(tmp_path / "cat" / name)
    for name in ("__MACOSX/a.jpg", ".ipynb_checkpoints/a.jpg", "preview.png"):
        write_image(tmp_path / name)
    (tmp_path / "cat" / ".DS_Store").write_text("x")
    (tmp_path / "cat" / "Thumbs.db").write_text("x")
    (tmp_path / "cat" / "loop").symlink_to(tmp_path)
    image_set = load(tmp_path)
    assert (image_set.class_names, len(image_set.labels)) == (("cat",), 3)


def test_class_in_two_splits_is_named(tmp_path, write_classes, load):
    write_classes(tmp_path / "train", ["ant", "café"])
    write_classes(tmp_path / "test", ["cafe\N{COMBINING ACUTE ACCENT}", "dog"])
    with pytest.raises(UserError, match="test and train both hold café$"):
        load(tmp_path, "train")


def test_flat_folder_is_split_by_class(tmp_path, write_classes, load):
    names = ["train", "test", *(f"kind{index}" for index in range(14))]
    write_classes(tmp_path, names, count=1)
    splits = [load(tmp_path, split).class_names for split in ("train", "val", "test")]
    assert [len(split) for split in splits] == [6, 5, 5]
    assert sorted(sum(splits, ())) == sorted(names) == list(load(tmp_path, "all").class_names)


@pytest.mark.parametrize(
    ("count", "sizes"), [(3, [0, 0, 3]), (9, [0, 0, 9]), (10, [5, 0, 5]), (15, [5, 5, 5]), (100, [64, 16, 20])]
)
def test_split_sizes(count, sizes):
    splits = split_by_class(map(str, range(count)))
    assert [len(splits.get(split, ())) for split in ("train", "val", "test")] == sizes
    assert splits == split_by_class(map(str, reversed(range(count))))


def test_small_flat_folder_says_why_it_cannot_train(tmp_path, write_classes, load):
    with pytest.raises(MissingSplit, match="2 classes are too few to leave a train split"):
        load(write_classes(tmp_path, ["ant", "bee"]), "train")


def test_every_unreadable_file_is_named(tmp_path, write_classes, load):
    write_classes(tmp_path, ["ant", "bee"])
    (tmp_path / "ant" / "empty.png").touch()
    (tmp_path / "bee" / "phone.HEIC").write_text("x")
    with pytest.raises(
        UserError, match=r"2 files cannot be read: .*empty\.png: empty file, .*phone\.HEIC: not an image"
    ):
        load(tmp_path)


def test_folder_one_level_too_high_is_refused(tmp_path, write_classes, load):
    write_classes(tmp_path / "pets", ["cat", "dog"])
    with pytest.raises(UserError, match="pets: expected one class's images"):
        load(tmp_path)
    assert load("pets", data_dir=tmp_path).class_names == ("cat", "dog")


def test_bad_arguments_name_their_flag(tmp_path, load):
    (tmp_path / "set.zip").touch()
    for arguments, message in [
        (("cifar-fs",), "--dataset=cifar-fs: .*did you mean cifar_fs"),
        ((tmp_path / "set.zip",), "expected a folder or a CSV"),
        ((tmp_path,), "no class folders with images"),
        (("glyphs", "tset"), "--split=tset"),
        (("glyphs", "test", None, 10**6), "--image_size=1000000"),
        (("fc100", "test", tmp_path / "absent"), "--data_dir=.*absent: no such folder"),
    ]:
        with pytest.raises(UserError, match=message):
            load(*arguments)


def test_names_and_default_sizes():
    names = ("glyphs", "fc100", "mini_imagenet", "./fc100")
    assert [default_image_size(name) for name in names] == [28, 32, 84, 84]
    assert [is_named(name) for name in names] == [True, True, True, False]


def test_loading_does_not_import_tensorflow():
    code = "import sys, tfadvmeta.data.sources, tfadvmeta.data.episodes; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
