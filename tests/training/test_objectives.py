import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import linalg, special, stats
from small import SIZE, random_episode, scramble, small_learner

from tfadvmeta.errors import UserError
from tfadvmeta.objectives import distributions
from tfadvmeta.objectives.episodic import EpisodicObjective
from tfadvmeta.objectives.methods import METHODS
from tfadvmeta.objectives.views import View

SEED = tf.constant([1, 2], tf.int64)


def prepared(network=None, **settings):
    learner, config = small_learner(network, **{"inner_rate": 0.3, "epsilon": 0.03} | settings)
    scramble(learner)
    teacher = small_learner(seed=1, **settings)[0].encoder if "teacher" in config.term_weights else None
    objective = EpisodicObjective(learner, config, teacher)
    episode = random_episode(size=config.image_size)
    return objective, tf.nest.map_structure(tf.constant, objective.task(episode, np.random.default_rng(0)))


def views_of(objective, task):
    seeds = tf.random.split(SEED, 2, alg="philox")
    first = View(objective.learner, task, objective.config, seeds[0])
    if objective.config.views == 1:
        return [first]
    return [first, View(objective.learner, task, objective.config, seeds[1], first)]


def cross_entropy(outputs, labels):
    return -np.mean(special.log_softmax(outputs.logits, 1)[np.arange(len(labels)), labels])


def kl(outputs, others):
    return stats.entropy(*(special.softmax(np.float64(each.logits), 1) for each in (outputs, others)), axis=1)


def unit(outputs):
    return outputs.embedding.numpy() / np.linalg.norm(outputs.embedding, axis=1, keepdims=True)


def test_descriptor_distances_follow_their_formulas():
    random = np.random.default_rng(0)
    clean, attacked, support = random.normal(size=(3, 2, 9, 4))
    d = clean[1].mean(0) - attacked[1].mean(0)
    first, second = np.cov(clean[1].T), np.cov(attacked[1].T)
    root = linalg.inv(linalg.sqrtm(np.cov(support.reshape(-1, 4).T) + 0.01 * np.eye(4)))
    p, q = second + 0.01 * np.eye(4), first + 0.01 * np.eye(4)
    gaussian = np.trace(linalg.solve(q, p)) + d @ linalg.solve(q, d) - 4 + np.log(linalg.det(q) / linalg.det(p))
    clean, attacked, support = map(tf.constant, (clean, attacked, support))
    for ours, expected in [
        (
            distributions.task_conditioned(clean, attacked, support),
            np.sum((root @ d) ** 2) + np.sum((root @ (first - second) @ root) ** 2),  # Eq. 5, with its square roots
        ),
        (distributions.domain_gap(clean, attacked, False), abs(d).sum() / 2 + abs(first - second).sum() / 4),
        (distributions.domain_gap(clean, attacked, True), (d**2).sum() / 2 + ((first - second) ** 2).sum() / 4),
        (distributions.gaussian_kl(clean, attacked), gaussian / 2),
    ]:
        assert ours[1].numpy() == pytest.approx(expected, rel=1e-6)


def test_mdat_is_equation_11():
    objective, task = prepared(method="mdat")
    (view,) = views_of(objective, task)
    descriptors = view.clean.descriptors, view.attacked.descriptors, view.state.support.descriptors
    assert {name: float(value) for name, value in objective(task, SEED).terms.items()} == pytest.approx(
        {
            "clean": cross_entropy(view.clean, task.query_labels),
            "attacked": cross_entropy(view.attacked, task.query_labels),
            "tcd": 0.5 * np.mean(distributions.task_conditioned(*descriptors)),
            "logit_pairing": 0.5 * np.mean((view.clean.logits - view.attacked.logits) ** 2),
        },
        rel=1e-4,
    )


def test_mavrl_sums_its_views_and_counts_consistency_once():
    objective, task = prepared(method="mavrl", attack_steps=1)
    views = views_of(objective, task)
    assert {name: float(value) for name, value in objective(task, SEED).terms.items()} == pytest.approx(
        {
            "clean": sum(cross_entropy(view.clean, task.query_labels) for view in views),
            "kl": 6 * sum(kl(view.clean, view.attacked).mean() for view in views),
            "cosine": 1 - np.sum(unit(views[0].attacked) * unit(views[1].attacked), 1).mean(),
        },
        rel=1e-3,
        abs=2e-6,
    )


@pytest.mark.parametrize("single_encoder", [False, True])
def test_each_view_adapts_its_own_encoder_unless_told_not_to(single_encoder):
    objective, task = prepared(method="mavrl", single_encoder=single_encoder)
    first, second = views_of(objective, task)
    assert np.array_equal(first.state.weights[0], second.state.weights[0]) == single_encoder
    assert np.array_equal(first.support_images, task.support_images) == single_encoder
    assert not np.array_equal(first.query_images, second.query_images)


def test_the_latent_attack_raises_the_contrastive_loss_without_labels():
    objective, task = prepared(method="mavrl", attack_steps=3, epsilon=0.01, attack_start="clean")
    view, other = views_of(objective, task)

    def contrastive(outputs):
        across, within = (np.exp(unit(outputs) @ unit(keys.clean).T / 0.5) for keys in (other, view))
        return -np.log(np.diag(across) / (across.sum(1) + within.sum(1) - np.diag(within)))

    assert np.all(contrastive(view.attacked) > contrastive(view.clean))
    relabelled = views_of(objective, task._replace(query_labels=task.query_labels[::-1]))[0]
    np.testing.assert_array_equal(relabelled.attacked_images, view.attacked_images)


@pytest.mark.parametrize("attack", ["fgsm", "pgd"])
def test_training_attacks_raise_the_loss_within_bounds(attack):
    objective, task = prepared(method="at", attack=attack, epsilon=0.01)
    (view,) = views_of(objective, task)
    attacked = view.attacked_images.numpy()
    assert np.abs(attacked - task.query_images).max() == pytest.approx(0.01, abs=1e-6)
    assert attacked.min() == 0 and attacked.max() == 1
    assert cross_entropy(view.attacked, task.query_labels) > cross_entropy(view.clean, task.query_labels)


@pytest.mark.parametrize(
    "settings",
    [{"method": name} for name, method in METHODS.items() if method.batches == "episodes"]
    + [{"method": "mavrl", "consistency": name} for name in ("kl", "contrastive", "none")]
    + [
        {"method": "mavrl", "attack_score": "class"},
        {"method": "mavrl", "learner": "dn4"},
        {"method": "mdat", "learner": "prototypes", "image_size": 32},
        {"method": "mdat", "learner": "maml", "image_size": 32},
        {"method": "aq", "learner": "dn4"},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_every_term_reaches_the_encoder(settings):
    objective, task = prepared(attack_steps=1, **settings)
    with tf.GradientTape(persistent=True) as tape:
        terms = objective(task, SEED).terms
    assert set(terms) == set(objective.config.term_weights)
    for name, value in terms.items():
        assert 0 < np.abs(tape.gradient(value, objective.learner.encoder.weights[0])).max() < np.inf, name


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"method": "adml", "learner": "dn4"}, "has no classifier yet"),
        ({"method": "mdat", "learner": "prototypes"}, "needs several local descriptors"),
        ({"method": "at", "consistency": "cosine"}, "needs --views=2"),
        ({"method": "at", "attack_score": "latent"}, "needs --views=2"),
        ({"method": "rmaml", "attack": "fgsm"}, "no gradient at the clean image"),
        ({"terms": "tdc:1"}, "no term is called 'tdc'"),
        ({"terms": "tcd"}, "expected a name and a weight"),
        ({"method": "nt", "terms": "clean:0"}, "every weight is 0"),
    ],
)
def test_meaningless_combinations_are_refused_with_the_reason(settings, reason):
    with pytest.raises(UserError, match=reason):
        prepared(**settings)


def test_a_batch_of_mean_one_moves_the_stored_mean_to_a_tenth():
    network = keras.Sequential([keras.Input((SIZE, SIZE, 3)), keras.layers.BatchNormalization()])
    learner, config = small_learner(network, method="nt")
    objective, episode = EpisodicObjective(learner, config), random_episode()
    episode = episode._replace(support_images=np.ones_like(episode[0]), query_images=np.ones_like(episode[2]))
    mean, variance = objective(objective.task(episode, np.random.default_rng(0)), SEED).updates
    np.testing.assert_allclose([mean, variance], [[0.1] * 3, [0.9] * 3], rtol=1e-6)


def test_epsilon_is_drawn_from_the_truncated_normal():
    objective, _ = prepared(epsilon=0.01, epsilon_spread=0.5, attack="pgd")
    episode, random = random_episode(), np.random.default_rng(0)
    tasks = [objective.task(episode, random) for _ in range(2000)]
    assert stats.kstest([task.epsilon for task in tasks], stats.truncnorm(-2, 0, 0.01, 0.005).cdf).pvalue > 0.01
    assert [objective.attack_plan(epsilon) for epsilon in (0.003, 0.007, 0.01)] == [(n, 1 / 255) for n in (1, 3, 4)]


def test_collapsed_embeddings_have_no_spread():
    objective, task = prepared(method="nt")
    assert objective(task, SEED).metrics["embedding_spread"] > 0.01
    objective.learner.encoder.weights[-2].assign(tf.zeros(4))
    assert objective(task, SEED).metrics["embedding_spread"] < 1e-6


@pytest.mark.parametrize("method", ["mdat", "kld", "aq"])
def test_diverged_weights_give_a_nan_loss_and_no_error_from_a_solver(method):
    objective, task = prepared(method=method, attack_steps=1)
    objective.learner.encoder.weights[-1].assign(tf.fill([4], np.nan))
    with tf.GradientTape() as tape:
        total = sum(objective(task, SEED).terms.values())
    assert np.isnan(total)
    assert np.isnan(tape.gradient(total, objective.learner.encoder.weights[-1])).any()
