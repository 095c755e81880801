"""The models in the package: every command finds them by name, and they are the ones that their cards describe."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from small import write_colour_classes

from tfadvmeta import api, predict
from tfadvmeta.common.flagfiles import preset_settings
from tfadvmeta.errors import UserError
from tfadvmeta.models.checkpoints import Checkpoint
from tfadvmeta.models.folder import ModelFolder
from tfadvmeta.models.loading import load_model
from tfadvmeta.models.names import SHIPPED_FOLDER, SHIPPED_MODELS
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.run_folder import RunFolder, binding_settings

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_is_predicts_default(support, queries, capsys):
    assert predict.main([f"--support={support}", "--format=json", str(queries)]) == 0
    output = json.loads(capsys.readouterr().out)
    assert output["model"] == "robust_photos"
    assert [(each["label"], each["calibrated"]) for each in output["predictions"]] == [
        (colour, False) for colour in ("blue", "grey", "red")
    ]
    with pytest.warns(UserWarning, match="uncalibrated: measuring it takes 10 different photos"):
        assert [each.label for each in api.predict(queries, support=support)] == ["blue", "grey", "red"]


@pytest.mark.parametrize(
    ("name", "megabytes", "resolved"),
    [("robust_cifar_fs", 10, {"image_size": 32}), ("robust_photos", 25, {"image_size": 224, "crop": True})],
)
def test_each_is_small_and_was_trained_by_its_preset(name, megabytes, resolved):
    assert sum(path.stat().st_size for path in (SHIPPED_FOLDER / name).iterdir()) < megabytes * 10**6
    architecture, training, recipe, _ = ModelFolder(SHIPPED_FOLDER / name).read_description()
    preset = TrainConfig.of(None, preset_settings(name) | resolved)
    assert binding_settings(dict(preset)) == binding_settings(dict(TrainConfig(**dict(architecture), **recipe)))
    assert (training.dataset, recipe["steps"]) == (preset.dataset or "photo_pool", preset.steps)
    assert training.data_dir is None and not {"run_dir", "data_dir"} & set(recipe)


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_its_card_describes_these_weights(name):
    assert load_model(name)[1].fingerprint in (ROOT / "docs" / "model_card.md").read_text()


def test_shipping_rounds_each_kernel_to_half_a_step_of_its_column(tmp_path):
    random = np.random.default_rng(0)
    kernel = random.normal(size=(3, 3, 20, 4)).astype(np.float32) * np.float32([1e-4, 1, 50, 0])
    arrays = {"kernel": kernel, "bias": kernel[0, 0, 0], "token": kernel[:1, :1, 0], "scale": np.ones((), np.float32)}
    for name, checkpoint in {"whole": Checkpoint(arrays, {}), "small": Checkpoint(arrays, {}).quantised()}.items():
        checkpoint.write(tmp_path / f"{name}.safetensors")
    found = Checkpoint.read(tmp_path / "small.safetensors").arrays
    assert {name: array.dtype for name, array in found.items()} == dict.fromkeys(arrays, np.float32)
    assert (np.abs(found.pop("kernel") - kernel) <= np.abs(kernel).max((0, 1, 2)) / 253).all()
    assert all(np.array_equal(array, arrays[name]) for name, array in found.items())
    assert (tmp_path / "small.safetensors").stat().st_size < (tmp_path / "whole.safetensors").stat().st_size / 2


def test_a_folder_of_its_name_comes_first(runs):
    shutil.copytree(runs / "dn4", "robust_cifar_fs")
    assert load_model("robust_cifar_fs")[1].head == "dn4"


def test_a_run_starts_from_it_and_records_its_name(tmp_path):
    data = write_colour_classes(tmp_path / "data", ["train"], classes=2, images=2)
    settings = {"method": "nt", "learner": "cosine", "ways": 2, "shots": 1, "queries": 1, "learning_rate": 0}
    api.train(init_from="robust_cifar_fs", dataset=data, run_dir="run", steps=1, validate_every=0, **settings)
    assert RunFolder("run").read()["config"]["init_from"] == "robust_cifar_fs"
    np.testing.assert_array_equal(*(api.load(model).encoder.weights[0] for model in ("run", "robust_cifar_fs")))


def test_it_does_not_take_a_folder_for_a_training_class_by_its_name(tmp_path):
    photos = write_colour_classes(tmp_path, ["photos"], classes=2, images=2) / "photos"
    (photos / "photos hue 0").rename(photos / "dinosaur")
    result = api.evaluate("robust_cifar_fs", dataset=photos, attack="none", episodes=2)
    assert [row["name"] for row in result["datasets"][0]["per_class"]] == ["dinosaur", "photos hue 1"]


def test_it_knows_the_names_of_its_training_classes_in_another_benchmark(tmp_path):
    photos = write_colour_classes(tmp_path / "fc100", ["test"], classes=2, images=2) / "test"
    (photos / "test hue 0").rename(photos / "bee")
    with pytest.raises(UserError, match=r"trained on 1 of the 2 .*bee"):
        api.evaluate("robust_cifar_fs", dataset="fc100", data_dir=tmp_path)


@pytest.mark.parametrize("brightness", [0, 10])
def test_it_knows_its_training_images_under_any_name(shared, tmp_path, brightness):
    tiles = runpy.run_path(str(shared / "data" / "unpack.py"))["tiles"]
    for name in ("Bear", "Apple", "Bus", "Chair", "Lion"):
        (folder := tmp_path / "photos" / name).mkdir(parents=True)
        for index, tile in enumerate(tiles(next(shared.glob(f"data/sheets/cifar100/{name.lower()}.*")), 6)):
            tile.point(lambda value: value + brightness).save(folder / f"{index}.png")
    with pytest.raises(UserError, match="trained on 5 of the 5 classes"):
        api.evaluate("robust_cifar_fs", dataset=tmp_path / "photos")


@pytest.mark.slow
def test_it_is_accurate_and_robust_on_new_classes(shared, tmp_path):
    tiles = runpy.run_path(str(shared / "data" / "unpack.py"))["tiles"]
    for name in (shared / "data" / "splits" / "cifar_fs" / "test.txt").read_text().split():
        (folder := tmp_path / "photos" / name).mkdir(parents=True)
        for index, tile in enumerate(tiles(next(shared.glob(f"data/sheets/cifar100/{name}.*")), 30)):
            tile.save(folder / f"{index}.png")
    result = api.evaluate("robust_cifar_fs", dataset=tmp_path / "photos", episodes=30, queries=1, checks=False)
    # About two standard errors under the card's figures.
    assert result["clean"]["accuracy"] > 0.62
    assert result["robust"][0]["accuracy"] > 0.36


@pytest.mark.slow
def test_the_default_is_accurate_and_robust_on_photos(shared, tmp_path):
    subprocess.run([sys.executable, shared / "data" / "unpack.py", tmp_path, "photos"], check=True)
    birds = tmp_path / "photos" / "test" / "birds"
    result = api.evaluate("robust_photos", dataset=birds, episodes=6, queries=1, checks=False)
    assert result["robust"][0]["epsilon"] == pytest.approx(4 / 255)
    # Over two standard errors under the figures in docs/results.md.
    assert result["clean"]["accuracy"] > 0.75
    assert result["robust"][0]["accuracy"] > 0.4
