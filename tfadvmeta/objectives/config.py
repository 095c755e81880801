"""The settings that decide the loss. A setting that is left unset takes the method's own value."""

import math
from typing import Any

from tfadvmeta.common.settings import setting
from tfadvmeta.errors import UserError
from tfadvmeta.learners.config import GRADIENT_LEARNERS, ModelConfig
from tfadvmeta.objectives.methods import CONSISTENCY_TERMS, METHODS

_METHOD_DEFAULTS = (
    *("learner", "attack", "attack_steps", "attack_score"),
    *("attack_moments", "noise", "views", "augmentation"),
)


class ObjectiveConfig(ModelConfig, frozen=True):
    method: str = setting(
        "mdat", "The training method, which sets the loss and the attack.", choices=METHODS, main=True
    )
    terms: tuple[str, ...] = setting((), "New weights for the loss's terms, such as tcd:2,logit_pairing:0.")
    shots: int = setting(5, "The number of support images of each class in an episode.", low=1)
    queries: int = setting(10, "The number of query images of each class in an episode.", low=1)
    batch_size: int = setting(128, "The number of images in a task, for methods without episodes.", low=2, high=65536)
    turned: float = setting(0.0, "The share of images that are rotated and then count as new classes.", low=0, high=1)
    label_smoothing: float = setting(0.0, "The share of each label that is spread over all classes.", low=0, high=1)
    mixup: float = setting(
        0.0, "The largest share of another image, and of its label, that is blended into each.", low=0, high=0.5
    )
    epsilon: float = setting(
        0.01, "The attack's L-infinity radius, for pixels in [0, 1], such as 8/255.", low=0, high=0.5, main=True
    )
    epsilon_spread: float = setting(
        0.0, "Draw each task's radius from N(epsilon, (spread x epsilon)^2), cut to [0, epsilon].", low=0, high=10
    )
    attack: str | None = setting(None, "The training attack. The method picks the default.", choices=("fgsm", "pgd"))
    attack_steps: int | None = setting(
        None, "The number of PGD steps in training. More than 1 turns FGSM into PGD.", low=1, high=1000, main=True
    )
    step_size: float | None = setting(
        None, "The size of a PGD step. The default is epsilon x min(1.25, 2.5 / steps), or MDAT's 1/255.", low=0, high=1
    )
    attack_start: str = setting("uniform", "The point at which PGD starts.", choices=("uniform", "normal", "clean"))
    attack_score: str | None = setting(
        None, "The loss that the training attack maximises.", choices=("class", "kl", "latent")
    )
    attack_moments: str | None = setting(
        None, "The batch-norm moments that the training attack uses.", choices=("batch", "stored")
    )
    noise: float | None = setting(
        None, "The uniform noise that is added before the attack, in multiples of epsilon.", low=0, high=10
    )
    views: int | None = setting(None, "The number of augmented copies of each episode.", low=1, high=2)
    augmentation: str | None = setting(
        None, "The augmentation of each view.", choices=("none", "shift", "crop", "turn", "mild", "simclr", "paper")
    )
    single_encoder: bool = setting(False, "Adapt once to the plain support set, and use that for both views.")
    consistency: str | None = setting(
        None, "The loss term that compares the two views.", choices=(*CONSISTENCY_TERMS, "none")
    )
    temperature: float = setting(0.5, "The temperature of the latent attack and the contrastive terms.", low=0.01)
    target_decay: float = setting(0.99, "The share of BYORL's target network that a step keeps.", low=0, high=1)
    averaging: float = setting(
        0.0, "Keep an average of the weights over about this latest share of the steps so far.", low=0, high=1
    )
    few_shot_start: bool = setting(
        False, "Start a linear layer from the class means, and keep the stored batch-norm moments."
    )

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        if (self.attack_steps or 1) > 1:
            object.__setattr__(self, "attack", "pgd")
        for name in _METHOD_DEFAULTS:
            if getattr(self, name) is None and (name, self.attack) != ("attack_steps", "fgsm"):
                object.__setattr__(self, name, getattr(METHODS[self.method], name))
        if not self.term_weights:
            raise UserError("--terms: every weight is 0")
        known = METHODS[self.method].terms
        if self.batches == "unlabelled" and (unknown := set(self.term_weights) - set(known)):
            raise UserError(f"--terms: {self.method} has no term {min(unknown)!r}; choose from {', '.join(known)}")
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
        if self.mixup and self.batches == "unlabelled":
            raise UserError(f"--mixup blends labels, and --method={self.method} uses none")
        if self.mixup and self.views == 2:
            raise UserError("--mixup would blend the two views of a query differently; it needs --views=1")
        self._require_classifier("linear_only", "few_shot_start")

    def _require_classifier(self, *flags: str) -> None:
        for flag in flags:
            if getattr(self, flag) is not None and getattr(self, flag) is not False and self.learner != "linear":
                raise UserError(f"--{flag} needs --learner=linear, not {self.learner}")

    @property
    def batches(self) -> str:
        """Says what a task is: "episodes", or "labelled" or "unlabelled" plain images."""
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
