"""Other people's networks as `--model`: ONNX and Keras files, PyTorch modules, and the models of a hub."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from PIL import Image
from small import random_episode

from tfadvmeta import api, evaluate
from tfadvmeta.classifier import ModelInfo
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode, TargetModel
from tfadvmeta.models.class_names import matched_with, name_outputs
from tfadvmeta.models.foreign_config import ForeignConfig
from tfadvmeta.models.hub_models import load_hub_model
from tfadvmeta.models.loading import load_model
from tfadvmeta.models.networks import from_object

pytestmark = pytest.mark.filterwarnings("ignore:confidence is uncalibrated")
TINY = Path(__file__).parents[1] / "stored" / "pretrained"
SIZE, CLASSES = 8, ("a red", "b green", "c blue")
IMAGES = np.random.default_rng(0).random((5, SIZE, SIZE, 3), np.float32)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Each class is a little brighter in one channel, by amounts that make some images robust and others not."""
    folder, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for channel, name in enumerate(CLASSES):
        (folder / name).mkdir()
        for number in range(34):
            pixels = random.normal(110, 25, (SIZE, SIZE, 3)) + (15 + number) * np.eye(3)[channel]
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name / f"{number}.png")
    return folder


def write_onnx(path, shape=("n", 3, SIZE, SIZE), body="y = Identity(means)", header="", functions=""):
    """Its `means` are those of the three channels."""
    axes, dimensions = "[2, 3]" if shape[1] == 3 else "[1, 2]", ",".join(map(str, shape))
    text = f"""<ir_version: 9, opset_import: ["": 17 {header}]>
        network (float[{dimensions}] x) => (float[{shape[0]}, 3] y) {{
            means = ReduceMean<axes = {axes}, keepdims = 0>(x)
            {body}
        }} {functions}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


def scaled(factor, of="means", name="y"):
    return f"factor = Constant<value = float[3] {{{factor}}}>()\n{name} = Mul({of}, factor)"


def clean(model, photos, **settings):
    return api.evaluate(model, dataset=photos, attack="none", progress=False, **settings)


@pytest.mark.parametrize("shape", [("n", 3, SIZE, SIZE), (1, SIZE, SIZE, 3), (2, 3, SIZE, SIZE), ("n", 3, "h", "w")])
def test_an_onnx_file_gets_its_pixels_as_the_flags_say(shape, tmp_path):
    flags = ForeignConfig(mean="10,20,30", std="2", bgr=True)
    model, info = load_model(write_onnx(tmp_path / "a.onnx", shape), image_size=SIZE, flags=flags)
    expected = (255 * IMAGES[..., ::-1].mean((1, 2)) - [10, 20, 30]) / 2
    np.testing.assert_allclose(model.logits(None, tf.constant(IMAGES)), expected, rtol=1e-5)
    assert info.name == "a.onnx" and len(info.class_names) == 3


def test_outputs_follow_the_sorted_folders_or_the_given_names(photos, tmp_path):
    file, names = write_onnx(tmp_path / "a.onnx"), tmp_path / "names.txt"
    names.write_text("\n".join(CLASSES[::-1]) + "\n")
    assert clean(file, photos)["clean"]["accuracy"] == 1
    assert clean(file, photos, bgr=True, class_names=names)["clean"]["accuracy"] == 1
    assert clean(file, photos, head="cosine", episodes=2)["datasets"][0]["protocol"]["sampling"]["shots"] == 5


def test_accuracy_at_chance_names_its_cause(photos, tmp_path):
    def warning(file, **settings):
        (found,) = (each for each in clean(file, photos, **settings)["warnings"] if each["code"] == "collapsed")
        return found["message"]

    biased = write_onnx(tmp_path / "a.onnx", body="b = Constant<value = float[3] {2, 0, 0}>()\ny = Add(means, b)")
    assert "the preprocessing: with --white=255, it gets 100%" in warning(biased)
    assert "the order of its outputs" in warning(
        write_onnx(tmp_path / "b.onnx"), class_names=(*CLASSES[1:], CLASSES[0])
    )
    assert "No usual preprocessing" in warning(write_onnx(tmp_path / "c.onnx", body=scaled("0, 0, 0")))


def test_predict_does_not_take_a_softmax_twice(tmp_path):
    pool = [keras.Input((SIZE, SIZE, 3)), keras.layers.GlobalAveragePooling2D(), keras.layers.Softmax()]
    keras.Sequential(pool).save(tmp_path / "a.keras")
    for model in (tmp_path / "a.keras", write_onnx(tmp_path / "a.onnx", body="y = Softmax(means)")):
        answers = api.predict(IMAGES, model=model, class_names=CLASSES)
        scores = [[each.scores[name] for name in CLASSES] for each in answers]
        np.testing.assert_allclose(scores, tf.nn.softmax(IMAGES.mean((1, 2))), atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model=a.onnx", "--class_names=x,y"], "--class_names has 2 names, but a.onnx tells 3"),
        (["--model=a.onnx", "--class_names=none.txt"], "none.txt: No such file"),
        (["--model=a.onnx", "--mean=1,2"], "--mean: give one value"),
        (["--model=a.onnx", "--std=0"], "--std: give one value"),
        (["--model=wide.keras"], "wide.keras has 192 unnamed outputs, and the data set has 3 classes"),
        (["--model=none.onnx"], "--model=none.onnx: no such file"),
        (["--model=free.onnx"], "--image_size is required"),
        (["--model=flat.onnx"], "has no axis of 1 or 3 channels"),
        (["--model=weights.pt"], "a pickle is never read"),
        (["--model=lambda.keras"], "not a Keras model that loads safely"),
        (["--model=robust_cifar_fs", "--white=255"], "--white does not apply to robust_cifar_fs"),
    ],
)
def test_bad_input_gets_one_line(flags, message, photos, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, shape in {"a": ("n", 3, SIZE, SIZE), "free": ("n", 3, "h", "w"), "flat": ("n", 4, 4, "c")}.items():
        write_onnx(f"{name}.onnx", shape)
    Path("weights.pt").write_bytes(pickle.dumps({}))
    keras.Sequential([keras.Input((SIZE, SIZE, 3)), keras.layers.Lambda(lambda x: x[:, 0, 0])]).save("lambda.keras")
    keras.Sequential([keras.Input((SIZE, SIZE, 3)), keras.layers.Flatten()]).save("wide.keras")
    assert evaluate.main([f"--dataset={photos}", *flags]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize("location", ["w.bin", "../w.bin", "{outside}/w.bin", "link.bin"])
def test_an_onnx_files_weights_must_lie_in_its_folder(location, tmp_path):
    (folder := tmp_path / "model").mkdir()
    for place in (folder, tmp_path):
        (place / "w.bin").write_bytes(np.float32([1, 2, 3]).tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    model = onnx.load(path := write_onnx(folder / "a.onnx", body="y = Mul(means, w)"))
    weight = model.graph.initializer.add(name="w", dims=[3], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    weight.external_data.add(key="location", value=location.format(outside=tmp_path))
    path.write_bytes(model.SerializeToString())
    if location == "w.bin":
        logits = api.load(path).logits(None, tf.constant(IMAGES))
        np.testing.assert_allclose(logits, IMAGES.mean((1, 2)) * [1, 2, 3], rtol=1e-5)
    else:
        with pytest.raises(UserError, match="not an ONNX model"):
            api.load(path)


def test_a_hubs_labels_match_folders_by_any_synonym_that_is_not_ambiguous():
    labels = name_outputs(4, (), ["tench, Tinca tinca", "golden retriever", "crane", "crane"], "model")
    matched = matched_with(["tinca_tinca", "Golden-Retriever", "crane"], ModelInfo(class_names=labels, pretrained="x"))
    assert matched == ("tinca_tinca", "Golden-Retriever", "crane (2)", "crane (3)")


def test_an_encoder_that_is_built_here_needs_no_pytorch(photos, monkeypatch):
    for name in ("torch", "torchvision", "transformers"):
        monkeypatch.setitem(sys.modules, name, None)
    assert clean(TINY / "resnet", photos, head="cosine", image_size=32, episodes=2)["episodes"] == 2
    with pytest.raises(UserError, match=r"without --head, needs torchvision: pip install 'tfadvmeta\[torch\]'"):
        clean(TINY / "resnet", photos)


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


@pytest.fixture
def module(torch):
    """It is left in training mode, as a user may leave it."""
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 3, 3), torch.nn.BatchNorm2d(3), torch.nn.ReLU(), torch.nn.Dropout()]
    network = torch.nn.Sequential(*layers, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    with torch.no_grad():
        network[0].weight.mul_(0.1).add_(torch.eye(3)[:, :, None, None])
    return network


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_one_network_gets_one_figure_from_pytorch_onnx_and_keras(torch, module, photos, tmp_path):
    torch.onnx.export(module, (torch.zeros(1, 3, SIZE, SIZE),), tmp_path / "a.onnx", dynamo=False)
    layers = [keras.layers.Conv2D(3, 3), keras.layers.BatchNormalization(epsilon=1e-5), keras.layers.ReLU()]
    twin = keras.Sequential([keras.Input((SIZE, SIZE, 3)), *layers, keras.layers.GlobalAveragePooling2D()])
    layers[0].set_weights([module[0].weight.detach().numpy().transpose(2, 3, 1, 0), module[0].bias.detach().numpy()])
    twin.save(tmp_path / "a.keras")
    settings = {"dataset": photos, "image_size": SIZE, "epsilon": "16/255", "checks": False, "progress": False}
    results = [api.evaluate(model, **settings) for model in (module, tmp_path / "a.onnx", tmp_path / "a.keras")]
    figures = [result["robust"][0]["accuracy"] for result in results]
    assert 0.2 < min(figures) < 0.8 and np.ptp(figures) <= 0.01
    assert not any("gradients" in each["code"] for result in results for each in result["warnings"])
    assert module.training and not module[1].running_mean.any() and module[0].weight.grad is None


@pytest.mark.slow
def test_a_module_is_an_encoder_a_classifier_or_a_few_shot_model(torch, module, photos, tmp_path):
    image = next((photos / CLASSES[2]).glob("33.*"))
    learner = api.with_head(module[:3], "dn4", SIZE, mean=0.1)
    assert (learner.encoder.positions, learner.encoder.channels) == (36, 3)
    for settings in ({"model": learner, "support": photos}, {"support": photos}, {"class_names": CLASSES}):
        assert api.predict([image], **{"model": module, "image_size": SIZE} | settings)[0].label == CLASSES[2]
    with pytest.raises(UserError, match="cannot be exported"):
        api.export(learner, tmp_path / "saved")

    class Nearest(torch.nn.Module):
        def forward(self, support, labels, queries):
            return (
                -torch.cdist(queries.mean((2, 3)), support.mean((2, 3))) @ torch.nn.functional.one_hot(labels).float()
            )

    settings = {"image_size": SIZE, "episodes": 2, "attack": "pgd", "epsilon": 0.2, "checks": False}
    for model, head in ((Nearest(), None), (module, "cosine")):
        result = api.evaluate(model, dataset=photos, head=head, **settings)
        assert result["clean"]["accuracy"] > 0.9 and result["robust"][0]["accuracy"] == 0


@pytest.mark.slow
def test_a_confident_softmax_and_a_function_of_the_files_own_keep_their_gradients(tmp_path):
    function = '<domain: "own", opset_import: ["": 17]> Load (a) => (b) { b = Neg(a) }'
    body = f"{scaled('900, 0, 0', name='z')}\nw = own.Load(z)\ny = Softmax(w)"
    model = api.load(write_onnx(tmp_path / "a.onnx", (2, 3, SIZE, SIZE), body, ', "own": 1', function))
    with tf.GradientTape() as tape:
        tape.watch(images := tf.constant(IMAGES))
        logits = model.logits(None, images)[:, 0]
    np.testing.assert_allclose(tape.gradient(logits, images), np.broadcast_to([-900 / SIZE**2, 0, 0], IMAGES.shape))


@pytest.mark.slow
def test_weights_that_nodes_supply_keep_their_gradients(tmp_path):
    body = """w = Constant<value = float[3, 3, 1, 1] {1, 2, 3, 0, 0, 0, 0, 0, 0}>()
        shared = Identity(w)
        maps = Conv<kernel_shape = [1, 1]>(x, shared)
        y = ReduceMean<axes = [2, 3], keepdims = 0>(maps)"""
    model = api.load(write_onnx(tmp_path / "a.onnx", body=body))
    with tf.GradientTape() as tape:
        tape.watch(images := tf.constant(IMAGES))
        logits = model.logits(None, images)
    np.testing.assert_allclose(tape.gradient(logits, images) * SIZE**2, np.broadcast_to([1, 2, 3], IMAGES.shape))


@pytest.mark.slow
def test_a_file_that_cannot_be_rebuilt_is_said_to_have_no_gradients(photos, tmp_path):
    file = write_onnx(tmp_path / "a.onnx", body="y = com.microsoft.QuickGelu(means)", header=', "com.microsoft": 1')
    with pytest.warns(UserWarning, match="its gradients cannot be rebuilt"):
        result = api.evaluate(file, dataset=photos, images=6, square_queries=3, checks=False)
    assert "no_gradients" in [each["code"] for each in result["warnings"]]


@pytest.fixture
def swin(torch, tmp_path):
    """A classifier of an architecture that is not built here, with its weights in several files."""
    import transformers

    torch.manual_seed(0)
    sizes = {"image_size": 16, "embed_dim": 8, "depths": [1], "num_heads": [2], "window_size": 2}
    model = transformers.SwinForImageClassification(transformers.SwinConfig(id2label=dict(enumerate(CLASSES)), **sizes))
    model.eval().save_pretrained(tmp_path / "swin", max_shard_size="3KB")
    processor = transformers.ViTImageProcessor(size={"height": 16, "width": 16}, image_mean=[0.1, 0.2, 0.3])
    processor.save_pretrained(tmp_path / "swin")
    return tmp_path / "swin", model, processor


@pytest.mark.slow
def test_a_model_of_transformers_gives_its_librarys_logits_and_features(swin):
    folder, model, processor = swin
    pixels = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), np.uint8)
    inputs, images = processor(list(pixels), return_tensors="pt"), tf.constant(pixels / 255, tf.float32)
    classifier, info = load_model(folder, flags=ForeignConfig())
    np.testing.assert_allclose(classifier.logits(None, images), model(**inputs).logits.detach(), atol=1e-5)
    features = api.load(folder).encoder((), (), images).embedding
    np.testing.assert_allclose(features, model.swin(**inputs).pooler_output.detach(), atol=1e-5)
    assert info.class_names == CLASSES and len(list(folder.glob("*.safetensors"))) > 1


@pytest.mark.slow
def test_a_repository_cannot_have_its_code_run_or_a_pickle_read(swin, torch, monkeypatch):
    folder, model, _ = swin
    config = json.loads((folder / "config.json").read_text())
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    torch.save(model.state_dict(), folder / "adapter_model.bin")
    monkeypatch.setattr(torch, "load", lambda *_, **__: (folder / "ran").touch())
    monkeypatch.setattr("transformers.modeling_utils.kernelize", lambda *_, **__: (folder / "ran").touch())

    def load(**changes):
        (folder / "config.json").write_text(json.dumps(config | changes))
        return load_hub_model(str(folder), classifier=True)

    own = {"auto_map": {"AutoConfig": "own.Config", "AutoModelForImageClassification": "own.Model"}}
    assert load(transformers_weights="adapter_model.bin", **own).info.class_names == CLASSES
    for kind, message in (("own", "code is never run"), ("timm_wrapper", "cannot be loaded safely")):
        with pytest.raises(UserError, match=message):
            load(model_type=kind, **own)
    with pytest.raises(UserError, match="lack the weight"):
        load(depths=[2])
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"x": "adapter_model.bin"}}))
    with pytest.raises(UserError, match="cannot load it"):
        load()
    shutil.move(folder / "model.safetensors.index.json", folder / "pytorch_model.bin.index.json")
    with pytest.raises(UserError, match="are never read"):
        load()
    assert not (folder / "ran").exists()


@pytest.mark.slow
def test_a_real_classifier_of_timm_is_tested_on_its_own_classes(shared, tmp_path):
    subprocess.run([sys.executable, shared / "data" / "unpack.py", tmp_path, "photos"], check=True)
    for name in ("accordion", "barrel", "pizza"):
        shutil.move(tmp_path / "photos/val/objects" / name, tmp_path / "known" / name)
    settings = {"images": 12, "attack": "pgd", "attack_steps": 3, "step_size": "1/255", "checks": False}
    result = api.evaluate("hf://timm/resnet18.a1_in1k", dataset=tmp_path / "known", image_size=224, **settings)
    assert result["clean"]["accuracy"] > 0.6 and result["robust"][0]["accuracy"] < 0.2


@pytest.mark.slow
def test_pytorch_may_be_imported_before_tensorflow():
    """The other tests import it afterwards."""
    imports = "import torch; from tfadvmeta import api"
    learner = "import timm; learner = api.with_head(torch.nn.Conv2d(3, 2, 1), 'cosine', 4)"
    use = "learner.adapt(torch.rand(2, 4, 4, 3).numpy(), [0, 1], 2)"
    subprocess.run([sys.executable, "-c", f"{imports}; {learner}; {use}"], check=True)


@pytest.mark.slow
def test_a_gradient_costs_a_module_one_forward_pass_and_none_of_the_support_sets(torch):
    calls = []

    class Products(torch.nn.Module):
        def forward(self, support, labels, queries):
            calls.append((support.requires_grad, queries.requires_grad))
            return queries.flatten(1).square() @ support.flatten(1).T

    episode = random_episode(shots=1)
    adapted = AdaptedEpisode(TargetModel(from_object(Products(), ForeignConfig(), None, None)[0], episode), episode, ())
    calls.clear()
    rivals = (episode.query_labels + 1) % 3
    found = adapted.gradient(adapted.images, adapted.labels, rivals)
    slopes = episode.support_images[rivals] - episode.support_images[episode.query_labels]
    np.testing.assert_allclose(found, 2 * episode.query_images * slopes, atol=1e-5)
    assert calls == [(False, True)]
