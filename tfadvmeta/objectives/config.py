"""The settings that decide the loss. One left unset takes the method's own value."""

import dataclasses
import math

from tfadvmeta.errors import UserError
from tfadvmeta.learners.config import GRADIENT_LEARNERS, ModelConfig
from tfadvmeta.objectives.methods import CONSISTENCY_TERMS, METHODS
from tfadvmeta.settings import setting

_METHOD_DEFAULTS = (
    *("learner", "attack", "attack_steps", "attack_score"),
    *("attack_moments", "noise", "views", "augmentation"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ObjectiveConfig(ModelConfig):
    method: str = setting("mdat", "The loss.", choices=METHODS, main=True)
    terms: tuple[str, ...] = setting((), "Changes to the method's weights, such as tcd:2,logit_pairing:0.")
    shots: int = setting(5, "Support images a class.", low=1)
    queries: int = setting(10, "Query images a class.", low=1)
    batch_size: int = setting(128, "Images a task, for the methods that train without episodes.", low=2, high=65536)
    turned: float = setting(0.0, "The share of images that are rotated, and count as new classes.", low=0, high=1)
    label_smoothing: float = setting(0.0, "The share of each label that is spread over all classes.", low=0, high=1)
    epsilon: float = setting(0.01, "L-infinity radius on pixels in [0, 1], such as 8/255.", low=0, high=0.5, main=True)
    epsilon_spread: float = setting(
        0.0, "If above 0, each task draws from N(epsilon, (spread x epsilon)^2) cut to [0, epsilon].", low=0, high=10
    )
    attack: str | None = setting(None, "The training attack.", choices=("fgsm", "pgd"))
    attack_steps: int | None = setting(
        None, "PGD's steps; above 1 it turns FGSM into PGD. Default: the method's own.", low=1, high=1000, main=True
    )
    step_size: float | None = setting(
        None, "PGD's step. Default: epsilon x min(1.25, 2.5 / steps), or 1/255 with MDAT's step count.", low=0, high=1
    )
    attack_start: str = setting("uniform", "Where PGD starts.", choices=("uniform", "normal", "clean"))
    attack_score: str | None = setting(None, "What the attack climbs.", choices=("class", "kl", "latent"))
    attack_moments: str | None = setting(
        None, "What normalises a training attack: the clean batch's moments or the stored.", choices=("batch", "stored")
    )
    noise: float | None = setting(
        None, "Uniform noise before the attack, in multiples of epsilon. It moves the ball's centre.", low=0, high=10
    )
    views: int | None = setting(None, "Augmented copies of each episode.", low=1, high=2)
    augmentation: str | None = setting(
        None, "How views are drawn.", choices=("none", "shift", "crop", "mild", "simclr", "paper")
    )
    single_encoder: bool = setting(False, "Adapt once, to the plain support set, for both views.")
    consistency: str | None = setting(None, "The term between two views.", choices=(*CONSISTENCY_TERMS, "none"))
    temperature: float = setting(0.5, "Of the latent attack and the contrastive term.", low=0.01)
    target_decay: float = setting(0.99, "The share of BYORL's target network that a step keeps.", low=0, high=1)
    averaging: float = setting(
        0.0, "Keep an average of the weights, over about this latest share of the steps so far.", low=0, high=1
    )
    linear_only: bool = setting(False, "Train the linear classifier alone, on a frozen encoder.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.attack_steps or 1) > 1:
            object.__setattr__(self, "attack", "pgd")
        for name in _METHOD_DEFAULTS:
            if getattr(self, name) is None and (name, self.attack) != ("attack_steps", "fgsm"):
                object.__setattr__(self, name, getattr(METHODS[self.method], name))
        if not self.term_weights:
            raise UserError("--terms: every weight is 0")
        if self.views == 1 and (self.attack_score == "latent" or self.single_encoder):
            flag = "single_encoder" if self.single_encoder else "attack_score=latent"
            raise UserError(f"--{flag} concerns two views of each query; it needs --views=2")
        if self.attack == "fgsm" and self.attack_score == "kl":
            raise UserError("--attack_score=kl has no gradient at the clean image; it needs --attack=pgd")
        self._check_learner()

    def _check_learner(self) -> None:
        if self.batches != "episodes" and self.learner in GRADIENT_LEARNERS:
            raise UserError(f"--learner={self.learner} is trained on episodes, and --method={self.method} has none")
        if self.attack_moments == "stored" and self.learner in GRADIENT_LEARNERS:
            raise UserError(f"--attack_moments=stored: --learner={self.learner} stores none")
        if self.learner == "linear" and self.batches == "unlabelled":
            raise UserError(f"--method={self.method} uses no labels; train with it, then run tfadvmeta.finetune")
        if self.learner == "linear" and self.transductive:
            raise UserError("--transductive is for few-shot learners, not for --learner=linear")
        if self.turned and (self.batches == "unlabelled" or self.learner == "linear"):
            raise UserError("--turned makes up classes, so it needs a method with labels and a few-shot learner")
        if self.linear_only and self.learner != "linear":
            raise UserError(f"--linear_only needs --learner=linear, not {self.learner}")

    @property
    def batches(self) -> str:
        """What a task is: "episodes", or "labelled" or "unlabelled" plain images."""
        own = METHODS[self.method].batches
        return "labelled" if self.learner == "linear" and own == "episodes" else own

    @property
    def term_weights(self) -> dict[str, float]:
        weights = dict(METHODS[self.method].terms)
        if self.consistency:
            weights = {name: weight for name, weight in weights.items() if name not in CONSISTENCY_TERMS.values()}
            weights |= {term: 1.0 for name, term in CONSISTENCY_TERMS.items() if name == self.consistency}
        for change in self.terms:
            name, _, text = change.partition(":")
            try:
                weights[name] = float(text)
            except ValueError:
                weights[name] = math.nan
            if not 0 <= weights[name] < math.inf:
                raise UserError(f"--terms={change}: expected a name and a weight of 0 or more, such as tcd:0.5")
        return {name: weight for name, weight in weights.items() if weight}
