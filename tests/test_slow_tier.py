"""Every preset on real images, and the package as users install and run it."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from small import write_colour_classes

from tfadvmeta import train
from tfadvmeta.common.flagfiles import preset_names
from tfadvmeta.models.loading import load_learner

pytestmark = pytest.mark.slow
ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def data_dir(shared, tmp_path_factory):
    """Unpacked once for all the workers."""
    folder = tmp_path_factory.getbasetemp() / (".." if "PYTEST_XDIST_WORKER" in os.environ else ".") / "benchmarks"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            unpack = [sys.executable, shared / "data" / "unpack.py", folder]
            subprocess.run(unpack, check=True)
    return folder.resolve()


@pytest.mark.parametrize("preset", preset_names())
def test_a_preset_trains(preset, data_dir, tmp_path):
    small = ["--steps=3", "--tasks_per_step=1", "--shots=1", "--queries=2", "--batch_size=4", "--validate_every=0"]
    if preset == "robust_photos":  # the one preset that names no data
        small.append(f"--dataset={data_dir}/photos/val/rubbish/glass")
    assert train.main([f"--preset={preset}", f"--data_dir={data_dir}", f"--run_dir={tmp_path}", *small]) == 0
    learner, info = load_learner(tmp_path)
    assert info.step == 3
    first_shift = learner.encoder.weights[2].numpy()
    assert np.isfinite(first_shift).all() and first_shift.any()


def test_the_benchmark_times_both_sides(data_dir):
    pytest.importorskip("torch")
    command = [sys.executable, ROOT / "scripts/benchmark.py", "mdat32_fgsm:3", f"--data_dir={data_dir}"]
    name, steps, *cells = subprocess.check_output(command, text=True).splitlines()[-1].strip("| ").split(" | ")
    assert (name, steps) == ("`mdat32_fgsm`", "3")
    step, whole = ([float(cell.removesuffix("x")) for cell in group] for group in (cells[:3], cells[3:6]))
    for theirs, ours, ratio in (step, whole):
        assert ratio == pytest.approx(theirs / ours, rel=0.05)
    assert 0 < 2 * step[0] < whole[0] and 0 < 2 * step[1] < whole[1]


def test_the_wheel_predicts_offline_and_runs_the_quickstart_in_another_directory(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info"))
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, source], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    shipped = {path.relative_to(site) for path in site.glob("tfadvmeta/**/*.*")}
    ours = [*ROOT.glob("tfadvmeta/**/*.*"), *ROOT.glob("tfadvmeta/presets/*.cfg")]
    assert shipped == {path.relative_to(ROOT) for path in ours if path.suffix != ".pyc"}

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE, text=True)

    assert run("-c", "import tfadvmeta; print(tfadvmeta.__file__)").stdout.startswith(str(site))
    write_colour_classes(tmp_path, ["photos"], classes=2, images=2)
    answers = json.loads(run("-m", "tfadvmeta", "predict", "--support=photos", "--format=json", "photos").stdout)
    assert (answers["model"], len(answers["predictions"])) == ("robust_photos", 4)
    run("-m", "tfadvmeta.train", "--preset=quickstart")
    (evaluate,) = (
        line for line in (ROOT / "scripts/quickstart.sh").read_text().splitlines() if "--output=runs/q" in line
    )
    run(*evaluate.split()[1:])
    result = json.loads((tmp_path / "runs" / "quickstart.json").read_text())
    assert result["clean"]["accuracy"] > 0.9
    assert result["robust"][0]["accuracy"] > 0.4
