import unicodedata

import pytest

from tfadvmeta.data.layouts import manifests
from tfadvmeta.errors import UserError

PLAIN = "path,label,split\nimages/a.png,sea lion,test\nimages/b.png,café,test\nimages/c.png,ant,train\n"


@pytest.fixture
def manifest(tmp_path, write_image):
    for name in "abc":
        write_image(tmp_path / "images" / f"{name}.png")

    def write(text, name="list.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        "sep=;\n" + PLAIN.replace(",", ";"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , "),
        PLAIN.replace("\n", ",,\n,,,,\n\n"),
        "My images,,\n\n" + PLAIN + "# the end\n",
        PLAIN.replace("path,label,split", '"File Name","Class","Set"').replace("test", "Test"),
        PLAIN.replace("images/", "images\\"),
        PLAIN.replace("images/", ""),
        PLAIN.replace("é", "e\N{COMBINING ACUTE ACCENT}"),
        PLAIN + PLAIN,
        ",split,label,path\n0,train,ant,images/c.png\n1,test,café,images/b.png\n2,test,sea lion,./images/a.png",
    ],
)
def test_saved_forms_read_like_the_plain_one(manifest, load, text):
    image_set = load(manifest(text, "saved.csv"))
    assert image_set.class_names == ("café", "sea lion")
    assert image_set.fingerprint == load(manifest(PLAIN)).fingerprint


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("images/a.png,cat\n", "no header row"),
        ("path,label\n", "lists no images"),
        ("path,label,label\n", "two columns are called label"),
        ("path,label\nimages/a.png\n", "line 2: the label is empty"),
        ("path,label\nimages/a.png,lion, sea\n", "line 2: more fields"),
        ('path,label\nimages/a.png,"cat\nimages/b.png,dog\n', "quote left open"),
        ("path,label\nimages/a.png,cat\nimages/b.png,Cat\n", "line 3: the labels 'cat' and 'Cat'"),
        ("path,label\nimages/a.png,cat\nimages/a.png,dog\n", "line 3: .* another label or split on line 2"),
        ("path,label\nimages/gone.png,cat\n", r"gone\.png: No such file"),
        (PLAIN.replace("train", "dev"), "line 4: the split is 'dev'"),
        (PLAIN.replace("ant", "café"), "both hold café"),
    ],
)
def test_faults_are_named(manifest, load, text, message):
    with pytest.raises(UserError, match=message):
        load(manifest(text))


@pytest.mark.parametrize(("listed", "stored"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_accents_in_paths_match_either_spelling(tmp_path, manifest, write_image, load, listed, stored):
    write_image(tmp_path / "images" / unicodedata.normalize(stored, "été.png"), "red")
    image_set = load(manifest(unicodedata.normalize(listed, "path,label\nété.png,ant\n")))
    assert image_set.images[0, 0, 0].tolist() == [255, 0, 0]


def test_other_encodings_and_vast_files_are_refused(manifest, load, monkeypatch):
    with pytest.raises(UserError, match="not UTF-8"):
        load(manifest(PLAIN, encoding="utf-16"))
    monkeypatch.setattr(manifests, "MAX_BYTES", 10)
    with pytest.raises(UserError, match="MB at most"):
        load(manifest(PLAIN))


def test_manifest_equals_the_folders_it_lists(tmp_path, write_classes, load):
    write_classes(tmp_path, [f"kind{index}" for index in range(10)])
    rows = [f"{path},{path.parent.name}" for path in sorted(tmp_path.glob("*/*.png"), reverse=True)]
    (tmp_path / "list.csv").write_text("\n".join(["filename,label", *rows]))
    assert load(tmp_path / "list.csv", "train").fingerprint == load(tmp_path, "train").fingerprint


def test_mini_imagenet_layout_by_path_and_by_name(tmp_path, manifest, load):
    manifest("filename,label\na.png,n01532829\nb.png,n01532829\n", "train.csv")
    manifest("filename,label\nc.png,n01930112\n", "test.csv")
    assert load(tmp_path, "test").class_names == ("n01930112",)
    assert load("mini_imagenet", "train", tmp_path).note == "1 of 64 classes, 2 of 600 images a class"
