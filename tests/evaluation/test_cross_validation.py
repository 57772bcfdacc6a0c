import re

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import dmp_jax as dmp
from dmp_jax.evaluation.splits import count_folds, held_out_rows
from dmp_jax.functional import Advice, Method, Policy
from dmp_jax.methods.recipe import Recipe
from dmp_jax.training.sample import Sample
from support import NaiveBayes, blobs

PRICES = dmp.Modalities.from_groups(np.arange(6), [1, 2, 3, 5, 8, 13])


class RecallingPolicy(Policy):
    rows: jax.Array
    labels: jax.Array

    def advise(self, state, offer):
        nearest = jnp.argmin(jnp.square(self.rows - state.features) @ state.held)
        return Advice(logits=jax.nn.one_hot(self.labels[nearest], 2), scores=-offer.prices)


class Recalling(Method):
    """Answers with the label of the nearest row that it was shown, validation rows included."""

    def fit(self, key, task):
        shown = np.arange(600) % (len(task.train) + len(task.validation))
        return RecallingPolicy(
            rows=np.concatenate([task.train.features, task.validation.features])[shown],
            labels=np.concatenate([task.train.labels, task.validation.labels])[shown],
        )


def run(x, y, **options):
    options = {"method": NaiveBayes(), "baseline": False, "curves": False, "progress": False, **options}
    return dmp.cross_validate(0, x, y, PRICES, **options)


@pytest.fixture
def fits(monkeypatch):
    """Each fit's key and rows."""
    seen, learn = [], Recipe.learn

    def recorded(recipe, key, sample, validation=None):
        seen.append((key, sample.positions))
        return learn(recipe, key, sample, validation)

    monkeypatch.setattr(Recipe, "learn", recorded)
    return seen


@pytest.mark.parametrize("folds", [None, 1])
def test_repeated_patients_with_random_labels_are_at_chance_only_under_groups(folds, tmp_path):
    rng = np.random.default_rng(0)
    patient = rng.permutation(np.repeat(np.arange(200), 3))
    x, y = rng.normal(size=(200, 6))[patient], rng.integers(2, size=200)[patient]

    grouped = run(x, y, method=Recalling(), groups=[f"p{p}" for p in patient], folds=folds)
    assert grouped.error.low < 0.5 < grouped.error.high
    assert grouped.error.value == pytest.approx(0.5, abs=0.08 if folds is None else 0.16)
    assert any("not clearly better than always giving one answer" in text for text in grouped.warnings)
    grouped.write_report(tmp_path / "report.html")
    assert f"<h1>The model gets {grouped.error.value:.1%} of" in (tmp_path / "report.html").read_text("utf-8")

    leaky = run(x, y, method=Recalling(), folds=folds)
    assert leaky.error.high < 0.12
    assert any("exact copies" in text for text in leaky.warnings)


@pytest.mark.filterwarnings("ignore:.*too few to show a mean cost")
def test_figures_are_those_of_fit_with_the_aim_on_the_other_groups(fits):
    x, y = blobs(240)
    x, rng = pd.DataFrame(x), np.random.default_rng(1)
    groups, weights, costs = rng.integers(80, size=240), rng.uniform(0.5, 3, 240), {(0, 1): 4, (2, 0): 0.5}
    evaluation = run(
        x,
        y,
        groups=groups,
        sample_weight=weights,
        error_costs=costs,
        mean_cost=5,
        folds=3,
        repeats=2,
        curves=True,
    )

    tested, predicted, bills, capped = [], [], [], []
    for key, rest in list(fits):
        test = np.setdiff1d(np.arange(240), rest)
        assert not set(groups[rest]) & set(groups[test])
        options = {"sample_weight": weights[rest], "groups": groups[rest], "error_costs": costs}
        model = dmp.fit(
            key, x.iloc[rest], y[rest], PRICES, method=NaiveBayes(), aim=dmp.Aim(mean_cost=5), **options
        )
        trace = dmp.pursue(model, x.iloc[test])
        tested += test.tolist()
        predicted += trace.label.tolist()
        bills += trace.cost.tolist()
        capped += dmp.pursue(
            model, x.iloc[test], dmp.Stop(budget=evaluation.by_budget.limit[4])
        ).label.tolist()
    assert np.all(np.bincount(tested) == 2)
    assert tested[:240] != tested[240:]

    truth, weight = y[tested], weights[tested]
    losses = [costs.get(pair, pair[0] != pair[1]) for pair in zip(truth.tolist(), predicted, strict=True)]
    assert evaluation.error.value == pytest.approx(np.average(truth != predicted, weights=weight))
    assert evaluation.error_cost.value == pytest.approx(np.average(losses, weights=weight))
    assert evaluation.cost.value == pytest.approx(np.average(bills, weights=weight))
    assert evaluation.by_budget.error.value[4] == pytest.approx(np.average(truth != capped, weights=weight))
    assert evaluation.confusion.sum() == pytest.approx(weights.sum())


@pytest.mark.parametrize("seed", range(12))
def test_folds_cover_each_row_once_keep_groups_whole_and_spread_the_classes(seed):
    rng = np.random.default_rng(seed)
    folds, unit = int(rng.integers(2, 7)), np.repeat(np.arange(90), rng.integers(1, 4, 90) if seed % 2 else 1)
    y = rng.permutation(np.repeat([0, 1, 2], [60, 22, 8]))[unit]
    sample = Sample.of(np.zeros((len(y), 1)), y, groups=unit if seed % 2 else None)
    splits = held_out_rows(jax.random.key(seed), sample, folds, 1)
    assert sorted(np.concatenate(splits)) == list(range(len(y)))
    assert sum(len(set(unit[rows])) for rows in splits) == 90
    counts = np.array([np.bincount(y[rows], minlength=3) for rows in splits])
    assert np.ptp(counts, axis=0).max() <= (3 if seed % 2 else 1)


@pytest.mark.parametrize(
    ("rows", "splits", "tested"), [(3000, 5, 3000), (4000, 1, 800), (100_000, 1, 10_000)]
)
def test_small_tables_get_folds_and_large_ones_one_bounded_split(rows, splits, tested):
    sample = Sample.of(np.zeros((rows, 1)), np.arange(rows) % 2)
    held = held_out_rows(jax.random.key(0), sample, count_folds(sample, None, 1), 1)
    assert (len(held), sum(map(len, held))) == (splits, tested)


def test_a_class_with_one_row_is_tested_and_missed():
    x, y = blobs(240)
    labels = np.array(["b", "c", "d"])[y]
    labels[0] = "a"
    evaluation = run(x, labels, error_costs={("a", "b"): 9, ("c", "b"): 2})
    assert evaluation.classes == ("a", "b", "c", "d")
    assert (evaluation.confusion[0].sum(), evaluation.confusion[0, 0]) == (1, 0)
    assert evaluation.error.value < 0.25
    assert any("'a' (1)" in text for text in evaluation.warnings)


def test_a_sensitivity_is_set_on_validation_rows_and_reported_from_test_rows():
    x, y = blobs(600)
    plain, demanding = (run(x, y, positive=1, budget=1, sensitivity=s) for s in (None, 0.95))
    assert plain.sensitivity.value < 0.85 < demanding.sensitivity.value
    assert demanding.specificity.value < plain.specificity.value
    assert any("sensitivity of 95.0%" in text for text in demanding.warnings)


def test_rows_of_no_weight_change_nothing():
    x, y = blobs(240)
    padded = run(np.vstack([x, -x]), np.tile(y, 2), sample_weight=np.repeat([1, 0], 240))
    assert padded.summary() == run(x, y).summary()


@pytest.mark.slow
def test_the_rivals_are_fitted_on_the_same_rows_and_their_win_is_said(fits, tmp_path):
    # The class shows in a column's spread and not in its mean, so trees see it and NaiveBayes cannot.
    x = np.random.default_rng(0).normal(size=(400, 6))
    y = np.abs(x[:, 0]) > 0.67
    evaluation = run(pd.DataFrame(x), y, budget=3, folds=1, baseline=True, curves=True)
    assert len({(str(jax.random.key_data(key)), rows.tobytes()) for key, rows in fits}) == 1
    assert evaluation.baseline.error.high < 0.2 < evaluation.error.low
    assert evaluation.baseline.by_budget.cost.value.max() <= 3
    assert evaluation.everything is None
    assert evaluation.baseline.everything.cost.value == 32
    rivals = {rival.name: rival for rival in evaluation.rivals}
    assert rivals["flowchart"].lead.high < 0 < rivals["cheap panel"].lead.high
    assert rivals["flowchart"].tests[0] == "0"
    assert all(rival.cost.value <= 3 for rival in evaluation.rivals)
    assert re.search("^Adopt a (flowchart|fixed order of tests): 0", evaluation.summary(), re.MULTILINE)
    assert any("consider it instead" in text for text in evaluation.warnings)
    evaluation.write_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "ahead at none and the fixed order is ahead at 2 of them (clearly where the limit is 1.00" in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 0}, "folds is 0"),
        ({"folds": 500}, "use fewer folds"),
        ({"repeats": 1.5}, "repeats is 1.5"),
        ({"groups": np.arange(240) % 3}, "3 and 3 groups, too few"),
        ({"groups": [1, 2]}, "groups has the shape"),
        ({"sensitivity": 0.9}, "needs positive"),
        ({"sensitivity": 90, "positive": 1}, "at most 1"),
        ({"positive": "ill"}, "no class 'ill'"),
        ({"mean_cost": -1}, "cannot be negative"),
        ({"stop": dmp.Stop(budget=np.ones(240))}, "one for all rows"),
    ],
)
def test_mistakes_are_named_before_anything_is_fitted(options, message, fits):
    with pytest.raises(ValueError, match=message):
        run(*blobs(240), **options)
    assert not fits
