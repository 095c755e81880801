from pathlib import Path

import pytest

from tfadvmeta import train
from tfadvmeta.sweeps.plan import plan_evaluation


@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("--preset=mdat_mini", "runs/mdat_mini", ["mdat"]),
        ("--flagfile=my.cfg", "runs/my", ["mdat"]),
        ("--dataset=some/photos --method=at", "runs/at_photos", ["at"]),
        ("--preset=quickstart --seed=0,1", "runs/quickstart_sweep", ["mdat"]),
        ("--preset=quickstart --method=nt,at", "runs/quickstart_sweep", ["nt", "at"]),
        ("--preset nt_mini,at_mini --run_dir=S", "S", ["nt_mini", "at_mini"]),
        ("--flagfile=my.cfg, --method=nt,at", "runs/my_sweep", ["my_nt", "my_at"]),
    ],
)
def test_folders_are_named_after_what_varies(line, folder, names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my.cfg").write_text("--preset=quickstart")
    recipes = train._read(line.split()).recipes
    assert [(Path(each.config.run_dir), each.names[0]) for each in recipes] == [(Path(folder), n) for n in names]


def test_each_method_gets_its_own_defaults():
    recipes = train._read(["--dataset=glyphs", "--method=at,aq", "--seed=2,1,2"]).recipes
    assert [(each.config.learner, each.seeds) for each in recipes] == [("dn4", (2, 1)), ("ridge", (2, 1))]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--method=nt,best", "--method=best: choose from"),
        ("--seed=0,one", "--seed=one: expected a whole number"),
        ("--seed=,", "--seed: the list is empty"),
        ("--preset=nt_mini,none", "--preset=none: choose from"),
        ("--flagfile=a/x.cfg,b/x.cfg", "two are called x"),
        ("--seed=" + ",".join(map(str, range(1001))), "at most 1,000 runs"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_list_gets_one_line(flag, message, capsys):
    assert train.main(["--dataset=glyphs", flag]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize("more", [[], ["--seed=0,1"], ["--data_dir=absent"]])
def test_without_data_one_message_says_what_to_do(more, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert train.main([f"--flagfile={Path(__file__).parents[2]}/flags/mdat_mini.cfg", *more]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert all(part in line for part in ("https://", "--data_dir", "--preset=quickstart"))
    assert list(tmp_path.iterdir()) == []


def test_each_number_of_shots_gets_its_own_files():
    configs = plan_evaluation({"shots": "1,5", "output": "out/r.json"}).configs
    assert [(each.shots, Path(each.output).name) for each in configs] == [(1, "r_1shot.json"), (5, "r_5shot.json")]
