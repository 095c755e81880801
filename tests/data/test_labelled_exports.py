"""The layouts that hubs, competitions and labelling tools give, read as `--dataset` and as `--support`."""

import json

import numpy as np
import pytest

from tfadvmeta.data.sources import is_flat
from tfadvmeta.errors import UserError
from tfadvmeta.serving.support import read_support

COLOURS = {"frog": "lime", "rose": "red"}
SHOWN = {"frog": "gg", "rose": "rr"}
SPLITS = ("train", "valid", "test")


def shown(images, labels, names):
    """Returns the strongest channel of each class's images."""
    channels = np.asarray(images).mean(axis=(1, 2)).argmax(axis=1)
    return {name: "".join("rgb"[c] for c in channels[labels == label]) for label, name in enumerate(names)}


def in_set(image_set):
    return shown(image_set.images, image_set.labels, image_set.class_names)


def in_support(folder):
    support = read_support(folder, 4)
    return shown(support.images, support.labels, support.class_names)


@pytest.fixture
def loose(write_image):
    def write(folder, prefix=""):
        rows = [(f"{prefix}{number}", name) for number, name in enumerate(["frog", "rose", "rose", "frog"])]
        for stem, name in rows:
            write_image(folder / f"{stem}.png", COLOURS[name])
        return rows

    return write


def table(path, header, lines):
    path.write_text("\n".join([header, *lines]) + "\n")


@pytest.mark.parametrize("wrapper", ["", "data"])
@pytest.mark.parametrize(
    ("file", "header", "line"),
    [
        ("metadata.csv", "file_name,label", lambda stem, name: f"{stem}.png,{name}"),
        ("metadata.jsonl", "", lambda stem, name: json.dumps({"file_name": f"{stem}.png", "label": name})),
        (
            "_classes.csv",
            "filename, frog, rose",
            lambda stem, name: f"{stem}.png, {name == 'frog':d}, {name == 'rose':d}",
        ),
    ],
)
def test_label_file_in_each_split_folder(tmp_path, loose, by_image, wrapper, file, header, line):
    for split in SPLITS:
        table(tmp_path / wrapper / split / file, header, [line(*row) for row in loose(tmp_path / wrapper / split)])
    assert [in_set(by_image(tmp_path, split)) for split in SPLITS] == [SHOWN] * 3
    assert in_support(tmp_path) == SHOWN


@pytest.mark.parametrize("pattern", ["{split}/{stem}.png", "{stem}.png", "{stem}.0"])
def test_one_label_file_above_the_split_folders(tmp_path, loose, by_image, pattern):
    rows = [(split, *row) for split in SPLITS for row in loose(tmp_path / split, split)]
    lines = [f"{pattern.format(split=split, stem=stem)},{name}" for split, stem, name in rows]
    table(tmp_path / "metadata.csv", "file_name,label", lines)
    assert [in_set(by_image(tmp_path, split)) for split in SPLITS] == [SHOWN] * 3
    assert in_support(tmp_path) == SHOWN


@pytest.mark.parametrize(
    ("file", "header", "train", "test"),
    [
        ("labels.csv", "id,breed", "train", "test"),
        ("trainLabels.csv", "id,label", "train/train", "test/test"),
        ("train.csv", "id_code,diagnosis", "train_images", "test_images"),
    ],
)
def test_competition_with_unlabelled_test_images(tmp_path, loose, write_image, load, file, header, train, test):
    table(tmp_path / file, header, map(",".join, loose(tmp_path / train)))
    for number in range(4):
        write_image(tmp_path / test / f"{number}.png", "blue")
    table(tmp_path / "test.csv", "id", "0123")
    table(tmp_path / "sample_submission.csv", header, ["0,frog"])
    assert is_flat(str(tmp_path), None)
    assert load(tmp_path).note == f"no labels were found for {test.split('/')[0]}"
    for dataset in (tmp_path, tmp_path / file):
        assert in_set(load(dataset)) == in_support(dataset) == SHOWN
    (tmp_path / train / "3.png").unlink()
    with pytest.raises(UserError, match="3: No such file"):
        load(tmp_path)


def test_label_studio_export(tmp_path, loose, load):
    addresses = ["/data/upload/1/0a1b2c3d-my%20{}.png", "/data/local-files/?d=photos/my%20{}.png"] * 2
    rows = loose(tmp_path / "images", "my ")
    lines = [f"1,{name},{n + 7},{addresses[n].format(n)}" for n, (_, name) in enumerate(rows)]
    table(tmp_path / "project-1-at-2024-05-01-10-00-ab.csv", "annotator,choice,id,image", lines)
    assert in_set(load(tmp_path)) == SHOWN


def test_label_file_beside_loose_images_or_batches(tmp_path, loose, load):
    table(tmp_path / "flat" / "metadata.csv", "file_name,label", map(",".join, loose(tmp_path / "flat")))
    assert in_set(load(tmp_path / "flat")) == SHOWN
    assert read_support(tmp_path / "flat", 4).notes == ()
    rows = loose(tmp_path / "parts" / "part1", "a") + loose(tmp_path / "parts" / "part2", "b")
    table(tmp_path / "parts" / "labels.csv", "id,label", map(",".join, rows))
    assert in_set(load(tmp_path / "parts")) == {"frog": "gggg", "rose": "rrrr"}


@pytest.mark.parametrize("text", ["path,label\nbus/0.png,0\ntrain/0.png,1", "path,label\nbus/0.png,a,b", "notes"])
def test_class_folders_outrank_a_label_file(tmp_path, write_classes, load, text):
    (write_classes(tmp_path, ["bus", "train"]) / "labels.csv").write_text(text)
    assert load(tmp_path).class_names == ("bus", "train")


@pytest.mark.parametrize("folders", [SPLITS, ["train"], ["train", "test1"], ["Train", "Test", "new"], ["data/train"]])
def test_split_names_are_not_classes(tmp_path, loose, load, by_image, folders):
    for folder in folders:
        loose(tmp_path / folder)
    table(tmp_path / "answers.csv", "path,label", [f"{folders[0]}/0.png,rose"])
    for read in (load, by_image, in_support):
        with pytest.raises(UserError, match="no labels were found"):
            read(tmp_path)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("metadata.csv", "file_name,text\n0.png,a frog", "no labels were found: .*metadata.csv: no header row"),
        ("_classes.csv", "filename,frog,rose\n0.png,1,1", "line 2: an image has one class, .* frog=1, rose=1"),
        ("_classes.csv", "filename,frog,target\n0.png,1,0\n1.png,0,0", "line 3: .* only zeros"),
        ("_classes.csv", "filename,frog,rose\n0.png,NA,1\n1.png,0,1", "line 2: .* frog=NA"),
        ("metadata.jsonl", '{"file_name": "0.png", "labels": ["a", "b"]}', "line 1: an image has one class"),
        ("metadata.jsonl", '{"file_name": "0.png", "label": 0}\n{"file', "line 2: expected one JSON object"),
        ("labels.csv", "id,label\n0,\n1,frog", "line 2: the label is empty$"),
        ("labels.csv", "id,label\n2,frog", r"line 2: 2 could be any of .*2\.jpg, .*2\.png"),
    ],
)
def test_faulty_labels_are_named(tmp_path, loose, write_image, load, file, text, message):
    loose(tmp_path / "train")
    write_image(tmp_path / "train" / "2.jpg")
    (tmp_path / "train" / file).write_text(text)
    with pytest.raises(UserError, match=message):
        load(tmp_path)


def test_support_takes_only_the_train_split(tmp_path, write_classes, load):
    for split in SPLITS:
        write_classes(tmp_path / split, ["ant", "bee"])
    lines = [f"{path},{path.parent.name},{path.parts[-3]}" for path in tmp_path.glob("*/*/*.png")]
    table(tmp_path / "list.csv", "path,label,split", lines)
    for source in (tmp_path, tmp_path / "list.csv"):
        support = read_support(source, 4)
        assert list(support.image_names) == sorted(map(str, tmp_path.glob("train/*/*.png")))
        assert "only the train split is used" in support.notes[0]
    assert load(tmp_path, "all").class_names == ("ant", "bee")
    with pytest.raises(UserError, match="are for finetune"):
        load(tmp_path, "train")


def test_support_takes_every_class_of_a_split_by_class(tmp_path, write_classes):
    write_classes(tmp_path / "train", ["ant"])
    write_classes(tmp_path / "test", ["bee"])
    assert read_support(tmp_path, 4).class_names == ("ant", "bee")
