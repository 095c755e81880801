"""The manual's commands and examples run as written, at tiny sizes, and its links and flag reference are current."""

import json
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
from test_paper_commands import CIFAR10, flags_of, write_classes

from tfadvmeta import api
from tfadvmeta.__main__ import JOBS, main
from tfadvmeta.data.benchmarks.registry import BENCHMARKS
from tfadvmeta.objectives.methods import METHODS
from tfadvmeta.objectives.terms import TERMS
from tfadvmeta.sweeps import processes

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
_TRAINING = {"steps": 1, "tasks_per_step": 1, "batch_size": 4, "attack_steps": 1, "validate_every": 0, "quiet": True}
TINY = {
    "train": _TRAINING | {"backbone": "conv4", "width": 2, "image_size": 16, "shots": 1, "queries": 1},
    "finetune": _TRAINING,
    "evaluate": {"checks": False, "progress": False, "square_queries": 2},
}
LARGE_MODELS = ("robust_photos", "runs/tuned", "hf://microsoft/resnet-50")
FEW_EPISODES = {"episodes": 2, "ways": 2, "shots": 1, "queries": 1}


def blocks(page):
    """Leaves out blocks marked `py`, which need another framework."""
    return re.findall(r"```(bash|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """The folders that the pages speak of."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(processes, "can_repeat_this_one", lambda: False)  # so a sweep imports TensorFlow only once
    random = np.random.default_rng(0)
    for name in ("fc100", "cifar_fs", "cub", "mini_imagenet", "flower", "eurosat"):
        for split, classes in BENCHMARKS[name].splits.items():
            write_classes(tmp_path / "DIR" / name / split, [c for c in classes if "/" not in c][:10], 2, random)
    for split in ("train", "test"):
        write_classes(tmp_path / "DIR" / "cifar10" / split, CIFAR10[:2], 3, random)
    write_classes(tmp_path / "archive", [f"part {letter}" for letter in "abcdefghij"], 2, random)
    write_classes(tmp_path / "photos", ["heron", "egret"], 5, random)
    write_classes(tmp_path / "test_photos", ["heron", "egret"], 2, random)
    write_classes(tmp_path, ["new"], 2, random)
    return tmp_path


def run_command(line, ordinary):
    """`ordinary` gathers the runs that are ordinary classifiers, which take no episodes."""
    job, *arguments = shlex.split(line, comments=True)[1:]
    flags = flags_of(arguments)
    if job == "finetune":
        ordinary.add(flags["run_dir"])
    episodic = job == "evaluate" and "support" not in flags and flags["model"] not in ordinary
    tiny = TINY.get(job, {}) | (FEW_EPISODES if episodic else {})
    if job == "evaluate" and flags.get("model", "robust_photos") in LARGE_MODELS:
        tiny |= {"attack": "fgsm"} | ({"image_size": 32} if flags.get("model", "").startswith("hf:") else {})
    if "init_from" in flags:  # which brings its own architecture
        tiny = {name: value for name, value in tiny.items() if name not in ("backbone", "width", "image_size")}
    if "plugin" in flags and "backbone" in flags:
        del tiny["backbone"]
    if "," in flags.get("seed", ""):  # a sweep, which keeps the fewest seeds that have a deviation
        tiny |= {"seed": "0,1"}
    if job == "evaluate" and any(Path(flags.get("model", "absent")).glob("*/seed_0")):
        tiny |= {"attack": "fgsm"}
    assert main([job, *arguments, *(f"--{name}={value}" for name, value in tiny.items())]) == 0, line


def run_python(block, names):
    real_train, real_evaluate = api.train, api.evaluate

    def train(*arguments, **settings):
        own = {name: settings[name] for name in settings.keys() & {"backbone"}}
        return real_train(*arguments, **settings | TINY["train"] | (own and own | {"image_size": 28}))

    def evaluate(*arguments, **settings):
        episodes = {} if "class_names" in settings else FEW_EPISODES
        return real_evaluate(*arguments, **settings | TINY["evaluate"] | episodes)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(api, "train", train)
        patch.setattr(api, "evaluate", evaluate)
        exec(block, names)


def follow(page):
    """Returns what its Python examples define."""
    names, ordinary = {}, set()
    for language, block in blocks(page):
        if file := re.match(r"# (\w+\.py)\n", block):  # a block that begins with a file's name is that file
            Path(file[1]).write_text(block)
            continue
        if language == "python":
            run_python(block, names)
            continue
        for line in block.replace("\\\n", "").splitlines():
            if line.startswith("tfadvmeta "):
                run_command(line, ordinary)
    return names


def warning_codes(result):
    return [warning["code"] for warning in result["warnings"]]


@pytest.mark.slow
def test_the_readme(workplace, capsys):
    follow("README.md")
    assert (workplace / "saved" / "saved_model.pb").exists()
    assert "paper: MDAT" in capsys.readouterr().out


@pytest.mark.slow
def test_the_researchers_tutorial(workplace):
    follow("docs/tutorials/researcher.md")
    for name in ("AT", "MDAT", "Ours"):
        assert re.search(rf"^\W*{name}\b.*&.*\\pm", (workplace / "table.tex").read_text(), re.MULTILINE), name
    (events,) = (workplace / "runs" / "drift" / "anchored" / "seed_1" / "tensorboard").iterdir()
    assert b"loss/drift" in events.read_bytes()


@pytest.mark.slow
def test_the_engineers_tutorial(workplace):
    assert follow("docs/tutorials/engineer.md")["answer"].label in ("heron", "egret")
    assert "<html" in (workplace / "report.html").read_text()
    assert len((workplace / "labels.csv").read_text().splitlines()) == 3
    assert (workplace / "saved" / "saved_model.pb").exists()


@pytest.mark.slow
def test_the_auditors_tutorial(workplace):
    follow("docs/tutorials/auditor.md")
    assert "<html" in (workplace / "audit.html").read_text()


@pytest.mark.slow
def test_evaluating_someone_elses_model(workplace):
    names = follow("docs/how_to/audit.md")
    assert not {"no_gradients", "zero_gradients"} & set(warning_codes(names["in_jax"]))
    assert names["in_jax"]["robust"][0]["accuracy"] < names["in_jax"]["clean"]["accuracy"]
    assert names["result"]["episodes"] == 10  # an ordinary classifier meets each photo once
    assert np.abs(names["attacked"] - names["images"]).max() == pytest.approx(8 / 255, abs=1e-6)


@pytest.mark.slow
def test_using_a_pretrained_encoder(workplace, monkeypatch, capsys):
    monkeypatch.setitem(TINY, "train", _TRAINING | {"image_size": 28, "encoder_size": 28, "batch_size": 2})
    monkeypatch.setitem(TINY, "evaluate", TINY["evaluate"] | {"attack": "fgsm"})
    follow("docs/how_to/pretrained.md")
    assert capsys.readouterr().out.count("The encoder is pretrained (hf://facebook/dinov2-small)") == 2


@pytest.mark.slow
def test_adding_a_method(workplace):
    try:
        assert follow("docs/how_to/add_a_method.md")["result"]["episodes"] == 2
    finally:
        METHODS.pop("squeezed", None)
        TERMS.pop("squeeze", None)
    for run, term in (("anchored", b"loss/drift"), ("squeezed", b"loss/squeeze")):
        (events,) = (workplace / "runs" / run / "tensorboard").glob("**/events.*")
        assert term in events.read_bytes()


@pytest.mark.slow
def test_training(workplace):
    assert follow("docs/how_to/train.md")["result"]["episodes"] == 2
    assert (workplace / "runs" / "own" / "backbone.keras").exists()


@pytest.mark.slow
def test_exporting(workplace):
    names = follow("docs/how_to/export.md")
    assert names["answer"]["label"][0].numpy() in (b"heron", b"egret")
    assert names["logits"].shape == (4, 3)


@pytest.mark.slow
@pytest.mark.parametrize(("page", "method"), [("docs/how_to/workers.md", "mavrl"), ("docs/model_card.md", "taught")])
def test_the_pages_that_train_a_preset(workplace, page, method):
    follow(page)
    assert json.loads((workplace / "RUN" / "config.json").read_text())["training"]["method"] == method


@pytest.mark.slow
def test_the_results_page(workplace, capsys):
    follow("docs/results.md")
    assert "eurosat" in capsys.readouterr().out


@pytest.mark.slow
def test_the_reference_pages(workplace):
    assert follow("docs/reference/data.md")["episode"].query_images.shape == (75, 28, 28, 3)
    assert follow("docs/reference/predict.md")["answer"].label in ("dark", "light")


def test_every_page_with_examples_is_followed():
    with_examples = {page.relative_to(ROOT).as_posix() for page in PAGES if blocks(page)}
    followed = set(re.findall(r'"([\w/]+\.md)"', Path(__file__).read_text()))
    assert {page for page in with_examples - followed if Path(page).stem != "papers"} == set()  # it has its own tests


def test_links_lead_somewhere():
    def exists(page, link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not (anchor and target.exists()):
            return target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        return anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]

    pages = [*PAGES, ROOT / "CHANGELOG.md"]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)]+)", page.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not exists(page, link)] == []
    listed = {ROOT / link.partition("#")[0] for page, link in links if page == PAGES[0]}
    assert set(PAGES[1:]) <= listed


def test_flag_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "flag_reference.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run python scripts/flag_reference.py"
    assert set(JOBS) == {path.stem for path in (ROOT / "tfadvmeta").glob("*.py") if "command.run(" in path.read_text()}
