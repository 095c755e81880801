"""Loss terms. Each maps a view to one value a query."""

import dataclasses
from collections.abc import Callable

import tensorflow as tf

from tfadvmeta.attacks.scores import cross_entropy, kl_divergence, nt_xent
from tfadvmeta.learners.base import Outputs
from tfadvmeta.objectives import distributions
from tfadvmeta.objectives.views import View


@dataclasses.dataclass(frozen=True)
class Term:
    values: Callable[[View], tf.Tensor]
    needs_descriptors: bool = False
    needs_support: bool = False
    needs_inner_step: bool = False
    between_views: bool = False  # averaged over the two views; the others are summed over views


def logit_pairing(logits: tf.Tensor, attacked_logits: tf.Tensor) -> tf.Tensor:
    """Returns MDAT's L_class. It is a mean over classes, as in its authors' code, where Eq. 10 has a sum."""
    return tf.reduce_mean(tf.square(logits - attacked_logits), -1)


def _cross_entropy(view: View, outputs: Outputs) -> tf.Tensor:
    loss, smoothing = cross_entropy(outputs.logits, view.task.query_labels), view.config.label_smoothing
    if view.config.mixup:
        loss += view.blended_shares * (cross_entropy(outputs.logits, tf.roll(view.task.query_labels, 1, 0)) - loss)
    return (
        (1 - smoothing) * loss - smoothing * tf.reduce_mean(tf.nn.log_softmax(outputs.logits), -1)
        if smoothing
        else loss
    )


def _kl(view: View) -> tf.Tensor:
    return kl_divergence(view.clean.logits, view.attacked.logits)


def _episode_kl(view: View) -> tf.Tensor:
    clean, attacked = view.support_as_queries()
    return tf.concat([kl_divergence(clean.logits, attacked.logits), _kl(view)], 0)


def _attacked_support(view: View) -> tf.Tensor:
    return _cross_entropy(view, view.predict(view.query_images, view.adapted_to_attacked_support()))


def _cosine(view: View) -> tf.Tensor:
    ours, theirs = (tf.math.l2_normalize(each.attacked.embedding, -1) for each in (view, view.other))
    return 1 - tf.reduce_sum(ours * theirs, -1)


def _contrastive(view: View) -> tf.Tensor:
    ours = view.attacked.embedding
    return nt_xent(ours, tf.concat([ours, view.other.attacked.embedding], 0), 2, view.config.temperature)


def _teacher(view: View) -> tf.Tensor:
    """Compares embeddings less the teacher's mean, since their large common part would hide differences."""
    target = view.teacher_embedding()
    centre = tf.reduce_mean(target, 0)
    ours, theirs = (tf.math.l2_normalize(each - centre, -1) for each in (view.attacked.embedding, target))
    return 1 - tf.reduce_sum(ours * theirs, -1)


def _on_descriptors(distance: Callable[..., tf.Tensor], **options: bool) -> Term:
    return Term(lambda v: distance(v.clean.descriptors, v.attacked.descriptors, **options), needs_descriptors=True)


def _tcd(view: View) -> tf.Tensor:
    clean, attacked, support = view.clean.descriptors, view.attacked.descriptors, view.state.support.descriptors
    return distributions.task_conditioned(clean, attacked, support)


TERMS = {
    "clean": Term(lambda v: _cross_entropy(v, v.clean)),
    "attacked": Term(lambda v: _cross_entropy(v, v.attacked)),
    "logit_pairing": Term(lambda v: logit_pairing(v.clean.logits, v.attacked.logits)),
    "kl": Term(_kl),
    "symmetric_kl": Term(lambda v: _kl(v) + kl_divergence(v.attacked.logits, v.clean.logits)),
    "episode_kl": Term(_episode_kl, needs_support=True),
    "attacked_support": Term(_attacked_support, needs_support=True, needs_inner_step=True),
    "tcd": Term(_tcd, needs_descriptors=True, needs_support=True),
    "uda": _on_descriptors(distributions.domain_gap, squared=False),
    "uda_l2": _on_descriptors(distributions.domain_gap, squared=True),
    "gaussian_kl": _on_descriptors(distributions.gaussian_kl),
    "teacher": Term(_teacher),
    "cosine": Term(_cosine, between_views=True),
    "view_kl": Term(lambda v: kl_divergence(v.attacked.logits, v.other.attacked.logits), between_views=True),
    "contrastive": Term(_contrastive, between_views=True),
}
BUILT_IN = dict(TERMS)
