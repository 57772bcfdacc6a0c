import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import binomtest, chisquare

import dmp_jax as dmp
from dmp_jax.core.stop import Limits
from dmp_jax.inference.exploration import with_exploration
from support import blobs, quick_fit

COSTS = np.array([1, 2, 3, 4, 5, 6])


@pytest.fixture(scope="module")
def model():
    return quick_fit(*blobs(), dmp.Modalities.from_groups(range(6), COSTS))


def extras(count, explore, key):
    limits = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (count, *leaf.shape)), Limits.unlimited(4))
    return with_exploration(limits, explore, key).extras


def test_cases_are_drawn_at_the_stated_chance_and_buy_in_any_order():
    drawn, again = (extras(100_000, 0.05, key) for key in (0, 1))
    explores = drawn.any(axis=1)
    assert binomtest(explores.sum(), 100_000, 0.05).pvalue > 0.01
    assert binomtest((explores & again.any(axis=1)).sum(), 100_000, 0.05**2).pvalue > 0.01
    assert chisquare(np.unique(drawn[explores], axis=0, return_counts=True)[1]).pvalue > 0.01
    assert binomtest(sum(extras(1, 0.3, seed).any() for seed in range(1000)), 1000, 0.3).pvalue > 0.01
    assert_array_equal(extras(4, [0, 1, 0, 1], 0).any(axis=1), [False, True, False, True])


def test_a_key_draws_the_same_in_any_form_and_under_jit():
    expected = extras(50, 0.5, 7)
    assert_array_equal(extras(50, 0.5, jax.random.PRNGKey(7)), expected)
    assert_array_equal(jax.jit(lambda share, key: extras(50, share, key))(0.5, jax.random.key(7)), expected)


@pytest.mark.parametrize("rounds", [None, 1, 2])
def test_an_explorer_buys_what_the_model_wants_and_then_all_that_fits(model, rounds):
    x, stop = blobs(400, seed=1)[0], dmp.Stop(budget=12, tradeoff=0.1, rounds=rounds)
    usual, trace = dmp.pursue(model, x, stop), dmp.pursue(model, x, stop, explore=0.5, key=0)
    explored = trace.explored
    assert_array_equal(trace.order[~explored], usual.order[~explored])
    assert_array_equal(np.where(usual.order >= 0, trace.order, -1), usual.order)
    assert (trace.cost <= 12).all()
    assert (np.where(trace.acquired, np.inf, COSTS).min(axis=1) > 12 - trace.cost)[explored].all()
    assert trace.cost[explored].mean() > usual.cost[explored].mean() + 1
    assert (trace.acquired & ~usual.acquired).any(axis=0).sum() >= 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"explore": 0.1}, "explore needs key"),
        ({"explore": 5, "key": 0}, "between 0 and 1"),
        ({"explore": "some", "key": 0}, "not a number"),
        ({"explore": 0.1, "key": -1}, "explore needs key"),
        ({"explore": 0.1, "key": np.zeros((3, 2), np.uint32)}, "one key"),
    ],
)
def test_bad_settings_are_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        dmp.pursue(model, blobs(5)[0], **options)
    with pytest.raises(ValueError, match=message):
        dmp.start(model, **options)
