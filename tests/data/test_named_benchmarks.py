import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from tfadvmeta.data.benchmarks.registry import BENCHMARKS
from tfadvmeta.data.layouts.listing import MissingSplit
from tfadvmeta.errors import UserError

BY_CLASS = [name for name, benchmark in BENCHMARKS.items() if benchmark.splits]
SPLIT_SIZES = {
    "cifar_fs": [64, 16, 20],
    "fc100": [60, 20, 20],
    "mini_imagenet": [64, 16, 20],
    "tiered_imagenet": [351, 97, 160],
    "cub": [100, 50, 50],
    "flower": [71, 15, 16],
    "cars": [98, 49, 49],
    "aircraft": [70, 15, 15],
    "eurosat": [0, 0, 10],
    "isic": [0, 0, 7],
    "crop_disease": [0, 0, 38],
}


def colours(image_set):
    """The strongest channel of each class's images."""
    channels = image_set.images.mean(axis=(1, 2)).argmax(axis=1)
    return {
        name: "".join("rgb"[channel] for channel in channels[image_set.labels == label])
        for label, name in enumerate(image_set.class_names)
    }


@pytest.mark.parametrize("name", BY_CLASS)
def test_packaged_splits_are_whole_and_disjoint(name):
    benchmark = BENCHMARKS[name]
    assert [len(benchmark.classes(split)) for split in ("train", "val", "test")] == SPLIT_SIZES[name]
    assert len({benchmark.standard_name(spelling) for spelling in benchmark.classes("all")}) == sum(SPLIT_SIZES[name])


@pytest.mark.parametrize("name", BY_CLASS)
def test_flat_folder_is_split_by_the_lists(tmp_path, write_classes, load, name):
    benchmark = BENCHMARKS[name]
    names = [spelling.replace("/", "_") for classes in benchmark.splits.values() for spelling in classes[:2]]
    write_classes(tmp_path / name, [*names, "stranger"], count=1)
    for split, classes in benchmark.splits.items():
        image_set = load(name, split, tmp_path)
        assert set(image_set.class_names) == set(classes[:2])
        assert image_set.note.startswith(f"2 of {len(classes)} classes")


def test_whole_split_has_no_note(tmp_path, write_image, load):
    image = write_image(tmp_path / "one.bmp", size=(1, 1))
    for name in BENCHMARKS["isic"].classes("test"):
        (tmp_path / "isic" / name).mkdir(parents=True)
        for index in range(115):
            (tmp_path / "isic" / name / f"{index}.bmp").hardlink_to(image)
    assert load("isic", "test", tmp_path, size=1).note == ""
    with pytest.raises(MissingSplit, match="all its classes are for testing"):
        load("isic", "train", tmp_path)


def test_split_folders_are_taken_as_they_are_and_noted(tmp_path, write_classes, load):
    write_classes(tmp_path / "fc100" / "test", ["baby", "apple"])
    note = "1 of 20 classes, 1 from outside the standard split, 2 of 600 images a class"
    assert load("fc100", "test", tmp_path).note == note
    write_classes(tmp_path / "fc100" / "train", ["apple", "bed"])
    with pytest.raises(UserError, match="both hold apple$"):
        load("fc100", "test", tmp_path)


def test_folders_split_by_image_are_pooled(tmp_path, write_classes, load):
    for part in ("train", "valid", "test"):
        write_classes(tmp_path / "flower" / part, ["1", "5"])
    image_set = load("flower", "test", tmp_path)
    assert (image_set.class_names, len(image_set.labels)) == (("005",), 6)


def test_data_dir_may_be_the_set_itself_but_not_another(tmp_path, write_classes, load, downloads):
    write_classes(tmp_path / "my copy" / "train", ["apple", "bee"])
    write_classes(tmp_path / "my copy" / "test", ["baby", "bed"])
    assert load("cifar_fs", "test", tmp_path / "my copy").class_names == ("baby", "bed")
    with pytest.raises(RuntimeError, match="fc100 is not in"):
        load("fc100", "test", tmp_path / "my copy")
    assert downloads == ["fc100"]


@pytest.mark.parametrize("name", [name for name in BY_CLASS if not BENCHMARKS[name].tfds])
def test_absent_set_says_where_from_and_where_to(tmp_path, load, name):
    with pytest.raises(UserError, match=f"not in {tmp_path / name}: download .*https://"):
        load(name, "test", tmp_path)


def test_overlap_between_benchmarks_and_paths(tmp_path, write_classes, load):
    def keys(dataset, split):
        return set(load(dataset, split, tmp_path).class_names)

    write_classes(tmp_path / "cifar_fs", ["bee", "forest"])
    write_classes(tmp_path / "fc100", ["bee"])
    write_classes(tmp_path / "eurosat", ["Forest"])
    write_classes(tmp_path / "flower" / "test", ["005"])
    assert keys("cifar_fs", "train") & keys("fc100", "test") == {"bee"}
    assert not keys("cifar_fs", "train") & keys("eurosat", "test")
    assert keys("flower", "test") == keys(tmp_path / "flower", "test")


@pytest.mark.parametrize(
    ("name", "folder", "expected"),
    [
        ("cub", "CUB_200_2011/images/004.Groove_billed_Ani", "004.Groove_billed_Ani"),
        ("eurosat", "2750/Forest", "Forest"),
        ("crop_disease", "dataset/train/Corn_(maize)___Common_rust_", "Corn___Common_rust"),
        ("tiered_imagenet", "ILSVRC/Data/CLS-LOC/train/n01440764", "n01440764"),
    ],
)
def test_downloads_with_class_folders(tmp_path, write_classes, load, name, folder, expected):
    write_classes(tmp_path / name, [folder])
    assert load(name, "test", tmp_path).class_names == (expected,)


def test_cifar_binary_download(tmp_path, load):
    folder = tmp_path / "cifar-100-binary"
    folder.mkdir()
    (folder / "fine_label_names.txt").write_text("apple\nbaby\nbed\n\n")
    records = [bytes([9, label]) + np.eye(3, dtype=np.uint8)[label].repeat(1024).tobytes() for label in range(3)]
    (folder / "train.bin").write_bytes(b"".join(records))
    (folder / "test.bin").write_bytes(records[1])
    assert colours(load("cifar_fs", "test", tmp_path, size=32)) == {"baby": "gg", "bed": "b"}
    assert colours(load("fc100", "train", tmp_path, size=32)) == {"apple": "r", "bed": "b"}
    (folder / "test.bin").write_bytes(records[1][:-1])
    with pytest.raises(UserError, match=r"test\.bin: cut short"):
        load("cifar_fs", "test", tmp_path)


def test_flower_download(tmp_path, write_image, load):
    for number, colour in enumerate(["red", "lime", "blue"], start=1):
        write_image(tmp_path / "flower" / "jpg" / f"image_{number:05d}.jpg", colour)
    savemat(tmp_path / "flower" / "imagelabels.mat", {"labels": np.array([[9, 1, 5]], np.uint8)})
    assert colours(load("flower", "test", tmp_path)) == {"005": "b", "009": "r"}
    for damaged in (b"", b"<html>Not found</html>" * 10):
        (tmp_path / "flower" / "imagelabels.mat").write_bytes(damaged)
        with pytest.raises(UserError, match=r"imagelabels\.mat: cannot be read"):
            load("flower", "test", tmp_path)


def test_cars_download_is_cropped_to_its_boxes(tmp_path, load):
    names = ["AM General Hummer SUV 2000", "Acura RL Sedan 2012", "Acura TL Sedan 2012", "Acura TL Type-S 2008"]
    fields = [(name, "O") for name in ("bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2", "class", "fname")]
    rows = np.array([[(160, 80, 320, 160, 4, "00001.jpg"), (16, 160, 80, 320, 1, "00002.jpg")]], fields)
    (tmp_path / "cars" / "devkit").mkdir(parents=True)
    savemat(tmp_path / "cars" / "devkit" / "cars_meta.mat", {"class_names": np.array([names], object)})
    savemat(tmp_path / "cars" / "devkit" / "cars_train_annos.mat", {"annotations": rows})
    with pytest.raises(UserError, match="unpack cars_train/"):
        load("cars", "test", tmp_path)
    (tmp_path / "cars" / "cars_train").mkdir()
    for (*box, _, file), colour in zip(rows[0], ("red", "blue"), strict=True):
        photo = Image.new("RGB", (400, 400), "lime")
        photo.paste(colour, tuple(box))
        photo.save(tmp_path / "cars" / "cars_train" / file)
    assert colours(load("cars", "test", tmp_path)) == {names[3]: "r"}
    assert colours(load("cars", "train", tmp_path)) == {names[0]: "b"}


def test_aircraft_download_is_cropped_to_its_boxes(tmp_path, load):
    data = tmp_path / "aircraft" / "fgvc-aircraft-2013b" / "data"
    (data / "images").mkdir(parents=True)
    photo = Image.new("RGB", (400, 400), "blue")
    photo.paste("red", (160, 80, 320, 160))
    for number, (part, variant) in enumerate([("train", "Boeing 717"), ("val", "F/A-18"), ("test", "Boeing 717")]):
        photo.save(data / "images" / f"00{number}.jpg")
        (data / f"images_variant_{part}.txt").write_text(f"00{number} {variant}\n")
    (data / "images_box.txt").write_text("".join(f"00{number} 161 81 320 160\n" for number in range(3)))
    assert colours(load("aircraft", "test", tmp_path)) == {"Boeing 717": "rr"}
    assert colours(load("aircraft", "train", tmp_path)) == {"F/A-18": "r"}


def test_isic_download(tmp_path, write_image, load):
    write_image(tmp_path / "isic" / "ISIC2018_Task3_Training_Input" / "ISIC_1.jpg", "red")
    write_image(tmp_path / "isic" / "ISIC2018_Task3_Training_Input" / "ISIC_2.jpg", "blue")
    truth = tmp_path / "isic" / "ISIC2018_Task3_Training_GroundTruth" / "ISIC2018_Task3_Training_GroundTruth.csv"
    truth.parent.mkdir()
    truth.write_text("image,MEL,NV,BCC\nISIC_1,0.0,1.0,0.0\nISIC_2,1.0,0.0,0.0\n")
    assert colours(load("isic", "test", tmp_path)) == {"MEL": "b", "NV": "r"}
