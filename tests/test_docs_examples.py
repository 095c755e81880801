"""The manual's commands and examples run as written, at tiny sizes, and its links and flag reference are current."""

import importlib
import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from test_paper_commands import CIFAR10, write_classes

from tfadvmeta import api
from tfadvmeta.data.benchmarks.registry import BENCHMARKS
from tfadvmeta.objectives.methods import METHODS
from tfadvmeta.objectives.terms import TERMS

ROOT = Path(__file__).resolve().parents[1]
_TRAINING = {"steps": 1, "tasks_per_step": 1, "batch_size": 4, "attack_steps": 1, "validate_every": 0, "quiet": True}
TINY = {
    "train": _TRAINING | {"backbone": "conv4", "width": 2, "image_size": 16, "shots": 1, "queries": 1},
    "finetune": _TRAINING,
    "evaluate": {"checks": False, "progress": False, "square_queries": 2},
}
FEW_EPISODES = {"episodes": 2, "ways": 2, "shots": 1, "queries": 1}


def blocks(page):
    return re.findall(r"```(bash|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """The folders that the pages speak of."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    for name in ("fc100", "cifar_fs", "cub"):
        for split, classes in BENCHMARKS[name].splits.items():
            write_classes(tmp_path / "DIR" / name / split, classes[:5], 2, random)
    for split in ("train", "test"):
        write_classes(tmp_path / "DIR" / "cifar10" / split, CIFAR10[:2], 3, random)
    write_classes(tmp_path / "archive", [f"part {letter}" for letter in "abcdefghij"], 2, random)
    write_classes(tmp_path / "photos", ["heron", "egret"], 5, random)
    write_classes(tmp_path, ["new"], 2, random)
    return tmp_path


def run_command(line, ordinary):
    """`ordinary` gathers the runs that are ordinary classifiers, which take no episodes."""
    module, *arguments = shlex.split(line, comments=True)[2:]
    job, flags = module.removeprefix("tfadvmeta."), dict(argument.partition("=")[::2] for argument in arguments)
    if flags.get("--run_dir") == "RUN":  # a placeholder, which stands for a new folder each time
        shutil.rmtree("RUN", ignore_errors=True)
    if job == "finetune":
        ordinary.add(flags["--run_dir"])
    tiny = TINY.get(job, {}) | (FEW_EPISODES if job == "evaluate" and flags["--model"] not in ordinary else {})
    if "--init_from" in flags:  # which brings its own architecture
        tiny = {name: value for name, value in tiny.items() if name not in ("backbone", "width", "image_size")}
    shrunk = [*arguments, *(f"--{name}={value}" for name, value in tiny.items())]
    assert importlib.import_module(module).main(shrunk) == 0, line


def run_python(block, names):
    def shrunk(job, tiny):
        return lambda *arguments, **settings: job(*arguments, **settings | tiny)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(api, "train", shrunk(api.train, TINY["train"]))
        patch.setattr(api, "evaluate", shrunk(api.evaluate, TINY["evaluate"] | FEW_EPISODES))
        exec(block, names)


def follow(page):
    """Returns what its Python examples define."""
    names, ordinary = {}, set()
    for language, block in blocks(page):
        if language == "python":
            run_python(block, names)
            continue
        for line in block.replace("\\\n", "").splitlines():
            if line.startswith("python -m tfadvmeta."):
                run_command(line, ordinary)
    return names


@pytest.mark.slow
def test_the_researchers_page(workplace):
    assert follow("docs/researcher.md")["result"]["episodes"] == 2
    assert "<html" in (workplace / "mdat.html").read_text()


@pytest.mark.slow
def test_the_engineers_page(workplace):
    assert follow("docs/engineer.md")["answer"].label in ("heron", "egret")
    assert len((workplace / "labels.csv").read_text().splitlines()) == 3
    assert (workplace / "saved" / "saved_model.pb").exists()
    assert follow("docs/predict.md")["answer"].label in ("dark", "light")


@pytest.mark.slow
def test_the_auditors_page(workplace):
    assert "no_gradients" in [warning["code"] for warning in follow("docs/auditor.md")["result"]["warnings"]]
    assert "<html" in (workplace / "audit.html").read_text()


@pytest.mark.slow
def test_adding_a_method(workplace):
    try:
        assert follow("docs/adding_a_method.md")["result"]["episodes"] == 2
    finally:
        METHODS.pop("anchored", None)
        TERMS.pop("drift", None)
    (events,) = (workplace / "runs" / "anchored" / "tensorboard").glob("**/events.*")
    assert b"loss/drift" in events.read_bytes()


@pytest.mark.slow
def test_training_without_episodes(workplace):
    follow("docs/whole_class.md")
    assert (workplace / "SAVED" / "saved_model.pb").exists()


@pytest.mark.slow
def test_the_readme(workplace):
    shutil.copy(ROOT / "tests" / "stored" / "format1" / "result.json", "other.json")
    shutil.copytree("archive", "photos", dirs_exist_ok=True)
    follow("README.md")
    assert (workplace / "SAVED" / "saved_model.pb").exists()


@pytest.mark.slow
def test_python_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for page in ("data", "training", "export"):
        for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(), re.DOTALL):
            exec(block, names)
    assert names["episode"].query_images.shape == (75, 28, 28, 3)
    assert names["result"]["episodes"] == 2
    assert names["logits"].shape == (4, 3)


def test_links_lead_somewhere():
    def exists(page, link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not (anchor and target.exists()):
            return target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        return anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]

    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)]+)", page.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not exists(page, link)] == []


def test_flag_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "flag_reference.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run python scripts/flag_reference.py"
    assert set(script["COMMANDS"]) == {
        path.stem for path in (ROOT / "tfadvmeta").glob("*.py") if "command.run(" in path.read_text()
    }
