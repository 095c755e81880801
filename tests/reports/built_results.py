"""Results made from per-episode accuracies, with no model."""

import base64
import hashlib
import io
import json

from PIL import Image

from tfadvmeta.evaluation.statistics import summaries
from tfadvmeta.evaluation.statistics.intervals import over_episodes
from tfadvmeta.reports.compare.rows import compare_results

EPSILON = 8 / 255
CLEAN = (0.8, 0.6, 0.7, 0.9)
ROBUST = (0.5, 0.4, 0.3, 0.6)
SAMPLING = {"data_fingerprint": None, "split": "test", "image_size": 32, "ways": 5, "shots": 5, "queries": 2, "seed": 0}
THREAT = {"attack": "worst", "norm": "linf", "target": "queries", "attack_steps": None, "step_size": None}
THREAT |= {"square_queries": 5000, "paper": None}


def fingerprint(name):
    return hashlib.sha256(ascii(name).encode()).hexdigest()


def dataset(name="birds", clean=CLEAN, robust=None, warnings=(), note="", class_name="wren", **protocol):
    """`robust` maps epsilons to per-episode accuracies; `protocol` changes fields of the sampling or the threat."""
    robust = {EPSILON: ROBUST} if robust is None else robust
    protocol = {"data_fingerprint": fingerprint(name)} | protocol
    shape = [protocol["ways"], protocol["queries"]] if {"ways", "queries"} <= protocol.keys() else []
    figures = [over_episodes(values, *shape) for values in (clean, *robust.values())]
    episodes = {"clean": list(clean), "robust": [list(values) for values in robust.values()]}
    episodes["by_attack"] = [{"pgd": list(clean), "extended": list(values)} for values in robust.values()]
    return {
        "name": name,
        "note": note,
        **summaries.summarise(episodes, list(robust), figures[0], figures[1:]),
        "interval": "episodes",
        "warnings": [{"code": code, "message": f"Something is wrong with {class_name}."} for code in warnings],
        "protocol": {
            "sampling": {key: protocol.get(key, value) for key, value in SAMPLING.items()},
            "threat": {key: protocol.get(key, value) for key, value in THREAT.items()},
        },
        "attacks": [
            {"name": "pgd", "description": "Twenty steps", "alone": True},
            {"name": "extended", "description": "Longer runs", "alone": False},
        ],
        "skipped_attacks": [],
        "checks": [{"code": "large_epsilon_survivors", "passed": True, "measured": "none is left"}]
        + [{"code": code, "passed": False, "measured": "a fault"} for code in warnings],
        "per_episode": episodes,
        "per_class": [
            {"name": "sturdy", "queries": 20, "clean": 0.7, "robust": [0.6] * len(robust)},
            {"name": class_name, "queries": 20, "clean": 0.8, "robust": [0.3] * len(robust)},
        ],
    }


def analysis(class_name="wren"):
    file = io.BytesIO()
    Image.new("RGB", (2, 2)).save(file, "PNG")
    pngs = {f"{kind}_png": base64.b64encode(file.getvalue()).decode() for kind in ("clean", "perturbation", "attacked")}
    names = dict.fromkeys(["class_name", "clean_prediction", "attacked_prediction"], class_name)
    points = [{"epsilon": 0, "accuracy": 0.75, "ci95": None}, {"epsilon": EPSILON, "accuracy": 0.45, "ci95": None}]
    return {
        "epsilon": EPSILON,
        "accuracy_curve": {"attack": "worst", "episodes": 1, "points": points},
        "f_beta_curves": [{"epsilon": EPSILON, "betas": [0, 1], "values": [0.75, 0.5625]}],
        "loss_surfaces": [{"class_name": class_name, "offsets": [-1, 1], "loss": [[None, None], [None, None]]}],
        "cka": {"images": 25, "latent": None, "class_wise": 0.9},
        "gallery": [{**names, "survived": False, **pngs}],
    }


def result(name="ours", *datasets, **settings):
    datasets = list(datasets) or [dataset(**settings)]
    model = dict.fromkeys(["source", "method", "dataset", "step", "fingerprint"]) | {"name": name, "epsilon": EPSILON}
    summary = summaries.average(datasets)
    return {"format_version": 3, "tfadvmeta_version": "0", "model": model, "seconds": 1, "datasets": datasets} | summary


def run(name, seed, *datasets, recipe=None, **settings):
    """The result of one seed of a method."""
    content = result(name, *datasets, **settings)
    recipe = recipe or name
    content["model"] |= {"seed": seed, "recipe": recipe, "fingerprint": fingerprint((recipe, seed)), "step": 10}
    return content


def compared(*results, papers=False):
    return compare_results(results, [f"{place}.json" for place in range(len(results))], papers)


def saved(path, content):
    path.write_text(json.dumps(content))
    return str(path)
