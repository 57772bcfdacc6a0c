"""Lookahead on a number, against closed forms and on rows that it has not met."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dmp_jax as dmp
from support import quick_fit

SLOPES, NOISE = np.array([0.2, 1.0, 0.0, 1.1, 0.7, -0.45]), 0.3
# The fourth column nearly repeats the second, so it is the best buy and then makes that one a poor one.
COVARIANCE = np.eye(6)
COVARIANCE[1, 3] = COVARIANCE[3, 1] = 0.95


def linear_gaussian(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.multivariate_normal(np.zeros(6), COVARIANCE, rows)
    return x, 40 + x @ SLOPES + NOISE * rng.normal(size=rows)


def error_given(held):
    held, cross = list(held), COVARIANCE @ SLOPES
    explained = cross[held] @ np.linalg.solve(COVARIANCE[np.ix_(held, held)], cross[held])
    return (SLOPES @ cross - explained + NOISE**2) ** 0.5


@pytest.fixture(scope="module")
def model(forecaster):
    with forecaster:
        return quick_fit(*linear_gaussian(1800, 0), method=dmp.Lookahead(keep_rows=False), target="number")


@pytest.mark.slow
def test_on_a_linear_gaussian_its_purchases_and_error_are_the_closed_forms(model):
    x, y = linear_gaussian(4000, 1)
    for budget in (1, 2, 3):
        best = min(itertools.combinations(range(6), budget), key=error_given)
        trace = dmp.pursue(model, x, dmp.Stop(budget=budget))
        assert np.mean(np.all(trace.acquired == np.isin(range(6), best), axis=1)) > 0.9
        assert_allclose(np.sqrt(np.mean((trace.value - y) ** 2)), error_given(best), rtol=0.05)
        assert_allclose(np.mean(trace.high - trace.low), 2 * 1.645 * error_given(best), rtol=0.15)


def two_kinds(rows, seed):
    """Where the first column is low, the outcome is all but known. Elsewhere it takes three more."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 6))
    return x, (x[:, 0] > 0) * (2 + x[:, 1:4].sum(axis=1)) + 0.05 * rng.normal(size=rows)


@pytest.mark.slow
def test_a_certain_case_stops_early_and_an_uncertain_one_buys_more():
    model = quick_fit(
        *two_kinds(2500, 0), method=dmp.Lookahead(), target="number", aim=dmp.Aim(mean_cost=2.7)
    )
    x, y = two_kinds(4000, 1)
    trace, easy = dmp.pursue(model, x), x[:, 0] < 0
    assert trace.cost[easy].mean() < 1.6 < 3.3 < trace.cost[~easy].mean()
    assert np.sqrt(np.mean((trace.value - y) ** 2)) < 0.3 * y.std()
    for side in (easy, ~easy):
        assert np.mean((trace.low <= y)[side] & (y <= trace.high)[side]) > 0.83


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1000, 4000])
def test_a_skewed_outcome_with_a_heavy_tail_works_as_it_is(rows):
    def draw(rows, seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(rows, 5))
        signal = 7 + x[:, :3] @ [0.8, 0.5, 0.3]
        return x, np.exp(signal + 0.5 * rng.normal(size=rows)), np.exp(signal + 0.125)

    model, (x, y, best) = (
        quick_fit(*draw(rows, 0)[:2], method=dmp.Lookahead(), target="number"),
        draw(8000, 1),
    )
    trace = dmp.pursue(model, x, dmp.Stop(budget=3))
    assert np.mean((trace.value - y) ** 2) < 1.4 * np.mean((best - y) ** 2)
    assert trace.low.min() >= 0
    assert np.mean(trace.high - trace.value > trace.value - trace.low) > 0.7
    for side in (best < np.median(best), best > np.quantile(best, 0.8)):
        assert np.mean((trace.low <= y)[side] & (y <= trace.high)[side]) > 0.8
