import csv
import io
import json
import os
import shutil

import pytest

from tfadvmeta import predict


@pytest.fixture
def run(runs, support, capsys):
    def call(*arguments, support=support):
        status = predict.main(
            [f"--model={runs / 'dn4'}", "--head=prototypes", f"--support={support}", *map(str, arguments)]
        )
        return status, *capsys.readouterr()

    return call


def test_the_three_formats_agree(run, queries, tmp_path):
    status, table, errors = run(queries)
    assert (status, "uncalibrated" in errors) == (0, True)
    run(queries, f"--output={tmp_path / 'answers.CSV'}")
    rows = list(csv.DictReader((tmp_path / "answers.CSV").open()))
    record = json.loads(run(queries, "--format=json")[1])
    assert record["classes"] == [row["label"] for row in rows] == ["blue", "grey", "red"]
    assert list(rows[0])[:3] == ["path", "label", "confidence"]
    assert "(uncalibrated)" in table.splitlines()[0]
    for line, row, entry in zip(table.splitlines()[1:], rows, record["predictions"], strict=True):
        assert line.split() == [entry["label"], f"{entry['confidence']:.3f}", entry["path"]]
        assert (row["path"], float(row["confidence"])) == (entry["path"], max(entry["scores"].values()))
        assert (row["calibrated"], entry["calibrated"]) == ("false", False)


def test_unreadable_queries_are_named_and_the_rest_answered(run, queries, tmp_path):
    (queries / "cut.png").write_bytes((queries / "red.png").read_bytes()[:300])
    (queries / "notes.txt").write_text("not an image")
    (tmp_path / "bare").mkdir()
    status, output, errors = run(tmp_path / "gone.jpg", queries, tmp_path / "bare", "--format=json")
    record = json.loads(output)
    assert (status, len(record["predictions"])) == (1, 3)
    assert [os.path.basename(each["path"]) for each in record["errors"]] == ["gone.jpg", "cut.png", "bare"]  # noqa: PTH119
    assert all(each["message"] in errors for each in record["errors"])
    assert errors.endswith("error: no answer for 3 of 6 images\n")


def test_names_stay_text(run, support, photo, tmp_path, monkeypatch):
    shutil.copytree(support, tmp_path / "odd")
    (tmp_path / "odd" / "red").rename(tmp_path / "odd" / '=SUM(1;"é",\x1b[2J)')
    monkeypatch.chdir(tmp_path)
    names = ["@a,b\nc\u202f.png", os.fsdecode(b"caf\xe9.png")]
    for name in names:
        photo("red").save(name)
    run(*names, "--output=answers.csv", support="odd")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "answers.csv").read_text())))
    assert [row["path"] for row in rows] == [f"./{names[0]}", r"caf\udce9.png"]
    assert rows[0]["label"] == '\'=SUM(1;"é",\x1b[2J)'
    table = run(*names, support="odd")[1]
    assert ("\x1b" in table, len(table.splitlines())) == (False, 3)


def test_none_of_these(run, queries):
    rows = list(csv.DictReader(io.StringIO(run(queries, "--min_confidence=1", "--format=csv")[1])))
    assert [(row["label"], row["best_guess"]) for row in rows] == [("", "blue"), ("", "grey"), ("", "red")]


def test_nothing_is_overwritten_by_a_slip(run, queries, tmp_path):
    (tmp_path / "earlier.csv").write_text("kept")
    before = (queries / "red.png").read_bytes()
    assert run(tmp_path / "gone.jpg", f"--output={tmp_path / 'earlier.csv'}")[0] == 1
    assert "would overwrite an image" in run("--format=csv", "--output", queries / "red.png", queries / "blue.png")[2]
    assert ((tmp_path / "earlier.csv").read_text(), (queries / "red.png").read_bytes()) == ("kept", before)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name at least one image"),
        (["a.jpg", "--model="], "--model is required"),
        (["a.jpg", "--support="], "--support is required"),
        (["a.jpg", "--support=nowhere"], "--support=nowhere: no such folder"),
        (["a.jpg", "--output=answers.xlsx"], "end it in .txt, .csv, .json"),
        (["a.jpg", "--output=."], "name a file"),
        (["a.jpg", "--epsilon=8"], "did you mean 8/255"),
    ],
)
def test_mistakes_get_one_line(run, arguments, message):
    status, output, errors = run(*arguments)
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert message in errors


def test_an_export_refuses_another_image_size(runs, capsys):
    assert predict.main([f"--model={runs.with_name('format3') / 'dn4_fixed'}", "--image_size=99", "a.jpg"]) == 1
    assert "works at 16" in capsys.readouterr().err


def test_what_is_wrong_with_a_support_folder_is_said(run, support, queries, photo, tmp_path):
    assert "needs two classes or more" in run(queries, support=support / "red")[2]
    folder = shutil.copytree(support, tmp_path / "mine")
    (folder / "green").mkdir()
    photo("red").save(folder / "loose.png")
    shutil.copy(folder / "red" / "0.jpg", folder / "grey" / "twin.jpg")
    status, _, errors = run(queries, support=folder)
    assert status == 0
    assert all(part in errors for part in ("not classes: green", "not used: loose.png", "0.jpg are one image in two"))
    (folder / "red" / "empty.jpg").touch()
    status, output, errors = run(queries, support=folder)
    assert (status, output, "empty.jpg: empty file" in errors) == (1, "", True)
