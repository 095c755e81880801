"""RoCL, ACL and BYORL: adversarial training on two views v and w of each image, with no labels."""

import abc
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import tensorflow as tf

from tfadvmeta.attacks.scores import nt_xent
from tfadvmeta.data.augmentation import VIEWS, augment
from tfadvmeta.encoders.encoder import Encoder, Tensors
from tfadvmeta.learners.base import read
from tfadvmeta.objectives.base import Loss
from tfadvmeta.objectives.config import ObjectiveConfig
from tfadvmeta.objectives.projection import Layer, ProjectedEncoder, Projection
from tfadvmeta.objectives.tasks import Task, TaskObjective, attack, embedding_spread, running_moments

Score = Callable[[tf.Tensor], tf.Tensor]  # projected vectors -> one value an image


def contrastive(vectors: tf.Tensor, views: int, temperature: float, fixed_keys: bool = False) -> tf.Tensor:
    """Returns the NT-Xent loss of each row against all rows. With `fixed_keys`, only the row itself has a gradient."""
    return nt_xent(vectors, tf.stop_gradient(vectors) if fixed_keys else vectors, views, temperature)


def cosine_distance(vectors: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Returns 2 - 2 cos, row by row."""
    return 2 - 2 * tf.reduce_sum(tf.math.l2_normalize(vectors, -1) * tf.math.l2_normalize(targets, -1), -1)


class Views(NamedTuple):
    v: tf.Tensor
    w: tf.Tensor
    attack: Callable[[tf.Tensor, Score], tf.Tensor]  # maximises a score of the projected vectors, under stored moments
    seed: tf.Tensor  # of dropout


class SelfSupervised(TaskObjective):
    LAYERS: ClassVar[tuple[Layer, ...]]
    # For each image: the views that are attacked, and the forward passes of everything else.
    ATTACKED_VIEWS: ClassVar[int]
    OTHER_PASSES: ClassVar[int]

    def __init__(self, encoder: Encoder, config: ObjectiveConfig) -> None:
        super().__init__(config)
        self.network = ProjectedEncoder(encoder, self.LAYERS, config.seed)
        self.trainable, self.updated_variables = list(self.network.weights), list(self.network.moments)
        self._keep("projector", self.network.head_variables)

    def _keep(self, name: str, variables: list[tf.Variable]) -> None:
        self.variables |= {f"{name}{index}": variable for index, variable in enumerate(variables)}

    @property
    def passes(self) -> float:
        steps, _ = self.attack_plan(self.config.epsilon)
        return self.config.batch_size * (self.OTHER_PASSES + 2 * steps * self.ATTACKED_VIEWS)

    @abc.abstractmethod
    def terms(self, views: Views) -> tuple[dict[str, tf.Tensor], Projection]:
        """Returns each term's values, and the pass whose moments are stored."""

    def other_updates(self) -> list[tf.Tensor]:
        return []

    def __call__(self, task: Task, seed: tf.Tensor) -> Loss:
        *view_seeds, attack_seed, dropout_seed = tf.unstack(tf.random.split(seed, 4, alg="philox"))
        recipes = VIEWS[str(self.config.augmentation)]
        v, w = (augment(task.query_images, *pair) for pair in zip(view_seeds, recipes, strict=True))
        weights, moments = (
            [tf.stop_gradient(value) for value in read(group)] for group in (self.network.weights, self.network.moments)
        )

        def attacked(images: tf.Tensor, score: Score) -> tf.Tensor:
            def loss(candidates: tf.Tensor) -> tf.Tensor:
                return score(self.network(weights, moments, candidates, dropout_seed).vectors)

            return attack(loss, images, task, self.config, attack_seed)

        values, kept = self.terms(Views(v, w, attacked, dropout_seed))
        terms = {name: weight * tf.reduce_mean(values[name]) for name, weight in self.config.term_weights.items()}
        updates = running_moments(self.network.moments, [kept.moments]) + self.other_updates()
        return Loss(terms, updates, {"embedding_spread": embedding_spread(kept.embedding)})

    def _measured(self, weights: Tensors, seed: tf.Tensor, *views: tf.Tensor, depth: int | None = None) -> Projection:
        """Projects the views as one batch, which is normalised by its own moments."""
        return self.network(weights, None, tf.concat(views, 0), seed, depth)


class Rocl(SelfSupervised):
    """The loss is NT(v, w, v′) + NT(v′, w) / 256, where v′ maximises the second term. The keys get no gradient."""

    LAYERS = (Layer(2048, rectified=True), Layer(128))
    ATTACKED_VIEWS, OTHER_PASSES = 1, 10

    def terms(self, views: Views) -> tuple[dict[str, tf.Tensor], Projection]:
        temperature, weights = self.config.temperature, read(self.network.weights)
        keys = tf.stop_gradient(self.network(weights, read(self.network.moments), views.w, views.seed).vectors)

        def pair(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
            return contrastive(tf.concat([first, second], 0), 2, temperature, fixed_keys=True)

        attacked = views.attack(views.v, lambda vectors: pair(vectors, keys))
        together = self._measured(weights, views.seed, views.v, views.w, attacked)
        _, of_w, of_attacked = tf.split(together.vectors, 3)
        three_views = contrastive(together.vectors, 3, temperature, fixed_keys=True)
        return {"three_views": three_views, "attacked_pair": pair(of_attacked, of_w)}, together


class Acl(SelfSupervised):
    """The loss is ½ NT(v, w) + ½ NT(v′, w′), each with its own batch norm. The encoder keeps the attacked one."""

    LAYERS = (Layer(512, True, True), Layer(512, True, True), Layer(512, True))
    ATTACKED_VIEWS, OTHER_PASSES = 2, 12

    def __init__(self, encoder: Encoder, config: ObjectiveConfig) -> None:
        super().__init__(encoder, config)
        self.clean_weights = [
            tf.Variable(weight.numpy()) if weight.name.rpartition("/")[2].startswith(("gamma", "beta")) else weight
            for weight in self.network.weights
        ]
        second_set = [
            ours for ours, shared in zip(self.clean_weights, self.network.weights, strict=True) if ours is not shared
        ]
        self.trainable += second_set
        self._keep("clean_batch_norm", second_set)

    def terms(self, views: Views) -> tuple[dict[str, tf.Tensor], Projection]:
        def pair(vectors: tf.Tensor) -> tf.Tensor:
            return contrastive(vectors, 2, self.config.temperature)

        both = tf.concat([views.v, views.w], 0)
        clean = self._measured(read(self.clean_weights), views.seed, both)
        attacked = self._measured(read(self.network.weights), views.seed, views.attack(both, pair))
        return {"clean_pair": pair(clean.vectors), "attacked_pair": pair(attacked.vectors)}, attacked


class Byorl(SelfSupervised):
    """The loss is 2 - 2 cos(online(v′), target(w)), both ways round. The target is a moving average."""

    LAYERS = (Layer(4096, True, True), Layer(256)) * 2
    PROJECTOR_DEPTH = 2
    ATTACKED_VIEWS, OTHER_PASSES = 2, 8

    def __init__(self, encoder: Encoder, config: ObjectiveConfig) -> None:
        super().__init__(encoder, config)
        followed = self.network.weights[: self.network.weight_count(self.PROJECTOR_DEPTH)]
        self.target = [tf.Variable(weight.numpy(), trainable=False) for weight in followed]
        self.updated_variables += self.target
        self._keep("target", self.target)

    def terms(self, views: Views) -> tuple[dict[str, tf.Tensor], Projection]:
        crossed = self._measured(read(self.target), views.seed, views.w, views.v, depth=self.PROJECTOR_DEPTH)
        targets = tf.stop_gradient(crossed.vectors)
        attacked = views.attack(tf.concat([views.v, views.w], 0), lambda vectors: cosine_distance(vectors, targets))
        online = self._measured(read(self.network.weights), views.seed, attacked)
        return {"bootstrap": cosine_distance(online.vectors, targets)}, online

    def other_updates(self) -> list[tf.Tensor]:
        rate = 1 - self.config.target_decay
        return [old + rate * (new - old) for old, new in zip(self.target, self.network.weights, strict=False)]


SELF_SUPERVISED: dict[str, type[SelfSupervised]] = {"rocl": Rocl, "acl": Acl, "byorl": Byorl}
