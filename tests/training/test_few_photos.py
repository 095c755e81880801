"""`finetune` on a few photos a class: its defaults, its trial, and the run that it leaves."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from photos import brightened, photo, write_photos
from small import SMALL, write_colour_classes

from tfadvmeta import api, finetune
from tfadvmeta.classifier import ModelInfo
from tfadvmeta.data import fingerprints
from tfadvmeta.data.sources import load_all_training_images
from tfadvmeta.errors import UserError
from tfadvmeta.models.checkpoints import Checkpoint
from tfadvmeta.models.loading import load_learner
from tfadvmeta.models.names import DEFAULT_MODEL
from tfadvmeta.training import finetuning, trial
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.finetune_config import FinetuneConfig
from tfadvmeta.training.loop import Loop
from tfadvmeta.training.setup.datasets import load_datasets
from tfadvmeta.training.setup.parts import assemble, resolve

VIT = Path(__file__).parents[1] / "stored" / "pretrained" / "dinov2"


@pytest.fixture(scope="module")
def convnet(data, tmp_path_factory):
    run = tmp_path_factory.mktemp("convnet")
    settings = {"method": "whole_nt", "batch_size": 8, "steps": 30, "width": 8, "epsilon": 0.004, "validate_every": 0}
    api.train(**SMALL | settings, dataset=data, run_dir=run, quiet=True)
    return run


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    """The first three folders would repeat the images that `convnet` was trained on."""
    return write_colour_classes(tmp_path_factory.mktemp("few"), [*"abc", "own"], classes=2, images=6) / "own"


def read(folder):
    return load_all_training_images(str(folder), None, 16)


def logits(model, images, support=None):
    support = support or images
    state = model.adapt(support.pixels(np.arange(len(support.labels))), support.labels, 2)
    return model.logits(state, images.pixels(np.arange(len(images.labels)))).numpy()


@pytest.fixture
def planned(monkeypatch, tmp_path):
    """Returns the settings that `finetune` would train with."""
    monkeypatch.setattr(finetuning, "run_training", lambda config: config)
    return lambda model, **flags: api.finetune(model, config=FinetuneConfig(run_dir=tmp_path / "run", **flags))


def test_the_model_and_the_images_pick_the_defaults(planned, convnet, colours, tmp_path):
    def recipe(config):
        return config.optimizer, config.few_shot_start, config.trial_steps is not None, config.epsilon

    many = write_colour_classes(tmp_path, ["many"], classes=2, images=51) / "many"
    published = ("sgd", False, False, 8 / 255)
    assert FinetuneConfig().as_training().init_from == DEFAULT_MODEL
    assert recipe(planned(convnet, dataset=colours)) == ("adamw", True, True, 0.004)
    assert recipe(planned(convnet, dataset=colours, epsilon="8/255")) == ("adamw", True, True, 8 / 255)
    assert recipe(planned(convnet, dataset=many)) == recipe(planned(convnet, dataset=colours, epochs=110)) == published
    assert recipe(planned(convnet, dataset=many, trial_steps=5, steps=9)) == ("adamw", True, True, 0.004)
    assert recipe(planned(VIT, dataset=colours, steps=9)) == ("adamw", True, True, 4 / 255)
    assert recipe(large := planned(VIT, dataset=many)) == ("adamw", True, False, 4 / 255)
    assert large.learning_rate <= 1e-4 and planned(VIT, dataset=many, learning_rate=0.1).learning_rate == 0.1
    assert planned(VIT, dataset=colours, epochs=8, batch_size=4).steps == 24

    (tmp_path / "run").mkdir()  # as release 0.2 left it, which split every set
    (tmp_path / "run" / "run.json").write_text(json.dumps({"format_version": 1, "config": {}, "data": {}}))
    assert recipe(planned(convnet, dataset=colours)) == published


def test_a_folder_with_splits_gives_all_of_train_and_nothing_else(tmp_path):
    write_photos(tmp_path / "train", "ab", 10), write_photos(tmp_path / "test", "ab", 3, first=50)
    config = TrainConfig(dataset=tmp_path, learner="linear", image_size=16, trial_steps=1)
    assert load_datasets(config).train.file_digests.tolist() == read(tmp_path / "train").file_digests.tolist()


def test_held_out_photos_have_no_copy_in_the_trial_and_are_new_to_the_starting_model(tmp_path):
    folder = write_photos(tmp_path / "all", "ab", 5, copies=1)
    brightened(photo(0), 1.2).save(folder / "b" / "misfiled.bmp")
    write_photos(folder, "c", 1, first=900, copies=3)
    images = read(folder)
    kept, held = trial.hold_out(images, ModelInfo())
    groups = fingerprints.originals(images)
    assert len(set(groups)) == 11 and not set(groups[kept]) & set(groups[held])
    assert len(set(groups[held])) == held.sum() and images.class_sizes(kept).all()
    assert images.classes_of(held) == ["a", "b"]

    known = read(write_photos(tmp_path / "known", "ab", 4))
    _, held = trial.hold_out(images, ModelInfo(train_images=fingerprints.image_digests(known)))
    assert held.sum() == 2 and (fingerprints.originals_in(images, known)[held] < 0).all()


def test_a_run_measures_a_trial_trains_on_everything_and_resumes(convnet, colours, tmp_path, capsys, monkeypatch):
    seen, step = {}, Loop._step

    def watched(loop):
        name, number = loop.saver.run.path.name, loop.progress.step
        seen.setdefault(name, set()).update(image.tobytes() for image in loop.batch(number)[0].query_images)
        if (name, number) == ("broken", 2) and not seen.get("stopped"):
            seen["stopped"] = True
            raise KeyboardInterrupt
        return step(loop)

    monkeypatch.setattr(Loop, "_step", watched)
    flags = [f"--model={convnet}", f"--dataset={colours}", "--trial_steps=2", "--steps=4", "--checkpoint_seconds=0"]
    assert finetune.main([*flags, f"--run_dir={tmp_path}/whole"]) == 0
    printed = capsys.readouterr().out
    assert "A trial of 2 steps on 8 images was measured on 4 others" in printed and "APGD-30" in printed
    assert "after   clean 100% (40% to 100%)" in printed and "trained further on all" in printed
    assert (len(seen["trial"]), len(seen["whole"])) == (8, 12) and not (tmp_path / "whole" / "trial").exists()

    assert [finetune.main([*flags, f"--run_dir={tmp_path}/broken"]) for _ in range(2)] == [130, 0]
    assert capsys.readouterr().out.count("First a trial") == 1
    np.testing.assert_equal(*(Checkpoint.read(tmp_path / name / "latest.npz").arrays for name in ("whole", "broken")))

    (tuned, info), start = load_learner(tmp_path / "whole"), load_learner(convnet)[0]
    np.testing.assert_equal(*([moment.numpy() for moment in model.encoder.moments] for model in (tuned, start)))
    assert not np.array_equal(tuned.encoder.weights[0], start.encoder.weights[0])
    assert info.calibration is None and info.class_names == ("own hue 0", "own hue 1")
    for split in (None, "test", "all"):
        with pytest.raises(UserError, match="the model was trained on"):
            api.evaluate(tmp_path / "whole", attack="none", split=split)


def test_a_trial_that_does_worse_leaves_the_few_shot_classifier(convnet, colours, tmp_path, capsys):
    settings = {"dataset": colours, "run_dir": tmp_path / "run", "trial_steps": 3, "steps": 3, "learning_rate": 1}
    progress = api.finetune(convnet, **settings)
    assert progress.trial["after"]["clean"]["accuracy"] < progress.trial["before"]["clean"]["accuracy"]
    assert progress.kept_start and "keeps the starting model" in capsys.readouterr().out
    (tmp_path / "run" / "model.safetensors").unlink()
    assert api.finetune(convnet, **settings) == progress

    others = read(write_photos(tmp_path / "others", "ab", 5))
    kept, few_shot = logits(api.load(tmp_path / "run"), others), logits(api.load(convnet), others, read(colours))
    ratios = kept / few_shot
    np.testing.assert_allclose(ratios[:, 0], ratios[:, 1], rtol=1e-4)
    assert (ratios > 0).all()


def test_the_figure_before_comes_from_class_means_without_the_held_out_photos(tmp_path):
    """These classes are random, so only a head that has met a photo gets it right."""
    folder = write_photos(tmp_path / "photos", "abcdef", 2)
    settings = {"image_size": 16, "steps": 1, "learning_rate": 0, "quiet": True}
    record = api.finetune(VIT, dataset=folder, run_dir=tmp_path / "run", **settings).trial
    images, model = load_all_training_images(str(folder), None, 16, crop=True), api.load(VIT, image_size=16)
    kept, held = map(np.flatnonzero, trial.hold_out(images, ModelInfo()))
    answers = model.logits(model.adapt(images.pixels(kept), images.labels[kept], 6), images.pixels(held))
    assert record["before"]["clean"]["accuracy"] == np.mean(np.argmax(answers, 1) == images.labels[held]) < 0.6
    assert record["before"] == record["after"]


def test_unlabelled_photos_enter_the_loss_and_the_record(colours, tmp_path):
    more = write_photos(tmp_path / "private", ["more"], 5) / "more"
    shutil.copy(colours / "own hue 0" / "0.png", more)
    settings = {"dataset": colours, "unlabelled": more, "image_size": 16, "steps": 2, "batch_size": 4, "quiet": True}
    api.finetune(VIT, run_dir=tmp_path / "run", trial_steps=0, **settings)
    config = TrainConfig(**json.loads((tmp_path / "run" / "run.json").read_text())["config"])
    parts, unlabelled = assemble(*resolve(config, None), None), load_datasets(config).unlabelled
    parts.copy_teacher()
    task, seed = parts.task(1), np.zeros(2, np.int64)
    ours, other = (parts.objective(each, seed).terms for each in (task, task._replace(support_images=task[2])))
    assert ours["attacked"] == other["attacked"] and ours["embedding"] != other["embedding"]
    assert unlabelled.usable.sum() == 5
    assert fingerprints.among(unlabelled, api.load(tmp_path / "run").info.train_images).all()
    assert "private" not in (tmp_path / "run" / "config.json").read_text()

    for folder, message in [(None, "are not the ones"), ("nowhere", "--unlabelled=nowhere: no"), (colours, "all its")]:
        with pytest.raises(UserError, match=message):
            api.finetune(VIT, run_dir=tmp_path / "run", trial_steps=0, **settings | {"unlabelled": folder})
