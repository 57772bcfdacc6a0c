import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmp_jax as dmp
from support import blobs, quick_fit

X, Y = blobs(300, seed=1)


@pytest.fixture(scope="module")
def model():
    return quick_fit(*blobs(), dmp.Modalities.from_groups(range(6), [0.5, 1, 1, 2, 3, 5.25]))


def test_a_case_is_referred_when_its_answer_is_in_doubt_and_keeps_its_best_guess(model):
    plain, trace = (dmp.pursue(model, X, dmp.Stop(budget=2, refer_above=r)) for r in (None, 0.25))
    assert not plain.referred.any()
    assert_array_equal(trace.referred, trace.probs.max(axis=1) < 0.75)
    assert_array_equal(trace.label, plain.label)
    assert 0 < trace.referred.mean() < 1


def test_with_a_positive_class_the_cases_between_the_two_thresholds_are_referred(model):
    trace = dmp.pursue(model, X, dmp.Stop(budget=2, positive=1, threshold=0.6, refer_above=0.1))
    assert_array_equal(trace.referred, (trace.probs[:, 1] > 0.1) & (trace.probs[:, 1] < 0.6))


def test_a_stake_divides_the_tradeoff_and_the_doubt_that_is_allowed(model):
    stakes = np.resize([500.0, 1000, 4000], len(X))
    model = model.replace(typical_stake=1000.0, stop=dmp.Stop(tradeoff=0.05, confidence=0.9))
    trace = dmp.pursue(model, X, stakes=stakes)
    for start, (tradeoff, confidence) in enumerate([(0.1, 0.8), (0.05, 0.9), (0.0125, 0.975)]):
        by_hand = dmp.pursue(model, X, dmp.Stop(tradeoff=tradeoff, confidence=confidence))
        assert_array_equal(trace.order[start::3], by_hand.order[start::3])
    assert trace.cost[::3].mean() < trace.cost[1::3].mean() < trace.cost[2::3].mean()
    assert_allclose(jax.jit(lambda x, s: dmp.pursue(model, x, stakes=s).cost)(X, stakes), trace.cost)


@pytest.mark.parametrize("stakes", [-1, np.nan, "much", [1, 2]])
def test_stakes_that_are_no_amounts_are_refused(model, stakes):
    with pytest.raises(ValueError, match="stakes"):
        dmp.pursue(model, X, stakes=stakes)
