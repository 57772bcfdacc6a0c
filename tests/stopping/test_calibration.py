"""`calibrate` and the sweep beneath it, against brute force with `pursue`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmp_jax as dmp
from dmp_jax.stopping.sweep import sweep
from dmp_jax.stopping.trial import Part, Trial
from dmp_jax.training.sample import Sample
from support import Erratic, blobs, quick_fit, random_price_list

PRICES = dmp.Modalities.from_groups(range(6), [0.5, 1, 1, 2, 3, 5.25])
X, Y = blobs(500, seed=1)
GRID = [
    dmp.Stop(confidence=confidence, tradeoff=tradeoff)
    for confidence in (0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, None)
    for tradeoff in (None, 0.01, 0.03, 0.1, 0.2, 0.5)
]


@pytest.fixture(scope="module")
def model():
    return quick_fit(*blobs(2000), PRICES)


@pytest.fixture(scope="module")
def grid(model):
    return [dmp.pursue(model, X, stop) for stop in GRID]


@pytest.mark.parametrize("seed", range(3))
def test_every_candidate_is_what_pursue_gives(seed):
    rng = np.random.default_rng(seed)
    x, y = blobs(200, 8, seed=seed)
    x[rng.random(x.shape) < 0.3] = np.nan
    model = quick_fit(x, y, dmp.Modalities.from_rows(random_price_list(rng)), method=Erratic(), seed=seed)
    base = [dmp.Stop(), dmp.Stop(budget=1.5), dmp.Stop(require="m1")][seed]
    candidates = list(sweep(model, Trial(held_out=(Part.of(model, Sample.of(x, y)),)), base))
    assert len({candidate.steps.sum() for candidate in candidates}) > 20
    for candidate in candidates[:2] + candidates[2::25]:
        trace = dmp.pursue(model, x, candidate.stop)
        assert_array_equal(candidate.steps, (trace.order >= 0).sum(axis=1))
        assert_array_equal(model.catalog.prices.money(candidate.pick(candidate.paths.spent)), trace.cost)
        assert_allclose(candidate.pick(candidate.paths.answers), trace.probs, atol=1e-6)


def test_a_stop_at_which_the_refitted_model_buys_nothing_is_not_judged_by_what_it_bought_before(model):
    part = Part.of(model, Sample.of(X, Y))
    trial = Trial(held_out=(part,), own=(part,))
    before_and_after = [(1, 0), (1, 1), (0, 0), (0, 1)]
    flattering = [trial.flatters(np.repeat(bills, len(X))) for bills in before_and_after]
    assert flattering == [True, False, False, False]


def test_the_price_of_each_panel_is_a_candidate_as_a_hard_budget(model, monkeypatch):
    monkeypatch.setattr(type(model.policy), "panels", lambda _: np.tri(6, dtype=bool)[[1, 3, 5]])
    halves = [Part.of(model, Sample.of(X[rows], Y[rows])) for rows in (slice(250), slice(250, None))]
    candidates = sweep(model, Trial(held_out=tuple(halves)), dmp.Stop(budget=10))
    capped = [candidate for candidate in candidates if candidate.stop.budget < 10]
    assert [candidate.stop.budget for candidate in capped] == [1.5, 4.5]
    for candidate in capped:
        trace = dmp.pursue(model, X, candidate.stop)
        assert_array_equal(model.catalog.prices.money(candidate.pick(candidate.paths.spent)), trace.cost)
        assert_allclose(candidate.pick(candidate.paths.answers), trace.probs, atol=1e-6)


@pytest.mark.parametrize("mean_cost", [0, 0.7, 1.5, 3, 6, 100])
def test_the_mean_cost_is_met_at_an_error_near_the_best_of_a_grid(model, grid, mean_cost):
    trace = dmp.pursue(model, X, dmp.calibrate(model, X, Y, mean_cost=mean_cost))
    assert trace.cost.mean() <= mean_cost
    best = min(np.mean(other.label != Y) for other in grid if other.cost.mean() <= mean_cost)
    assert np.mean(trace.label != Y) <= best + 0.01


@pytest.mark.parametrize("rules", [{}, {"budget": 20}, {"sensitivity": 0.6, "positive": 1}])
def test_a_mean_cost_below_the_price_of_the_first_choice_buys_what_it_can(model, rules):
    model = dmp.reprice(model, dict.fromkeys("012345", 1))
    model = dmp.reprice(model, {str(dmp.pursue(model, X).order[0, 0]): 1.01})
    assert_array_equal(dmp.pursue(model, X, dmp.Stop(budget=1.01)).cost, 1.01)
    trace = dmp.pursue(model, X, dmp.calibrate(model, X, Y, mean_cost=1, **rules))
    assert_array_equal(trace.cost, 1)


def test_the_budget_and_the_rules_are_kept(model):
    stop = dmp.calibrate(model, X, Y, mean_cost=3, budget=4, require="3", forbid="1")
    trace = dmp.pursue(model, X, stop)
    assert 2 < trace.cost.mean() <= 3
    assert trace.cost.max() <= 4
    assert trace.acquired[:, 3].all()
    assert not trace.acquired[:, 1].any()
    assert dmp.calibrate(model.replace(stop=dmp.Stop(budget=2)), X, Y).budget == 2


@pytest.mark.parametrize(("sensitivity", "mean_cost"), [(0.8, 2), (0.95, 4), (0.97, None)])
def test_the_sensitivity_is_met_at_a_specificity_near_the_best_of_a_grid(model, grid, sensitivity, mean_cost):
    stop = dmp.calibrate(model, X, Y, sensitivity=sensitivity, positive=1, mean_cost=mean_cost)
    trace, ill, most = dmp.pursue(model, X, stop), Y == 1, mean_cost or np.inf
    assert np.mean(trace.label[ill] == 1) >= sensitivity
    assert trace.cost.mean() <= most

    def specificity(probs):
        threshold = np.quantile(probs[ill], 1 - sensitivity, method="weibull")
        return np.mean(probs[~ill] < threshold)

    best = max(specificity(other.probs[:, 1]) for other in grid if other.cost.mean() <= most)
    # The best of the grid has had the luck of these very rows.
    assert np.mean(trace.label[~ill] != 1) >= best - 0.05


def test_a_row_of_weight_w_counts_as_w_rows(model):
    weights = np.array([1, 5, 0])[Y]
    stop = dmp.calibrate(model, X, Y, mean_cost=2, sample_weight=weights)
    x, y = X.repeat(weights, axis=0), Y.repeat(weights)
    weighted, repeated = (dmp.pursue(model, x, s) for s in (stop, dmp.calibrate(model, x, y, mean_cost=2)))
    assert weighted.cost.mean() <= 2
    assert np.mean(weighted.label != y) == pytest.approx(np.mean(repeated.label != y), abs=0.01)


def test_error_costs_are_what_is_minimised():
    costs = np.array([[0, 20, 20], [1, 0, 1], [1, 1, 0]])
    model = quick_fit(*blobs(2000), PRICES, error_costs={(0, 1): 20, (0, 2): 20})
    chosen = dmp.pursue(model, X, dmp.calibrate(model, X, Y, mean_cost=5))
    others = [dmp.pursue(model, X, stop) for stop in GRID]
    best = min(costs[Y, other.label].mean() for other in others if other.cost.mean() <= 5)
    assert costs[Y, chosen.label].mean() <= best + 0.03


def test_nothing_is_bought_where_it_cannot_change_the_answer():
    x, y = blobs(2000)
    model = quick_fit(x, y, PRICES, error_costs={(1, 0): 0, (2, 0): 0})
    assert dmp.pursue(model, X, dmp.calibrate(model, X, Y)).cost.max() == 0


def test_too_few_rows_bring_a_warning(model):
    with pytest.warns(UserWarning, match="20 rows are too few"):
        dmp.calibrate(model, X[:20], Y[:20], mean_cost=2)
    count = np.sum(Y == 1)
    with pytest.warns(UserWarning, match=f"{count} cases of 1 are too few.*{0.05 ** (1 / count):.3f}"):
        dmp.calibrate(model, X, Y, sensitivity=0.999, positive=1)


def test_a_sensitivity_met_only_by_calling_everyone_positive_brings_a_warning(model):
    with pytest.warns(UserWarning, match="calling every case 1"):
        dmp.calibrate(model, X, Y, sensitivity=0.9, positive=1, mean_cost=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mean_cost": 5, "require": "5"}, "lowest that can be had is 5.25"),
        ({"mean_cost": -1}, "mean_cost"),
        ({"mean_cost": np.nan}, "mean_cost"),
        ({"budget": -1}, "budget"),
        ({"sensitivity": 0.9}, "go together"),
        ({"sensitivity": 90, "positive": 1}, "at most 1"),
        ({"sensitivity": 0.9, "positive": 7}, "no class 7"),
        ({"sensitivity": 0.9, "positive": 1, "y": Y * 0}, "no case of 1"),
        ({"x": X[:0], "y": Y[:0]}, "no rows"),
        ({"y": Y[1:]}, "one label per row"),
        ({"y": Y + 1}, "no class 3"),
        ({"model": "m.dmp"}, "model must come from"),
    ],
)
def test_what_cannot_be_met_or_read_is_refused(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        dmp.calibrate(**{"model": model, "x": X, "y": Y, **arguments})


@pytest.mark.filterwarnings("ignore:the model was trained on")
def test_the_models_own_rules_stand_unless_they_are_replaced():
    x, y = blobs(200, 4)
    model = quick_fit(x, y).replace(stop=dmp.Stop(require=0, forbid=1))
    kept, cleared = dmp.calibrate(model, x, y), dmp.calibrate(model, x, y, forbid=())
    assert (kept.require, kept.forbid, cleared.require, cleared.forbid) == ((0,), (1,), (0,), ())


def test_a_saved_budget_below_the_mean_cost_is_pointed_out(model):
    with pytest.warns(UserWarning, match="own budget of 1 still holds"):
        dmp.calibrate(model.replace(stop=dmp.Stop(budget=1)), X, Y, mean_cost=5)
