"""Pretrained encoders as `--model` and `--backbone`, on tiny random weights in the libraries' own file layouts."""

import functools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from tests.photos import photo, write_photos
from tests.small import random_episode
from tfadvmeta import api, compare, evaluate, predict, train
from tfadvmeta.encoders.pretrained import hub
from tfadvmeta.errors import UserError
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.setup.parts import assemble, resolve
from tfadvmeta.training.step import Stepper

TINY = Path(__file__).parents[1] / "stored" / "pretrained"
EPISODES = {"ways": 3, "shots": 2, "queries": 2}
QUICK = EPISODES | {"steps": 2, "validate_every": 0, "quiet": True}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("data") / "photos", "abcdefghij", 5)


@pytest.fixture
def source(tmp_path):
    return shutil.copytree(TINY / "dinov2", tmp_path / "private" / "tiny")


def logits(model, size=16):
    episode = random_episode(size=size)
    return model.logits(model.adapt(*episode[:2], 3), episode.query_images).numpy()


def test_a_result_and_a_comparison_say_that_the_encoder_is_pretrained(photos, source, tmp_path, capsys):
    flags = [f"--model={source}", f"--dataset={photos}", "--image_size=24", "--attack=fgsm", "--epsilon=4/255"]
    assert evaluate.main([*flags, "--episodes=2", "--shots=2", "--queries=2", f"--output={tmp_path}/r.json"]) == 0
    assert "pretrained (tiny)" in capsys.readouterr().out
    assert compare.main([f"{tmp_path}/r.json"]) == 0
    assert "pretrained (tiny)" in capsys.readouterr().out
    text = (tmp_path / "r.json").read_text()
    assert "private" not in text and json.loads(text)["datasets"][0]["protocol"]["sampling"]["image_size"] == 24


@pytest.mark.filterwarnings("ignore:confidence is uncalibrated")
def test_an_export_answers_as_predict_does(photos, source, tmp_path):
    queries = [tmp_path / f"{seed}.png" for seed in range(50, 1000, 100)]
    for query in queries:
        photo(int(query.stem), size=16).save(query)
    expected = [answer.label for answer in api.predict(queries, model=source, support=photos)]
    api.export(source, tmp_path / "saved", support=photos)
    saved = tf.saved_model.load(tmp_path / "saved")
    answers = saved.predict_bytes([file.read_bytes() for file in queries])
    assert [label.decode() for label in answers["label"].numpy()] == expected and len(set(expected)) > 1
    assert predict.main([f"--model={source}", f"--support={photos}", "--image_size=32", str(queries[0])]) == 0


@pytest.mark.parametrize(
    ("family", "method"), [("dinov2", "mdat"), ("vit", "mavrl"), ("resnet", "aq"), ("convnext", "taught")]
)
def test_a_run_starts_from_the_pretrained_weights_and_then_stands_alone(family, method, photos, tmp_path):
    source = shutil.copytree(TINY / family, tmp_path / "private" / family)
    before = api.load(source, image_size=32).encoder.variables
    settings = QUICK | {"method": method, "image_size": 32, "attack_steps": 1, "learning_rate": 1e-4}
    api.train(backbone=source, dataset=photos, run_dir=tmp_path / "run", **settings)
    shutil.rmtree(source)
    after = api.load(tmp_path / "run")
    moved = [
        np.abs(weight - before[name]).max() for name, weight in after.encoder.variables.items() if weight.trainable
    ]
    assert 0 < max(moved) < 1e-3 and after.info.pretrained == family
    assert "private" not in (tmp_path / "run" / "config.json").read_text()


@pytest.mark.parametrize(
    ("family", "method", "precision"),
    [
        ("dinov2", "aq", "mixed_bfloat16"),
        pytest.param("dinov2", "aq", "mixed_float16", marks=pytest.mark.slow),
        pytest.param("dinov2", "mavrl", "mixed_bfloat16", marks=pytest.mark.slow),
        pytest.param("convnext", "aq", "mixed_bfloat16", marks=pytest.mark.slow),
        pytest.param("resnet", "aq", "mixed_bfloat16", marks=pytest.mark.slow),
        pytest.param("dinov2", "mdat", "mixed_bfloat16", marks=pytest.mark.slow),
    ],
)
def test_a_step_in_mixed_precision_is_near_the_step_in_float32(family, method, precision, photos, float32_step):
    exact, mixed = float32_step(family, method), first_step(photos, family, method, precision)
    assert not np.array_equal(exact, mixed) and np.corrcoef(exact, mixed)[0, 1] > 0.95


@pytest.fixture(scope="module")
def float32_step(photos):
    return functools.cache(lambda family, method: first_step(photos, family, method, "float32"))


def first_step(photos, family, method, precision):
    """Returns the change in the weights. Epsilon is 0, since rounding flips some of an attack's signs."""
    settings = {"method": method, "precision": precision, "optimizer": "sgd", "attack_steps": 1, "epsilon": 0}
    config = TrainConfig(**QUICK | settings, backbone=TINY / family, dataset=photos, image_size=64, run_dir="unused")
    parts = assemble(*resolve(config, None), None)
    before = [weight.numpy() for weight in parts.trainable]
    Stepper(parts.objective, parts.trainable, config)([(parts.task(0), np.zeros(2, np.int64))], 0.01)
    return np.concatenate([(new - old).numpy().ravel() for new, old in zip(parts.trainable, before, strict=True)])


def test_a_model_from_a_pretrained_encoder_is_fine_tuned_further(photos, source, tmp_path):
    settings = {"dataset": photos, "steps": 1, "batch_size": 4, "attack_steps": 1, "linear_only": True, "quiet": True}
    api.finetune(source, run_dir=tmp_path / "first", **settings)
    expected = logits(api.load(source))
    shutil.rmtree(source)
    api.finetune(tmp_path / "first", run_dir=tmp_path / "second", **settings)
    model = api.load(tmp_path / "second", head="cosine")
    np.testing.assert_array_equal(logits(model), expected)
    assert model.info.pretrained == "tiny"


def _change_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def _drop_weight(folder):
    arrays = safetensors.numpy.load_file(folder / "model.safetensors")
    del arrays[next(name for name in sorted(arrays) if "norm1.bias" in name)]
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: _change_config(folder, model_type="swin"), "swin is not built here"),
        (lambda folder: _change_config(folder, hidden_act="relu"), "hidden_act=relu is not built here"),
        (lambda folder: _change_config(folder, num_hidden_layers=1), "it has the weight blocks.1."),
        (lambda folder: _change_config(folder, mlp_ratio=3), "does not have the shape"),
        (lambda folder: _change_config(folder, hidden_size="wide"), "config.json"),
        (lambda folder: _change_config(folder, num_attention_heads=5), "config.json"),
        (_drop_weight, "lacks the weight blocks.0.norm1.bias"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "are never read"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"version https://git-lfs"), "is damaged"),
        (lambda folder: (folder / "preprocessor_config.json").unlink(), "has no preprocessor_config.json"),
    ],
)
def test_a_faulty_model_gets_one_line(damage, message, source, photos, tmp_path, capsys):
    damage(source)
    assert train.main(
        [f"--backbone={source}", f"--dataset={photos}", "--queries=2", "--shots=2", f"--run_dir={tmp_path}/run"]
    )
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and str(source) in line and not (tmp_path / "run").exists()


def test_without_a_network_a_cached_model_opens_and_another_gets_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    cached = tmp_path / "models--someone--tiny"
    shutil.copytree(TINY / "vit", cached / "snapshots" / (commit := "a" * 40))
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(commit)
    for name in ("hf://someone/tiny", f"hf://someone/tiny@{commit}"):
        np.testing.assert_array_equal(
            logits(api.load(name, image_size=16)), logits(api.load(TINY / "vit", image_size=16))
        )
    with pytest.raises(UserError, match=r"^hf://someone/other: it cannot be downloaded .*folder of its files$"):
        api.load("hf://someone/other")
    with pytest.raises(UserError, match="expected hf://owner/name"):
        hub.find_file("hf://tiny", "config.json")


def test_init_from_points_a_pretrained_encoder_to_backbone(source, photos, tmp_path):
    with pytest.raises(UserError, match="give it as --backbone"):
        api.train(init_from=source, dataset=photos, run_dir=tmp_path / "run")


@pytest.mark.slow
def test_a_real_model_tells_real_photos_apart_and_a_missing_one_gets_one_line(shared, tmp_path):
    subprocess.run([sys.executable, shared / "data" / "unpack.py", tmp_path, "photos"], check=True)
    settings = {"dataset": tmp_path / "photos/val/birds", "image_size": 112, "episodes": 6, "queries": 4}
    assert api.evaluate("hf://facebook/dinov2-small", attack="none", **settings)["clean"]["accuracy"] > 0.85
    with pytest.raises(UserError, match="^hf://facebook/dinov2-small@no-such-branch: "):
        api.load("hf://facebook/dinov2-small@no-such-branch")
