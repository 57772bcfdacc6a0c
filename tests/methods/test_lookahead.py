"""Problems whose best policy is known. All have four columns and two classes, so they share compiled code."""

import warnings

import jax
import numpy as np
import pytest
from scipy.special import softmax

import dmp_jax as dmp
from dmp_jax.core.node import take
from dmp_jax.functional import prepare
from dmp_jax.methods.lookahead.policy import first_of_basket
from dmp_jax.methods.lookahead.screening import screen
from dmp_jax.methods.lookahead.sizes import Sizes
from dmp_jax.methods.predictors.blend import choose_weights
from dmp_jax.methods.predictors.neighbours import Metric, Neighbours, learn_metric
from dmp_jax.stopping.trial import Trial
from dmp_jax.training.loop import Trainer
from dmp_jax.training.sample import Sample
from support import blobs, quick_fit

pytestmark = pytest.mark.usefixtures("optimised")

ROWS = 1500


def noise(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(ROWS, 4)), rng.integers(2, size=ROWS)


def fitted(problem, costs=(1, 1, 1, 1), modalities=None, keep_rows=False, **options):
    modalities = modalities or dmp.Modalities.from_groups(range(4), costs)
    method = dmp.Lookahead(effort=0.3, keep_rows=keep_rows)
    return quick_fit(*problem(0), modalities, method=method, validation=problem(1), **options)


def error(trace, y):
    return np.mean(trace.label != y)


def xor(seed):
    """Columns 2 and 3 say nothing alone and everything together; 0 and 1 each say a little."""
    x, _ = noise(seed)
    y = (x[:, 2] * x[:, 3] > 0).astype(int)
    x[:, :2] += 0.7 * y[:, None]
    return x, y


@pytest.mark.slow
def test_it_finds_a_pair_that_no_greedy_policy_would():
    x, y = xor(2)
    trace = dmp.pursue(fitted(xor), x, dmp.Stop(budget=2))
    assert trace.acquired[:, 2:].mean() > 0.95
    assert error(trace, y) < 0.06


def context(seed):
    """Column 0 says nothing of the class, only which of the others does."""
    x, y = noise(seed)
    which = 1 + np.digitize(x[:, 0], [-0.43, 0.43])
    x *= [1, 2, 2, 2]
    x[np.arange(ROWS), which] = 3.0 * y - 1.5 + x[np.arange(ROWS), which] / 4
    return x, y


def test_it_buys_the_context_and_then_the_column_that_it_names():
    x, y = context(2)
    trace = dmp.pursue(fitted(context), x, dmp.Stop(budget=2))
    assert np.mean(trace.order[:, 0] == 0) > 0.95
    assert np.mean(trace.order[:, 1] == 1 + np.digitize(x[:, 0], [-0.43, 0.43])) > 0.9
    assert error(trace, y) < 0.06


def twins(seed):
    """Columns 0 and 1 are identical, 2 is useful too, and 3 is noise."""
    x, y = noise(seed)
    x[:, [0, 2]] += 1.5 * y[:, None]
    x[:, 1] = x[:, 0]
    return x, y


@pytest.fixture(scope="module")
def twin_model(forecaster):
    with forecaster:
        return fitted(twins, costs=(5, 1, 1, 100))


def test_dear_noise_is_never_bought(twin_model):
    assert not dmp.pursue(twin_model, twins(2)[0]).acquired[:, 3].any()


def test_of_two_identical_columns_it_buys_the_cheaper_at_todays_prices(twin_model):
    x, _ = twins(2)
    stop = dmp.Stop(budget=20, tradeoff=0.01)
    for prices, cheap, dear in [({}, 1, 0), ({"0": 1, "1": 5}, 0, 1)]:
        share = dmp.pursue(dmp.reprice(twin_model, prices), x, stop).acquired.mean(axis=0)
        assert share[cheap] > 0.8
        assert share[dear] < 0.02


def test_the_unit_of_money_changes_nothing(twin_model):
    x, _ = twins(2)
    in_cents = dmp.reprice(twin_model, {"0": 500, "1": 100, "2": 100, "3": 10000})
    same = dmp.pursue(in_cents, x).order == dmp.pursue(twin_model, x).order
    assert same.all(axis=1).mean() > 0.995


def test_a_case_stops_on_the_probabilities_that_it_is_answered_with(twin_model):
    trace = dmp.pursue(twin_model, twins(2)[0], dmp.Stop(confidence=0.85), history=True)
    confident, purchases = trace.reason == dmp.Reason.CONFIDENT, np.sum(trace.order >= 0, axis=1)
    assert confident.mean() > 0.3
    assert trace.probs[confident].max(axis=1).min() >= 0.85 - 1e-5
    np.testing.assert_allclose(trace.history[np.arange(ROWS), purchases], trace.probs, atol=1e-5)


def visit(seed):
    """Each of columns 0 to 2 says less than column 3, and together they say much more."""
    x, y = noise(seed)
    return x + np.outer(y, [1.3, 1.3, 1.3, 1.5]), y


def test_a_fee_that_opens_several_readings_is_valued_as_a_bundle(forecaster):
    readings = [{"name": f"reading {j}", "cost": 0.1, "columns": [j], "requires": "visit"} for j in range(3)]
    rows = [*readings, {"name": "scan", "cost": 10, "columns": [3]}, {"name": "visit", "cost": 9.7}]
    x, y = visit(2)
    with forecaster:
        model = fitted(visit, modalities=dmp.Modalities.from_rows(rows))
    trace = dmp.pursue(model, x, dmp.Stop(budget=10))
    assert not trace.acquired[:, 3].any()
    assert error(trace, y) < 0.16  # Bayes: .130 for the readings, .227 for the scan.


def rare(seed):
    x, _ = noise(seed)
    y = (np.random.default_rng(seed + 10).random(ROWS) < 0.1).astype(int)
    return x + y[:, None], y


@pytest.mark.slow
def test_error_costs_and_weights_lower_the_costly_mistakes():
    x, y = rare(2)

    def loss(model):
        label = dmp.pursue(model, x).label
        return np.mean(np.where(y == 1, 20, 1) * (label != y))

    plain = loss(fitted(rare))
    assert loss(fitted(rare, error_costs={(1, 0): 20})) < 0.6 * plain
    (x_train, y_train), (x_val, y_val) = rare(0), rare(1)
    weighted = quick_fit(
        x_train,
        y_train,
        method=dmp.Lookahead(effort=0.3, keep_rows=False),
        sample_weight=1 + 19 * y_train,
        validation=(x_val, y_val, 1 + 19 * y_val),
    )
    assert loss(weighted) < 0.6 * plain


def speckle(seed):
    """Hundreds of tight clusters with random classes: only remembered rows can tell them."""
    centres, classes = noise(99)
    which = np.random.default_rng(seed).integers(600, size=ROWS)
    return centres[which] + noise(seed)[0] / 100, classes[which]


@pytest.mark.slow
def test_stored_rows_help_are_announced_and_do_not_flatter_calibration(tmp_path):
    model = fitted(speckle, keep_rows=True)
    with pytest.warns(UserWarning, match=f"holds {2 * ROWS} training rows"):
        dmp.save(model, tmp_path / "kept.dmp")
    x_val, y_val = speckle(1)
    x, y = speckle(2)
    everything = dmp.Stop(exhaust=True)
    assert error(dmp.pursue(model, x, everything), y) < 0.03
    # About one cluster in twelve has no training row, and a fair model gets half of those wrong.
    # Each row's part is known, so dropping one and adding a new one changes nothing for the others.
    mixed = np.vstack([x[:1], x_val[:0:-1]]), np.append(y[:1], y_val[:0:-1])
    new, judged = Trial.of(model, Sample.of(*mixed)).held_out
    assert (len(new.rows), len(judged.rows), new.policy is model.policy) == (1, len(y_val) - 1, True)
    assert error(dmp.pursue(model.replace(policy=judged.policy), x_val, everything), y_val) > 0.02
    assert error(dmp.pursue(model, x_val, everything), y_val) < 0.01
    with pytest.raises(ValueError, match="validation rows"):
        dmp.evaluate(model, *mixed)


def test_without_keep_rows_nothing_is_stored(twin_model, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        dmp.save(twin_model, tmp_path / "plain.dmp")
    assert twin_model.policy.stored_rows() == 0


@pytest.mark.slow
def test_one_modality_with_a_constant_an_empty_column_and_a_class_of_one_row():
    y = np.array([0, 1] * 8 + [2])
    x = np.column_stack([y + np.linspace(0, 0.1, 17), np.ones(17), np.full(17, np.nan)])
    model = quick_fit(x, y, dmp.Modalities.from_groups([0, 0, 0], [2]), method=dmp.Lookahead(effort=0.05))
    trace = dmp.pursue(model, x[:16], dmp.Stop(budget=np.resize([2, 2, 1, 1], 16)))
    assert trace.cost.tolist() == [2, 2, 0, 0] * 4
    assert np.isfinite(trace.probs).all()
    assert np.all((trace.label == y[:16])[trace.cost > 0])


@pytest.mark.parametrize("settings", [{"effort": 0}, {"effort": "high"}, {"keep_rows": "no"}, {"refit": 2}])
def test_bad_settings_are_refused_by_name(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        dmp.Lookahead(**settings)


@pytest.mark.parametrize(("width", "members"), [(1, [1, 3, 1, 3]), (40, [3, 3, 3, 3])])
def test_only_thresholds_that_can_be_read_earn_a_large_table_one_wide_network(width, members):
    x = np.random.default_rng(0).normal(size=(8000, 40))
    prices = dmp.Modalities.from_groups(np.arange(40) // width, np.ones(40 // width))
    rows = x, x[:, 0] > 0
    sizes = Sizes.of(prepare(0, *rows, prices, validation=rows, scaling="rank"), effort=1)
    assert [sizes.after_trial(style).members for style in sizes.styles] == members


def test_a_wide_table_is_gathered_more_often_so_that_no_round_is_learned_by_heart():
    x = np.random.default_rng(0).normal(size=(8000, 4))
    sizes = Sizes.of(prepare(0, x, x[:, 0] > 0, scaling="rank"), effort=1)
    states = sizes.steps * sizes.batch_size
    assert sizes.rounds(10**6, most_states=states // 12) == 12
    assert sizes.rounds(10**6, most_states=states) < 12


def test_on_a_wide_table_some_row_stays_near_enough_to_vote():
    rng, width = np.random.default_rng(0), 2000
    factors = rng.normal(size=(600, 60))
    x = factors @ rng.normal(size=(60, width)) + 23 * rng.normal(size=(600, 1))
    task = prepare(0, x, factors[:, 0] * factors[:, 1] > 0, scaling="rank")
    rows = task.train
    present = np.arange(width) < rng.integers(100, width, size=(len(rows), 1))
    metric = learn_metric(jax.random.key(0), rows, 2, np.arange(len(rows)), present, 20, Trainer())
    for query in task.validation.features[:30]:
        weights = np.asarray(Metric().apply(metric, query, np.ones(width, bool)))
        # Past this distance a row's say is lost in the tally's floor.
        assert np.sqrt((rows.features - query) ** 2 @ weights).min() < 30 - np.log(1e-15)


def test_the_vote_agrees_with_numpy():
    key = jax.random.key(0)
    rows = prepare(key, *blobs(1500), sample_weight=1 + np.arange(1500) % 3).train
    present = np.arange(6) % 2 == 0
    metric = learn_metric(key, rows, 3, np.arange(200), np.tile(present, (200, 1)), 10, Trainer())
    query = rows.features[7]
    weights = np.asarray(Metric().apply(metric, query, present), np.float64)
    assert not weights[~present].any()
    closeness = rows.weights * np.exp(-np.sqrt(0.3 + (rows.features - query) ** 2 @ weights))
    closeness[7] = 0
    expected = np.bincount(rows.labels, closeness) / closeness.sum()
    np.testing.assert_allclose(Neighbours.of(rows, 3, metric).probs(query, present, 7), expected, atol=1e-4)
    first = Neighbours.of(take(rows, slice(500)), 3, metric).probs(query, present)
    np.testing.assert_allclose(
        Neighbours.of(rows, 3, metric).replace(voters=500).probs(query, present), first, atol=1e-5
    )


@pytest.mark.parametrize(
    ("gains", "prices", "money", "first"),
    [
        ([0.02, 0.02, 0.02, 0.3], [1, 1, 1, 23], 25, [3]),  # The cheap ones would crowd it out.
        ([0.2, 0.3, 0.2, 0.1], [1, 1, 1, 23], 24, [1]),  # It would crowd out better ones.
        ([0.02, 0.02, 0.02, 0.3], [1, 1, 1, 23], 26, []),  # Everything fits.
    ],
)
def test_a_tight_budget_goes_first_to_the_largest_gain_of_the_best_basket(gains, prices, money, first):
    prices = np.float32(prices)
    assert np.flatnonzero(first_of_basket(np.float32(gains) / prices, prices, money)).tolist() == first


def test_the_blend_recovers_known_weights_and_drops_a_useless_predictor():
    rng = np.random.default_rng(0)
    first, second, useless = rng.normal(size=(3, 8000, 3)) * 2
    labels = (rng.random((8000, 1)) > softmax(0.9 * first + 0.3 * second, axis=1).cumsum(axis=1)).sum(axis=1)
    each, held = np.stack([first, useless, second]), rng.integers(1, 10, 8000)
    kept, weights = choose_weights(each, np.ones(3), held, np.float32([1, 5, 9]), labels, np.ones(8000))
    assert kept == [0, 2]
    np.testing.assert_allclose(weights, [[0.9, 0.3]] * 3, atol=0.08)


def test_screening_keeps_the_few_that_tell_among_many_and_what_they_require():
    x = np.random.default_rng(0).normal(size=(400, 600))
    y = x[:, 7] + 1.5 * np.abs(x[:, 300]) > 1.2
    rows = [{"name": f"m{m}", "cost": 1, "columns": [m]} for m in range(600)]
    rows[7]["requires"] = ["m599"]
    kept = screen(prepare(0, x, y, dmp.Modalities.from_rows(rows), scaling="rank"))
    assert kept[[7, 300, 599]].all()
    assert kept.sum() <= 51
    assert screen(prepare(0, x[:, :100], y, scaling="rank")) is None
