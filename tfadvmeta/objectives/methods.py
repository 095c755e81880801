"""The methods, as rows: a learner, an attack, and the weights of terms from `terms.py`."""

import dataclasses
import functools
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
    attack_moments: str = "batch"
    noise: float = 0.0
    batches: str = "episodes"  # or "labelled" or "unlabelled" plain images
    copies_teacher: bool = False  # its teacher is the encoder as it starts, and needs no training


_AT = {"clean": 1.0, "attacked": 1.0}
_whole_class = functools.partial(Method, learner="cosine", augmentation="shift", batches="labelled")
_self_supervised = functools.partial(
    Method, learner="cosine", attack="pgd", views=2, augmentation="simclr", batches="unlabelled"
)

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
    "taught": Method(
        {"attacked": 1.0, "teacher": 1.0}, "cosine", augmentation="shift", attack_moments="stored", noise=2.0
    ),
    "whole_nt": _whole_class({"clean": 1.0}),
    "whole_at": _whole_class({"attacked": 1.0}, attack="pgd", attack_steps=10),
    "trades": _whole_class(
        {"clean": 1.0, "kl": 6.0}, attack="pgd", attack_steps=10, attack_score="kl", attack_moments="stored"
    ),
    "noisy_fgsm": _whole_class({"attacked": 1.0}, attack_moments="stored", noise=2.0),
    # Their terms are in `self_supervised.py`.
    "rocl": _self_supervised({"three_views": 1.0, "attacked_pair": 1 / 256}, attack_steps=7),
    "acl": _self_supervised({"clean_pair": 0.5, "attacked_pair": 0.5}, attack_steps=5),
    "byorl": _self_supervised({"bootstrap": 1.0}, attack_steps=7),
    # Its terms are in `label_free.py`.
    "label_free": _self_supervised(
        {"embedding": 1.0, "neighbours": 1.0, "clean_embedding": 0.0},
        attack_steps=1,
        views=1,
        augmentation="crop",
        copies_teacher=True,
    ),
}
BUILT_IN = dict(METHODS)

# What `--help` says of each.
SUMMARIES = {
    "nt": "Natural training: episodes with no attack.",
    "at": "Adversarial training on clean and attacked queries.",
    "alp": "Adversarial training with logit pairing.",
    "atda": "Adversarial training with domain adaptation between clean and attacked features.",
    "atda_l2": "The same as atda, with squared L2 norms in place of L1.",
    "mdat": "Adversarial training that aligns clean and attacked features, and their logits.",
    "mdat_fea": "MDAT with its term on features alone.",
    "mdat_class": "MDAT with its term on logits alone.",
    "kld": "Adversarial training with a KL divergence between Gaussians of the descriptors.",
    "skl": "Adversarial training with a symmetric KL divergence between the predictions.",
    "aq": "Adversarial querying: a ridge head, trained on attacked queries.",
    "rmaml": "R-MAML: first-order MAML with the loss of TRADES.",
    "adml": "ADML: MAML that adapts to clean and to attacked support sets.",
    "mavrl": "Meta-SGD on two augmented views, attacked without labels and kept consistent.",
    "taught": "Our recipe: attacked episodes, with embeddings drawn to an undefended teacher's.",
    "whole_nt": "A classifier of all training classes, with no attack.",
    "whole_at": "A classifier of all training classes, trained against PGD.",
    "trades": "A classifier of all training classes, with the loss of TRADES.",
    "noisy_fgsm": "A classifier of all training classes, trained against noise and one attack step.",
    "rocl": "RoCL: contrastive learning without labels, with an attacked third view.",
    "acl": "ACL: contrastive learning without labels, on clean and on attacked pairs.",
    "byorl": "BYORL: an attacked view predicts the other view's embedding, without labels.",
    "label_free": "Hardens a trained encoder without labels: attacked images keep their clean embeddings.",
}

# The terms that compare the attacked queries of two views. `--consistency` picks one.
CONSISTENCY_TERMS = {"cosine": "cosine", "kl": "view_kl", "contrastive": "contrastive"}
