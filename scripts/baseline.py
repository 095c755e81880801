"""Runs one of the benchmark's workloads in eager PyTorch, and prints its median step as JSON.

    python scripts/baseline.py WORKLOAD [--steps=N] [--device=cuda] [--support=FOLDER --photos=FOLDER]

It needs `torch`, and `transformers` for DINOv2. The DN4 workloads do the same work, in the same order, as the MDAT
authors' code (github.com/WenbinLee/DefensiveFSL). MAVRL has no public code, so its workloads are Algorithm 2 of its
supplement, written plainly. All but `predict` run on random pixels, and none reads a data set or saves anything.
"""

import argparse
import itertools
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

WAYS, SHOTS = 5, 5
DINOV2 = "facebook/dinov2-small"
PHOTO_SIDE, PHOTO_BATCH = 84, 32  # robust_photos sees a photo at that size

Step = Callable[[], None]
Weights = dict[str, Tensor]


def conv4(pools: int) -> nn.Module:
    layers: list[nn.Module] = []
    for block in range(4):
        layers += [
            nn.Conv2d(64 if block else 3, 64, 3, padding=1, bias=False),
            nn.BatchNorm2d(64, track_running_stats=pools < 4),
            nn.LeakyReLU(0.2, inplace=True),
        ]
        if block < pools:
            layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers)


class Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()

        def unit(channels: int, size: int) -> list[nn.Module]:
            convolution = nn.Conv2d(channels, after, size, padding=size // 2, bias=False)
            return [convolution, nn.BatchNorm2d(after, track_running_stats=False)]

        leaky = nn.LeakyReLU(0.1)
        self.body = nn.Sequential(*unit(before, 3), leaky, *unit(after, 3), leaky, *unit(after, 3))
        self.shortcut = nn.Sequential(*unit(before, 1))

    def forward(self, features: Tensor) -> Tensor:
        return F.max_pool2d(F.leaky_relu(self.body(features) + self.shortcut(features), 0.1), 2)


def resnet12() -> nn.Module:
    widths = [3, 64, 128, 256, 512]
    return nn.Sequential(*map(Residual, widths, widths[1:]), nn.AdaptiveAvgPool2d(1))


def random_images(side: int, per_class: int) -> tuple[Tensor, Tensor]:
    return torch.rand(WAYS * per_class, 3, side, side), torch.arange(WAYS).repeat_interleave(per_class)


def pgd(score: Callable[[Tensor], Tensor], clean: Tensor, epsilon: float, steps: int, step_size: float) -> Tensor:
    images = clean
    for _ in range(steps):
        images = images.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(score(images), images)
        moved = images.detach() + step_size * gradient.sign()
        images = moved.clamp(clean - epsilon, clean + epsilon).clamp(0, 1)
    return images


def moments(descriptors: Tensor) -> tuple[Tensor, Tensor]:
    mean = descriptors.mean(-2, keepdim=True)
    centred = descriptors - mean
    return mean, centred.mT @ centred / (descriptors.shape[-2] - 1)


def dn4(side: int, attack_steps: int, train: bool) -> Step:
    """A step attacks one episode, and classifies it clean and attacked. In training it then descends MDAT's loss."""
    encoder = conv4(pools=2).train(train)
    optimizer = torch.optim.Adam(encoder.parameters(), 1e-3)
    (support, _), (queries, labels) = random_images(side, SHOTS), random_images(side, 10)
    step_size = max(0.01 / attack_steps, 1 / 255)

    def forward(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        descriptors, pool = (encoder(each).flatten(2).mT for each in (images, support))
        classes = F.normalize(pool, dim=-1).reshape(WAYS, -1, 64)
        cosines = F.normalize(descriptors, dim=-1)[:, None] @ classes.mT
        return cosines.topk(3).values.sum((2, 3)), descriptors, pool

    def step() -> None:
        encoder.requires_grad_(False)
        images = pgd(lambda now: F.cross_entropy(forward(now)[0], labels), queries, 0.01, attack_steps, step_size)
        encoder.requires_grad_(train)
        (attacked_logits, attacked, _), (logits, clean, pool) = forward(images), forward(queries)
        if not train:
            return
        precision = torch.linalg.inv(moments(pool.flatten(0, 1))[1] + 0.01 * torch.eye(64))
        shift, spread = (ours - theirs for ours, theirs in zip(moments(clean), moments(attacked), strict=True))
        spread = spread @ precision
        gap = (shift @ precision * shift).sum((1, 2)) + (spread * spread.mT).sum((1, 2))
        fit = F.cross_entropy(logits, labels) + F.cross_entropy(attacked_logits, labels)
        optimizer.zero_grad()
        (fit + 0.5 * (gap.mean() + F.mse_loss(attacked_logits, logits))).backward()
        optimizer.step()

    return step


def mavrl(encoder: nn.Module, features: int) -> Step:
    """A step is one Meta-SGD task: two adapted encoders, a 7-step latent attack on each, and a second-order update."""
    head, weights = nn.Linear(features, WAYS), dict(encoder.named_parameters())
    rates = {name: nn.Parameter(torch.full_like(weight, 0.005)) for name, weight in weights.items()}
    optimizer = torch.optim.SGD([*weights.values(), *head.parameters(), *rates.values()], 1e-3)
    supports, queries = ([random_images(32, count) for _ in range(2)] for count in (SHOTS, 15))
    others = ~torch.eye(WAYS * 15, dtype=torch.bool)

    def embed(values: Weights, images: Tensor) -> Tensor:
        return torch.func.functional_call(encoder, values, images).flatten(1)

    def adapt(images: Tensor, labels: Tensor) -> Weights:
        loss = F.cross_entropy(head(embed(weights, images)), labels)
        gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
        return {name: weights[name] - rates[name] * gradient for name, gradient in zip(weights, gradients, strict=True)}

    def attack(values: Weights, images: Tensor, own_keys: Tensor, other_keys: Tensor) -> Tensor:
        frozen = {name: weight.detach() for name, weight in values.items()}

        def contrast(now: Tensor) -> Tensor:
            vectors = F.normalize(embed(frozen, now))
            cosines = torch.cat([vectors @ other_keys.T, (vectors @ own_keys.T).where(others, -torch.inf)], 1)
            return F.cross_entropy(cosines / 0.5, torch.arange(len(vectors)))

        return pgd(contrast, images, 8 / 255, 7, 2 / 255)

    def step() -> None:
        adapted = [adapt(*support) for support in supports]
        clean = [embed(values, images) for values, (images, _) in zip(adapted, queries, strict=True)]
        keys = [F.normalize(embedding.detach()) for embedding in clean]
        loss, attacked = 0, []
        for view, (images, labels) in enumerate(queries):
            attacked.append(embed(adapted[view], attack(adapted[view], images, keys[view], keys[1 - view])))
            log_clean, log_attacked = head(clean[view]).log_softmax(1), head(attacked[view]).log_softmax(1)
            divergence = F.kl_div(log_attacked, log_clean, log_target=True, reduction="batchmean")
            loss = loss + F.nll_loss(log_clean, labels) + 6 * divergence
        optimizer.zero_grad()
        (loss + 1 - F.cosine_similarity(*attacked).mean()).backward()
        optimizer.step()

    return step


def dinov2() -> nn.Module:
    from transformers import AutoModel  # late, so that the other workloads do not wait for it

    return AutoModel.from_pretrained(DINOV2).requires_grad_(False)


def unit_embedding(model: nn.Module, images: Tensor) -> Tensor:
    return F.normalize(model(images).pooler_output)


def dinov2_attack(side: int) -> Step:
    """A step is PGD-20 on 25 queries, against the class means of a support set."""
    model, (support, _), (queries, labels) = dinov2(), random_images(side, SHOTS), random_images(side, 5)

    def step() -> None:
        means = unit_embedding(model, support).reshape(WAYS, SHOTS, -1).mean(1)
        pgd(
            lambda now: F.cross_entropy(10 * unit_embedding(model, now) @ means.T, labels),
            queries,
            4 / 255,
            20,
            0.4 / 255,
        )

    return step


def dinov2_hardening(side: int) -> Step:
    """A step draws 32 images, after a one-step attack, to the embeddings that a frozen teacher gives the clean ones."""
    student, teacher, batch = dinov2(), dinov2(), torch.rand(32, 3, side, side)
    optimizer = torch.optim.AdamW(student.parameters(), 1e-5)

    def step() -> None:
        targets = unit_embedding(teacher, batch)

        def distance(images: Tensor) -> Tensor:
            return 1 - (unit_embedding(student, images) * targets).sum(1).mean()

        student.requires_grad_(False)
        attacked = pgd(distance, batch, 4 / 255, 1, 4 / 255)
        student.requires_grad_(True)
        optimizer.zero_grad()
        distance(attacked).backward()
        optimizer.step()

    return step


def predict(support: Path, photos: Path) -> float:
    """Prints each photo's nearest class mean, and returns the seconds that a photo took."""
    from transformers import AutoImageProcessor
    from transformers.image_utils import load_image

    sizes = {"size": {"shortest_edge": PHOTO_SIDE}, "crop_size": {"height": PHOTO_SIDE, "width": PHOTO_SIDE}}
    model, processor = dinov2(), AutoImageProcessor.from_pretrained(DINOV2, **sizes)

    def embed(paths: list[Path]) -> Tensor:
        pixels = [processor(load_image(str(path)), return_tensors="pt").pixel_values for path in paths]
        return unit_embedding(model, torch.cat(pixels).to(model.device))

    classes, paths = sorted(support.iterdir()), sorted(photos.iterdir())
    means = F.normalize(torch.stack([embed(sorted(folder.iterdir())).mean(0) for folder in classes]))
    started = time.perf_counter()
    for first in range(0, len(paths), PHOTO_BATCH):
        batch = paths[first : first + PHOTO_BATCH]
        for path, label in zip(batch, (embed(batch) @ means.T).argmax(1).tolist(), strict=True):
            print(classes[label].name, path)
    return (time.perf_counter() - started) / len(paths)


STEPS: dict[str, Callable[[], Step]] = {
    "mdat32_fgsm": lambda: dn4(32, attack_steps=1, train=True),
    "mdat32_pgd4": lambda: dn4(32, attack_steps=4, train=True),
    "mdat84_fgsm": lambda: dn4(84, attack_steps=1, train=True),
    "eval32_pgd20": lambda: dn4(32, attack_steps=20, train=False),
    "mavrl_conv4": lambda: mavrl(conv4(pools=4), 256),
    "mavrl_resnet12": lambda: mavrl(resnet12(), 512),
    "dino112_pgd20": lambda: dinov2_attack(112),
    "dino112_harden": lambda: dinov2_hardening(112),
}


def median_seconds(step: Step, steps: int) -> float:
    """The first step warms up, and counts only where it is the only one."""
    times = [time.perf_counter()]
    for _ in range(steps):
        step()
        if torch.get_default_device().type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter())
    seconds = [later - earlier for earlier, later in itertools.pairwise(times)]
    return statistics.median(seconds[1:] or seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", choices=[*STEPS, "predict"])
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--support", type=Path, help="predict: a folder of class folders")
    parser.add_argument("--photos", type=Path, help="predict: a folder of photos to classify")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")
    if arguments.workload == "predict" and not (arguments.support and arguments.photos):
        parser.error("predict needs --support and --photos")
    if arguments.device != "cpu":  # setting a default device slows every call a little
        torch.set_default_device(arguments.device)
    if arguments.workload == "predict":
        seconds = predict(arguments.support, arguments.photos)
    else:
        seconds = median_seconds(STEPS[arguments.workload](), arguments.steps)
    print(json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    main()
