import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfadvmeta import export, train
from tfadvmeta.__main__ import main
from tfadvmeta.cli.command import parse
from tfadvmeta.common.flagfiles import preset_names, preset_settings
from tfadvmeta.objectives.methods import METHODS
from tfadvmeta.training.config import TrainConfig

FLAGS = Path(__file__).resolve().parents[1] / "flags"


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_is_its_flagfile_from_any_directory(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = parse(TrainConfig, [f"--preset={name}"])
    assert config.dataset or name == "robust_photos"  # which is for the user's own photos
    assert config == parse(TrainConfig, ["--flagfile", str(FLAGS / f"{name}.cfg")])
    assert config == TrainConfig(**preset_settings(name))


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff--dataset="my photos #2"\r\n--epsilon=8/255\r\n',
        "# mine\n\n  --dataset = 'my photos #2'  # where\n--epsilon 8 / 255 # radius",
    ],
)
def test_a_flagfile_as_people_save_it(text, tmp_path):
    (tmp_path / "mine.cfg").write_bytes(text.encode())
    assert parse(TrainConfig, [f"--flagfile={tmp_path}/mine.cfg"]) == TrainConfig(
        dataset="my photos #2", epsilon=8 / 255
    )


def test_typed_flags_beat_a_preset_wherever_they_stand():
    assert parse(TrainConfig, ["--steps=1", "--preset=mdat_fc100"]).steps == 1
    assert parse(TrainConfig, ["--preset=mdat_fc100", "--steps", "3e3"]).steps == 3000


@settings(max_examples=50, derandomize=True)
@given(st.floats(0, 0.5), st.integers(0, 2**31 - 1))
def test_numbers_survive_the_command_line(epsilon, seed):
    config = parse(TrainConfig, [f"--epsilon={epsilon}", f"--seed={seed}"])
    assert (config.epsilon, config.seed) == (epsilon, seed)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--dataset is required"),
        (["--stpes=3"], "unknown flag --stpes; did you mean --steps?"),
        (["--epsilon=8"], "did you mean 8/255?"),
        (["--epsilon=0,01"], "--epsilon=0,01: expected a number"),
        (["--epsilon=1/0"], "--epsilon=1/0: expected a number"),
        (["--learning_rate=nan"], "--learning_rate=nan: expected a number"),
        (["--steps=2.5"], "--steps=2.5: expected a whole number"),
        (["--steps=0"], "--steps=0: must be at least 1"),
        (["--method=best"], "--method=best: choose from nt, at"),
        (["--backbone=vgg"], "--backbone=vgg: choose from conv4"),
        (["--preset=none"], "--preset=none: choose from"),
        (["--flagfile=absent.cfg"], "absent.cfg: No such file"),
        (["--flagfile=loop.cfg"], "loop.cfg: the flagfile includes itself"),
        (["--flagfile=bare.cfg"], "bare.cfg, line 2: expected --name=value"),
        (["--flagfile=wide.cfg"], "wide.cfg: not UTF-8"),
        (["--flagfile=empty.cfg"], "empty.cfg: the flagfile is empty"),
        (["stray"], "unexpected argument 'stray'"),
    ],
)
def test_bad_flags_get_one_line(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("empty.cfg").touch()
    Path("loop.cfg").write_text("--flagfile=loop.cfg")
    Path("bare.cfg").write_text("--seed=1\nsteps: 3")
    Path("wide.cfg").write_text("--seed=1", encoding="utf-16")
    assert train.main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize("command", [train, export])
def test_help_fits_a_screen(command, capsys):
    assert command.main(["--help"]) == 0
    assert 3 < len(capsys.readouterr().out.splitlines()) <= 40


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --dataset=cifarfs --run_dir=run", "--dataset=cifarfs: no such benchmark"),
        ("finetune --model=nowhere --dataset=cifar10 --run_dir=run", "--model=nowhere: no such folder"),
        ("evaluate --model=. --dataset=cub,flowr", "did you mean flower?"),
        ("export --model=nowhere --output=saved", "--model=nowhere: no such folder"),
        ("predict --model=. --support=nowhere a.jpg", "--support=nowhere: no such folder"),
    ],
)
def test_a_mistyped_path_is_reported_without_tensorflow(line, message, tmp_path):
    command, *arguments = line.split()
    code = f"import sys, tfadvmeta.{command} as c; print(c.main({arguments}), 'tensorflow' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["1", "False"]
    assert message in done.stderr


def test_commands_load_without_tensorflow():
    modules = ", ".join(f"tfadvmeta.{name}" for name in ("train", "evaluate", "export", "compare"))
    code = f"import sys, {modules}; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_one_command_lists_and_runs_the_jobs(capsys):
    assert main([]) == 0
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line.startswith("  ")]
    assert sorted(listed) == ["compare", "evaluate", "export", "finetune", "predict", "train"]
    assert (main(["train", "--stpes=1"]), main(["trian"])) == (1, 1)
    assert [line[:28] for line in capsys.readouterr().err.splitlines()] == [
        "error: unknown flag --stpes;",
        "error: no job is called 'tri",
    ]


def test_the_full_help_describes_every_preset_and_method(capsys):
    assert main(["train", "--helpfull"]) == 0
    text = capsys.readouterr().out
    for name in (*preset_names(), *METHODS):
        assert re.search(rf"^  {name} +[A-Z]\S* \S+ \S+", text, re.MULTILINE), name
