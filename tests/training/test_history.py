"""Gaps are made in complete rows, which then say what should have been estimated and learned."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmp_jax as dmp
from dmp_jax.functional import prepare
from dmp_jax.tables.schema import Schema
from dmp_jax.training.correction import correction_for
from dmp_jax.training.history import History
from dmp_jax.training.sample import Sample
from dmp_jax.training.splits import split_rows
from support import NaiveBayes, quick_fit

STOP = dmp.Stop(confidence=0.9)
# The mean of each column among the ill. It is 0 among the well, and the variance is 1.
SHIFTS = {"age": 0.5, "blood": 1.0, "scan": 2.0}


def price_list(if_missing="not ordered"):
    rows = zip(SHIFTS, (0, 2, 10), (None, if_missing, if_missing), strict=True)
    return dmp.Modalities.from_rows({"name": n, "cost": c, "columns": n, "if_missing": m} for n, c, m in rows)


def clinic(count, seed):
    rng = np.random.default_rng(seed)
    ill = rng.random(count) < 0.3
    x = pd.DataFrame({name: shift * ill + rng.normal(size=count) for name, shift in SHIFTS.items()})
    return x, np.where(ill, "ill", "well")


def scanned(x, chance, seed=0):
    return x.assign(scan=x.scan.where(np.random.default_rng(seed).random(len(x)) < chance))


def by_outcome(x, y, seed=0):
    return scanned(x, np.where(y == "ill", 0.9, 0.2), seed)


@pytest.fixture(scope="module")
def model():
    return quick_fit(*clinic(2000, 0), price_list()).replace(stop=STOP)


def truth_of(model):
    x, y = clinic(40_000, 1)
    trace = dmp.pursue(model, x)
    return np.mean(trace.label != y), trace.cost.mean(), np.mean(trace.label[y == "ill"] == "ill")


def test_training_rows_are_drawn_as_the_complete_ones_were():
    x, y = clinic(6000, 2)
    task = prepare(0, by_outcome(x, y), y, price_list())
    assert task.train.values.available.all()
    assert task.catalog.num_features == 3, "a flag for the gaps would be a hint"
    scan = task.train.features[:, 2] * task.blank.encoder.scale[2] + task.blank.encoder.centre[2]
    for label, mean in enumerate([SHIFTS["scan"], 0]):
        drawn = scan[task.train.labels == label]
        assert_allclose([drawn.mean(), drawn.std()], [mean, 1], atol=0.12)


def test_a_test_is_worth_nothing_where_nobody_had_it():
    x, y = clinic(6000, 2)
    with pytest.warns(UserWarning, match=r"lacks 'scan' for cases where age is at most \S+ \(0 of 2,6"):
        task = prepare(0, scanned(x, x.age > 0), y, price_list())
    age, _, scan = (task.train.features * task.blank.encoder.scale + task.blank.encoder.centre).T
    ill = task.train.labels == 0
    old, young = (scan[side & ill].mean() - scan[side & ~ill].mean() for side in (age > 0, age < 0))
    assert old == pytest.approx(2, abs=0.15)
    # All that is left is what the blood test says of it.
    assert young < 0.7


def test_a_test_that_nobody_had_is_taught_as_showing_nothing():
    x, y = clinic(600, 2)
    with pytest.warns(UserWarning, match="has no values|lacks 'scan' for any case"):
        task = prepare(0, scanned(x, 0), y, price_list())
    assert task.train.values.available.all()
    assert not task.catalog.billed.any()


def test_evaluate_finds_the_figures_of_new_cases_where_the_replay_does_not(model):
    (error, bill, sensitivity), (x, y) = truth_of(model), clinic(6000, 3)
    x = by_outcome(x, y)
    with pytest.warns(UserWarning, match=r"not ordered at the time \('scan'\)"):
        assert dmp.pursue(model, x).cost.mean() < 0.7 * bill
    found = dmp.evaluate(model, x, y, positive="ill", curves=False)
    assert found.error.low < error < found.error.high < found.error.low + 0.05
    assert found.sensitivity.low < sensitivity < found.sensitivity.high
    assert found.cost.value == pytest.approx(bill, rel=0.05)
    assert found.spend.sum() == pytest.approx(found.cost.value)
    assert found.confusion.sum() == pytest.approx(6000)
    assert 1000 < found.effective_rows < 4000
    assert "Measured on 6,000 rows" in found.summary()


def test_the_weights_mend_draws_that_are_wrong(model, monkeypatch):
    def from_anyone(rng, donors, targets, rows):
        return rng.integers(len(donors), size=len(rows))

    monkeypatch.setattr("dmp_jax.training.imputation._similar", from_anyone)
    (error, _, _), (x, y) = truth_of(model), clinic(6000, 3)
    sample = correction_for(model, Sample.of(by_outcome(x, y), y), STOP).sample
    wrong = dmp.pursue(model, sample.x).label != sample.y
    assert wrong[:6000].mean() > error + 0.1
    assert np.average(wrong, weights=sample.weights) == pytest.approx(error, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["outcome", "age"])
def test_the_interval_covers_the_truth_in_about_nine_runs_of_ten(model, rule):
    error, covered = truth_of(model)[0], []
    for seed in range(60):
        x, y = clinic(1500, seed + 10)
        x = scanned(x, np.where(y == "ill" if rule == "outcome" else x.age > 0, 0.9, 0.2), seed)
        found = dmp.evaluate(model, x, y, curves=False).error
        covered.append(found.low <= error <= found.high)
    assert np.mean(covered) >= 0.85


def test_without_overlap_it_refuses_or_widens_and_says_what_is_lacking(model):
    x, y = clinic(3000, 4)
    with pytest.raises(ValueError, match=r"cannot show .* lacks 'scan' for cases where the label is"):
        dmp.evaluate(model, scanned(x, y == "ill"), y, curves=False)
    found = dmp.evaluate(model, scanned(x, x.age < 1.3), y, curves=False)
    assert "lacks 'scan' for cases where age is above 1.2" in found.warnings[0]
    guessed = np.mean((x.age >= 1.3) & dmp.pursue(model, x).acquired[:, 2])
    assert found.error.high - found.error.low > guessed > 0.05
    without = dmp.evaluate(model, scanned(x, y == "ill"), y, STOP.replace(forbid="scan"), curves=False)
    assert without.error.value == pytest.approx(
        np.mean(dmp.pursue(model, x, STOP.replace(forbid="scan")).label != y)
    )


def test_an_aim_holds_on_new_cases(model):
    x, y = clinic(8000, 5)
    aim = dmp.Aim(mean_cost=6, sensitivity=0.9, positive="ill")
    x = by_outcome(x, y)
    for fitted in (
        quick_fit(x, y, price_list(), aim=aim),
        model.replace(stop=dmp.calibrate(model, x, y, aim=aim)),
    ):
        _, bill, sensitivity = truth_of(fitted)
        assert 4.5 < bill < 6.6
        assert sensitivity == pytest.approx(0.9, abs=0.04)


def test_assurance_is_refused(model):
    x, y = clinic(1000, 5)
    aim = dmp.Aim(error=0.3, assurance=0.9)
    with pytest.raises(ValueError, match="assurance cannot be given"):
        quick_fit(by_outcome(x, y), y, price_list(), aim=aim)
    with pytest.raises(ValueError, match="assurance cannot be given"):
        dmp.calibrate(model, by_outcome(x, y), y, aim=aim)


def test_a_plain_fit_names_the_setting():
    x, y = clinic(600, 6)
    with pytest.warns(UserWarning, match=r"'scan' \(\d\d% of rows\).* if_missing to 'not ordered'"):
        prepare(0, by_outcome(x, y), y, price_list("declined"))
    with warnings.catch_warnings(action="error"):
        prepare(0, scanned(x, 0.97), y, price_list("declined"))
        prepare(0, by_outcome(x, y), y, price_list())


@pytest.mark.parametrize("seed", range(4))
def test_only_unordered_cells_change_and_a_panel_comes_from_one_donor(seed):
    rng, count = np.random.default_rng(seed), 200
    ids = np.arange(count, dtype=float)
    x = pd.DataFrame({"a": ids, "b": ids + 0.5, "shared": rng.random(count), "d": rng.random(count)})
    x = x.assign(kind=pd.Categorical(rng.choice(["x", "y"], count))).set_axis(rng.permutation(count))
    x.loc[rng.random(count) < 0.5, ["a", "b", "kind"]] = np.nan
    x.loc[rng.random(count) < 0.2, "d"] = np.nan
    panel = {"name": "panel", "cost": 1, "columns": "a|b|kind|shared", "if_missing": "not ordered"}
    prices = dmp.Modalities.from_rows([panel, {"name": "other", "cost": 1, "columns": "shared|d"}])
    sample = Sample.of(x, rng.integers(2, size=count), rng.random(count) + 0.1)
    filled = History.of(rng, sample, prices, Schema.infer(x, prices)).for_training().x
    pd.testing.assert_frame_equal(filled.where(x.notna()), x)
    assert_array_equal(filled.d.isna(), x.d.isna())
    assert_array_equal(filled.b, filled.a + 0.5)
    assert_array_equal(filled.kind, x.kind.iloc[filled.a.astype(int)])


def test_cross_validation_corrects_a_small_array_too(tmp_path):
    x, y = clinic(900, 7)
    prices = dmp.Modalities.from_groups([0, 1, 2], [0, 2, 10]).replace(not_ordered=(2,))
    options = {"method": NaiveBayes(), "folds": 2, "baseline": False, "curves": False, "progress": False}
    found, whole = (
        dmp.cross_validate(0, rows.to_numpy(), y, prices, mean_cost=6, positive="ill", **options)
        for rows in (by_outcome(x, y), x)
    )
    assert found.error.low < whole.error.value < found.error.high
    assert found.cost.value == pytest.approx(6, rel=0.2)
    assert whole.effective_rows is None
    found.write_report(tmp_path / "report.html")
    assert "effective sample size" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("seed", range(5))
def test_a_split_by_time_keeps_the_future_out_and_groups_whole(seed):
    rng = np.random.default_rng(seed)
    times, groups = rng.integers(60, size=500), rng.integers(400, size=500) if seed % 2 else None
    kept, held = split_rows(0, rng.integers(2, size=500), groups=groups, share=0.2, times=times)
    assert 80 < len(held) < 120
    if groups is None:
        assert times[kept].max() < times[held].min()
    else:
        assert not set(groups[kept]) & set(groups[held])
        assert times[kept].max() < pd.Series(times[held]).groupby(groups[held]).max().min()


def test_a_split_by_time_shows_a_drift_that_a_random_one_hides():
    x, y = clinic(3000, 8)
    days = np.random.default_rng(0).permutation(3000)
    x.loc[days >= 2400, "scan"] *= -1
    dates = (np.datetime64("2020-01-01") + days).astype(str)
    options = {"method": NaiveBayes(), "baseline": False, "curves": False, "progress": False}
    late = dmp.cross_validate(0, x, y, price_list(), time=dates, **options)
    assert late.error.low > dmp.cross_validate(0, x, y, price_list(), folds=1, **options).error.high
    assert "on the latest 600 rows, out of 3,000" in late.summary()
    for bad, message in ((dates[1:], "shape"), (y, "must hold dates"), (np.ones(3000), "too few different")):
        with pytest.raises(ValueError, match=message):
            quick_fit(x, y, time=bad)
    with pytest.raises(ValueError, match="leave out folds"):
        dmp.cross_validate(0, x, y, time=dates, folds=3)
