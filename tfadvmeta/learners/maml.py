"""MAML, first-order MAML and Meta-SGD: φ = θ - α ⊙ ∇θ CE(support), repeated."""

import numpy as np
import tensorflow as tf

from tfadvmeta.attacks.scores import cross_entropy
from tfadvmeta.backbones.encoder import Encoder, Features, Tensors
from tfadvmeta.errors import UserError
from tfadvmeta.learners.base import Learner, State, read
from tfadvmeta.learners.shots import steadied, trust


def descend(weights: Tensors, slopes: Tensors, rates: Tensors, first_order: bool) -> list[tf.Tensor]:
    if first_order:
        slopes = [tf.stop_gradient(slope) for slope in slopes]
    return [weight - rate * slope for weight, rate, slope in zip(weights, rates, slopes, strict=True)]


class Maml(Learner):
    """Queries are normalised by the support set's moments under the adapted weights, in training and after it."""

    stores_moments = False
    max_ways: int

    def __init__(
        self,
        encoder: Encoder,
        ways: int,
        *,
        rate: float,
        steps: int = 1,
        test_steps: int | None = None,
        first_order: bool = False,
        learn_rates: bool = False,
        adapt_head: bool = False,
        transductive: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__(encoder, transductive)
        self.max_ways, self.steps, self.test_steps, self.first_order = ways, steps, test_steps or steps, first_order
        bound = encoder.embedding_size**-0.5
        kernel = np.random.default_rng([seed, 1]).uniform(-bound, bound, (encoder.embedding_size, ways))
        self.head = [tf.Variable(value.astype(encoder.dtype)) for value in (kernel, np.zeros(ways))]
        self.own = dict(zip(("head_kernel", "head_bias"), self.head, strict=True))
        adapted = encoder.weights + self.head if adapt_head else encoder.weights
        self.rates = [tf.constant(rate, encoder.dtype)] * len(adapted)
        if learn_rates:
            self.rates = [tf.Variable(np.full(weight.shape, rate, encoder.dtype)) for weight in adapted]
            self.own |= {f"rate{index}": variable for index, variable in enumerate(self.rates)}

    def head_logits(self, head: Tensors, features: Features) -> tf.Tensor:
        kernel, bias = head
        return tf.matmul(features.embedding, kernel) + bias

    def adapt(
        self,
        support_images: tf.Tensor,
        support_labels: tf.Tensor,
        ways: int | tf.Tensor,
        seed: tf.Tensor | None = None,
        steps: int | None = None,
    ) -> State:
        if isinstance(ways, int) and ways > self.max_ways:
            raise UserError(
                f"--ways={ways}: this model's head has {self.max_ways} outputs, the ways it trained with; "
                "--head=ridge puts a head for any number on its encoder"
            )
        if steps is None:
            steps = self.test_steps if seed is None else self.steps
        values = read(self.encoder.weights + self.head)
        count = len(self.rates)
        members = tf.one_hot(support_labels, ways, dtype=self.encoder.dtype)
        shots = tf.reduce_sum(members, 0)
        shares = tf.gather(tf.reduce_mean(shots) / shots, support_labels)  # every class weighs the same in the loss

        def encode(values: Tensors) -> State:
            *weights, kernel, bias = values
            support = self.encoder(weights, None, support_images, seed)
            return State(weights, support.moments, [kernel[:, :ways], bias[:ways]], support)

        for _ in range(steps):
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(values[:count])
                state = encode(values)
                losses = cross_entropy(self.head_logits(state.head, state.support), support_labels)
                loss = tf.reduce_mean(shares * losses)
            slopes = tape.gradient(loss, values[:count], unconnected_gradients=tf.UnconnectedGradients.ZERO)
            values = descend(values[:count], slopes, self.rates, self.first_order) + values[count:]
        state = encode(values)
        class_trust = trust(state.support.embedding, members)
        return state._replace(head=[steadied(part, class_trust) for part in state.head])
