"""The settings that decide a model's architecture."""

import dataclasses

from tfadvmeta.errors import UserError
from tfadvmeta.settings import Settings, setting

BACKBONES = ("conv4", "resnet9", "resnet12", "resnet12_wide", "resnet18")
GRADIENT_LEARNERS = ("maml", "fomaml", "metasgd")
HEADS = ("dn4", "prototypes", "ridge", "cosine")  # few-shot heads that need no training, and so suit any encoder
LEARNERS = (*HEADS, *GRADIENT_LEARNERS, "linear")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig(Settings):
    learner: str | None = setting(None, "Default: the method's own.", choices=LEARNERS, main=True)
    backbone: str = setting("conv4", f"{', '.join(BACKBONES)}, or a .keras file.", main=True)
    width: int = setting(64, "Channels of the backbone's first block.", low=1, high=1024)
    pools: int | None = setting(None, "Times the backbone halves the image. Default: 2 for dn4, else 4.", low=0, high=4)
    image_size: int | None = setting(None, "Side in pixels. Default: the data set's own.", low=1, high=1024)
    white: float | None = setting(
        None, "The value of white that a .keras backbone expects, 1 or 255. Default: what its first layers show.", low=1
    )
    ways: int = setting(5, "Classes an episode.", low=2, high=1000)
    neighbours: int = setting(3, "DN4's k.", low=1, high=32)
    inner_rate: float = setting(0.01, "MAML's inner rate; Meta-SGD's first.", low=0)
    inner_steps: int = setting(1, "Inner steps in training.", low=1, high=100)
    test_inner_steps: int | None = setting(None, "Inner steps after training. Default: the same.", low=1, high=100)
    adapt: str = setting("encoder", "What the inner steps change.", choices=("encoder", "all"))
    transductive: bool = setting(False, "Normalise queries by their own batch, at test time too.")
    seed: int = setting(0, "Decides the first weights, the episodes and the attacks.", low=0, high=2**31 - 1, main=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.backbone not in BACKBONES and not self.backbone.endswith(".keras"):
            raise UserError(f"--backbone={self.backbone}: choose from {', '.join(BACKBONES)}, or give a .keras file")

    @property
    def pool_count(self) -> int:
        return (2 if self.learner == "dn4" else 4) if self.pools is None else self.pools
