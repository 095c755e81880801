"""What a run's model says of itself in `config.json`."""

from tfadvmeta.classifier import ModelInfo
from tfadvmeta.common.files import public_name
from tfadvmeta.data.fingerprints import image_digests, image_fingerprints
from tfadvmeta.data.sources import is_named
from tfadvmeta.encoders.pretrained.network import Pretrained
from tfadvmeta.learners.config import ModelConfig
from tfadvmeta.models.folder import Description
from tfadvmeta.training.config import TrainConfig
from tfadvmeta.training.run_folder import binding_settings
from tfadvmeta.training.setup.datasets import Datasets


def describe_run(
    config: TrainConfig, datasets: Datasets, origin: ModelInfo, pretrained: Pretrained | None
) -> Description:
    """Includes what the `origin`, which the run started from, had seen, so that `evaluate` keeps both out of a test."""
    train, val, trained_on = datasets.train, datasets.val, datasets.trained_on
    keys = train.class_names
    recipe = {
        name: value for name, value in binding_settings(dict(config)).items() if name not in ModelConfig.model_fields
    }
    recipe |= {"steps": config.steps, "init_from": config.init_from and public_name(config.init_from)}
    training = ModelInfo(
        method=config.method,
        pretrained=pretrained and pretrained.name,
        dataset=train.name,
        epsilon=config.epsilon,
        pixel_depth=train.pixel_depth,
        class_names=train.class_names if config.learner == "linear" else (),
        train_classes=_union(keys, origin.train_classes),
        benchmark_classes=_union(keys if is_named(str(config.dataset)) else (), origin.benchmark_classes or ()),
        train_images=_joined(origin.train_images, "".join(map(image_digests, trained_on))),
        train_fingerprints=_joined(origin.train_fingerprints, "".join(map(image_fingerprints, trained_on))),
        val_images=_joined(origin.val_images, "".join(map(image_digests, val))),
        val_fingerprints=_joined(origin.val_fingerprints, "".join(map(image_fingerprints, val))),
    )
    return Description(config, training, recipe, pretrained)


def _union(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(first + second))


def _joined(earlier: str, own: str) -> str:
    return earlier if own in earlier else earlier + own
