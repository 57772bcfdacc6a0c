"""What `fit` makes of raw rows, weights, error costs and mistakes."""

from decimal import Decimal

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import dmp_jax as dmp
from dmp_jax.functional import prepare
from dmp_jax.inference.model import digest
from dmp_jax.training.splits import split_rows
from support import blobs, quick_fit

X, Y = blobs()
FRAME = pd.DataFrame(X, columns=list("abcdef"))


def price_list(columns):
    return dmp.Modalities.from_rows({"name": name, "cost": 1, "columns": name} for name in columns)


def test_one_modality():
    model = quick_fit(X, Y, dmp.Modalities.from_groups([0] * 6, [2.5]))
    assert set(dmp.pursue(model, X).cost) == {2.5}
    assert_allclose(dmp.pursue(model, X).probs, dmp.pursue(quick_fit(X, Y), X).probs, atol=1e-5)


def test_a_class_with_one_row_is_trained_on():
    y = np.array(["rare", *np.array(["a", "b", "c"])[Y[1:]]])
    task = prepare(jax.random.key(0), X, y)
    assert task.blank.classes == ("a", "b", "c", "rare")
    assert (np.sum(task.train.labels == 3), np.sum(task.validation.labels == 3)) == (1, 0)


@pytest.mark.filterwarnings("ignore:column 0 has no values")
@pytest.mark.parametrize("scaling", ["standard", "rank"])
@pytest.mark.parametrize("filler", [5.0, 0.0, np.nan])
def test_a_constant_or_empty_column_reads_as_zero_ever_after(filler, scaling):
    x = X.copy()
    x[:, 0] = filler
    task = prepare(jax.random.key(0), x, Y, validation=(X * 100, Y), scaling=scaling)
    assert np.isfinite(task.train.features).all()
    assert not task.train.features[:, 0].any()
    assert not task.validation.features[:, 0].any()


@pytest.mark.parametrize(("scale", "shift"), [(1e-20, 0), (1e25, 0), (1, 1.7e9)])
def test_a_columns_unit_and_origin_do_not_matter(scale, shift):
    task = prepare(jax.random.key(0), X.astype(float) * scale + shift, Y, validation=(X[:1], Y[:1]))
    assert_allclose(task.train.features, stats.zscore(X), atol=1e-4)


def test_rank_scaling_gives_normal_scores():
    skewed = np.exp(3 * X[:60].astype(float))
    task = prepare(jax.random.key(0), skewed, Y[:60], validation=(X[:1], Y[:1]), scaling="rank")
    assert_allclose(
        task.train.features, stats.norm.ppf((stats.rankdata(skewed, axis=0) - 0.5) / 60), atol=1e-4
    )


def test_categories_are_one_hot_and_gaps_are_flagged():
    x = pd.DataFrame({"size": [1.0, 3.0, None, 2.0], "colour": ["red", "Blue ", "blue", None]})
    task = prepare(jax.random.key(0), x, [0, 1, 0, 1], validation=(x, [0, 1, 0, 1]))
    far = 1.5**0.5
    expected = [[-far, 0, 0, 1, 0], [far, 0, 1, 0, 0], [0, 1, 1, 0, 0], [0, 0, 0, 0, 1]]
    assert_allclose(task.train.features, expected, atol=1e-6)
    assert task.train.values.available.tolist() == [[1, 1], [1, 1], [0, 1], [1, 0]]


def test_a_column_in_no_modality_is_named_and_never_used():
    with pytest.warns(UserWarning, match="never used.*leak"):
        model = quick_fit(FRAME.assign(leak=Y), Y, price_list("abcdef"))
    assert_array_equal(dmp.pursue(model, FRAME).probs, dmp.pursue(quick_fit(X, Y), X).probs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": X[:0], "y": Y[:0]}, "no rows"),
        ({"x": X[:, :0]}, "column"),
        ({"x": X[:, 0]}, "must be a table"),
        ({"y": Y * 0}, "only one class"),
        ({"y": Y[1:]}, "one label per row"),
        ({"y": np.where(np.arange(300) == 9, np.nan, Y)}, "row 9 has no label"),
        ({"y": [np.nan if row == 9 else "abc"[label] for row, label in enumerate(Y)]}, "row 9 has no label"),
        ({"x": X[:2], "y": [0, 1]}, "too few rows"),
        ({"x": np.where(np.arange(300)[:, None] == 4, np.inf, X)}, "row 4"),
        ({"x": FRAME, "modalities": price_list([*"abcde", "f (mg)"])}, "did you mean 'f'"),
        ({"modalities": price_list("abc")}, "data frame"),
        ({"modalities": dmp.Modalities.from_groups([0, 1], [1, 1])}, "6 columns"),
        ({"modalities": [1] * 6}, "modalities must come from"),
        ({"x": FRAME.assign(ill=Y), "y": pd.Series(Y, name="Ill")}, "label 'Ill' is also for sale"),
        ({"x": FRAME.assign(ill=Y), "y": pd.DataFrame({"ill": Y})}, "label 'ill' is also for sale"),
        ({"groups": [None if row == 4 else f"p{row}" for row in range(300)]}, "lacks an id at position 4"),
        ({"groups": np.where(Y == 1, np.nan, np.arange(300))}, "lacks an id"),
        ({"max_steps": 0}, "max_steps"),
        ({"budget": -1}, "budget"),
        ({"budget": np.ones(300)}, "budget"),
        ({"validation": (X[:0], Y[:0])}, "validation has no rows"),
        ({"validation": X}, "validation must be"),
        ({"sample_weight": -np.ones(300)}, "sample_weight"),
        ({"sample_weight": np.ones(3)}, "sample_weight"),
        ({"sample_weight": Y == 0}, "only one class"),
        ({"groups": [1, 2]}, "groups"),
        ({"groups": [1, 2], "sample_weight": np.arange(300)}, "groups"),
        ({"error_costs": {(0, 7): 1}}, "no class 7"),
        ({"error_costs": {(0, 1): -1}}, "negative"),
        ({"method": "dmp"}, "method must be"),
    ],
)
def test_mistakes_are_refused_by_name(arguments, message):
    with pytest.raises(ValueError, match=message):
        quick_fit(**{"x": X, "y": Y, **arguments})


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("a", "b"), ("b", "c"), ("c", "a")], "cycle"),
        ([("a", "a")], "cycle"),
        ([("a", "z")], "'a' requires 'z'"),
        ([("a", ""), ("a ", "")], "two rows are named"),
        ([], "nothing to buy"),
    ],
)
def test_a_broken_price_list_is_refused(rows, message):
    with pytest.raises(ValueError, match=message):
        dmp.Modalities.from_rows({"name": n, "cost": 1, "columns": n, "requires": r} for n, r in rows)


def test_weights_move_the_prior_as_repeated_rows_would():
    weights = np.array([1, 4, 0.5])[Y]
    model = quick_fit(X, Y, sample_weight=weights, validation=(X, Y))
    expected = np.bincount(Y, weights) / weights.sum()
    assert_allclose(dmp.pursue(model, X, dmp.Stop(budget=0)).probs[0], expected, atol=1e-4)


def test_rows_of_weight_zero_are_no_rows():
    padded = quick_fit(np.r_[X, X * 50], np.r_[Y, Y + 3], sample_weight=np.repeat([1, 0], 300))
    assert_array_equal(dmp.pursue(padded, X).probs, dmp.pursue(quick_fit(X, Y), X).probs)


def test_error_costs_move_the_decision_to_bayes_threshold():
    y = np.where(Y == 0, "ill", "well")
    trace = dmp.pursue(quick_fit(X, y, error_costs={("ill", "well"): 9}), X, dmp.Stop(budget=2))
    assert_array_equal(trace.label == "ill", trace.probs[:, 0] > 1 / (1 + 9))
    assert np.sum((trace.probs[:, 0] > 0.1) & (trace.probs[:, 0] < 0.5)) > 10


def test_the_split_is_stratified_and_follows_the_key():
    labels = np.repeat([0, 1, 2], [200, 40, 2])
    kept, held = split_rows(jax.random.key(0), labels)
    assert np.bincount(labels[held]).tolist() == [30, 6, 1]
    assert sorted([*kept, *held]) == list(range(242))
    assert_array_equal(held, split_rows(jax.random.key(0), labels)[1])
    assert set(held) != set(split_rows(jax.random.key(1), labels)[1])


def test_a_group_stays_on_one_side():
    groups = np.random.default_rng(0).integers(60, size=300)
    kept, held = split_rows(jax.random.key(0), Y, groups=groups)
    assert len(held)
    assert not set(groups[kept]) & set(groups[held])


def test_validation_labels_take_the_training_spelling_and_a_new_one_is_named():
    y = np.array(["Flu", "Cold", "Well"])[Y]
    task = prepare(0, X, y, validation=(X, np.char.lower(y)))
    assert task.blank.classes == ("Cold", "Flu", "Well")
    assert_array_equal(task.validation.labels, task.train.labels)
    with pytest.warns(UserWarning, match="only validation rows have the label 3"):
        prepare(0, X, Y, validation=(X, Y + 1))


def test_other_rows_with_the_same_few_patterns_are_not_taken_for_the_validation_rows():
    flags = (X[:, :2] > 0).astype(np.float32)
    stored = prepare(0, flags, Y, validation=(flags[:100], Y[:100])).blank.validation_digest
    assert digest(flags[:100][::-1]) == stored != digest(flags[100:200])


def test_a_text_column_with_no_training_values_accepts_them_later():
    x = FRAME[["a"]].assign(allergy=pd.Series([None] * 299 + ["latex"], dtype="str"))
    with pytest.warns(UserWarning, match="no values"):
        model = quick_fit(x[:299], Y[:299])
    with pytest.warns(UserWarning, match="'latex', not seen in training"):
        assert np.isfinite(dmp.pursue(model, x).probs).all()


def test_prices_and_budgets_keep_their_decimals_in_any_type():
    model = dmp.reprice(quick_fit(X, Y), pd.Series({"0": 22.78}, dtype="float32"))
    model = model.replace(stop=dmp.Stop(budget=Decimal("22.78"), require="0"))
    assert set(dmp.pursue(model, X).cost) == {22.78}
    assert len(dmp.pursue(model, X[:0]).cost) == 0
