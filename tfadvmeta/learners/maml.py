"""MAML, first-order MAML and Meta-SGD: φ = θ - α ⊙ ∇θ CE(support), repeated."""

import numpy as np
import tensorflow as tf

from tfadvmeta.attacks.scores import cross_entropy
from tfadvmeta.encoders.encoder import Encoder, Tensors
from tfadvmeta.errors import UserError
from tfadvmeta.learners.balance import reliability, shrunk
from tfadvmeta.learners.base import State, read
from tfadvmeta.learners.linear import LinearHeadLearner


def descend(weights: Tensors, gradients: Tensors, rates: Tensors, first_order: bool) -> list[tf.Tensor]:
    if first_order:
        gradients = [tf.stop_gradient(gradient) for gradient in gradients]
    return [weight - rate * gradient for weight, rate, gradient in zip(weights, rates, gradients, strict=True)]


class Maml(LinearHeadLearner):
    """Queries are normalised by the support set's moments under the adapted weights, in training and after it."""

    adapts_encoder = True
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
        super().__init__(encoder, ways, [seed, 1], transductive)
        self.max_ways, self.steps, self.test_steps, self.first_order = ways, steps, test_steps or steps, first_order
        adapted = encoder.weights + self.head if adapt_head else encoder.weights
        self.rates = [tf.constant(rate, encoder.dtype)] * len(adapted)
        if learn_rates:
            self.rates = [tf.Variable(np.full(weight.shape, rate, encoder.dtype)) for weight in adapted]
            names = {id(variable): name for name, variable in self.variables.items()}
            self.own |= {f"rate/{names[id(weight)]}": rate for weight, rate in zip(adapted, self.rates, strict=True)}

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
            return State([kernel[:, :ways], bias[:ways]], support, weights, support.moments)

        for _ in range(steps):
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(values[:count])
                state = encode(values)
                losses = cross_entropy(self.head_logits(state.head, state.support), support_labels)
                loss = tf.reduce_mean(shares * losses)
            gradients = tape.gradient(loss, values[:count], unconnected_gradients=tf.UnconnectedGradients.ZERO)
            values = descend(values[:count], gradients, self.rates, self.first_order) + values[count:]
        state = encode(values)
        reliabilities = reliability(state.support.embedding, members)
        return state._replace(head=[shrunk(part, reliabilities) for part in state.head])
