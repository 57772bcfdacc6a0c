"""`pursue` at the edges: odd tables, odd price lists and mistaken settings."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmp_jax as dmp
from dmp_jax import functional
from support import blobs, quick_fit

X, Y = blobs()
PRICES = [1, 2, 3, 4, 5, 6]


@pytest.fixture(scope="module")
def model():
    return quick_fit(X, Y, dmp.Modalities.from_groups(range(6), PRICES, names=list("abcdef")))


@pytest.fixture(scope="module")
def heart():
    x, y, modalities = dmp.datasets.heart()
    return quick_fit(x, y, modalities), x


def test_no_rows_give_an_empty_trace(model, heart):
    trace = dmp.pursue(model, X[:0], history=True)
    assert (trace.probs.shape, trace.order.shape, trace.history.shape) == ((0, 3), (0, 6), (0, 7, 3))
    assert (trace.label.shape, trace.cost.shape, trace.bought) == ((0,), (0,), [])
    assert dmp.pursue(heart[0], heart[1][:0]).probs.shape == (0, 2)


def test_a_budget_below_every_price_answers_with_the_prior(model):
    trace = dmp.pursue(model, X, dmp.Stop(budget=0.99))
    assert not trace.acquired.any()
    assert set(trace.cost) == {0}
    assert set(trace.why) == {"budget"}
    assert_allclose(trace.probs[0], np.bincount(Y) / len(Y), atol=0.005)


def test_a_row_with_no_values_is_billed_nothing(model):
    trace = dmp.pursue(model, np.full((1, 6), np.nan))
    assert (trace.cost[0], trace.why[0], trace.bought) == (0, "nothing left", [()])


def test_a_vendors_no_record_is_paid_for():
    rows = [
        {"name": str(j), "cost": 1, "columns": j, "if_missing": "billed" if j < 2 else ""} for j in range(6)
    ]
    trace = dmp.pursue(quick_fit(X, Y, dmp.Modalities.from_rows(rows)), np.full((1, 6), np.nan))
    assert (trace.cost[0], sorted(trace.bought[0])) == (2, ["0", "1"])


def test_required_modalities_come_first_however_sure_the_model_is(model):
    trace = dmp.pursue(model, X, dmp.Stop(require=["F", 4], confidence=0))
    assert set(trace.bought) == {("e", "f")}


def test_a_passed_stop_replaces_the_saved_one():
    model = quick_fit(X, Y, budget=2)
    assert set(dmp.pursue(model, X).cost) == {2}
    assert set(dmp.pursue(model, X, dmp.Stop(exhaust=True)).cost) == {6}


def test_the_positive_class_is_named_from_its_threshold_and_only_then(model):
    for threshold in (0.05, 0.9):
        trace = dmp.pursue(model, X, dmp.Stop(budget=3, positive=2, threshold=threshold))
        expected = np.where(trace.probs[:, 2] >= threshold, 2, trace.probs[:, :2].argmax(axis=1))
        assert_array_equal(trace.label, expected)
        assert np.any(expected != trace.probs.argmax(axis=1))


def test_reprice_changes_the_bill_and_leaves_the_old_model(model):
    cheaper = dmp.reprice(model, {"f": 0.005})
    assert set(dmp.pursue(cheaper, X, dmp.Stop(budget=0.5)).bought) == {("f",)}
    assert set(dmp.pursue(cheaper, X).cost) == {15.005}
    assert set(dmp.pursue(model, X).cost) == {21}


@pytest.mark.parametrize(("prices", "message"), [({"g": 1}, "no modality 'g'"), ({"a": -1}, "negative")])
def test_bad_new_prices_are_refused(model, prices, message):
    with pytest.raises(ValueError, match=message):
        dmp.reprice(model, prices)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budget": -1}, "budget is -1"),
        ({"budget": np.nan}, "budget is nan"),
        ({"budget": "lots"}, "budget is 'lots'"),
        ({"budget": [1, 2]}, "budget has the shape"),
        ({"confidence": 90}, "between 0 and 1"),
        ({"tradeoff": -0.1}, "tradeoff"),
        ({"exhaust": "no"}, "exhaust"),
        ({"require": "z"}, "no modality 'z'"),
        ({"forbid": [6]}, "no modality 6"),
        ({"require": "a", "forbid": "a"}, "'a' is forbidden"),
        ({"require": ["e", "f"], "budget": 10.99}, "cost 11, more than the budget of 10.99"),
        ({"positive": 1}, "go together"),
        ({"positive": "ill", "threshold": 0.5}, "no class 'ill'"),
    ],
)
def test_a_mistaken_stop_is_refused(model, settings, message):
    with pytest.raises(ValueError, match=message):
        dmp.pursue(model, X, dmp.Stop(**settings))


def test_more_required_purchases_than_steps_are_refused():
    with pytest.raises(ValueError, match="max_steps is 1"):
        dmp.pursue(quick_fit(X, Y, max_steps=1), X, dmp.Stop(require=[0, 1]))


@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_an_infinity_is_refused_with_its_place(model, value):
    x = X.copy()
    x[7, 2] = value
    with pytest.raises(ValueError, match=r"row 7, column 2: -?inf"):
        dmp.pursue(model, x)


def test_a_table_of_another_width_is_refused(model):
    with pytest.raises(ValueError, match=r"5 columns.*fitted on 6"):
        dmp.pursue(model, X[:, :5])


def test_columns_are_matched_by_name(heart):
    model, x = heart
    shuffled = x.iloc[:, ::-1].assign(note="anything")
    assert_array_equal(dmp.pursue(model, shuffled).probs, dmp.pursue(model, x).probs)
    with pytest.raises(ValueError, match="cholesterol"):
        dmp.pursue(model, x.drop(columns="cholesterol"))


def test_an_unseen_category_is_paid_for_and_tells_nothing(heart):
    model, x = heart
    with pytest.warns(UserWarning, match="chest_pain.*tingling"):
        odd = dmp.pursue(model, x[:20].assign(chest_pain="tingling"))
    without = dmp.pursue(model, x[:20], dmp.Stop(forbid="chest pain"))
    assert_allclose(odd.probs, without.probs, atol=1e-6)
    assert_allclose(odd.cost, without.cost + 1)


def test_a_memory_map_and_a_data_frame_give_the_same(model, tmp_path):
    np.save(tmp_path / "x.npy", X)
    for table in (np.load(tmp_path / "x.npy", mmap_mode="r"), pd.DataFrame(X), X.tolist()):
        assert_array_equal(dmp.pursue(model, table).probs, dmp.pursue(model, X).probs)


def test_the_public_step_gives_what_pursue_gives():
    x, y = blobs()
    model, stop = quick_fit(x, y), dmp.Stop(budget=np.resize([1, 2.5, 6], len(x)), confidence=0.9)

    def one_case(limits, values):
        parts = model.policy, model.catalog, limits
        return functional.finish(*parts, functional.rollout(*parts, values)[0], model.error_costs)

    trace = functional.make_trace(model, jax.vmap(one_case)(*functional.case_inputs(model, x, stop)))
    expected = dmp.pursue(model, x, stop)
    assert (trace.bought, trace.cost.tolist()) == (expected.bought, expected.cost.tolist())


def test_a_mask_is_not_taken_for_modality_numbers_nor_a_list_for_prices():
    x, y = blobs()
    model = quick_fit(x, y)
    with pytest.raises(ValueError, match="not as a mask"):
        dmp.pursue(model, x, dmp.Stop(forbid=np.arange(6) == 2))
    with pytest.raises(ValueError, match="must be a dict"):
        dmp.reprice(model, [1] * 6)
