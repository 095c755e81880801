"""The methods, as rows: a learner, an attack, and the weights of terms from `terms.py`."""

import dataclasses
from collections.abc import Mapping


@dataclasses.dataclass(frozen=True)
class Method:
    terms: Mapping[str, float]
    learner: str = "dn4"
    attack: str = "fgsm"
    attack_steps: int | None = None
    attack_score: str = "class"
    views: int = 1
    augmentation: str = "none"


_AT = {"clean": 1.0, "attacked": 1.0}

METHODS = {
    "nt": Method({"clean": 1.0}),
    "at": Method(_AT),
    "alp": Method(_AT | {"logit_pairing": 0.5}),
    "atda": Method(_AT | {"uda": 0.5}),
    "atda_l2": Method(_AT | {"uda_l2": 0.5}),
    "mdat": Method(_AT | {"tcd": 0.5, "logit_pairing": 0.5}),
    "mdat_fea": Method(_AT | {"tcd": 0.5}),
    "mdat_class": Method(_AT | {"logit_pairing": 0.5}),
    "kld": Method(_AT | {"gaussian_kl": 2.0}),
    "skl": Method(_AT | {"symmetric_kl": 2.0}),
    "aq": Method({"attacked": 1.0}, "ridge", "pgd", 7),
    "rmaml": Method({"clean": 1.0, "episode_kl": 2.5}, "fomaml", "pgd", 1, "kl"),
    "adml": Method({"attacked": 0.5, "attacked_support": 0.5}, "fomaml"),
    "mavrl": Method({"clean": 1.0, "kl": 6.0, "cosine": 1.0}, "metasgd", "pgd", 7, "latent", 2, "paper"),
}

# The terms that compare the attacked queries of two views. `--consistency` picks one.
CONSISTENCY_TERMS = {"cosine": "cosine", "kl": "view_kl", "contrastive": "contrastive"}
