import csv
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from reports.built_results import dataset, result, run, saved

from tfadvmeta import compare


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path / "a.json", result("a"))
    saved(tmp_path / "b,c.json", result("b"))
    return tmp_path


@pytest.mark.parametrize(
    ("flags", "file", "start"),
    [
        (["--output=new/t.md"], "new/t.md", "### birds"),
        (["--output=t.csv"], "t.csv", '"source"'),
        (["--output=t.tex"], "t.tex", "% Needs"),
        (["--output=t.txt", "--format=markdown"], "t.txt", "### birds"),
    ],
)
def test_the_format_follows_the_flag_or_the_ending(folder, flags, file, start):
    assert compare.main(["a.json", "b,c.json", *flags]) == 0
    assert (folder / file).read_text(encoding="utf-8").startswith(start)


def test_a_saved_result_makes_a_page_without_tensorflow(folder):
    script = "import sys; from tfadvmeta import compare; sys.exit(compare.main() or 'tensorflow' in sys.modules)"
    arguments = [folder / "a.json", f"--report={folder}/a.html"]
    process = subprocess.run([sys.executable, "-c", script, *arguments], cwd=Path(compare.__file__).parents[1])
    assert process.returncode == 0
    assert "Most right answers survive" in (folder / "a.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "at least one result"),
        (["absent.json"], "absent.json: No such file"),
        (["broken.json"], "broken.json: not valid JSON"),
        (["empty.json"], "empty.json: result.datasets is empty"),
        (["short.json"], "short.json: result.datasets[0].per_episode"),
        (["a.json", "--format=xml"], "--format=xml"),
        (["a.json", "--output=./a.json"], "one of the results"),
        (["a.json", "--report=link.html"], "one of the results"),
        (["--output", "a.json", "b,c.json"], "could overwrite a result"),
        (["a.json", "--output=x", "--report=x"], "give each its own file"),
        (["a.json", "--output=."], "is a folder"),
        (["a.json", "--output=a.json/t.md"], "--output=a.json/t.md: cannot be written"),
        (["a.json", "b,c.json", "--report=page.html"], "one result"),
        (["a.json", "--shots=5,1"], "--shots=1: no result has it; choose from 5"),
        (["a.json", "--rename=a"], "write OLD=NEW"),
        (["a.json", "--rename=x=y"], "no method or data set is called 'x'; choose from a, birds"),
        (["a.json", "b,c.json", "--rename=a=b"], "the same name"),
    ],
)
def test_bad_input_is_one_line_and_changes_nothing(folder, capsys, arguments, said):
    (folder / "broken.json").write_text("{")
    (folder / "link.html").symlink_to("a.json")
    saved(folder / "empty.json", result() | {"datasets": []})
    saved(folder / "short.json", result("a", dataset() | {"episodes": 9}))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert compare.main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert said in line
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (dataset(norm="l1"), "protocol.threat.norm should be 'linf' or 'l2'"),
        (dataset(target="labels"), "protocol.threat.target should be 'queries', "),
        (dataset(ways=1), "protocol.sampling.ways should be greater than or equal to 2"),
        (dataset(queries=0), "protocol.sampling.queries should be greater than 0"),
        (dataset(seed="0"), "protocol.sampling.seed should be a valid integer"),
        ({"episodes": 0}, "episodes should be greater than 0"),
        ({"interval": "days"}, "interval should be 'episodes', "),
        ({"per_episode": dataset()["per_episode"] | {"clean": [80] * 4}}, "per_episode.clean[0] should be less than"),
        ({"per_episode": dataset()["per_episode"] | {"clean": [np.nan] * 4}}, "per_episode.clean[0] should be"),
        ({"corruptions": {"each": [], "means": []}}, "corruptions.each is empty"),
        ({"robust": []}, "robust, per_episode and per_class should have one entry for each epsilon"),
    ],
)
def test_an_edited_result_is_refused_by_the_name_of_its_field(folder, capsys, change, said):
    assert compare.main([saved(folder / "a.json", result() | {"datasets": [dataset() | change]})]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert f"a.json: result.datasets[0].{said}" in line


def test_evaluate_writes_the_page_and_a_result_that_compare_reads(folder):
    from tfadvmeta import api

    def classify(support_images, support_labels, query_images):
        return np.zeros((len(query_images), 2), np.float32)

    for name in ("<b>&_%", "=1+1"):
        (folder / "data" / name).mkdir(parents=True)
        for shade in range(2):
            Image.new("RGB", (4, 4), (shade, len(name), 0)).save(folder / "data" / name / f"{shade}.png")
    episodes = {"dataset": "data", "image_size": 4, "episodes": 2, "ways": 2, "shots": 1, "queries": 1}
    api.evaluate(classify, **episodes, attack="square", square_queries=1, output="r.json", report="r.html")
    assert "<bdi>&lt;b&gt;&amp;_%</bdi>" in (folder / "r.html").read_text(encoding="utf-8")
    markdown = api.compare(folder / "r.json", format="markdown", report="again.html")
    assert "| 2 | 50.00 (0.00 to 100.00) |" in " ".join(markdown.split())
    assert (folder / "again.html").read_bytes() == (folder / "r.html").read_bytes()


def test_the_figure_has_a_curve_for_each_method_under_its_name(folder):
    name = "_$x$ <b> 鳥.json"
    saved(folder / name, result(name))
    assert compare.main(["a.json", name, "--figure=f.svg"]) == 0
    texts = {element.text for element in ElementTree.parse(folder / "f.svg").iter()}
    assert {"a", name} <= texts
    assert compare.main(["a.json", "--figure=f.png"]) == 1


@pytest.fixture
def sweep(folder):
    for name, level in [("at", 0.5), ("nt", 0.7)]:
        for seed in range(3):
            place = folder / "sweep" / name / f"seed_{seed}"
            (place / "results").mkdir(parents=True)
            (place / "run.json").write_text("{}")
            for shots in (1, 5):
                clean = [level + seed / 100 + shots / 50] * 4
                saved(place / "results" / f"{shots}.json", run(name, seed, clean=clean, shots=shots))
    return folder / "sweep"


def test_a_sweeps_folder_gives_one_latex_table(sweep):
    assert compare.main(["sweep", "--output=table.tex", "--rename=birds=Birds & bees"]) == 0
    text = Path("table.tex").read_text(encoding="utf-8")
    assert text.count("begin{tabular}") == 1 and r"Birds \& bees: accuracy" in text
    assert r"AT & 3 & 53.00 $\pm$ 1.00 & 45.00 $\pm$ 0.00 & 61.00 $\pm$ 1.00 &" in text
    assert r"NT & 3 & \textbf{\boldmath 73.00 $\pm$ 1.00} & 45.00" in text
    assert compare.main(["sweep", "--output=table.tex", "--tables=all"]) == 0
    assert Path("table.tex").read_text(encoding="utf-8").count("begin{tabular}") == 3


def test_a_folder_named_first_is_the_baseline_and_is_not_counted_twice(sweep, capsys):
    assert compare.main(["sweep/at", "sweep", "--format=csv"]) == 0
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert [(row["model"], row["seeds"], row["against"]) for row in rows] == [("at", "3", ""), ("nt", "3", "at")] * 2
    assert [row["clean_best"] for row in rows] == ["0", "1"] * 2


def test_a_sweep_starts_with_its_baseline_and_flags_choose_its_columns(sweep, capsys):
    assert compare.main(["sweep", "a.json", "--shots=1", "--attack=worst", "--dataset=birds", "--format=csv"]) == 0
    rows = csv.DictReader(capsys.readouterr().out.splitlines())
    assert [(row["model"], row["task"]) for row in rows] == [("nt", "5-way 1-shot"), ("at", "5-way 1-shot")]


def test_a_folder_says_what_it_lacks(sweep, capsys):
    for file in sweep.glob("at/*/results/*.json"):
        file.unlink()
    with pytest.warns(UserWarning, match="no results, and are left out: sweep/at/seed_0, "):
        assert compare.main(["sweep"]) == 0
    assert compare.main(["sweep/at"]) == 1
    assert "sweep/at: holds no results" in capsys.readouterr().err


def test_a_plain_folder_gives_its_results_and_no_other_json(folder, capsys):
    (folder / "settings.json").write_text("{}")
    assert compare.main([".", "--format=csv"]) == 0
    assert [row["model"] for row in csv.DictReader(capsys.readouterr().out.splitlines())] == ["a", "b"]
