"""Real worker processes on loopback, and several logical devices, against one process."""

import json
import os
import signal
from pathlib import Path

import pytest
import tensorflow as tf
from evaluation.toys import EPSILON, SIZE, Jagged
from processes import loopback_cluster, on_both_transports, starter
from worker_jobs import split_cpu

from tfadvmeta import api, evaluate
from tfadvmeta.cluster import workers
from tfadvmeta.evaluation.evaluator import Evaluator

pytestmark = pytest.mark.slow
RUN = Path(__file__).parents[1] / "stored" / "format1" / "dn4"
MODULE = "evaluation.test_shared_evaluation"
WORKER = f"{MODULE}:worker"


def worker(flags, devices=1, stop_after=None):
    """`evaluate`, which also prints each episode that it runs and its device."""
    split_cpu(devices)
    workers.ROUND_SECONDS, run = 0, Evaluator.run_together

    def announced(evaluator, numbers):
        (number,) = numbers
        os.write(1, f"ran {number} {tf.add(1.0, 1.0).device[-1]}\n".encode())
        if number == stop_after:
            signal.raise_signal(signal.SIGINT)
        return run(evaluator, numbers)

    Evaluator.run_together = announced
    return evaluate.main(flags)


def ran(process):
    return [tuple(map(int, line.split()[1:])) for line in process.output.splitlines() if line.startswith("ran ")]


def datasets(path):
    return json.loads(path.read_text())["datasets"]


@pytest.fixture(scope="module")
def flags(toy_folder):
    attack = ["--attack=pgd", "--attack_steps=3", "--epsilon=0.005", "--nochecks"]
    return [f"--model={RUN}", f"--dataset={toy_folder}", "--episodes=5", "--queries=4", "--noprogress", *attack]


@pytest.fixture(scope="module")
def alone(flags, tmp_path_factory):
    path = tmp_path_factory.mktemp("alone") / "result.json"
    assert evaluate.main([*flags, f"--output={path}"]) == 0
    (dataset,) = datasets(path)
    assert 0 < dataset["robust"][0]["accuracy"] < dataset["clean"]["accuracy"]
    return [dataset]


@pytest.fixture
def start(tmp_path):
    with starter(tmp_path) as start:
        yield start


@on_both_transports
def test_two_workers_count_each_episode_once_and_only_the_chief_writes(flags, alone, start, tmp_path, apart):
    chief, other = (
        start(WORKER, [*flags, f"--output={tmp_path / name}"], **environment)
        for name, environment in zip(("chief.json", "other.json"), loopback_cluster(2, apart), strict=True)
    )
    assert (chief.wait(), other.wait()) == (0, 0), chief.output + other.output
    assert datasets(tmp_path / "chief.json") == alone and not (tmp_path / "other.json").exists()
    assert sorted(number for number, _ in ran(chief) + ran(other)) == [0, 1, 2, 3, 4] and len(ran(other)) == 2
    assert "Accuracy" in chief.output and "Accuracy" not in other.output


def test_workers_stop_together_and_two_devices_of_one_process_finish_the_rest(flags, alone, start, tmp_path):
    flags = [*flags, f"--output={tmp_path / 'result.json'}"]
    first = [start(WORKER, flags, 1, 1, **environment) for environment in loopback_cluster(2)]
    assert [process.wait() for process in first] == [130, 130]
    rest = start(WORKER, flags, 2)
    assert rest.wait() == 0, rest.output
    assert sorted(number for number, _ in ran(rest)) == [2, 3, 4] and {device for _, device in ran(rest)} == {0, 1}
    assert datasets(tmp_path / "result.json") == alone


def test_workers_with_different_flags_are_refused(flags, start):
    workers = [start(WORKER, [*flags, f"--seed={seed}"], **own) for seed, own in enumerate(loopback_cluster(2))]
    for process in workers:
        assert process.wait() == 1 and "worker 1 has another model, data set or flags" in process.output


def audit(folder, report):
    settings = {"image_size": SIZE, "episodes": 2, "queries": 4, "epsilon": EPSILON, "square_queries": 100}
    result = api.evaluate(Jagged(), dataset=folder, report=report, progress=False, **settings)
    print(json.dumps(result["datasets"][0]["per_episode"]["by_attack"]))


def test_the_chiefs_checks_strengthen_every_workers_attack_and_it_alone_reports(toy_folder, start, tmp_path):
    workers = [
        start(f"{MODULE}:audit", toy_folder, tmp_path / f"{index}.html", **environment)
        for index, environment in enumerate(loopback_cluster(2))
    ]
    assert [process.wait() for process in workers] == [0, 0]
    first, second = (json.loads(process.output.splitlines()[-1]) for process in workers)
    assert first == second and len(first[0]["square"]) == 2
    assert [path.name for path in tmp_path.glob("*.html")] == ["0.html"]
