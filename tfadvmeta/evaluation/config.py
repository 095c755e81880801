"""The settings of an evaluation. Importing this does not import TensorFlow."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, NonNegativeFloat

from tfadvmeta.common.settings import setting
from tfadvmeta.data.benchmarks import corruptions
from tfadvmeta.errors import UserError
from tfadvmeta.learners.config import CROP_HELP, HEADS
from tfadvmeta.models.foreign_config import ForeignConfig

ATTACKS = (
    *("worst", "autoattack", "none", "fgsm", "pgd", "margin"),
    *("apgd-ce", "apgd-t", "fab-t", "square", "mim", "spsa", "cw"),
)
ENSEMBLES = ("worst", "autoattack")
BLACK_BOX_ATTACKS = ("square", "spsa")
SUPPORT_ATTACKS = ("worst", "none", "fgsm", "pgd", "square")
DEFAULT_EPSILON = {"linf": 8 / 255, "l2": 0.5}
USUAL_WAYS, USUAL_SHOTS, USUAL_QUERIES = 5, 5, 15
LARGE_IMAGE = 48  # pixels a side; beyond it, defaults and samples shrink
COSTLY_IMAGE = 128  # pixels a side; beyond it, attacks and the analysis meet fewer queries
COSTLY_QUERIES = 3  # of each class, in an attacked episode of such images
MOST_EPSILONS = 50
MOST_EPISODE_PIXELS = 50_000_000  # 600 MB of float32, of which an attack holds several copies
FEWEST_EPISODES = 4  # by default; their interval is about a fifth as wide as that of two
_ONLY_NORM = {"fab-t": "linf", "square": "linf", "spsa": "linf", "cw": "l2"}
_SLOW_ATTACKS = ("autoattack", "apgd-t", "fab-t", "square", "spsa", "cw")


class PaperTest(NamedTuple):
    episodes: int
    queries: int
    epsilons: tuple[float, ...]


PAPER_TESTS = {"mdat": PaperTest(3000, 10, (0.003, 0.007, 0.01)), "mavrl": PaperTest(400, 15, (8 / 255,))}


def _count(help: str, high: int, *, low: int = 1, default: int | None = None, main: bool = False) -> Any:
    return setting(default, f"{help} At most {high:,}.", low=low, high=high, main=main)


def require_episode_fits(ways: int, shots: int, queries: int, image_size: int) -> None:
    images = ways * (shots + queries)
    if images * image_size**2 > MOST_EPISODE_PIXELS:
        raise UserError(
            f"an episode of {images:,} images at {image_size} px holds more than {MOST_EPISODE_PIXELS:,} pixels; "
            "lower --ways, --shots, --queries or --image_size"
        )


class EvaluateConfig(ForeignConfig, frozen=True):
    model: str | None = setting(
        None,
        "The model: a run or model folder, an export, an ONNX or Keras file, a shipped model, or hf://owner/name.",
        main=True,
        path=True,
    )
    head: str | None = setting(None, "A few-shot head that replaces the model's own on its encoder.", choices=HEADS)
    support: str | None = setting(
        None,
        "Test the classifier that predict builds from these photos: on --dataset, or else by leaving them out in turn.",
        main=True,
        path=True,
    )
    dataset: tuple[str, ...] = setting(
        (),
        "The benchmarks or paths to test on, separated by commas. The default is the model's own.",
        main=True,
        path=True,
    )
    data_dir: str | None = setting(None, "The folder that holds benchmarks by name.", main=True, path=True)
    split: str | None = setting(
        None,
        "The split to test on. The default is test, or all of a folder that has no splits and is new to the model.",
        choices=("train", "val", "test", "all"),
    )
    image_size: int | None = _count("The images' side in pixels. The default is the model's own.", 1024)
    crop: bool | None = setting(None, f"{CROP_HELP} The model has a default.")
    episodes: int | None = _count(
        "The number of episodes: by default 100, and fewer for large images and slow attacks.", 100_000, main=True
    )
    ways: int | None = _count("The number of classes in an episode: 5, or what fits a folder.", 1000, low=2, main=True)
    shots: int | None = _count("The number of support images a class: 5, or what fits a folder.", 1000, main=True)
    queries: int | None = _count(
        "The number of query images a class: 15, or 3 under attack above 128 px, or what fits a folder.", 1000
    )
    images: int | None = _count(
        "The number of images to test an ordinary classifier or --support on: by default 1,000, or all with no attack.",
        10_000_000,
        main=True,
    )
    seed: int = setting(0, "The seed of the episodes and of the attacks' random numbers.", low=0)

    attack: str | None = setting(
        None, f"The attack. The default is worst, or none on {corruptions.NAME}.", choices=ATTACKS, main=True
    )
    epsilon: Annotated[tuple[NonNegativeFloat, ...], Field(max_length=MOST_EPSILONS)] = setting(
        (),
        f"Up to {MOST_EPSILONS} radii for pixels in [0, 1], such as 8/255 or 0.003,0.01. The model has a default.",
        main=True,
    )
    norm: str = setting("linf", "The norm in which epsilon is measured.", choices=("linf", "l2"))
    target: str = setting("queries", "The images that the attacker may change.", choices=("queries", "support", "both"))
    attack_steps: int | None = _count("The number of steps of the attack, or of PGD (20) in worst.", 100_000)
    step_size: float | None = setting(None, "The size of a PGD step. The default is epsilon / 10.", low=1e-12)
    square_queries: int = _count("The forward passes that Square may spend on a query.", 1_000_000, default=5000)
    protocol: str | None = setting(
        None, "A paper's test, which sets the episodes, queries, radii and PGD.", choices=PAPER_TESTS, main=True
    )

    checks: bool = setting(True, "Check on a small sample that the attacks work. --nochecks skips that.")
    require_robust: float | None = setting(
        None, "Fail unless the robust accuracy is established, and its interval starts at this or above.", low=0, high=1
    )
    allow_overlap: bool = setting(False, "Keep classes and images that the model was trained on, with a warning.")
    analysis: bool = setting(False, "Add curves, loss surfaces, CKA and a gallery to the result. --report does too.")
    output: str | None = setting(None, "Write the result to this JSON file.", main=True, path=True)
    report: str | None = setting(None, "Write a self-contained HTML report to this file.", main=True, path=True)
    progress: bool = setting(True, "Show progress on standard error.")

    def model_post_init(self, _: Any) -> None:
        # What the flags leave open may yet be cut to fit a folder, so it counts at its least here.
        require_episode_fits(self.ways or 2, self.shots or 1, self.queries or 1, self.image_size or 1)
        if corruptions.NAME in self.dataset and len(set(self.dataset)) > 1:
            raise UserError(f"--dataset={corruptions.NAME} has its own table and means; evaluate it alone")
        if not self.attack:
            unattacked = corruptions.NAME in self.dataset and not self.epsilon
            object.__setattr__(self, "attack", "none" if unattacked else "worst")
        if self.norm == "linf":
            for name, value in [*(("epsilon", epsilon) for epsilon in self.epsilon), ("step_size", self.step_size)]:
                if value and value > 1:
                    raise UserError(f"--{name}={value:g}: pixels lie in [0, 1]; did you mean {value:g}/255?")
        if _ONLY_NORM.get(str(self.attack), self.norm) != self.norm:
            raise UserError(f"--attack={self.attack} needs --norm={_ONLY_NORM[str(self.attack)]}")
        if self.require_robust is not None and self.attack not in ENSEMBLES:
            raise UserError(f"--require_robust needs --attack=worst or autoattack; {self.attack} cannot establish it")
        if self.protocol and self.norm != "linf":
            raise UserError(f"--protocol={self.protocol} is a test in --norm=linf")
        self._require_ways(self.way_count())
        if self.target == "support" and self.attack not in SUPPORT_ATTACKS:
            raise UserError(f"--target=support: choose --attack from {', '.join(SUPPORT_ATTACKS)}")
        if self.attack_steps and self.attack in ("fgsm", "autoattack", "square"):
            raise UserError(f"--attack_steps does not apply to --attack={self.attack}")
        if self.step_size and self.attack not in ("worst", "pgd", "none"):
            raise UserError(f"--step_size is PGD's, and does not apply to --attack={self.attack}")

    def _require_ways(self, ways: int) -> None:
        if self.attack == "apgd-t" and ways < 4:
            raise UserError(f"--attack=apgd-t needs 4 ways or more; use --attack=margin for {ways} classes")

    def for_classes(self, ways: int) -> Self:
        """Returns the settings for a test's number of classes, which for a classifier may pass the limit of --ways."""
        self._require_ways(ways)
        return self.model_copy(update={"ways": ways})

    def dataset_names(self) -> tuple[str, ...]:
        """Returns the data sets to test on. A path that holds a comma counts as one."""
        whole = ",".join(self.dataset)
        return (whole,) if whole and Path(whole).exists() else self.dataset

    def episode_count(self, image_size: int) -> int:
        """Returns the number of episodes. The default never depends on the machine, so that results can be paired."""
        if self.episodes or self.protocol:
            return self.episodes or PAPER_TESTS[str(self.protocol)].episodes
        slow = self.attack in _SLOW_ATTACKS or self.target != "queries"
        count = 600 if self.attack == "none" else 10 if slow else 100
        return max(count // 5, FEWEST_EPISODES) if image_size > LARGE_IMAGE else count

    def image_count(self, image_size: int, available: int, corrupted: bool = False) -> int:
        """Returns the number of an ordinary classifier's test images. A `corrupted` one costs as much as 95 others."""
        if self.images or self.protocol or (self.attack == "none" and not corrupted):
            return min(self.images or available, available)
        count = 200 if self.attack in _SLOW_ATTACKS else 1000
        if corrupted and self.attack != "none":
            count //= 20
        return min(count // 5 if image_size > LARGE_IMAGE else count, available)

    def way_count(self) -> int:
        return self.ways or USUAL_WAYS

    def query_count(self, image_size: int) -> int:
        """Returns the queries a class. An attack on large images meets few, so that there is time for many episodes."""
        if self.queries or self.protocol:
            return self.queries or PAPER_TESTS[str(self.protocol)].queries
        return COSTLY_QUERIES if image_size > COSTLY_IMAGE and self.attack != "none" else USUAL_QUERIES

    def usual_epsilon(self, trained_epsilon: float | None) -> float:
        return trained_epsilon if trained_epsilon and self.norm == "linf" else DEFAULT_EPSILON[self.norm]

    def epsilons(self, trained_epsilon: float | None) -> tuple[float, ...]:
        """Returns the radii to attack at, in rising order."""
        if self.attack == "none":
            return ()
        default = PAPER_TESTS[self.protocol].epsilons if self.protocol else (self.usual_epsilon(trained_epsilon),)
        return tuple(sorted(set(self.epsilon or default)))
