import json
from pathlib import Path

import numpy as np
import pytest
from small import SMALL, random_episode

from tfadvmeta import api, evaluate, plugins, train
from tfadvmeta.errors import UserError
from tfadvmeta.learners.build import build_encoder
from tfadvmeta.learners.config import ModelConfig
from tfadvmeta.objectives.methods import METHODS
from tfadvmeta.objectives.terms import TERMS
from tfadvmeta.plugin_files import loaded, read_plugins
from tfadvmeta.sweeps import processes

TINY = SMALL | {"steps": 1, "learner": "prototypes", "validate_every": 0, "quiet": True}
TEST = {"episodes": 2, "ways": 2, "shots": 1, "queries": 1, "attack": "none", "checks": False, "progress": False}
SOURCE = """\
import keras
import tensorflow as tf

from tfadvmeta import plugins


@plugins.term
def my_loss(view):
    return tf.nn.sparse_softmax_cross_entropy_with_logits(view.task.query_labels, view.clean.logits)


plugins.method("mine", {"my_loss": 1})


@plugins.head
class SumOfDots(plugins.MetricLearner):
    def fit_head(self, support, members):
        return [tf.matmul(support.embedding, members, transpose_a=True)]

    def head_logits(self, head, features):
        return features.embedding @ head[0]


@plugins.encoder
def tiny(image_size, width):
    return keras.Sequential([keras.Input((image_size, image_size, 3)), keras.layers.Conv2D(width, 1)])
"""


@pytest.fixture(autouse=True)
def plugin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "my_terms.py").write_text(SOURCE)
    return path


def flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def test_a_plugins_method_trains_in_a_sweep_and_an_edit_stops_only_its_own_runs(plugin, data, in_this_process):
    settings = TINY | {"dataset": data, "run_dir": "sweep", "plugin": plugin}
    api.train(method=["nt", "mine"], **settings)
    assert "mine" not in METHODS and "my_loss" not in TERMS
    ours, theirs = (api.load(f"sweep/{name}/seed_0").variables for name in ("nt", "mine"))  # which needs no plugin
    for name in ours:  # the plugin's term is the built-in cross-entropy
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5)
    description = Path("sweep/mine/seed_0/config.json").read_text()
    assert json.loads(description)["recipe"]["plugins"]["term my_loss"]["file"] == "my_terms.py"
    assert str(plugin.parent) not in description

    Path("renamed.py").write_bytes(b"\xef\xbb\xbf" + SOURCE.replace("\n", "\r\n").encode())
    assert len(api.train(method=["nt", "mine"], **settings | {"plugin": "renamed.py"})) == 2
    plugin.write_text(SOURCE.replace('"my_loss": 1', '"my_loss": 2'))
    assert len(api.train(method=["nt"], **settings)) == 1
    for run_dir in ("sweep", "sweep/mine/seed_0"):
        with pytest.raises(UserError, match="the source of the plugin my_terms.py, for its method mine, has changed"):
            api.train(method="mine", **settings | {"run_dir": run_dir, "steps": 2})


def test_a_model_with_a_plugins_head_and_encoder_opens_only_with_it(plugin, data, in_this_process, capsys):
    settings = TINY | {"method": "nt", "learner": "sum_of_dots", "backbone": "tiny", "learning_rate": 0}
    assert train.main(flags(settings | {"dataset": data, "run_dir": "sweep", "seed": "3,", "plugin": plugin})) == 0
    run = "sweep/nt/seed_3"
    assert evaluate.main(flags(TEST | {"model": run})) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "pass --plugin=my_terms.py" in line

    model, episode = api.load(run, plugin=plugin), random_episode()
    kernel, bias = (variable.numpy() for variable in model.encoder.weights)
    support, queries = (images.mean((1, 2)) @ kernel[0, 0] + bias for images in (episode[0], episode.query_images))
    expected = queries @ support.reshape(3, 2, -1).sum(1).T
    np.testing.assert_allclose(model.logits(model.adapt(*episode[:2], 3), episode.query_images), expected, atol=1e-5)

    (before,) = api.evaluate("sweep", plugin=plugin, **TEST)
    plugin.write_text(SOURCE.replace("@ head[0]", "@ -head[0]"))
    with pytest.warns(UserWarning, match="my_terms.py has changed since"):
        (after,) = api.evaluate("sweep", plugin=plugin, **TEST)
    assert after["clean"]["accuracy"] == pytest.approx(1 - before["clean"]["accuracy"])
    assert after["request"] != before["request"]


def test_the_seed_decides_a_plugins_first_weights(plugin):
    with loaded(read_plugins(plugin)):
        configs = (ModelConfig(learner="cosine", backbone="tiny", image_size=4, seed=seed) for seed in (1, 2, 1))
        first, other, again = (build_encoder(config).weights[0].numpy().tolist() for config in configs)
    assert first == again != other


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("def broken(:", "my_terms.py, line 27: SyntaxError"),
        ("import absent_module", "my_terms.py, line 27: ModuleNotFoundError"),
        ("raise SystemExit", "my_terms.py, line 27: SystemExit"),
        ("plugins.method('mdat', {'clean': 1})", "line 27: the method name 'mdat' is already taken"),
        ("plugins.head(SumOfDots, name='maml')", "line 27: the head name 'maml' is already taken"),
        ("plugins.TERMS['kl'] = None", "line 27: the term name 'kl' is already taken"),
        ("plugins.term(my_loss)", "line 27: the term name 'my_loss' is already registered by my_terms.py"),
        ("plugins.method('../up', {'clean': 1})", "line 27: '../up' cannot name a method"),
        ("plugins.method('other', {'typo': 1})", "line 27: no term is called 'typo'"),
        ("plugins.term(lambda view: view.clean.logit, name='bad')", "line 27: AttributeError"),
        ("plugins.term(lambda view: view.clean.logits, name='bad')", "in shape (6,), but returns shape (6, 3)"),
        ("plugins.term(lambda view: tf.reduce_sum(view.clean.logits), name='bad')", "but returns shape ()"),
        ("plugins.term(lambda view: None, name='bad')", "but returns a NoneType"),
    ],
)
def test_a_mistake_in_a_plugin_gets_one_line_and_leaves_nothing(plugin, data, line, message, capsys):
    plugin.write_text(SOURCE + line)
    assert train.main(flags(TINY | {"dataset": data, "method": "nt", "terms": "clean:0,bad:1", "plugin": plugin})) == 1
    (printed,) = capsys.readouterr().err.splitlines()
    assert message in printed
    assert not Path("runs").exists() and "mine" not in METHODS


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--flagfile=theirs.cfg"], "theirs.cfg, line 1: --plugin executes a file"),
        (["-flagfile=theirs.cfg"], "unknown flag --plugin"),
        (["--plugin", "my_terms.py,absent.py"], "--plugin=absent.py: no such file"),
    ],
)
def test_only_a_typed_flag_executes_a_file(plugin, arguments, message, capsys):
    plugin.write_text("open('executed', 'w').close()")
    Path("theirs.cfg").write_text("--plugin=my_terms.py")
    assert train.main(arguments) == 1
    assert message in capsys.readouterr().err
    assert not Path("executed").exists()


def test_a_method_that_python_registered_keeps_a_sweep_in_this_process():
    try:
        plugins.method("heavier", {"tcd": 2}, like="mdat", attack="pgd")
        assert METHODS["heavier"].terms == METHODS["mdat"].terms | {"tcd": 2}
        assert not processes.can_repeat_this_one()
    finally:
        del METHODS["heavier"]
