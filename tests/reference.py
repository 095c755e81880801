"""The published DN4 checkpoint as one of our learners."""

import numpy as np

from tfadvmeta.learners.build import build_learner
from tfadvmeta.learners.config import ModelConfig


def reference_learner(shared):
    learner = build_learner(ModelConfig(learner="dn4", image_size=84))
    stored = np.load(shared / "reference" / "dn4_mini_weights.npz")
    for group in (learner.encoder.weights, learner.encoder.moments):
        for index, variable in enumerate(group):
            block, name = f"block{index * 4 // len(group)}", variable.name.rpartition("/")[2].removesuffix(":0")
            variable.assign(stored[f"{block}/{name}"] - (stored[f"{block}/bias"] if name == "mean" else 0))
    return learner


def reference_episode(shared):
    stored = np.load(shared / "reference" / "dn4_mini_episode.npz")
    scaled = {name: stored[name].astype(np.float32) / 255 for name in stored if name.endswith("images")}
    return dict(stored) | scaled | {name: stored[name].astype(np.int32) for name in stored if name.endswith("labels")}
