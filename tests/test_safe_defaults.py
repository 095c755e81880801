"""No output replaces an input, nothing shared holds a path, and no default is silently replaced."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from small import SIZE, random_episode, write_colour_classes

from tfadvmeta import api, compare, evaluate, export, finetune, predict, train
from tfadvmeta.classifier import ModelInfo

STORED = Path(__file__).parent / "stored" / "format1"
QUICK = "--model=RUN --attack=none --episodes=2"


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photos = write_colour_classes(tmp_path, ["photos"], classes=3) / "photos"
    rows = [f"{path.relative_to(tmp_path)},{path.parent.name}" for path in photos.glob("*/*")]
    Path("list.csv").write_text("\n".join(["path,label", *rows]))
    (photos / "test.txt").write_text("\n".join(f"photos hue {index}" for index in range(3)))
    shutil.copy(next(photos.glob("*/0.png")), "photo.png")
    Path("mine.txt").write_text("--model=RUN")
    Path("link.json").symlink_to("list.csv")
    Path("loop").symlink_to("loop")
    shutil.copytree(STORED / "dn4", "RUN")
    shutil.copy(STORED / "result.json", "result.json")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "line"),
    [
        (evaluate, f"{QUICK} --dataset=list.csv --output=list.csv"),
        (evaluate, f"{QUICK} --dataset=list.csv --output=link.json"),
        (evaluate, f"{QUICK} --dataset=list.csv --report=photo.png"),
        (evaluate, f"{QUICK} --dataset=photos --output=photos/test.txt"),
        (evaluate, f"{QUICK} --dataset=photos --output=RUN/run.json"),
        (evaluate, f"{QUICK} --dataset=photos --output=RUN/best.npz"),
        (evaluate, f"{QUICK} --dataset=photos --flagfile=mine.txt --output=mine.txt"),
        (predict, "--model=RUN --support=photos --output=RUN/run.json photo.png"),
        (predict, "--model=RUN --support=photos --output=photos/test.txt photo.png"),
        (predict, "--flagfile=mine.txt --support=photos --output=mine.txt photo.png"),
        (compare, "result.json --output=RUN/latest.npz"),
        (compare, "result.json --report=photo.png"),
    ],
)
def test_no_output_replaces_an_input(workplace, command, line, capsys):
    before = contents(workplace)
    assert command.main(line.split()) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert "would overwrite" in message
    assert contents(workplace) == before


def test_an_earlier_output_is_replaced_even_inside_a_run(workplace):
    Path("RUN/test.json").write_text("earlier")
    assert evaluate.main(f"{QUICK} --dataset=photos --output=RUN/test.json".split()) == 0
    assert json.loads(Path("RUN/test.json").read_text())["episodes"] == 2


@pytest.mark.parametrize("bad", ["loop", "loop/inside", "~no-such-user/x", "x" * 5000], ids=lambda text: text[:15])
@pytest.mark.parametrize(
    ("command", "line"),
    [
        (train, "--flagfile={}"),
        (train, "--dataset=glyphs --run_dir={}"),
        (train, "--dataset=cub --run_dir=new --data_dir={}"),
        (train, "--dataset=glyphs --run_dir=new --init_from={}"),
        (finetune, "--model=RUN --run_dir=new --dataset={}"),
        (evaluate, "--model=RUN --output={}"),
        (evaluate, "--model=RUN --report={}"),
        (export, "--model=RUN --output={}"),
        (predict, "--support=photos photo.png --output={}"),
        (compare, "result.json --output={}"),
    ],
)
def test_a_path_that_no_file_can_have_gets_one_line(workplace, command, line, bad, capsys):
    assert command.main(line.format(bad).split()) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert message.startswith(f"error: {line.split()[-1].format(bad)}: ")


def test_results_reports_and_tables_hold_no_path(workplace):
    run, photos = workplace / "trained", workplace / "photos"
    data = write_colour_classes(workplace / "data", ["train"])
    api.train(dataset=data, run_dir=run, image_size=SIZE, width=4, steps=1, shots=1, queries=1, validate_every=0)
    api.evaluate(run, dataset=photos, attack="none", episodes=2, allow_overlap=True, output=workplace / "new.json")
    api.compare(workplace / "new.json", report="report.html")
    api.compare(workplace / "new.json", workplace / "new.json", output="tables.csv")
    for name in ("new.json", "report.html", "tables.csv"):
        assert "trained" in Path(name).read_text()
        assert workplace.name not in Path(name).read_text()


def test_a_folder_named_like_the_shipped_model_never_replaces_the_default(workplace, capsys):
    def scores(*flags):
        assert predict.main(["--support=photos", "--format=json", "photo.png", *flags]) == 0
        return json.loads(capsys.readouterr().out)["predictions"][0]["scores"]

    shipped, own = scores(), scores("--model=RUN")
    Path("robust_photos").mkdir()
    assert scores("--model=robust_photos") == shipped != own
    shutil.copytree("RUN", "robust_photos", dirs_exist_ok=True)
    assert scores() == shipped
    assert api.predictor(support="photos").info.image_size == 224
    with pytest.warns(UserWarning, match="not the shipped model"):
        assert scores("--model=robust_photos") == own


def test_a_reader_that_stops_early_ends_the_command_quietly(workplace):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "tfadvmeta.predict", "--support=photos", "photos"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.returncode == 141
    assert [line for line in done.stderr.splitlines() if not line.startswith("warning: ")] == []


def network(scale_down):
    """The same function of the photo, however its pixels are to be scaled."""
    images = keras.Input((SIZE, SIZE, 3))
    convolution = keras.layers.Conv2D(4, 3, kernel_initializer=keras.initializers.GlorotUniform(0), activation="tanh")
    return keras.Model(images, convolution(scale_down(images)))


@pytest.mark.parametrize(
    "scale_down",
    [
        keras.layers.Rescaling(1 / 255),
        keras.Sequential([keras.layers.RandomFlip(), keras.layers.Normalization(None, 0, 255**2)]),
        lambda images: images / 255,
    ],
)
def test_an_encoder_that_expects_0_to_255_gets_that(scale_down):
    episode = random_episode()
    ours, plain = (api.with_head(network(each)) for each in (scale_down, lambda images: images))
    logits = [model.logits(model.adapt(*episode[:2], 3), episode.query_images) for model in (ours, plain)]
    np.testing.assert_allclose(*logits, rtol=1e-4)


def test_a_keras_classifier_is_evaluated_on_its_classes(workplace):
    names = sorted(path.name for path in Path("photos").glob("*/"))
    colours = np.array([np.mean(keras.utils.load_img(f"photos/{name}/0.png"), (0, 1)) for name in names])
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3)]
    model = keras.Sequential([keras.Input((SIZE, SIZE, 3)), *layers])
    layers[-1].set_weights([2 * colours.T / 255, -np.square(colours / 255).sum(1)])  # the nearest colour
    result = api.evaluate(model, info=ModelInfo(class_names=tuple(names)), dataset="photos", attack="fgsm", epsilon=0.5)
    assert result["clean"]["accuracy"] == 1 > result["robust"][0]["accuracy"]
    assert api.predictor(model, "photos").class_names == tuple(names)  # With a support set, it is an encoder.


def test_training_finds_a_folder_in_the_data_dir(workplace):
    write_colour_classes(workplace / "DIR" / "archive", ["train"])
    tiny = {"image_size": SIZE, "width": 4, "steps": 1, "shots": 1, "queries": 1, "validate_every": 0}
    assert api.train(dataset="archive", data_dir="DIR", run_dir="new", **tiny).step == 1
    assert json.loads(Path("new/run.json").read_text())["config"]["dataset"] == str(workplace / "DIR" / "archive")
