"""The workloads that are timed beside the baseline, and the arithmetic in each."""

from typing import NamedTuple

SUPPORT, MDAT_QUERIES, MAVRL_QUERIES = 25, 50, 75


def _convolution(side: int, channels: int, filters: int, size: int = 3) -> float:
    return 2 * side**2 * size**2 * channels * filters


def _conv4(*sides: int) -> float:
    return sum(_convolution(side, channels, 64) for side, channels in zip(sides, (3, 64, 64, 64), strict=True))


def _resnet12() -> float:
    blocks = ((32, 3, 64), (16, 64, 128), (8, 128, 256), (4, 256, 512))
    return sum(_convolution(s, c, f) + 2 * _convolution(s, f, f) + _convolution(s, c, f, 1) for s, c, f in blocks)


def _dn4(side: int, encodings: float, searches: float) -> float:
    """An image's gradient costs one more encoding, and the weights' another. A search meets every support image."""
    search = 2 * (side // 4) ** 4 * SUPPORT * 64
    return encodings * _conv4(side, side // 2, side // 4, side // 4) + searches * search


def _mdat(side: int, pgd_steps: int = 0) -> float:
    attack = 2 * pgd_steps or 1  # FGSM uses the clean pass
    return _dn4(side, 3 * SUPPORT + (6 + attack) * MDAT_QUERIES, (2 + pgd_steps) * MDAT_QUERIES)


def _mavrl(encoding: float) -> float:
    """Each of two views has a second-order inner step, a clean and an attacked pass, and 7 attack steps."""
    return 2 * encoding * (9 * SUPPORT + (6 + 2 * 7) * MAVRL_QUERIES)


class Workload(NamedTuple):
    flags: str
    repeats: int
    operations: float  # floating-point, in an episode's convolutions and similarities, if computed directly
    operations_an_attack_pass: float = 0.0  # of one image, where their number depends on the model
    command: str = "train"


_ONE_TASK = "--preset=mavrl_cifar_fs --tasks_per_step=1"
WORKLOADS = {
    "mdat32_fgsm": Workload("--preset=mdat_fc100", 15, _mdat(32)),
    "mdat32_pgd4": Workload("--preset=mdat_fc100_pgd --attack_steps=4", 10, _mdat(32, pgd_steps=4)),
    "mdat84_fgsm": Workload("--preset=mdat_mini", 2, _mdat(84)),
    "eval32_pgd20": Workload(
        "--attack=pgd --epsilon=0.01 --queries=10 --nochecks --noprogress",
        6,
        _dn4(32, SUPPORT + MDAT_QUERIES, MDAT_QUERIES),
        _dn4(32, 2, 1),
        "evaluate",
    ),
    "mavrl_conv4": Workload(f"{_ONE_TASK} --backbone=conv4", 3, _mavrl(_conv4(32, 16, 8, 4))),
    "mavrl_resnet12": Workload(_ONE_TASK, 1, _mavrl(_resnet12())),
}
