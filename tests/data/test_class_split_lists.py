import pytest

from tfadvmeta.data.layouts.listing import MissingSplit
from tfadvmeta.data.sources import is_flat
from tfadvmeta.errors import UserError


@pytest.fixture
def listed(tmp_path, write_classes):
    write_classes(tmp_path, ["ant", "café", "F-16A_B", "sea lion, grey"], count=1)

    def write(test, train="ant\n", encoding="utf-8"):
        (tmp_path / "Train.txt").write_text(train)
        (tmp_path / "test.txt").write_bytes(test.encode(encoding))
        return tmp_path

    return write


PLAIN = "café\nF-16A_B\nsea lion, grey\n"


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r").strip(),
        PLAIN.upper(),
        "# held out\n\n" + PLAIN.replace("\n", " ;;\n;;\n") + "café",
        PLAIN.replace("sea lion, grey", '"sea lion, grey"'),
        PLAIN.replace("\n", "/\n").replace("A_B", "A/B"),
        PLAIN.replace("é", "e\N{COMBINING ACUTE ACCENT}"),
    ],
)
def test_lists_decide_the_split(listed, load, text):
    test = load(listed(text))
    assert (test.class_names, test.note) == (("F-16A_B", "café", "sea lion, grey"), "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "test.txt: lists no classes"),
        ("café\ncafe\n", "test.txt, line 2: no class folder is called 'cafe'; did you mean café"),
        ("Test classes\ncafé\n", "line 1: no class folder is called 'Test classes'; put one class on each line"),
        ("café;F-16A_B;ant", "line 1: no class folder is called"),
        ("café\nANT\n", "line 2: ant is also in Train.txt"),
    ],
)
def test_faults_are_named(listed, load, text, message):
    with pytest.raises(UserError, match=message):
        load(listed(text))


def test_unlisted_classes_are_left_out_and_noted(listed, load, by_image):
    folder = listed("café")
    train = load(folder, "train")
    assert (train.class_names, train.note) == (("ant",), "2 of 4 class folders in no split list")
    with pytest.raises(MissingSplit, match="no val split"):
        load(folder, "val")
    assert not is_flat(str(folder), None)
    assert len(by_image(folder, "train").class_names) == 4


def test_lists_of_images_are_strays(listed, load):
    assert len(load(listed("café/0.png 1\n", train="ant/0.png 0\n")).class_names) == 4


def test_lists_override_a_benchmarks_own(tmp_path, write_classes, load):
    write_classes(tmp_path / "cifar_fs", ["apple", "baby"])
    (tmp_path / "cifar_fs" / "test.txt").write_text("apple")
    test = load("cifar_fs", "test", tmp_path)
    assert test.class_names == ("apple",)
    assert "1 from outside the standard split" in test.note
