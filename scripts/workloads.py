"""The workloads that are timed beside the baseline."""

from typing import NamedTuple


class Workload(NamedTuple):
    flags: str
    steps: int  # by default; a step of `evaluate` is an episode, and one of `predict` a photo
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
    "mdat32_fgsm": Workload(f"{_MDAT} --dataset=fc100 --attack=fgsm", 1000),
    "mdat32_pgd4": Workload(f"{_MDAT} --dataset=fc100 --attack_steps=4 --step_size=1/255", 1000),
    "mdat84_fgsm": Workload(f"{_MDAT} --dataset=mini_imagenet --attack=fgsm", 4),
    "eval32_pgd20": Workload(f"{_PGD20} --epsilon=0.01 --queries=10", 20, command="evaluate"),
    "mavrl_conv4": Workload(f"{_MAVRL} --backbone=conv4", 8),
    "mavrl_resnet12": Workload(f"{_MAVRL} --backbone=resnet12", 3),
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
