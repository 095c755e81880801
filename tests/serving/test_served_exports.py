import io
import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from small import SIZE, random_episode
from tensorflow.core.protobuf import saved_model_pb2

from tfadvmeta import api, export
from tfadvmeta.data.images.decoding import decode_image
from tfadvmeta.serving.export.file_decoding import from_bytes

# As TensorFlow Serving does: a session on the "serve" graph, fed and fetched by the names in a signature.
CLIENT = """
import json, sys, numpy as np, tensorflow as tf
def server(path):
    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], path).signature_def
    return lambda name, **given: session.run(
        {key: output.name for key, output in signatures[name].outputs.items()},
        {signatures[name].inputs[key].name: value for key, value in given.items()},
    )
fixed, general, episode = server("fixed"), server("general"), np.load(sys.argv[1])
answer = fixed("serving_default", image_bytes=[open(path, "rb").read() for path in sys.argv[2:]])
state = general("adapt", support_images=episode["support_images"], support_labels=episode["support_labels"])
logits = general("predict", query_images=episode["query_images"], **state)["logits"]
assert not any(name.startswith("tfadvmeta") for name in sys.modules)
print(json.dumps([[label.decode() for label in answer["label"]], answer["confidence"].tolist(), logits.tolist()]))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, runs, support):
    folder = tmp_path_factory.mktemp("exports")
    assert export.main([f"--model={runs / 'dn4'}", f"--output={folder / 'fixed'}", f"--support={support}"]) == 0
    api.export(runs / "dn4", folder / "general")
    return folder


@pytest.fixture(scope="module")
def live(runs, support):
    return api.predictor(runs / "dn4", support)


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@pytest.mark.slow
def test_tensorflow_alone_serves_both_kinds(folder, live, runs, queries, tmp_path):
    episode, model, answers = random_episode(), api.load(runs / "dn4"), live.predict(queries)
    np.savez(tmp_path / "episode.npz", **episode._asdict())
    command = [sys.executable, "-c", CLIENT, tmp_path / "episode.npz", *(each.path for each in answers)]
    labels, confidences, logits = json.loads(subprocess.check_output(command, cwd=folder))
    assert labels == [each.label for each in answers]
    np.testing.assert_allclose(confidences, [each.confidence for each in answers], atol=0.01)
    np.testing.assert_allclose(logits, model.logits(model.adapt(*episode[:2], 3), episode.query_images), atol=1e-4)


@pytest.mark.parametrize("kind", ["fixed", "general"])
def test_no_signature_needs_xla_or_python(folder, kind):
    (graph,) = saved_model_pb2.SavedModel.FromString((folder / kind / "saved_model.pb").read_bytes()).meta_graphs
    library = {function.signature.name: function for function in graph.graph_def.library.function}

    def needs(nodes):
        for node in nodes:
            yield node.op
            for name, value in node.attr.items():
                if name == "_XlaMustCompile" and value.b:
                    yield "XLA"
                if value.func.name:
                    yield from needs(library[value.func.name].node_def)

    served = [each for name, each in graph.signature_def.items() if not name.startswith("__")]
    assert {each.method_name for each in served} == {"tensorflow/serving/predict"}
    outputs = {output.name.partition(":")[0] for each in served for output in each.outputs.values()}
    found = set(needs(node for node in graph.graph_def.node if node.name in outputs))
    assert "Conv2D" in found
    assert not [name for name in found if name == "XLA" or "PyFunc" in name]


def test_baked_classes_answer_like_predict(folder, live, support, queries):
    saved, paths = tf.saved_model.load(str(folder / "fixed")), [*sorted(queries.iterdir()), support / "red" / "0.jpg"]
    expected, files = live.predict(paths), [path.read_bytes() for path in paths]
    pixels = np.stack([Image.open(path) for path in paths]) / np.float32(255)
    for answer in (saved.predict_bytes(files), saved.signatures["pixels"](images=tf.constant(pixels))):
        assert [label.decode() for label in answer["label"].numpy()] == [each.label for each in expected]
        assert answer["in_support"].numpy().tolist() == [False, False, False, True]
        assert answer["classes"].numpy().tolist() == [[b"blue", b"grey", b"red"]] * 4
        np.testing.assert_allclose(answer["scores"], [list(each.scores.values()) for each in expected], atol=0.01)
    assert [len(saved.predict_bytes(tf.constant(files[:count], tf.string))["label"]) for count in (0, 1)] == [0, 1]


@pytest.mark.parametrize("kind", ["fixed", "general"])
def test_predict_takes_an_export_as_it_takes_its_run(folder, live, support, queries, kind):
    asked = [queries, support / "blue"]
    answers = api.predictor(folder / kind, support if kind == "general" else None).predict(asked)
    for ours, theirs in zip(answers, live.predict(asked), strict=True):
        assert (ours.label, ours.in_support) == (theirs.label, theirs.in_support)
        assert ours.scores == pytest.approx(theirs.scores, abs=1e-5)


def test_a_server_adapts_once(folder, runs):
    saved, episode, model = tf.saved_model.load(str(folder / "general")), random_episode(), api.load(runs / "dn4")
    expected = model.predict(model.adapt(*episode[:2], 3), episode.query_images)
    state, images = saved.adapt(*episode[:2]), tf.constant(episode.query_images)
    packed = saved.signatures["adapt"](support_images=tf.constant(episode[0]), support_labels=tf.constant(episode[1]))
    for name, output in (("predict", "logits"), ("embed", "embedding")):
        for found in (
            getattr(saved, name)(state, images),
            saved.signatures[name](query_images=images, **packed)[output],
        ):
            np.testing.assert_allclose(found, getattr(expected, output), atol=1e-4)
    parts = tf.io.parse_tensor(packed["state_bytes"], tf.string)
    foreign = tf.io.serialize_tensor(tf.concat([["other"], parts[1:]], 0))
    with pytest.raises(tf.errors.InvalidArgumentError, match="state_bytes comes from another model"):
        saved.signatures["predict"](state_bytes=foreign, query_images=images)


def test_decoding_agrees_with_the_command_lines():
    pixels = np.random.default_rng(0).integers(0, 256, (10, 14, 4), np.uint8)
    clear = Image.fromarray(pixels).resize((333, 201), Image.Resampling.BICUBIC)
    plain, deep = clear.convert("RGB"), Image.fromarray(np.asarray(clear)[..., 0].astype(np.uint16) * 257)
    files = [encoded(each, "PNG") for each in (plain, clear, clear.convert("LA"), plain.convert("P"), deep)]
    files += [encoded(plain.convert("P"), "PNG", transparency=50), encoded(plain.resize((7, 5)), "PNG")]
    files += [encoded(plain.convert(mode), "JPEG") for mode in ("RGB", "L", "CMYK")]
    expected = np.stack([decode_image(content, SIZE, name="") for content in files])
    assert np.abs(255 * from_bytes(tf.constant(files), SIZE) - expected).max() < 3.01


def test_bytes_that_cannot_be_taken_are_named(folder):
    saved, dot = tf.saved_model.load(str(folder / "fixed")), Image.new("RGB", (1, 1))
    png, jpeg = encoded(dot, "PNG"), encoded(dot, "JPEG")
    sides = jpeg.index(b"\xff\xc0") + 5
    for content, message in [
        (encoded(dot, "BMP"), r"JPEG or PNG files, unlike number\] \[1\]"),
        (b"", "JPEG or PNG files"),
        (png[:16] + (10_000).to_bytes(4) * 2 + png[24:], "more than 80 megapixels"),
        (jpeg[:sides] + (10_000).to_bytes(2) * 2 + jpeg[sides + 4 :], "more than 80 megapixels"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            saved.predict_bytes([png, content])


def test_an_ordinary_classifiers_export_answers_and_can_be_attacked(ordinary, queries, tmp_path):
    assert api.export(ordinary, tmp_path / "saved") == (("x", "y", "z"), [])
    (expected,) = api.predict(queries / "red.png", model=ordinary)
    saved = tf.saved_model.load(str(tmp_path / "saved"))
    answer = saved.predict_bytes([(queries / "red.png").read_bytes()])
    np.testing.assert_allclose(answer["scores"][0], list(expected.scores.values()), atol=0.01)
    images, slopes = tf.constant(random_episode().query_images), []
    for model in (ordinary, api.load(tmp_path / "saved")):
        with tf.GradientTape() as tape:
            tape.watch(images)
            logits = model.logits(model.adapt(images[:0], tf.zeros(0, tf.int32), 3), images)
        slopes.append(tape.gradient(logits, images))
    assert np.abs(slopes[0]).max() > 0
    np.testing.assert_allclose(*slopes, atol=1e-6)
