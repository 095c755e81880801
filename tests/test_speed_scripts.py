"""The speed scripts run and report what they should. No test here depends on how long anything takes."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from small import write_colour_classes

SCRIPTS = Path(__file__).resolve().parents[1] / "scripts"


def script(name, *arguments, python=sys.executable, **options):
    return subprocess.run([python, SCRIPTS / name, *arguments], capture_output=True, text=True, **options)


@pytest.fixture
def baseline(tmp_path):
    path = tmp_path / "baseline.py"
    path.write_text("""print('{"seconds": 1000, "peak_mb": 7}')""")
    return f"--baseline={path}"


def cells(table):
    return [cell.strip() for cell in table.splitlines()[-1].split("|")[1:-1]]


@pytest.mark.slow
def test_the_compiled_step_gives_tensorflows_loss_under_jax(tmp_path, baseline):
    # In a folder of its own, because TensorFlow imports JAX wherever it finds it.
    # Its other dependencies are TensorFlow's too.
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", f"--target={tmp_path}/site"]
    subprocess.run([*install, "jax==0.10.2", "jaxlib==0.10.2"], check=True)
    small = (
        f"--flags=--dataset={write_colour_classes(tmp_path / 'data')} --image_size=16 --width=8 --shots=2 --queries=2"
    )
    script("stablehlo.py", "write", tmp_path, "mdat32_pgd4", "--tasks=2", small, check=True)
    with_jax = os.environ | {"PYTHONPATH": f"{tmp_path}/site"}
    name, _, loss, expected, _, theirs, _ = cells(
        script("stablehlo.py", "time", tmp_path, baseline, env=with_jax).stdout
    )
    assert (name, theirs) == ("`mdat32_pgd4`", "1000.0000")
    assert float(loss) == pytest.approx(float(expected), rel=2e-3)

    saved = dict(np.load(tmp_path / "mdat32_pgd4.npz"))
    np.savez(tmp_path / "mdat32_pgd4.npz", **saved | {"loss": 2 * saved["loss"]})
    assert "its loss is" in script("stablehlo.py", "time", tmp_path, env=with_jax).stderr
