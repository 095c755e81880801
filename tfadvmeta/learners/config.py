"""The settings that decide a model's architecture. Importing this does not import TensorFlow."""

import collections
from typing import Any

from tfadvmeta.common.registry import Registry
from tfadvmeta.common.settings import Settings, setting

# The value of a user's backbone or head is what builds it. The built-in ones need TensorFlow, and are in `build.py`.
BACKBONES = Registry[Any]("encoder", dict.fromkeys(("conv4", "resnet9", "resnet12", "resnet12_wide", "resnet18")))
BACKBONE_CHOICES = f"{', '.join(BACKBONES)}, a .keras file, or a pretrained model as hf://owner/name or its folder"
CROP_HELP = "Use a photo's central square, which keeps its aspect. With --nocrop, all of it is squashed into a square."
GRADIENT_LEARNERS = ("maml", "fomaml", "metasgd")
_TRAINED_LEARNERS = dict.fromkeys((*GRADIENT_LEARNERS, "linear"))
# These few-shot heads need no training, and so suit any encoder.
HEADS = Registry[Any](
    "head", dict.fromkeys(("dn4", "prototypes", "ridge", "cosine", "damped_ridge")), _TRAINED_LEARNERS
)
LEARNERS = collections.ChainMap(_TRAINED_LEARNERS, HEADS)


class ModelConfig(Settings, frozen=True):
    learner: str | None = setting(
        None, "How a support set becomes a classifier. The method picks the default.", choices=LEARNERS, main=True
    )
    backbone: str = setting("conv4", f"The network: {BACKBONE_CHOICES}.", main=True, path=True)
    width: int = setting(64, "The number of channels in a built-in backbone's first block.", low=1, high=1024)
    pools: int | None = setting(
        None,
        "How often a built-in backbone halves the image. The default is 2 for dn4, and 4 otherwise.",
        low=0,
        high=4,
    )
    image_size: int | None = setting(
        None, "The side in pixels at which images are read and attacked. The data set has a default.", low=1, high=1024
    )
    encoder_size: int | None = setting(
        None, "The side in pixels to which the encoder resizes images. The default is --image_size.", low=1, high=1024
    )
    crop: bool | None = setting(None, f"{CROP_HELP} By default, pretrained backbones crop.")
    white: float | None = setting(
        None, "The value of white, 1 or 255, that a .keras backbone expects. Its first layers give the default.", low=1
    )
    ways: int = setting(5, "The number of classes in an episode.", low=2, high=1000)
    neighbours: int = setting(3, "The number of nearest descriptors that DN4 sums.", low=1, high=32)
    logit_scale: float | None = setting(
        None, "DN4's logit is this times the mean of its cosines. By default it is their sum.", low=0.01, high=1e6
    )
    inner_rate: float = setting(0.01, "The learning rate of MAML's inner steps. Meta-SGD starts from it.", low=0)
    inner_steps: int = setting(1, "The number of MAML's inner steps in training.", low=1, high=100)
    test_inner_steps: int | None = setting(
        None, "The number of MAML's inner steps after training. The default is --inner_steps.", low=1, high=100
    )
    adapt: str = setting("encoder", "The weights that MAML's inner steps change.", choices=("encoder", "all"))
    transductive: bool = setting(False, "Normalise the queries by their own batch's moments, at test time too.")
    linear_only: bool = setting(False, "Freeze the encoder, and train only the linear classifier.")
    seed: int = setting(
        0, "The seed of the first weights, the episodes and the attacks.", low=0, high=2**31 - 1, main=True
    )

    @property
    def plugins(self) -> dict[str, dict[str, str | None]]:
        """Says where each part that is a user's own came from, under a name such as "head mine"."""
        return HEADS.origins(self.learner) | BACKBONES.origins(self.backbone)

    @property
    def backbone_is_file(self) -> bool:
        return self.backbone.endswith(".keras")

    @property
    def backbone_is_pretrained(self) -> bool:
        return self.backbone not in BACKBONES and not self.backbone_is_file

    @property
    def pool_count(self) -> int:
        return (2 if self.learner == "dn4" else 4) if self.pools is None else self.pools
