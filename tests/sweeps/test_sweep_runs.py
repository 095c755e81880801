import json
import shutil

import filelock
import pytest
from small import SMALL, write_colour_classes

from tfadvmeta import api, evaluate, train
from tfadvmeta.errors import UserError
from tfadvmeta.sweeps import evaluation, training

TINY = SMALL | {"steps": 2, "learner": "prototypes", "validate_every": 0, "quiet": True}
TEST = {"episodes": 2, "ways": 2, "queries": 1, "attack": "none", "checks": False, "progress": False}


def flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def weights(run):
    return (run / "model.safetensors").read_bytes()


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory, in_this_process):
    folder = tmp_path_factory.mktemp("sweep")
    assert list(api.train(method="nt", seed=[0, 1], dataset=data, run_dir=folder, **TINY)) == ["nt/seed_0", "nt/seed_1"]
    return folder


@pytest.fixture
def sweep(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "sweep")


@pytest.fixture
def started(monkeypatch):
    """The runs that a sweep sets out to train. They are not trained, and those of `at` fail."""
    labels = []

    def note(config, *_):
        labels.append("/".join(config.run_dir.split("/")[-2:]))
        if config.method == "at":
            raise UserError("the loss is not finite")

    monkeypatch.setattr(training, "run_training", note)
    return labels


def test_a_run_has_the_weights_that_it_would_have_alone(trained, data, tmp_path):
    api.train(method="nt", seed=1, dataset=data, run_dir=tmp_path, **TINY)
    assert weights(tmp_path) == weights(trained / "nt" / "seed_1") != weights(trained / "nt" / "seed_0")


def test_only_unfinished_runs_are_trained_and_a_failure_spares_the_rest(sweep, data, started, capsys):
    (sweep / "nt" / "seed_1" / "model.safetensors").unlink()
    assert train.main(flags(TINY | {"method": "at,nt", "seed": "0,1,2", "dataset": data, "run_dir": sweep})) == 1
    assert started == ["at/seed_0", "at/seed_1", "nt/seed_1", "at/seed_2", "nt/seed_2"]
    assert "error: 3 of 6 runs failed. at/seed_0: the loss is not finite" in capsys.readouterr().err


def test_a_run_that_another_process_holds_is_left_to_it(sweep, data, started):
    with filelock.FileLock(sweep / "nt" / ".seed_2.train.lock"):
        api.train(method="nt", seed=[2, 3], dataset=data, run_dir=sweep, **TINY)
    assert started == ["nt/seed_3"]


def test_a_single_run_joins_a_sweep_and_a_longer_list_keeps_its_folders(sweep, data, started, tmp_path):
    api.train(method="nt", seed=5, dataset=data, run_dir=sweep, **TINY)
    (tmp_path / "plain.cfg").write_text("--method=nt")
    (tmp_path / "fast.cfg").write_text("--method=nt\n--learning_rate=0.1")
    presets = {"flagfile": f"{tmp_path}/plain.cfg,{tmp_path}/fast.cfg"}
    assert train.main(flags(TINY | presets | {"seed": "1,2", "dataset": data, "run_dir": sweep})) == 0
    assert started == ["nt/seed_5", "fast/seed_1", "nt/seed_2", "fast/seed_2"]


def test_nothing_trains_unless_every_combination_can(sweep, data, started, tmp_path):
    other = write_colour_classes(tmp_path / "other", images=5)
    for changes, message in [
        ({"method": ["nt", "adml"]}, "its term attacked_support"),
        ({"learning_rate": 0.5}, "--learning_rate is 0.001 there"),
        ({"dataset": other}, "not the ones it was trained on"),
        ({"run_dir": sweep / "nt" / "seed_0"}, "is a single run"),
    ]:
        with pytest.raises(UserError, match=message):
            api.train(**TINY | {"method": "nt", "seed": [2], "dataset": data, "run_dir": sweep} | changes)
    assert started == []
    assert [path.name for path in sweep.iterdir()] == ["nt"]


def test_results_are_kept_until_the_weights_data_or_flags_change(sweep, data, monkeypatch, tmp_path):
    results = api.evaluate(sweep, shots=[1, 2], **TEST)
    models, samplings = zip(*((r["model"], r["datasets"][0]["protocol"]["sampling"]) for r in results), strict=True)
    assert [(model["name"], model["seed"]) for model in models] == [("nt", 0), ("nt", 0), ("nt", 1), ("nt", 1)]
    assert [each["shots"] for each in samplings] == [1, 2, 1, 2] and samplings[:2] == samplings[2:]
    (recipe,) = {model["recipe"] for model in models}
    assert [json.loads(path.read_text()) for path in sorted(sweep.glob("nt/*/results/*.json"))] == results

    def refuse(*_, **__):
        raise UserError("evaluated again")

    with monkeypatch.context() as patch:
        patch.setattr(evaluation, "run_evaluation", refuse)
        assert api.evaluate(sweep, shots=[1, 2], **TEST) == results
        other = write_colour_classes(tmp_path / data.name, images=5)
        for changes in ({"episodes": 3}, {"dataset": other}):
            with pytest.raises(UserError, match="2 of 2 runs failed. nt/seed_0: evaluated again"):
                api.evaluate(sweep, shots=1, **TEST | changes)

    api.train(method="nt", seed=[1], dataset=data, run_dir=sweep, **TINY | {"steps": 3})
    kept, new = api.evaluate(sweep, shots=1, **TEST)
    assert kept == results[0] and new["model"]["step"] == 3 and new["model"]["recipe"] != recipe
    assert [json.loads(path.read_text()) for path in sweep.glob("nt/seed_1/results/*.json")] == [new]


def test_one_model_takes_a_list_of_shots(trained, tmp_path):
    settings = TEST | {"model": trained / "nt" / "seed_0", "shots": "1,2", "output": tmp_path / "r.json"}
    assert evaluate.main(flags(settings)) == 0
    results = [json.loads((tmp_path / f"r_{shots}shot.json").read_text()) for shots in (1, 2)]
    assert [result["datasets"][0]["protocol"]["sampling"]["shots"] for result in results] == [1, 2]


def test_a_run_from_before_a_setting_does_not_resume_under_another_value(sweep, data):
    run = sweep / "nt" / "seed_0"
    record = json.loads((run / "run.json").read_text())
    for name in ("logit_scale", "mixup", "noise", "crop"):
        del record["config"][name]
    (run / "run.json").write_text(json.dumps(record))
    settings = TINY | {"method": "nt", "dataset": data, "run_dir": run}
    for name, value, then in [
        ("logit_scale", 9.0, None),
        ("mixup", 0.1, 0.0),
        ("noise", 2.0, 0.0),
        ("crop", True, False),
    ]:
        with pytest.raises(UserError, match=f"--{name} is {then} there, {value} here"):
            api.train(**settings | {name: value})
    assert api.train(**settings).step == 2
