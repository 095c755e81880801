"""Published figures, in percent, as the papers print them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

_MDAT = "Li et al., Defensive Few-shot Adversarial Learning (MDAT)"
_MAVRL = "the supplement of Learning Transferable Adversarial Robust Representations via Multi-view Consistency (MAVRL)"
_TRANSFER = ("mini_imagenet", "tiered_imagenet", "cub", "flower", "cars")


class Published(NamedTuple):
    method: str
    dataset: str
    attack: str
    epsilon: float | None
    clean: float
    robust: float | None
    source: str  # the paper, its table and its setting
    ordinary: bool = False  # of an ordinary classifier, not on few-shot episodes


def _mdat(
    table: int, dataset: str, attack: str, rows: dict[str, Sequence[float]], how: str = ""
) -> Iterator[Published]:
    """A row is the clean accuracy, then the robust one at each epsilon."""
    size = 84 if dataset == "mini_imagenet" else 32
    source = (
        f"Table {table} of {_MDAT}: DN4 on four conv blocks, trained on {dataset}{how} against {attack}, "
        f"tested with L-infinity {attack} on 3,000 5-way 5-shot episodes at {size} px"
    )
    for method, (clean, *figures) in rows.items():
        for epsilon, robust in zip((0.003, 0.007, 0.01), figures, strict=True):
            yield Published(method, dataset, attack, epsilon, clean, robust, source)


def _mavrl(
    table: int, model: str, datasets: Sequence[str], rows: dict[str, Sequence[float]], shots: int = 5
) -> Iterator[Published]:
    """A row is the clean and the robust accuracy of each data set in turn."""
    source = (
        f"Table {table} of {_MAVRL}: {model}, tested with L-infinity PGD-20 on 400 5-way {shots}-shot episodes at 32 px"
    )
    for method, figures in rows.items():
        for dataset, clean, robust in zip(datasets, figures[::2], figures[1::2], strict=True):
            yield Published(method, dataset, "PGD-20", 8 / 255, clean, robust, source)


def _finetuned(rows: dict[str, Sequence[float]]) -> Iterator[Published]:
    """A row is the clean, the PGD and the AutoAttack accuracy of each data set in turn."""
    source = (
        f"Table 13 of {_MAVRL}: ResNet18 pre-trained on cifar100 (MAVRL: on cifar_fs), then wholly fine-tuned for 110 "
        "epochs against PGD-10, tested with L-infinity PGD-20 and AutoAttack"
    )
    for method, figures in rows.items():
        for place, dataset in enumerate(("cifar10", "cifar100", "stl10", "cars", "cub")):
            clean, *robust = figures[3 * place : 3 * place + 3]
            for attack, figure in zip(("PGD-20", "AutoAttack"), robust, strict=True):
                yield Published(method, dataset, attack, 8 / 255, clean, figure, source, ordinary=True)


def _corrupted(rows: dict[str, float]) -> Iterator[Published]:
    source = (
        f"Table 14 of {_MAVRL}: ResNet18 fine-tuned on cifar10 against PGD-10. "
        "It does not say whether the mean is over the core 15 corruptions or all 19"
    )
    for method, accuracy in rows.items():
        yield Published(method, "cifar10_c", "none", None, accuracy, None, source, ordinary=True)


PUBLISHED = (
    # Its other two rows, with episodes, are NT and AT of Table 2.
    *_mdat(
        1,
        "mini_imagenet",
        "FGSM",
        {"NT, whole-class": (53.64, 22.03, 18.30, 16.43), "AT, whole-class": (52.59, 44.59, 35.15, 31.93)},
        how=" as a 64-class classifier, with no episodes, AT",
    ),
    *_mdat(
        2,
        "mini_imagenet",
        "FGSM",
        {
            "NT": (70.84, 17.25, 7.23, 5.57),
            "AT": (67.30, 55.23, 41.91, 32.89),
            "ATDA": (67.15, 54.18, 39.76, 31.14),
            "ATDA-l2": (67.46, 55.11, 40.50, 32.94),
            "ALP": (66.31, 56.51, 44.12, 36.96),
            "MDAT": (67.27, 56.97, 44.82, 37.34),
        },
    ),
    *_mdat(
        3,
        "mini_imagenet",
        "PGD",
        {
            "NT": (70.88, 19.33, 2.33, 0.80),
            "AT": (66.69, 53.99, 38.00, 27.51),
            "ATDA": (67.28, 54.20, 36.56, 25.42),
            "ATDA-l2": (68.39, 54.98, 37.69, 27.09),
            "ALP": (66.27, 56.00, 41.65, 32.24),
            "MDAT": (67.67, 56.49, 41.72, 32.44),
        },
    ),
    *_mdat(
        4,
        "fc100",
        "FGSM",
        {
            "NT": (54.37, 10.14, 4.48, 3.68),
            "AT": (54.78, 40.90, 27.59, 20.81),
            "ATDA": (53.53, 38.55, 25.15, 19.30),
            "ALP": (54.09, 42.74, 30.56, 24.19),
            "MDAT": (55.12, 42.45, 30.92, 24.60),
        },
    ),
    *_mdat(
        5,
        "fc100",
        "PGD",
        {
            "NT": (54.64, 11.87, 1.90, 0.62),
            "AT": (54.76, 43.02, 27.20, 20.11),
            "ATDA": (53.92, 40.88, 24.41, 17.61),
            "ALP": (54.71, 43.27, 29.26, 22.61),
            "MDAT": (54.87, 44.02, 29.95, 22.56),
        },
    ),
    *_mavrl(
        7,
        "trained on cifar_fs (the table names no backbone; Table 8 gives MAVRL's figures for ResNet12)",
        (*_TRANSFER, "cifar_fs"),
        {
            "R-MAML": (28.05, 6.65, 29.54, 9.30, 30.24, 5.67, 42.91, 10.79, 31.72, 5.56, 57.95, 35.30),
            "MAVRL": (45.82, 24.12, 51.46, 30.06, 48.56, 25.23, 66.49, 42.16, 38.29, 19.43, 67.75, 43.42),
        },
    ),
    *_mavrl(
        8,
        "ResNet12 trained on cifar_fs with 7 attack steps",
        _TRANSFER,
        {"AQ": (33.09, 3.32, 37.41, 5.05, 38.37, 4.10, 60.14, 11.03, 36.83, 4.47)},
    ),
    *_mavrl(
        11,
        "trained on cifar_fs (the table names no backbone or attack; the attack is that of the paper's other tests)",
        ("eurosat", "isic", "crop_disease"),
        {"AQ": (46.05, 4.62, 31.90, 0.62, 47.38, 0.51), "MAVRL": (59.39, 19.90, 30.77, 5.23, 57.85, 27.28)},
        shots=15,
    ),
    *_finetuned(
        {
            "RoCL": (
                76.76,
                50.72,
                45.52,
                51.91,
                27.77,
                22.79,
                60.44,
                31.90,
                27.38,
                35.00,
                8.11,
                5.67,
                17.21,
                2.55,
                1.71,
            ),
            "ACL": (
                75.99,
                50.35,
                45.50,
                51.91,
                27.77,
                22.79,
                63.46,
                30.24,
                25.73,
                30.95,
                5.86,
                3.80,
                17.00,
                2.33,
                1.54,
            ),
            "MAVRL": (
                74.26,
                49.38,
                44.31,
                50.23,
                27.05,
                21.96,
                53.46,
                32.65,
                28.96,
                31.47,
                9.58,
                6.19,
                18.07,
                4.49,
                2.73,
            ),
        }
    ),
    *_corrupted({"RoCL": 66.16, "ACL": 68.60, "MAVRL": 67.90}),
)
