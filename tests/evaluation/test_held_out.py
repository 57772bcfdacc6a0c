import numpy as np
import pytest
from sklearn import metrics

import dmp_jax as dmp
from dmp_jax.evaluation.paths import commonest_paths
from dmp_jax.evaluation.report import formats
from support import blobs, quick_fit, random_price_list

PRICES = dmp.Modalities.from_groups(np.arange(6), [1, 2, 3, 5, 8, 13])
X, Y = blobs(200, seed=1)


@pytest.fixture(scope="module")
def model():
    return quick_fit(*blobs(), PRICES).replace(stop=dmp.Stop(confidence=0.8))


def test_figures_agree_with_scikit_learn(model):
    weights = np.random.default_rng(0).integers(0, 4, len(Y))
    evaluation = dmp.evaluate(model, X, Y, sample_weight=weights, positive=2, curves=False)
    trace = dmp.pursue(model, X)
    weighted = {"sample_weight": weights}
    assert evaluation.error.value == pytest.approx(metrics.zero_one_loss(Y, trace.label, **weighted))
    assert evaluation.confusion == pytest.approx(metrics.confusion_matrix(Y, trace.label, **weighted))
    recalls = metrics.recall_score(Y == 2, trace.label == 2, average=None, **weighted)
    assert (evaluation.specificity.value, evaluation.sensitivity.value) == pytest.approx(tuple(recalls))
    assert evaluation.cost.value == pytest.approx(np.average(trace.cost, weights=weights))
    assert evaluation.usage == pytest.approx(np.average(trace.acquired, axis=0, weights=weights))
    assert evaluation.by_mean_cost is None


def test_labels_choose_no_point_of_the_curves(model):
    true, shuffled = (dmp.evaluate(model, X, y) for y in (Y, np.random.default_rng(0).permutation(Y)))
    assert np.array_equal(true.by_mean_cost.cost.value, shuffled.by_mean_cost.cost.value)
    assert np.array_equal(true.by_budget.cost.value, shuffled.by_budget.cost.value)
    assert len(set(true.by_mean_cost.cost.value)) > 5
    assert true.by_mean_cost.error.value[-1] < true.by_mean_cost.error.value[0] / 2


def test_groups_widen_the_interval_of_copied_rows(model):
    rows = np.repeat(np.arange(len(Y)), 4)
    plain, grouped = (dmp.evaluate(model, X[rows], Y[rows], groups=g, curves=False) for g in (None, rows))
    assert grouped.error.value == pytest.approx(plain.error.value)
    assert grouped.cost.high - grouped.cost.low == pytest.approx(
        2 * (plain.cost.high - plain.cost.low), rel=0.15
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_books_balance_on_random_price_lists_with_gaps(seed):
    rng = np.random.default_rng(seed)
    rows = random_price_list(rng)
    modalities = dmp.Modalities.from_rows(rows)
    x, y = blobs(300, 8)
    x[rng.random(x.shape) < 0.25] = np.nan
    model = quick_fit(x[:200], y[:200], modalities)
    evaluation = dmp.evaluate(model, x[200:], y[200:], dmp.Stop(confidence=0.7))
    assert evaluation.spend.sum() == pytest.approx(evaluation.cost.value)
    assert evaluation.full_cost == pytest.approx(evaluation.everything.cost.value)
    assert evaluation.full_cost < modalities.total
    for curve in (evaluation.by_mean_cost, evaluation.by_budget):
        assert np.all(curve.cost.value <= curve.limit + 1e-9)
        assert np.all((curve.error.low <= curve.error.value) & (curve.error.value <= curve.error.high))
    for case in evaluation._details.cases:
        assert [0, *(step.bill for step in case.steps)][-1] == case.cost
        own = [modalities.costs[modalities.index(step.name)] for step in case.steps]
        assert sum(own) + sum(fee for step in case.steps for _, fee in step.fees) == pytest.approx(case.cost)
    assert any("Often missing" in text for text in evaluation.warnings)


def test_curves_keep_to_the_saved_budget_and_required_modalities(model):
    evaluation = dmp.evaluate(model.replace(stop=dmp.Stop(budget=12.5, require=["3"])), X, Y)
    assert evaluation.by_budget.limit[[0, -1]].tolist() == [5, 12.5]
    assert evaluation.by_mean_cost.cost.value.min() == pytest.approx(5)
    assert evaluation.everything is None


def test_a_sound_evaluation_has_no_warnings_and_a_small_one_says_what_it_lacks(model):
    assert dmp.evaluate(model, X, Y, curves=False).warnings == ()
    healthy = np.flatnonzero(Y != 2)[:40]
    evaluation = dmp.evaluate(model, X[healthy], Y[healthy], positive=2, curves=False)
    assert evaluation.sensitivity is None
    assert any("Few cases were tested (40)" in text for text in evaluation.warnings)
    assert any("Few cases of the classes 2 (0)" in text for text in evaluation.warnings)


def test_buying_everything_for_want_of_a_limit_is_pointed_out(model):
    (warning,) = dmp.evaluate(model, X, Y, dmp.Stop(), curves=False).warnings
    assert "No limit on spending" in warning


def test_the_opening_sentence_gives_the_error_the_bill_and_the_saving(model):
    stop = dmp.Stop(require=["4"], budget=8)
    error = np.mean(dmp.pursue(model, X, stop).label != Y)
    assert dmp.evaluate(model, X, Y, stop, curves=False).summary().splitlines()[0] == (
        f"The model gets {error:.1%} of cases wrong for a mean bill of 8.00, "
        "which is 75% less than the 32.00 of buying everything."
    )


def test_small_amounts_and_near_certainties_are_not_rounded_away():
    assert [formats.money(m) for m in (0, 0.5, 0.00012345, 1234.5)] == [
        "0.00",
        "0.50",
        "0.000123",
        "1,234.50",
    ]
    assert [formats.percent(s, 0) for s in (0, 0.001, 0.999, 1)] == ["0%", "<1%", ">99%", "100%"]


def test_paths_skip_minor_tests_reach_a_fee_and_name_the_finding_that_leads_there():
    prices = [{"name": name, "cost": 1, "columns": [j]} for j, name in enumerate("abc")]
    prices[2]["requires"] = ["scan"]
    model = quick_fit(X[:, :3], Y, dmp.Modalities.from_rows([*prices, {"name": "scan", "cost": 90}]))
    values = np.column_stack([np.arange(101.0), np.zeros(101), np.arange(101) > 70])
    order = np.where(values[:, :1] > 70, [0, 1, 2], [0, -1, -1])
    root = commonest_paths(model, order, values, np.ones(101), np.array([True, True, True, False]))
    (scan,) = root.children
    # The third column tells them apart too, but is known only afterwards.
    assert (scan.name, scan.finding, scan.children) == ("scan", "column 0 is above 70", ())
    assert (*scan.chances, scan.share, root.stopped) == pytest.approx((1, 0, 30 / 101, 71 / 101))


def test_a_typical_case_is_shown_even_if_every_case_is_a_mistake(model):
    wrong = dmp.pursue(model, X).label != Y
    cases = dmp.evaluate(model, X[wrong], Y[wrong], curves=False)._details.cases
    assert (cases[0].title, cases[-1].title) == ("A typical case", "A mistake")


def test_mistakes_are_named(model):
    with pytest.raises(ValueError, match="no rows"):
        dmp.evaluate(model, X[:0], Y[:0])
    with pytest.raises(ValueError, match="no class 3"):
        dmp.evaluate(model, X, Y + 1)
    with pytest.raises(ValueError, match="fit or load"):
        dmp.evaluate("heart.dmp", X, Y)
