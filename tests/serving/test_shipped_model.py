"""The model in the package: every command finds it by name, and it is the one that its card describes."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from small import write_colour_classes

from tfadvmeta import api, predict
from tfadvmeta.common.flagfiles import preset_settings
from tfadvmeta.errors import UserError
from tfadvmeta.models.folder import ModelFolder
from tfadvmeta.models.loading import load_model
from tfadvmeta.models.names import SHIPPED_FOLDER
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


def test_it_is_small_and_was_trained_by_its_preset():
    assert sum(path.stat().st_size for path in (SHIPPED_FOLDER / "robust_cifar_fs").iterdir()) < 10**7
    architecture, training, recipe, _ = ModelFolder(SHIPPED_FOLDER / "robust_cifar_fs").read_description()
    preset = TrainConfig.of(None, preset_settings("robust_cifar_fs") | {"image_size": 32})
    assert binding_settings(dict(preset)) == binding_settings(dict(TrainConfig(**dict(architecture), **recipe)))
    assert (training.dataset, recipe["steps"]) == (preset.dataset, preset.steps)
    assert training.data_dir is None and not {"run_dir", "data_dir"} & set(recipe)


def test_its_card_describes_these_weights():
    assert load_model("robust_cifar_fs")[1].fingerprint in (ROOT / "docs" / "model_card.md").read_text()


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
