"""Against what the MDAT authors' code computes from their checkpoint."""

import numpy as np
import pytest
from reference import reference_episode, reference_learner

from tfadvmeta.objectives.distributions import task_conditioned
from tfadvmeta.objectives.terms import logit_pairing


def test_logits_and_terms_match_the_authors(shared):
    learner, episode = reference_learner(shared), reference_episode(shared)
    state = learner.adapt(episode["support_images"], episode["support_labels"], 5)
    clean, noisy = (learner.predict(state, episode[name]) for name in ("query_images", "perturbed_images"))
    np.testing.assert_allclose(clean.logits, episode["logits"], atol=0.01, rtol=0)
    np.testing.assert_allclose(noisy.logits, episode["perturbed_logits"], atol=0.01, rtol=0)
    tcd = task_conditioned(clean.descriptors, noisy.descriptors, state.support.descriptors)
    assert np.mean(tcd) == pytest.approx(episode["tcd"], rel=1e-3)
    assert np.mean(logit_pairing(clean.logits, noisy.logits)) == pytest.approx(episode["logit_pairing"], rel=1e-3)
