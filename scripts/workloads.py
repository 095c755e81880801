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
    steps: int  # by default; a step of `evaluate` is an episode, and one of `predict` a photo
    operations: float = 0.0  # floating-point, in a step's convolutions and similarities, if computed directly
    command: str = "train"
    generated: bool = False  # whether it runs on generated images, and not on a benchmark


# These name no preset, so that a change to one cannot change the work.
_MDAT = "--method=mdat --backbone=conv4 --ways=5 --shots=5 --queries=10 --epsilon=0.01 --optimizer=adam"
_MAVRL = (
    "--method=mavrl --dataset=cifar_fs --ways=5 --shots=5 --queries=15 --inner_rate=0.005 --epsilon=8/255 "
    "--attack_steps=7 --step_size=2/255 --optimizer=sgd --learning_rate=0.005"
)
_DINOV2 = "hf://facebook/dinov2-small --image_size=112"
_PGD20 = "--attack=pgd --attack_steps=20 --ways=5 --shots=5 --nochecks --noprogress"
WORKLOADS = {
    "mdat32_fgsm": Workload(f"{_MDAT} --dataset=fc100 --attack=fgsm", 1000, _mdat(32)),
    "mdat32_pgd4": Workload(
        f"{_MDAT} --dataset=fc100 --attack_steps=4 --step_size=1/255", 1000, _mdat(32, pgd_steps=4)
    ),
    "mdat84_fgsm": Workload(f"{_MDAT} --dataset=mini_imagenet --attack=fgsm", 4, _mdat(84)),
    "eval32_pgd20": Workload(f"{_PGD20} --epsilon=0.01 --queries=10", 20, command="evaluate"),
    "mavrl_conv4": Workload(f"{_MAVRL} --backbone=conv4", 8, _mavrl(_conv4(32, 16, 8, 4))),
    "mavrl_resnet12": Workload(f"{_MAVRL} --backbone=resnet12", 3, _mavrl(_resnet12())),
    # The baseline attacks every query to the end. So small a radius breaks no answer, so ours does too.
    "dino112_pgd20": Workload(
        f"--model={_DINOV2} {_PGD20} --epsilon=1e-6 --queries=5", 3, command="evaluate", generated=True
    ),
    "dino112_harden": Workload(
        f"--backbone={_DINOV2} --method=label_free --terms=neighbours:0 --epsilon=4/255 --attack_steps=1 "
        "--batch_size=32 --optimizer=adamw --learning_rate=1e-5",
        6,
        generated=True,
    ),
    "predict": Workload("--model=shipped:robust_photos", 1000, command="predict", generated=True),
}
