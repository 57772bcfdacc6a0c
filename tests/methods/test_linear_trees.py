"""CSTC and ASTC against the lasso, least squares, and a problem whose best tree is known."""

import jax
import numpy as np
import pytest
from sklearn.linear_model import Lasso, LinearRegression

import dmp_jax as dmp
from dmp_jax.baselines import ASTC, CSTC
from dmp_jax.methods.baselines.astc import Selector
from dmp_jax.methods.baselines.graph import Pricing
from dmp_jax.methods.baselines.linear_tree import halving_router, normal_equations
from dmp_jax.methods.baselines.soft_tree import SoftProblem, SoftTree
from dmp_jax.methods.linear_models import with_intercept
from dmp_jax.training.prepare import prepare
from support import blobs, quick_fit


def priced(costs):
    return dmp.Modalities.from_groups(range(len(costs)), costs)


def quadrants(count, seed):
    """Two signs name the quadrant. Each other column is the label in one quadrant, and noise elsewhere."""
    rng = np.random.default_rng(seed)
    quadrant = rng.integers(4, size=count)
    y = (rng.random(count) < np.array([0.2, 0.4, 0.6, 0.8])[quadrant]).astype(int)
    experts = rng.integers(2, size=(count, 4))
    experts[np.arange(count), quadrant] = y
    return np.column_stack([quadrant // 2, quadrant % 2, experts]).astype(np.float32), y


@pytest.mark.parametrize("seed", range(2))
def test_cstc_solves_the_quadrant_problem_at_cost_12(seed):
    model = quick_fit(*quadrants(2000, seed), priced([1, 1, 10, 10, 10, 10]), method=CSTC(), seed=seed)
    x, y = quadrants(500, 99)
    trace = dmp.pursue(model, x)
    np.testing.assert_array_equal(trace.label, y)
    assert np.all(trace.cost == 12)


def test_one_cstc_node_is_a_weighted_lasso():
    costs, penalty, l1 = np.array([1, 30, 2, 0.5, 10, 4]), 0.01, 0.005
    weights = np.random.default_rng(0).uniform(0.2, 3, 400)
    task = prepare(jax.random.key(0), *blobs(400, 6, 2), priced(costs), sample_weight=weights)
    rows = task.train
    targets = np.eye(2, dtype=np.float32)[rows.labels]
    problem = SoftProblem(task, Pricing(task), with_intercept(rows.features), targets, rows.weights)
    tree = SoftTree(problem, 1, penalty, l1)
    tree.train(8)
    rates = l1 + penalty * costs
    peer = Lasso(alpha=0.5, tol=1e-10).fit(rows.features / rates, problem.targets[:, 0], rows.weights)
    assert 0 < np.count_nonzero(peer.coef_) < 6
    np.testing.assert_allclose(tree.weights[0, 1:, 0], peer.coef_ / rates, atol=1e-3)


def test_astc_of_depth_one_with_an_ample_budget_is_least_squares():
    (x, y), weights = blobs(300), np.random.default_rng(0).uniform(0.2, 3, 300)
    method = ASTC(node_budgets=100, depth=1, ridge=0)
    model = quick_fit(x, y, method=method, validation=blobs(50, seed=1), sample_weight=weights)
    expected = LinearRegression().fit(x, np.eye(3)[y], weights).predict(x)
    trace, inside = dmp.pursue(model, x), expected.min(axis=1) > 0.01
    np.testing.assert_array_equal(trace.label, expected.argmax(axis=1))
    assert inside.sum() > 20
    np.testing.assert_allclose(trace.probs[inside], expected[inside], atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_orthonormal_columns_enter_by_gain_per_price(seed):
    rng = np.random.default_rng(seed)
    inputs = with_intercept(np.linalg.qr(with_intercept(rng.normal(size=(50, 6))))[0][:, 1:])
    targets, costs = inputs @ rng.uniform(0.3, 3, (7, 1)), rng.integers(1, 9, 6)
    pricing = Pricing(prepare(jax.random.key(0), *blobs(60), priced(costs)))
    order = np.argsort(-((targets.T @ inputs[:, 1:])[0] ** 2) / costs)
    equations = normal_equations(inputs, targets, np.ones(50))
    for count, budget in enumerate(np.cumsum(costs[order]), 1):
        basket = Selector(pricing, 0).choose(budget, 0, pricing.free, *equations).to_answer
        assert set(np.flatnonzero(basket)) == set(order[:count])


def test_astc_skips_a_column_that_repeats_one_it_holds():
    x, y = blobs(200)
    x[:, 1] = x[:, 0]
    pricing = Pricing(prepare(jax.random.key(0), x, y))
    equations = normal_equations(with_intercept(x), np.eye(3)[y], np.ones(200))
    basket = Selector(pricing, 0).choose(100, 0, pricing.free, *equations).to_answer
    assert basket[:2].sum() == 1
    assert basket[2:].all()


def test_an_astc_path_costs_at_most_depth_times_the_budget():
    (x, y), budgets = blobs(1500, 10, 4), (1, 2.5, 4)
    model = quick_fit(
        x, y, priced([1, 0.5, 2, 1, 3, 1, 0.5, 2, 1, 1]), method=ASTC(node_budgets=budgets, depth=3)
    )
    for budget in budgets:
        assert budget < dmp.pursue(model, x, dmp.Stop(tradeoff=1 / budget)).cost.max() <= 3 * budget


def test_the_router_halves_the_weight_and_parts_no_ties():
    rng = np.random.default_rng(0)
    inputs, weights = with_intercept(rng.normal(size=(400, 2)).astype(np.float32)), rng.uniform(0, 2, 400)
    estimates = rng.normal(size=(3, 4))
    assert np.average(
        inputs @ halving_router(inputs, weights, estimates) > 0, weights=weights
    ) == pytest.approx(0.5, abs=0.01)
    inputs = np.sign(inputs)
    assert np.abs(inputs @ halving_router(inputs, weights, estimates)).min() > 1e-3


@pytest.mark.parametrize(
    "method", [CSTC(penalties=0.03, depth=2), ASTC(node_budgets=3, depth=2)], ids=["CSTC", "ASTC"]
)
def test_a_fee_counts_against_what_requires_it(method):
    x, y = blobs(500, 2, 2)
    x[:, 0] += 2 * y
    x[:, 1] = x[:, 0]
    price_list = [
        {"name": "lab", "cost": 0.5, "columns": [0], "requires": ["draw"]},
        {"name": "strip", "cost": 1, "columns": [1]},
        {"name": "draw", "cost": 2},
    ]
    trace = dmp.pursue(quick_fit(x, y, dmp.Modalities.from_rows(price_list), method=method), x)
    assert np.all(trace.acquired == [False, True])


@pytest.mark.parametrize("method", [CSTC(), ASTC()], ids=["CSTC", "ASTC"])
def test_too_many_features_are_refused(method):
    modalities = dmp.Modalities.from_groups(np.arange(1600) % 2, [1, 1])
    with pytest.raises(ValueError, match="at most 1500, not 1600"):
        quick_fit(*blobs(20, 1600), modalities, method=method)
