"""`finetune`: an ordinary classifier on another run's encoder, through the one training job."""

import math

from tfadvmeta import cluster
from tfadvmeta.models.folder import ModelFolder
from tfadvmeta.models.loading import open_model
from tfadvmeta.training.finetune_config import FinetuneConfig
from tfadvmeta.training.job import run_training
from tfadvmeta.training.loop import Progress
from tfadvmeta.training.setup.datasets import load_datasets
from tfadvmeta.training.setup.parts import resolve


def run_finetuning(config: FinetuneConfig) -> Progress:
    cluster.join()  # before a backbone is loaded, after which TensorFlow cannot join one
    training = config.as_training()
    config.require("dataset", "run_dir")
    if config.model and training.init_from and not ModelFolder(str(config.run_dir)).exists():
        open_model(config.model)  # so that an error names the flag that was typed
    if not config.steps:
        images = len(load_datasets(resolve(training, None)[0]).train.labels)
        steps = math.ceil(config.epochs * images / (config.batch_size * config.tasks_per_step))
        training = training.replace(steps=max(steps, 1))
    return run_training(training)
