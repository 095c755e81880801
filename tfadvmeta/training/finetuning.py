"""`finetune`: picks the defaults that suit the model and the images, and runs the one training job.

A pretrained encoder, and any encoder that is given few images, starts as its few-shot classifier and takes a few small
steps. A convnet on many images is trained as Pang et al. (2021) train one.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from tfadvmeta import cluster
from tfadvmeta.data.image_set import ImageSet
from tfadvmeta.data.sources import is_named
from tfadvmeta.models.folder import ModelFolder
from tfadvmeta.models.loading import open_model
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.finetune_config import FinetuneConfig
from tfadvmeta.training.job import run_training
from tfadvmeta.training.loop import Progress
from tfadvmeta.training.run_folder import RunFolder
from tfadvmeta.training.setup.datasets import all_training_images, load_datasets
from tfadvmeta.training.setup.parts import resolve
from tfadvmeta.training.setup.warm_start import origin_of

FEW_IMAGES = 50  # a class, on average
SHORT_RECIPE = {
    "few_shot_start": True,
    "batch_size": 16,
    "head_factor": 20.0,
    "optimizer": "adamw",
    "schedule": ("warm:0.1", "linear"),
    "weight_decay": 0.0,
    "clip_norm": 1.0,
}
# A large encoder learns a few images by heart in some dozens of steps, unless they vary much and the attack is strong.
FOR_PRETRAINED = {
    "learning_rate": 3e-5,
    "attack_steps": 1,
    "augmentation": "turn",
    "mixup": 0.3,
    "epsilon_schedule": ("0:1.5",),
}
# A small convnet would lose clean accuracy under so hard a task, and can afford more attack steps.
FOR_CONVNETS = {"learning_rate": 1e-4, "attack_steps": 5, "augmentation": "crop"}
PRETRAINED_EPSILON = 4 / 255  # for an encoder that was not trained against any
STEPS, TRIAL_STEPS = 8, 5  # times the square root of the number of images
# Any of these is a change to the published recipe, so a convnet that is given one keeps the rest of that recipe.
_RECIPE_FLAGS = {*SHORT_RECIPE, *FOR_CONVNETS, "epochs", "steps", "momentum", "method", "linear_only"}


def run_finetuning(config: FinetuneConfig) -> Progress:
    workers = cluster.join()  # before a backbone is loaded, after which TensorFlow cannot join one
    training = config.as_training()
    config.require("dataset", "run_dir")
    if not config.init_from and training.init_from and not ModelFolder(str(config.run_dir)).exists():
        open_model(config.model)  # so that an error names the flag that was typed
    resolved = resolve(training, None)[0]
    all_images = functools.cache(lambda: all_training_images(resolved))
    with workers:
        few = workers.on_chief(lambda: _has_few_images(config, resolved, all_images))
    short = few or resolved.backbone_is_pretrained
    defaults = _short_recipe(resolved) if short else {}
    if config.steps and not few:  # Nothing then depends on the number of images, so they need not be listed here.
        return run_training(config.as_training(defaults).replace(steps=config.steps))
    images = len((all_images() if few else load_datasets(resolved).train).labels)
    if few:
        defaults["trial_steps"] = 0 if config.validate_every == 0 else round(TRIAL_STEPS * math.sqrt(images))
    training = config.as_training(defaults)
    by_epochs = config.epochs * images / (training.batch_size * training.tasks_per_step)
    steps = STEPS * math.sqrt(images) if short and "epochs" not in config.given else by_epochs
    return run_training(training.replace(steps=config.steps or max(math.ceil(steps), 1)))


def _has_few_images(config: FinetuneConfig, resolved: TrainConfig, all_images: Callable[[], ImageSet]) -> bool:
    """Tells whether the run trains on all the images, where any other holds out a validation and a test split."""
    if config.trial_steps is not None:
        return True
    if (run := RunFolder(str(config.run_dir))).record_file.exists():
        return run.read()["config"].get("trial_steps") is not None
    published = not resolved.backbone_is_pretrained and _RECIPE_FLAGS & config.given.keys()
    if published or config.validate_every or is_named(str(config.dataset)):
        return False
    images = all_images()
    return len(images.labels) <= FEW_IMAGES * len(images.class_names)


def _short_recipe(resolved: TrainConfig) -> dict[str, Any]:
    epsilon = origin_of(resolved).read_description().training.epsilon if resolved.init_from else None
    own = FOR_PRETRAINED if resolved.backbone_is_pretrained else FOR_CONVNETS
    return {**SHORT_RECIPE, **own, "epsilon": PRETRAINED_EPSILON if epsilon is None else epsilon}
