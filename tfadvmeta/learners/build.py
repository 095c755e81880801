"""Builds a learner and its encoder from settings."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import keras

from tfadvmeta.encoders.convnets import build_network
from tfadvmeta.encoders.encoder import Encoder
from tfadvmeta.encoders.keras_models import load_network, user_network, with_measurable_batch_norm
from tfadvmeta.encoders.preprocessing import Preprocessing
from tfadvmeta.encoders.pretrained.network import Pretrained
from tfadvmeta.errors import UserError
from tfadvmeta.learners.base import Learner
from tfadvmeta.learners.closed_form import Cosine, DampedRidge, Prototypes, Ridge
from tfadvmeta.learners.config import BACKBONES, GRADIENT_LEARNERS, HEADS, ModelConfig
from tfadvmeta.learners.dn4 import DN4
from tfadvmeta.learners.linear import Linear
from tfadvmeta.learners.maml import Maml

Backbone: TypeAlias = keras.Model | Pretrained  # a network that is not built from the settings alone

_CLOSED_FORM: dict[str, Callable[..., Learner]] = {
    "prototypes": Prototypes,
    "ridge": Ridge,
    "cosine": Cosine,
    "damped_ridge": DampedRidge,
}


def build_learner(config: ModelConfig, network: Backbone | None = None, classes: int = 0) -> Learner:
    """`network`, where given, stands for `config.backbone`. `classes` is the linear learner's number of outputs."""
    return learner_on(build_encoder(config, network), config, classes)


def build_encoder(config: ModelConfig, model: Backbone | None = None, frozen: bool = False) -> Encoder:
    config.require("learner", "image_size")
    size, side = config.image_size or 0, config.encoder_size or config.image_size or 0
    if model is None and BACKBONES.is_users(config.backbone):
        model = _users_network(config, side)
    if isinstance(model, Pretrained) or (model is None and config.backbone_is_pretrained):
        network = (model or Pretrained.fetch(config.backbone)).build(side)
    elif model is not None or config.backbone_is_file:
        network = user_network(load_network(Path(config.backbone)) if model is None else model, side, config.white)
        network = network if frozen else network._replace(model=with_measurable_batch_norm(network.model))
    else:
        network = build_network(config.backbone, side, width=config.width, pools=config.pool_count, seed=config.seed)
        network = network._replace(preprocessing=Preprocessing(side))
    stores_moments = config.learner not in GRADIENT_LEARNERS  # an inner step changes the weights, and so the moments
    return Encoder(network, size, stores_moments=stores_moments, frozen=frozen or config.linear_only)


def _users_network(config: ModelConfig, side: int) -> keras.Model:
    keras.utils.set_random_seed(config.seed)  # which its layers' initializers draw from
    if not isinstance(model := BACKBONES[config.backbone](side, config.width), keras.Model):
        raise UserError(f"--backbone={config.backbone} must return a Keras model, not a {type(model).__name__}")
    return model


def learner_on(encoder: Encoder, config: ModelConfig, classes: int = 0) -> Learner:
    """Returns the learner that `config` describes, on an encoder that exists already."""
    if config.learner == "linear":
        return Linear(encoder, classes or config.ways, config.seed)
    if config.learner not in GRADIENT_LEARNERS:
        return head_on(encoder, str(config.learner), config)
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


def head_on(encoder: Encoder, head: str, config: ModelConfig | None = None) -> Learner:
    """Puts one of `HEADS`, which need no training, on any encoder. `config` has the head's own settings."""
    config = config or ModelConfig()
    if head not in HEADS:
        raise UserError(f"--head={head}: choose from {', '.join(HEADS)}, which need no training")
    if head == "dn4":
        return DN4(encoder, config.neighbours, config.transductive, config.logit_scale)
    return (HEADS[head] or _CLOSED_FORM[head])(encoder, config.transductive)
