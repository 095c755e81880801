"""Every command of docs/papers.md runs, at a tiny size, on made-up images under the benchmarks' names."""

import collections
import importlib
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tfadvmeta.data.benchmarks.registry import BENCHMARKS

PAGE = (Path(__file__).resolve().parents[1] / "docs" / "papers.md").read_text()
SECTIONS = {text.partition("\n")[0]: text for text in PAGE.split("\n## ")[1:]}
_TRAINING = ["--steps=1", "--tasks_per_step=1", "--batch_size=4", "--validate_every=0", "--quiet"]
TINY = {
    "train": [*_TRAINING, "--backbone=conv4", "--width=2", "--image_size=16", "--shots=1", "--queries=1"],
    "finetune": _TRAINING,
    "evaluate": ["--nochecks", "--noprogress", "--square_queries=2"],
    "compare": [],
}
PLACES = ("--run_dir", "--model", "--output", "--report")
CIFAR10 = "airplane automobile bird cat deer dog frog horse ship truck".split()  # noqa: SIM905


def write_classes(folder, names, count, random):
    for name in names:
        (folder / name).mkdir(parents=True)
        for number in range(count):
            Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).save(folder / name / f"{number}.png")


def write_few_shot_sets(folder, random):
    for name, benchmark in BENCHMARKS.items():
        for split in {"train", "test"} & set(benchmark.splits):
            write_classes(folder / name / split, [c for c in benchmark.classes(split) if "/" not in c][:5], 16, random)


def write_ordinary_sets(folder, random):
    classes = {"cifar10": CIFAR10, "stl10": ["airplane", "bird", "car"]}
    classes |= {name: BENCHMARKS[name].classes("train")[:3] for name in ("cars", "cub")}
    classes["cifar100"] = BENCHMARKS["cifar_fs"].classes("train")[:3]
    for name, names in classes.items():
        write_classes(folder / name / "train", names, 4, random)
        write_classes(folder / name / "test", names, 1, random)
    write_classes(folder / "cifar_fs" / "train", BENCHMARKS["cifar_fs"].classes("train")[:5], 2, random)
    (folder / "cifar10_c").mkdir()
    np.save(folder / "cifar10_c" / "labels.npy", np.tile(np.arange(10, dtype=np.uint8), 5))
    np.save(folder / "cifar10_c" / "fog.npy", random.integers(0, 256, (50, 32, 32, 3), np.uint8))


def commands(section):
    """Bash expands the loops, with `python` standing in as a function that prints its line's number and arguments."""
    script = 'python() { echo "$BASH_LINENO" "$@"; }\n' + "".join(re.findall(r"```bash\n(.*?)```", section, re.DOTALL))
    printed = subprocess.run(["bash", "-euc", script], check=True, stdout=subprocess.PIPE, text=True).stdout
    return [line.split() for line in printed.splitlines()]


def test_every_table_and_figure_is_on_the_page():
    def numbers(kind, text):
        spans = re.findall(rf"{kind}s? (\d+)(?: (?:to|and) (\d+))?", text)
        return {number for first, last in spans for number in range(int(first), int(last or first) + 1)}

    mdat, *mavrl = SECTIONS.values()
    assert (numbers("Table", mdat), numbers("Figure", mdat)) == (set(range(1, 7)), {1, 2})
    assert (numbers("Table", "".join(mavrl)), numbers("Figure", "".join(mavrl))) == (
        set(range(6, 15)),
        set(range(5, 12)),
    )


@pytest.mark.slow
@pytest.mark.parametrize("title", SECTIONS)
def test_the_commands_run(title, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ordinary = "pre-training" in title
    (write_ordinary_sets if ordinary else write_few_shot_sets)(tmp_path / "DIR", np.random.default_rng(0))
    found = commands(SECTIONS[title])
    assert found
    tried, written = collections.defaultdict(set), {}
    for line, _, module, *arguments in found:
        job, flags = module.removeprefix("tfadvmeta."), dict(argument.partition("=")[::2] for argument in arguments)
        output = flags.get("--run_dir") or flags.get("--output")
        choices = {argument for argument in arguments if not argument.startswith(PLACES)}
        if choices <= tried[line]:  # a turn of a loop that brings no new value; later commands only need its files
            if output:
                Path(output).parent.mkdir(exist_ok=True)
                Path(output).symlink_to(written[line])
            continue
        few = ["--episodes=2", "--queries=1"] if job == "evaluate" and not ordinary else []
        assert importlib.import_module(module).main([*arguments, *TINY[job], *few]) == 0, arguments
        tried[line] |= choices
        written[line] = output and Path(output).absolute()
