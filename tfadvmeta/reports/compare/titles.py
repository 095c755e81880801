"""Spells the names of methods, benchmarks and attacks as a paper does."""

import re

# As the papers list them, with the baselines first.
METHOD_ORDER = (
    *("nt", "at", "atda", "atda_l2", "alp", "kld", "skl", "mdat"),
    *("trades", "rocl", "acl", "byorl", "adml", "aq", "rmaml", "mavrl"),
)
_TITLES = {name: name.upper() for name in (*METHOD_ORDER, "fc100", "cub", "isic")} | {
    "atda_l2": "ATDA-l2",
    "rmaml": "R-MAML",
    "rocl": "RoCL",
    "cifar_fs": "CIFAR-FS",
    "mini_imagenet": "miniImageNet",
    "tiered_imagenet": "tieredImageNet",
    "flower": "Flower",
    "cars": "Cars",
    "aircraft": "Aircraft",
    "eurosat": "EuroSAT",
    "crop_disease": "CropDisease",
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "cifar10_c": "CIFAR-10-C",
    "stl10": "STL-10",
}
_ATTACKS = {name: name.upper() for name in ("fgsm", "pgd", "apgd-ce", "apgd-t", "fab-t", "mim", "spsa", "cw")} | {
    "worst": "Worst",
    "autoattack": "AutoAttack",
    "margin": "Margin",
    "square": "Square",
}


def title_of(label: str) -> str:
    """Respells a label that is a known name, or a known name with details in brackets. Any other stays as it is."""
    return re.sub(r"^\w+(?=\Z| \()", lambda name: _TITLES.get(name[0], name[0]), label)


def attack_title(label: str) -> str:
    name, comma, details = label.partition(",")
    return _ATTACKS.get(name, name) + comma + details
