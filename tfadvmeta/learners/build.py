"""From settings to a learner."""

from collections.abc import Callable
from pathlib import Path

import keras

from tfadvmeta.backbones.custom import expected_white, load_network, with_measurable_batch_norm
from tfadvmeta.backbones.encoder import Encoder
from tfadvmeta.backbones.networks import NETWORKS, build_network
from tfadvmeta.learners.base import Learner
from tfadvmeta.learners.closed_form import Prototypes, Ridge
from tfadvmeta.learners.config import ModelConfig
from tfadvmeta.learners.cosine import Cosine
from tfadvmeta.learners.dn4 import DN4
from tfadvmeta.learners.linear import Linear
from tfadvmeta.learners.maml import Maml

_CLOSED_FORM: dict[str, Callable[[Encoder, bool], Learner]] = {
    "prototypes": Prototypes,
    "ridge": Ridge,
    "cosine": Cosine,
}


def build_learner(config: ModelConfig, network: keras.Model | None = None, classes: int = 0) -> Learner:
    """`network`, where given, stands for `config.backbone`. `classes` is the linear learner's number of outputs."""
    config.require("learner", "image_size")
    encoder = _build_encoder(config, network)
    if config.learner == "dn4":
        return DN4(encoder, config.neighbours, config.transductive)
    if config.learner in _CLOSED_FORM:
        return _CLOSED_FORM[config.learner](encoder, config.transductive)
    if config.learner == "linear":
        return Linear(encoder, classes or config.ways, config.seed)
    return Maml(
        encoder,
        config.ways,
        rate=config.inner_rate,
        steps=config.inner_steps,
        test_steps=config.test_inner_steps,
        first_order=config.learner == "fomaml",
        learn_rates=config.learner == "metasgd",
        adapt_head=config.adapt == "all",
        transductive=config.transductive,
        seed=config.seed,
    )


def _build_encoder(config: ModelConfig, network: keras.Model | None) -> Encoder:
    size = config.image_size
    assert size is not None
    if network is None and config.backbone in NETWORKS:
        network = build_network(config.backbone, size, width=config.width, pools=config.pool_count, seed=config.seed)
        return Encoder(network, size, flatten=config.backbone in ("conv4", "resnet9") and config.pool_count > 2)
    if network is None:
        network = load_network(Path(config.backbone))
    measurable = with_measurable_batch_norm(network, size)
    return Encoder(measurable, size, flatten=False, white=config.white or expected_white(network, size))
