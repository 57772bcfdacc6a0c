"""The target's measures, against SciPy and against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax
from scipy.stats import entropy

from dmp_jax.core.target import Classes

LOGITS = np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32)


def test_without_costs_the_measures_are_the_textbook_ones():
    target, labels, probs = Classes(), np.arange(5) % 3, softmax(LOGITS, axis=-1)
    assert_allclose(target.loss(LOGITS, labels), -np.log(probs[:, np.arange(5), labels]), rtol=1e-5)
    assert_allclose(target.uncertainty(LOGITS), entropy(probs, axis=-1), rtol=1e-5)
    assert_allclose(target.gain(*LOGITS), entropy(probs[1], probs[0], axis=-1), rtol=1e-4)
    assert_allclose(target.risk(LOGITS), 1 - probs.max(axis=-1), rtol=1e-5)


@pytest.mark.parametrize("miss_costs", [None, np.float32([0.2, 5, 1])])
def test_the_mean_gain_is_the_fall_in_uncertainty(miss_costs):
    target, joint = Classes(miss_costs=miss_costs), softmax(LOGITS[0])
    results, before, after = joint.sum(axis=1), np.log(joint.sum(axis=0)), log_softmax(LOGITS[0], axis=1)
    fall = target.uncertainty(before) - results @ target.uncertainty(after)
    assert_allclose(results @ target.gain(before, after), fall, rtol=1e-4)


def test_with_two_classes_the_weighted_risk_is_the_least_expected_cost():
    costs, labels = np.float32([[0, 1], [4, 0]]), np.array([0, 0, 0, 1])
    target, logits = Classes(error_costs=costs).weighted_for(labels, np.ones(4)), LOGITS[0, :, :2]
    assert_allclose(target.risk(logits) * 7 / 4, (softmax(logits, axis=1) @ costs).min(axis=1), rtol=1e-5)
