"""Seeds, and the switches for a GPU's arithmetic. The GPU is only pretended."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from evaluation.toys import EPSILON, SIZE, Changed, Linear, toy_images, toy_sampler, write_images, write_toy_dataset
from tensorflow.python.framework.config import disable_op_determinism, is_op_determinism_enabled

from tfadvmeta import api, runtime
from tfadvmeta.evaluation.robustness import stages
from tfadvmeta.evaluation.robustness.progress import AttackProgress
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode, TargetModel


@pytest.fixture(autouse=True)
def switches(monkeypatch):
    monkeypatch.delenv("TF_DETERMINISTIC_OPS", raising=False)
    disable_op_determinism()
    tf.random.set_seed(None)
    yield
    disable_op_determinism()
    tf.random.set_seed(None)


def start_with(gpus, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tf.config, "list_physical_devices", lambda kind: ["GPU:0"] * gpus)
        runtime.start()


@pytest.mark.parametrize(("name", "norm"), [("spsa", "linf"), ("mim", "linf"), ("cw", "l2")])
def test_cleverhans_attacks_depend_on_the_seed_alone(name, norm):
    pytest.importorskip("cleverhans")
    episode = toy_sampler()[0]
    target_model = TargetModel(Linear(), episode, norm=norm)

    def attacked(seed, rows=(1,)):
        progress = AttackProgress(
            AdaptedEpisode(target_model, episode, (seed, 0)),
            EPSILON,
            np.isin(np.arange(len(episode.query_labels)), rows),
        )
        stages.cleverhans_stage(name, 2).run(progress)
        return progress.images[1]

    tf.random.set_seed(1)
    next_draw = tf.random.uniform([4])
    tf.random.set_seed(1)
    first = attacked(0)
    np.testing.assert_array_equal(tf.random.uniform([4]), next_draw)
    tf.random.set_seed(2)
    with ThreadPoolExecutor(2) as pool:
        again, among_others, other_seed = pool.map(attacked, [0, 0, 1], [(1,), (0, 1), (1,)])
    np.testing.assert_array_equal(again, first)
    np.testing.assert_allclose(among_others, first, atol=1e-6)
    assert np.array_equal(other_seed, first) == (name != "spsa")


def test_tf32_is_turned_off_though_tensorflow_was_imported_first():
    tf.config.experimental.enable_tensor_float_32_execution(True)
    runtime.start()
    assert not tf.config.experimental.tensor_float_32_execution_enabled()


@pytest.mark.parametrize(("gpus", "variable", "expected"), [(1, None, True), (0, None, False), (1, "0", False)])
def test_deterministic_kernels_are_requested_on_a_gpu_unless_declined(monkeypatch, gpus, variable, expected):
    if variable:
        monkeypatch.setenv("TF_DETERMINISTIC_OPS", variable)
    start_with(gpus, monkeypatch)
    assert is_op_determinism_enabled() == expected


def test_the_users_own_random_ops_keep_working_and_keep_their_seed(monkeypatch):
    start_with(1, monkeypatch)
    assert not np.array_equal(tf.random.uniform([4]), tf.random.uniform([4]))
    tf.random.set_seed(5)
    expected = tf.random.uniform([4])
    tf.random.set_seed(5)
    start_with(1, monkeypatch)
    np.testing.assert_array_equal(tf.random.uniform([4]), expected)


def test_a_model_with_no_deterministic_kernel_is_still_evaluated(monkeypatch, tmp_path):
    def unseeded(logits):
        return logits + 1e-3 * tf.raw_ops.RandomUniform(shape=tf.shape(logits), dtype=tf.float32)

    start_with(1, monkeypatch)
    settings = {"image_size": SIZE, "episodes": 2, "epsilon": EPSILON, "attack": "fgsm", "checks": False}
    with pytest.warns(UserWarning, match="no deterministic kernel"):
        result = api.evaluate(Changed(after=unseeded), dataset=write_toy_dataset(tmp_path), **settings)
    assert result["clean"]["accuracy"] > 0.5


@pytest.mark.slow
@pytest.mark.filterwarnings("error:The model has an op")
def test_training_and_evaluation_need_no_global_seed_under_determinism(tmp_path):
    for seed, split in enumerate(("train", "val", "test")):
        classes = {f"{split}{number}": images for number, images in enumerate(toy_images(seed=seed))}
        write_images(tmp_path / "data" / split, classes)
    tf.config.experimental.enable_op_determinism()
    shared = {"dataset": tmp_path / "data", "ways": 2, "shots": 1, "queries": 2}
    sizes = {"image_size": 16, "width": 4, "steps": 1, "tasks_per_step": 1, "validate_every": 0}
    api.train(method="mavrl", run_dir=tmp_path / "run", **shared, **sizes)
    result = api.evaluate(tmp_path / "run", episodes=2, checks=False, **shared)
    assert is_op_determinism_enabled() and result["robust"][0]["accuracy"] <= result["clean"]["accuracy"]
