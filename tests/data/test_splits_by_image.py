import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from tfadvmeta.data.batches import ImageBatches
from tfadvmeta.data.benchmarks.registry import BENCHMARKS
from tfadvmeta.data.image_set import SPLITS
from tfadvmeta.data.layouts.listing import MissingSplit
from tfadvmeta.data.sources import default_image_size, has_class_split, is_flat
from tfadvmeta.errors import UserError


def contents(image_set):
    return {image.tobytes() for image in image_set.images}


def greys(image_set):
    """Each class's images, by their brightest value."""
    found = {}
    for label, image in zip(image_set.labels, image_set.images, strict=True):
        found.setdefault(image_set.class_names[label], []).append(int(image.max()))
    return {name: sorted(values) for name, values in found.items()}


def test_flat_folder_is_split_within_each_class(tmp_path, write_classes, by_image):
    for count in (1, 2, 3, 40):
        write_classes(tmp_path, [f"has{count:02}"], count)
    parts = [by_image(tmp_path, split) for split in SPLITS]
    assert {part.class_names for part in parts} == {("has01", "has02", "has03", "has40")}
    assert [np.bincount(part.labels).tolist() for part in parts] == [[1, 1, 1, 28], [0, 0, 1, 4], [0, 1, 1, 8]]
    assert set().union(*map(contents, parts)) == contents(by_image(tmp_path, "all"))
    assert is_flat(str(tmp_path), None)


def test_split_depends_on_neither_names_nor_image_size(tmp_path, write_classes, by_image):
    first = write_classes(tmp_path / "first", ["0", "1"], 20)
    second = shutil.copytree(first, tmp_path / "second")
    for number, path in enumerate(sorted(second.glob("*/*"), reverse=True)):
        path.rename(path.with_name(f"photo {number}.png"))
    assert by_image(first).file_digests.tolist() != by_image(second).file_digests.tolist()
    assert sorted(by_image(first).file_digests) == sorted(by_image(second, size=5).file_digests)
    assert by_image(first, "train").class_names == by_image(first, "test").class_names


def test_a_new_file_moves_at_most_one_image_out_of_each_split(tmp_path, write_classes, write_image, by_image):
    write_classes(tmp_path, ["ant"], 30)
    before = [contents(by_image(tmp_path, split)) for split in SPLITS]
    for number in range(8):
        write_image(tmp_path / "ant" / f"new{number}.png")
        after = [contents(by_image(tmp_path, split)) for split in SPLITS]
        assert all(len(old - new) <= 1 for old, new in zip(before, after, strict=True))
        assert sum(map(len, after)) == 31 + number
        before = after


def test_copies_stay_on_one_side(tmp_path, write_classes, by_image):
    write_classes(tmp_path, ["ant", "bee"], 20)
    for path in sorted(tmp_path.glob("ant/*")):
        shutil.copy(path, path.with_stem(f"{path.stem} (1)"))
        shutil.copy(path, tmp_path / "bee" / f"misfiled {path.name}")
        Image.open(path).save(path.with_suffix(".bmp"))
    sizes = [len(contents(by_image(tmp_path, split))) for split in SPLITS]
    assert sum(sizes) == 40
    assert min(sizes) >= 3


def test_val_comes_out_of_train_and_never_test(tmp_path, write_classes, by_image):
    write_classes(tmp_path / "train", ["ant", "bee"], 20)
    write_classes(tmp_path / "test", ["bee"], 3)
    train, val, test = (by_image(tmp_path, split) for split in SPLITS)
    assert (np.bincount(train.labels).tolist(), np.bincount(val.labels).tolist()) == ([18, 18], [2, 2])
    assert contents(train) | contents(val) == contents(by_image(tmp_path / "train", "all"))
    assert (test.class_names, test.labels.tolist()) == (("ant", "bee"), [1, 1, 1])
    assert not is_flat(str(tmp_path), None)


def test_manifest_splits_are_taken_as_they_are(tmp_path, write_image, by_image):
    rows = [f"{write_image(tmp_path / f'{n}.png', (n, n, n))},ant,{split}" for n, split in enumerate(SPLITS)]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,split", *rows]))
    assert [greys(by_image(tmp_path / "list.csv", split))["ant"] for split in SPLITS] == [[0], [1], [2]]


def test_sets_of_the_other_kind_are_refused(tmp_path, write_classes, load, by_image):
    write_classes(tmp_path / "train", ["ant"], 1)
    with pytest.raises(MissingSplit, match="too few different images"):
        by_image(tmp_path, "val")
    write_classes(tmp_path / "test", ["bee"])
    with pytest.raises(UserError, match="train has none of bee; .*split by class"):
        by_image(tmp_path)
    with pytest.raises(UserError, match="fc100 is split by class.*takes cifar10"):
        by_image("fc100")
    for name in ("cifar10", "cifar100", "stl10", "cifar10_c"):
        assert not has_class_split(name)
        with pytest.raises(UserError, match=f"{name} has no split by class.*finetune"):
            load(name)
    assert has_class_split("cub")
    assert [default_image_size(name) for name in ("cifar10", "stl10", "cifar10_c")] == [32, 96, 32]


def test_benchmarks_have_all_their_classes_in_sorted_order():
    classes = {name: known.classes("all") for name, known in BENCHMARKS.items() if "train" in known.split_sizes}
    assert [len(names) for names in classes.values()] == [10, 100, 10, 200, 196, 100]
    assert all(list(names) == sorted(names) for names in classes.values())


def test_part_of_a_benchmark_says_so(tmp_path, write_classes, by_image):
    write_classes(tmp_path / "cifar10" / "train", ["Cat", "dog"], 10)
    write_classes(tmp_path / "cifar10" / "test", ["Cat", "dog"], 3)
    assert by_image("cifar10", "val", tmp_path).note == "2 of 10 classes, 20 of 50,000 train and val images"
    assert by_image("cifar10", "test", tmp_path).note == "2 of 10 classes, 6 of 10,000 test images"
    assert by_image("cifar10", "test", tmp_path).class_names == ("cat", "dog")
    write_classes(tmp_path / "aircraft" / "train", ["A310"], 5)
    write_classes(tmp_path / "aircraft" / "test", ["A318"], 5)
    assert by_image("aircraft", "test", tmp_path).note == "2 of 100 classes, not the official split of the images"


def test_cifar10_download(tmp_path, by_image):
    folder = tmp_path / "cifar10" / "cifar-10-batches-bin"
    folder.mkdir(parents=True)
    (folder / "batches.meta.txt").write_text("\n".join(BENCHMARKS["cifar10"].class_names) + "\n\n")
    for number in range(1, 6):
        (folder / f"data_batch_{number}.bin").write_bytes(bytes([3, *[number] * 3072]))
    (folder / "test_batch.bin").write_bytes(bytes([9, 0, 255, *[0] * 3070]))
    test = by_image("cifar10", "test", tmp_path, 32)
    assert (test.labels.tolist(), np.argwhere(test.images[0]).tolist()) == ([9], [[0, 1, 0]])
    train, val = (greys(by_image("cifar10", split, tmp_path))["cat"] for split in ("train", "val"))
    assert (sorted(train + val), len(val)) == ([1, 2, 3, 4, 5], 1)
    (folder / "data_batch_2.bin").write_bytes(bytes(100))
    with pytest.raises(UserError, match="data_batch_2.bin: cut short"):
        by_image("cifar10", "train", tmp_path)


def test_cifar100_download_serves_both_kinds_of_split(tmp_path, load, by_image):
    folder = tmp_path / "cifar-100-binary"
    folder.mkdir()
    (folder / "fine_label_names.txt").write_text("apple\naquarium_fish\nbaby\n")
    (folder / "train.bin").write_bytes(bytes([7, 2, *[10] * 3072]))
    (folder / "test.bin").write_bytes(bytes([7, 2, *[20] * 3072]))
    assert greys(by_image("cifar100", "test", tmp_path)) == {"baby": [20]}
    assert by_image("cifar100", "test", tmp_path).labels.tolist() == [2]
    assert greys(load("cifar_fs", "test", tmp_path)) == {"baby": [10, 20]}


def test_stl10_download_is_stored_by_columns(tmp_path, by_image):
    folder = tmp_path / "stl10" / "stl10_binary"
    folder.mkdir(parents=True)
    (folder / "class_names.txt").write_text("airplane\nbird\ncar\n")
    for split in ("train", "test"):
        (folder / f"{split}_X.bin").write_bytes(bytes([0, 255]).ljust(3 * 96 * 96, b"\0"))
        (folder / f"{split}_y.bin").write_bytes(bytes([3]))
    test = by_image("stl10", "test", tmp_path, 96)
    assert (greys(test), np.argwhere(test.images[0]).tolist()) == ({"car": [255]}, [[1, 0, 0]])
    (folder / "test_y.bin").write_bytes(bytes([3, 1]))
    with pytest.raises(UserError, match="test_X.bin: cut short"):
        by_image("stl10", "test", tmp_path)


def test_cub_download(tmp_path, write_image, by_image):
    folder, name = tmp_path / "cub" / "CUB_200_2011", "001.Black_footed_Albatross"
    for number in (1, 2):
        write_image(folder / "images" / name / f"{number}.png", (number, 0, 0))
    (folder / "images.txt").write_text(f"1 {name}/1.png\n2 {name}/2.png\n")
    (folder / "train_test_split.txt").write_text("1 0\n2 1\n")
    assert [greys(by_image("cub", split, tmp_path)) for split in ("train", "test")] == [{name: [2]}, {name: [1]}]


def test_cars_download(tmp_path, write_image, by_image):
    folder, names = tmp_path / "cars", ["AM General Hummer SUV 2000", "Acura RL Sedan 2012"]
    (folder / "devkit").mkdir(parents=True)

    def annotate(path, split, grey):
        for label in (1, 2):
            write_image(folder / f"cars_{split}" / f"{label}.png", (grey + label, 0, 0))
        savemat(path, {"annotations": np.array([(2, "2.png"), (1, "1.png")], [("class", "O"), ("fname", "O")])})

    savemat(folder / "devkit" / "cars_meta.mat", {"class_names": np.array(names, object)})
    annotate(folder / "devkit" / "cars_train_annos.mat", "train", 10)
    with pytest.raises(UserError, match="lacks the labels of the test images; put cars_test_annos_withlabels.mat"):
        by_image("cars", "test", tmp_path)
    annotate(folder / "cars_test_annos_withlabels.mat", "test", 20)
    assert greys(by_image("cars", "train", tmp_path)) == {names[0]: [11], names[1]: [12]}
    assert greys(by_image("cars", "test", tmp_path)) == {names[0]: [21], names[1]: [22]}


def test_aircraft_download_has_its_own_val(tmp_path, write_image, by_image):
    folder = tmp_path / "aircraft" / "fgvc-aircraft-2013b" / "data"
    for grey, split in zip((0, 128, 255), SPLITS, strict=True):
        write_image(folder / "images" / f"{grey}.jpg", (grey,) * 3)
        (folder / f"images_variant_{split}.txt").write_text(f"{grey} F-16A/B\n")
    (folder / "images_box.txt").touch()
    assert [greys(by_image("aircraft", split, tmp_path))["F-16A/B"] for split in SPLITS] == [[0], [128], [255]]
    assert by_image("aircraft", "val", tmp_path).note == "1 of 100 classes, 1 of 3,333 val images"


def test_batches_of_given_rows_hold_every_image_once(tmp_path, write_classes, by_image):
    image_set = by_image(write_classes(tmp_path, ["ant", "bee"], 5), "all")
    chunks = list(ImageBatches(image_set, 4, 0, most=10))
    assert [len(chunk.query_labels) for chunk in chunks] == [4, 4, 2]
    assert chunks[0].support_images.shape == (0, 8, 8, 3)
    images = np.rint(255 * np.concatenate([chunk.query_images for chunk in chunks])).astype(np.uint8)
    labels = np.concatenate([chunk.query_labels for chunk in chunks])
    assert sorted(zip(map(bytes, images), labels, strict=True)) == sorted(
        zip(map(bytes, image_set.images), image_set.labels, strict=True)
    )
    assert np.array_equal(chunks[1].query_images, ImageBatches(image_set, 4, 0, most=10)[1].query_images)
    assert not np.array_equal(chunks[1].query_images, ImageBatches(image_set, 4, 1, most=10)[1].query_images)
