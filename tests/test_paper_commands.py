"""The commands of docs/how_to/papers.md do what they say, at a tiny size, on made-up images named like benchmarks."""

import collections
import csv
import json
import re
import subprocess
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tfadvmeta.__main__ import main
from tfadvmeta.cli.command import parse
from tfadvmeta.data.benchmarks.registry import BENCHMARKS
from tfadvmeta.evaluation.origin import origin_of
from tfadvmeta.models.loading import load_model
from tfadvmeta.objectives.methods import METHODS
from tfadvmeta.sweeps import evaluation as sweep_evaluation
from tfadvmeta.sweeps import processes
from tfadvmeta.training.config import TrainConfig

PAGE = (Path(__file__).resolve().parents[1] / "docs" / "how_to" / "papers.md").read_text()
SECTIONS = {text.partition("\n")[0]: text for text in PAGE.split("\n## ")[1:]}
_TRAINING = ["--steps=1", "--tasks_per_step=1", "--batch_size=4", "--validate_every=0", "--quiet"]
TINY = {
    "train": [*_TRAINING, "--backbone=conv4", "--width=2", "--image_size=16", "--shots=1", "--queries=1"],
    "finetune": _TRAINING,
    "evaluate": ["--nochecks", "--noprogress", "--square_queries=2"],
    "compare": ["--format=csv"],
}
PLACES = ("--run_dir", "--model", "--output", "--report")
RADII = {"mdat": [0.003, 0.007, 0.01], "mavrl": [8 / 255]}
PRESET_DATA = {"mini": "mini_imagenet", "fc100": "fc100", "cifar_fs": "cifar_fs", "cifar100": "cifar100"}
# Clean accuracies that each paper prints for its own method, which the section's comparisons must show.
PRINTED = {
    "MDAT": {("mini_imagenet", 67.27), ("mini_imagenet", 67.67), ("fc100", 55.12), ("fc100", 54.87)},
    "MAVRL": {("cifar_fs", 67.75), ("mini_imagenet", 45.82), ("cub", 48.56), ("eurosat", 59.39)},
    "MAVRL as a pre-training": {("cifar10", 74.26), ("stl10", 53.46), ("cub", 18.07), ("cifar10_c", 67.90)},
}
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
    """Bash expands the loops, and `tfadvmeta` is a function that prints its line's number and arguments."""
    script = 'tfadvmeta() { echo "$BASH_LINENO" "$@"; }\n' + "".join(
        re.findall(r"```bash\n(.*?)```", section, re.DOTALL)
    )
    printed = subprocess.run(["bash", "-euc", script], check=True, stdout=subprocess.PIPE, text=True).stdout
    return [line.split() for line in printed.splitlines()]


def test_the_supplements_baseline_has_its_tasks_and_backbone():
    config = parse(TrainConfig, ["--preset=aq_resnet12_cifar_fs"])
    assert (config.method, config.backbone, config.ways, config.shots, config.queries) == ("aq", "resnet12", 5, 5, 15)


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


def flags_of(arguments):
    return dict(argument[2:].partition("=")[::2] for argument in arguments if argument.startswith("--"))


def read(path):
    return json.loads(Path(path).read_text())


def settings_of(run):
    return read(Path(run, "run.json"))["config"]


def check_run(job, flags, run):
    """A preset's name says its method and data set, and the line's own flags win over them."""
    preset, settings = flags.get("preset", ""), settings_of(run)
    if job == "finetune":
        expected = {"method": "whole_at", "learner": "linear"}
        assert Path(settings["init_from"]).name == flags["model"]
    else:
        (dataset,) = (name for word, name in PRESET_DATA.items() if f"_{word}" in preset)
        expected = {"method": max(filter(preset.startswith, METHODS), key=len), "dataset": dataset}
        if preset.startswith("mdat"):
            expected["attack"] = "pgd" if preset.endswith("_pgd") else "fgsm"
    left_out = {"preset", "model", "run_dir", "data_dir", *flags_of(TINY[job])}
    expected |= {name: value or "True" for name, value in flags.items() if name not in left_out}
    assert {name: str(settings[name]) for name in expected} == expected
    assert read(Path(run, "config.json"))["training"]["method"] == expected["method"]


def check_runs(job, flags):
    """A sweep has a run for each of the listed presets or methods, in a folder of that name."""
    if "seed" not in flags:
        return check_run(job, flags, flags["run_dir"])
    runs = {run.parent.name: run for run in Path(flags["run_dir"]).glob("*/seed_0")}
    listed = "method" if "method" in flags else "preset"
    names = flags[listed].split(",")
    assert len(runs) == len(names)
    for name in names:
        check_run(job, flags | {listed: name, "seed": "0"}, runs[name] if len(names) > 1 else [*runs.values()][0])
    return None


def results_in(*places):
    patterns = ["*.json", "*/results/*.json", "*/*/results/*.json"]
    files = [file for place in map(Path, places) for pattern in patterns for file in place.glob(pattern)]
    return files + [Path(place) for place in places if place.endswith(".json")]


def check_results(flags, files):
    """Each run has a result on each data set."""
    runs = [Path(flags["model"])] if "output" in flags else list(Path(flags["model"]).glob("*/seed_0"))
    assert runs
    for run in runs:
        results = [read(file) for file in files if "output" in flags or file.is_relative_to(run)]
        names = flags.get("dataset", settings_of(run)["dataset"]).split(",")
        assert sorted(part["name"] for result in results for part in result["datasets"]) == sorted(names)
        for result in results:
            check_result(flags, result, settings_of(run))


def check_result(flags, result, settings):
    radii = [float(flags["epsilon"])] if "epsilon" in flags else RADII.get(flags.get("protocol"), [settings["epsilon"]])
    assert result["model"]["method"] == settings["method"]
    for part in result["datasets"]:
        threat, sampling = part["protocol"]["threat"], part["protocol"]["sampling"]
        assert (threat["attack"], threat["paper"]) == (flags["attack"], flags.get("protocol"))
        assert (threat["norm"], threat["target"], sampling["split"]) == ("linf", "queries", "test")
        assert sampling["shots"] == (0 if settings["learner"] == "linear" else int(flags.get("shots", 5)))
        for name in {"attack_steps", "step_size"} & set(flags):
            assert threat[name] == pytest.approx(float(Fraction(flags[name])))
        assert [row["epsilon"] for row in part["robust"]] == pytest.approx([] if flags["attack"] == "none" else radii)
        accuracies = [1, *(row["accuracy"] for row in [part["clean"], *part["robust"]]), 0]
        assert accuracies == sorted(accuracies, reverse=True)  # a larger radius never leaves more
        if "report" in flags:
            assert bool(part["analysis"]["loss_surfaces"]) == (part["clean"]["accuracy"] > 0)
            assert part["name"] in Path(flags["report"]).read_text()


def check_comparison(arguments, printed):
    """Returns the data set and clean accuracy of each row from a paper."""
    rows = [row for row in csv.DictReader(printed.splitlines()) if row["dataset"] != "average"]
    files = results_in(*(argument for argument in arguments if not argument.startswith("--")))
    shots = flags_of(arguments).get("shots")
    parts = [part for file in files for part in read(file)["datasets"]]
    parts = [part for part in parts if shots in (None, str(part["protocol"]["sampling"]["shots"]))]
    recipes = {
        (result["model"]["recipe"], result["datasets"][0]["name"])
        for result in map(read, files)
        if result["datasets"][0] in parts
    }
    shown = {(row["model"], row["dataset"]) for row in rows if row["source"] == "measured"}
    assert len(shown) >= len(recipes)  # no two of the page's models are taken for one

    def figures(*values):
        return tuple(-1 if value in (None, "") else round(float(value), 6) for value in values)

    measured = [
        (row["dataset"], figures(row["epsilon"], row["clean"], row["robust"]))
        for row in rows
        if row["source"] == "measured"
    ]
    assert set(measured) == {
        (part["name"], figures(robust.get("epsilon"), part["clean"]["accuracy"], robust.get("accuracy")))
        for part in parts
        for robust in part["robust"] or [{}]
    }
    published = {(row["dataset"], round(100 * float(row["clean"]), 2)) for row in rows if row["source"] == "paper"}
    assert {name for name, _ in published} == {part["name"] for part in parts if "--papers" in arguments}
    if figure := flags_of(arguments).get("figure"):
        assert "<svg" in Path(figure).read_text()
    return published


def evaluate_each_test_once(monkeypatch):
    """Sweeps stay in this process, and a run gets a copy of the figures of any earlier run that met the same test."""
    real, known = sweep_evaluation.run_evaluation, {}

    def evaluate(config, **rest):
        test = config.replace(model=None), settings_of(config.model)["dataset"]
        if test not in known:
            known[test] = real(config, **rest)
        info = load_model(config.model)[1]
        model = origin_of(config.model, info.name)._asdict() | {"method": info.method, "fingerprint": info.fingerprint}
        return known[test] | {"model": known[test]["model"] | model}

    monkeypatch.setattr(processes, "can_repeat_this_one", lambda: False)
    monkeypatch.setattr(sweep_evaluation, "run_evaluation", evaluate)


def shortened(argument, tried):
    """Keeps one seed, which a comma still makes a list, and one of the methods that an earlier turn has tried."""
    if argument.startswith("--seed="):
        return "--seed=0,"
    return "--method=mdat" if argument.startswith("--method=") and argument in tried else argument


@pytest.mark.slow
@pytest.mark.parametrize("title", SECTIONS)
def test_the_commands_do_what_they_say(title, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    evaluate_each_test_once(monkeypatch)
    ordinary = "pre-training" in title
    (write_ordinary_sets if ordinary else write_few_shot_sets)(tmp_path / "DIR", np.random.default_rng(0))
    tried, written, published = collections.defaultdict(set), {}, set()
    for line, job, *arguments in commands(SECTIONS[title]):
        arguments = [shortened(argument, tried[line]) for argument in arguments]
        flags = flags_of(arguments)
        of_sweep = "seed" in flags or (job == "evaluate" and sweep_evaluation.is_sweep(flags["model"]))
        choices = {argument for argument in arguments if not argument.startswith(PLACES)}
        dataset = settings_of(flags["model"])["dataset"] if job == "evaluate" and not of_sweep else flags.get("dataset")
        choices.add(dataset)
        output = flags.get("run_dir") or flags.get("output")
        if choices <= tried[line] and job != "compare" and not of_sweep:
            # This turn of a loop brings no new value, and later commands only need its files.
            if output:
                Path(output).parent.mkdir(exist_ok=True)
                Path(output).symlink_to(written[line, dataset])
            continue
        if job == "evaluate":
            if not of_sweep:
                arguments.append(f"--output={flags.setdefault('output', f'line_{line}.json')}")
            arguments += [] if ordinary else ["--episodes=2", "--queries=1"]
            earlier = set(results_in(flags["model"]))
        capsys.readouterr()
        assert main([job, *arguments, *TINY[job]]) == 0, arguments
        if job == "compare":
            published |= check_comparison(arguments, capsys.readouterr().out)
        elif job == "evaluate":
            check_results(flags, set(results_in(flags["model"])) - earlier if of_sweep else [flags["output"]])
        else:
            check_runs(job, flags)
        tried[line] |= choices
        written[line, dataset] = output and Path(output).absolute()
    assert published >= PRINTED[title]
