"""Work that an evaluation shares or skips has to leave its answers as they are. The GPU is only pretended."""

import dataclasses
from threading import get_ident
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from evaluation.toys import EPSILON, Linear, exactly_robust, toy_sampler, toy_task
from small import random_episode, scramble, small_learner

from tfadvmeta.attacks import scores
from tfadvmeta.classifier import ModelInfo
from tfadvmeta.evaluation import evaluator as evaluator_module
from tfadvmeta.evaluation.config import EvaluateConfig
from tfadvmeta.evaluation.evaluator import Evaluator
from tfadvmeta.evaluation.robustness import fixed_encoders, stages
from tfadvmeta.evaluation.robustness.inspection import inspect
from tfadvmeta.evaluation.robustness.progress import attack_queries
from tfadvmeta.evaluation.robustness.suites import gradient_plan
from tfadvmeta.evaluation.robustness.support_once import with_support_encoded_once
from tfadvmeta.evaluation.robustness.target_model import AdaptedEpisode, TargetModel
from tfadvmeta.evaluation.test_sets.kinds import EpisodeTestSet
from tfadvmeta.learners.closed_form import Prototypes
from tfadvmeta.models import calling
from tfadvmeta.models.foreign import FunctionClassifier, as_classifier

IMAGES = tf.TensorSpec([None, 48, 48, 3])


class Pooled(Linear):
    def logits_of_each(self, states, images):
        return tf.stack([self.logits(state, images) for state in states])


def evaluator_of(model, episodes, **settings):
    sampler = toy_sampler()
    test_set = EpisodeTestSet(sampler.image_set, sampler.shape, sampler.seed, episodes)
    config = EvaluateConfig(**{"epsilon": (EPSILON,)} | settings)
    return Evaluator(*inspect(model, ModelInfo(), test_set[0], "linf"), ModelInfo(), test_set, config)


@pytest.mark.parametrize(("gigabytes", "images"), [((), 2), ((1,), 2), ((16,), 17), ((78,), 85), ((78, 16), 17)])
def test_a_batch_grows_with_the_smallest_gpu(monkeypatch, gigabytes, images):
    gpus = [SimpleNamespace(device_type="GPU", memory_limit_bytes=size * 2**30) for size in gigabytes]
    real = tf.compat.v1.Session.list_devices
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: gpus)
    monkeypatch.setattr(tf.compat.v1.Session, "list_devices", lambda session: [*real(session), *gpus])
    monkeypatch.setattr(calling, "gpu_memory", calling.gpu_memory.__wrapped__)
    assert calling.batch_size(Linear(), 224) == images


def test_a_search_gives_the_model_even_batches():
    def sizes(rows):
        return rows, tf.fill(tf.shape(rows), tf.size(rows))

    rows, seen = calling.in_batches(sizes, 4, (tf.zeros(0, tf.int32),) * 2, tf.range(9))
    assert rows.numpy().tolist() == list(range(9)) and seen.numpy().tolist() == [3] * 9


def test_pooled_episodes_get_the_records_that_they_get_alone():
    pooled, alone = (evaluator_of(model, 4, epsilon=(EPSILON / 2, EPSILON)) for model in (Pooled(), Linear()))
    assert pooled.pool_size() > 4 and alone.pool_size() == 1
    records = pooled.run_together([3, 0, 2])
    assert records == [alone.run_together([number])[0] for number in (3, 0, 2)]
    assert all(0 < sum(each["survived"][1]) < sum(each["survived"][0]) < sum(each["correct"]) for each in records)


def test_an_evaluation_that_pools_resumes(evaluate, interrupt, monkeypatch):
    monkeypatch.setattr(Evaluator, "pool_size", lambda _: 2)
    settings = {"episodes": 6, "attack": "fgsm", "checks": False}
    whole = evaluate(Linear(), **settings)
    ran = interrupt(2)
    with pytest.raises(KeyboardInterrupt):
        evaluate(Pooled(), **settings)
    assert evaluate(Pooled(), **settings)["robust"] == whole["robust"]
    assert ran == [[0, 1], [2, 3], [2, 3], [4, 5]]


def test_searches_that_run_at_once_find_what_one_search_finds(monkeypatch):
    threads, outcomes = set(), []
    monkeypatch.setattr(
        tf, "constant", lambda *given, real=tf.constant, **k: threads.add(get_ident()) or real(*given, **k)
    )
    for thread_safe in (False, True):
        task = toy_task(FunctionClassifier(Linear().logits, Linear().adapt, thread_safe=thread_safe), queries=15)
        outcomes.append(attack_queries(task, EPSILON, gradient_plan(EvaluateConfig(), rough=False).stages))
        assert (len(threads) > 1) == thread_safe
        np.testing.assert_array_equal(outcomes[-1].survived, exactly_robust(task.episode, EPSILON))
    assert np.isclose(outcomes[0].images, outcomes[1].images).mean() > 0.999  # Rounding may flip a tiny slope.


def test_queries_that_interact_are_never_split_among_searches():
    def logits(state, images):
        with tf.control_dependencies([tf.debugging.assert_equal(tf.shape(images)[0], 30)]):
            return Linear().logits(state, tf.identity(images))

    task = toy_task(FunctionClassifier(logits, Linear().adapt, thread_safe=True), whole_batch=True)
    assert attack_queries(task, EPSILON, [stages.fgsm_stage()]).survived.sum() < task.correct.sum()


def test_rivals_in_one_batch_find_what_they_find_in_turn():
    task = toy_task(Linear())
    together, in_turn = (attack_queries(task, EPSILON, [stages.margin_stage(5, 1, together=b)]) for b in (True, False))
    assert 0 < in_turn.survived.sum() < task.correct.sum()
    np.testing.assert_array_equal(together.survived, in_turn.survived)
    np.testing.assert_allclose(together.images[in_turn.survived], in_turn.images[in_turn.survived], atol=1e-6)


def test_the_plan_for_a_rough_model_reaches_the_exact_robust_accuracy_too():
    task = toy_task(Linear(), queries=15)
    outcome = attack_queries(task, EPSILON, gradient_plan(EvaluateConfig(attack_steps=1), rough=True).stages)
    assert outcome.by_attack["pgd"].sum() > outcome.survived.sum()
    np.testing.assert_array_equal(outcome.survived, exactly_robust(task.episode, EPSILON))


def test_an_episode_that_the_checks_attacked_is_not_attacked_again(monkeypatch):
    evaluator, attack, attacked = evaluator_of(Linear(), 3), evaluator_module.attack_together, []
    expected = evaluator.run_together([0, 1, 2])
    evaluator.check_attacks()
    monkeypatch.setattr(evaluator_module, "attack_together", lambda *given: attacked.extend(given[0]) or attack(*given))
    assert evaluator.run_together([0, 1, 2]) == expected and [each.seed for each in attacked] == [(0, 2)]
    evaluator.note([evaluator.checks["step_size_sensitive"]._replace(passed=False)])
    assert "smoothed" in evaluator.run_together([0])[0]["by_attack"][0]


@pytest.mark.parametrize(("head", "room"), [("ridge", 2**20), ("dn4", 2**20), ("ridge", 0)])
def test_each_image_is_embedded_once_while_there_is_room(monkeypatch, head, room):
    monkeypatch.setattr(fixed_encoders, "MOST_KEPT_BYTES", room)
    (learner, _), sampler = small_learner(learner=head), toy_sampler()
    doubled = sampler.image_set.images.repeat(2, 1).repeat(2, 2)
    sampler.image_set = dataclasses.replace(sampler.image_set, images=doubled)
    scramble(learner)
    cache, counts = fixed_encoders.FeatureCache(learner, sampler), []
    encode = cache._encode
    cache._encode = lambda images: counts.append(len(images)) or encode(images)
    for number in range(3):
        episode = sampler[number]
        expected = learner.logits(learner.adapt(*episode[:2], 5), episode.query_images)
        np.testing.assert_allclose(cache.state_and_logits(number, episode)[1], expected, rtol=1e-4, atol=1e-5)
    rows = np.concatenate([part for number in range(3) for part in sampler.rows(number)])
    assert sum(counts) == len(set(rows) if room else rows)


def test_a_pooled_query_is_answered_by_its_own_episodes_head():
    learner, _ = small_learner(learner="ridge")
    scramble(learner)
    episodes = [random_episode(seed) for seed in range(2)]
    states, images = [learner.adapt(*each[:2], 3) for each in episodes], episodes[0].query_images
    expected = [learner.logits(state, images) for state in states]
    np.testing.assert_allclose(fixed_encoders.logits_of_each(learner)(states, images), expected, atol=1e-6)


def test_features_are_shared_only_where_they_depend_on_the_image_alone():
    class Flipping(Prototypes):
        def predict(self, state, images):
            return super().predict(state, images[:, ::-1])

    encoder = small_learner(learner="ridge")[0].encoder
    others = [Flipping(encoder), Prototypes(encoder, transductive=True), small_learner(learner="maml")[0], Linear()]
    assert fixed_encoders.has_fixed_encoder(Prototypes(encoder))
    assert not any(map(fixed_encoders.has_fixed_encoder, others))


class Theirs(tf.Module):
    def __init__(self, one_batch=False, on_queries=tf.identity):
        self.kernel = tf.Variable(np.random.default_rng(0).normal(size=(5, 5, 3, 4)).astype(np.float32))
        self.one_batch, self.on_queries = one_batch, on_queries

    @tf.function(autograph=False)
    def embed(self, images):
        return tf.reshape(tf.tanh(tf.nn.conv2d(images - 0.5, self.kernel, 12, "SAME")), [-1, 64])

    @tf.function(input_signature=[IMAGES, tf.TensorSpec([None], tf.int32), IMAGES], autograph=False)
    def classify(self, images, labels, queries):
        if self.one_batch:
            support, asked = tf.split(self.embed(tf.concat([images, queries], 0)), [tf.size(labels), -1])
        else:
            support, asked = self.embed(images), self.embed(self.on_queries(queries))
        return tf.matmul(asked, tf.math.unsorted_segment_mean(support, labels, 3), transpose_b=True)


@tf.custom_gradient
def rounded_with_a_gradient(images):
    return tf.round(15 * images) / 15, lambda upstream: upstream


def as_sample(model):
    episode = random_episode(size=48)
    return AdaptedEpisode(TargetModel(as_classifier(model), episode), episode, (0,))


@pytest.mark.parametrize("on_queries", [tf.identity, rounded_with_a_gradient])
def test_a_saved_model_encodes_its_support_set_once_and_keeps_its_gradient(tmp_path, on_queries):
    theirs, episode = Theirs(on_queries=on_queries), random_episode(1, size=48)
    tf.saved_model.save(theirs, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    adapted = AdaptedEpisode(with_support_encoded_once(as_sample(loaded)), episode, (0,))
    assert [part.shape for part in adapted.state] == [(3, 64)]
    queries = tf.constant(episode.query_images)
    with tf.GradientTape() as tape:
        tape.watch(queries)
        logits = theirs.classify(*episode[:2], queries)
        score = scores.log_odds(logits, episode.query_labels)
    np.testing.assert_allclose(adapted.clean_logits, logits, atol=1e-4)
    found = adapted.gradient(adapted.images, adapted.labels, np.full(6, scores.ALL_RIVALS, np.int32))
    np.testing.assert_allclose(found, tape.gradient(score, queries), atol=1e-3)


def test_a_model_that_cannot_be_cut_is_called_whole_with_twice_the_queries():
    def in_numpy(images, labels, queries):
        return queries.mean((1, 2)) * images.mean()

    for model in (Theirs(one_batch=True), in_numpy):
        sample = as_sample(model)
        assert with_support_encoded_once(sample) is sample.target_model
        assert sample.target_model.batch_size >= 2 * calling.batch_size(Linear(), 48)


def test_halves_that_answer_otherwise_are_not_used():
    theirs = Theirs()
    sample = as_sample(theirs)
    theirs.kernel.assign(1.1 * theirs.kernel)
    assert with_support_encoded_once(sample) is sample.target_model
