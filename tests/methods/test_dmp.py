"""DMP as a user meets it."""

import dataclasses

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmp_jax as dmp
from dmp_jax.core.node import take
from dmp_jax.functional import TrainState, prepare, train_step
from support import quick_fit

METHOD = dmp.DMP(width=16, steps=600)
NAMES = ["switch", "left", "right", "noise"]
PRICES = dmp.Modalities.from_groups(range(4), [1, 2, 2, 2], names=NAMES)


def switched(rows, seed):
    """The label is the sign of `left` or of `right`; `switch` says which."""
    x = np.random.default_rng(seed).normal(size=(rows, 4)).astype(np.float32)
    x[:, 0] = np.sign(x[:, 0])
    return x, (np.where(x[:, 0] < 0, x[:, 1], x[:, 2]) > 0).astype(int)


X, Y = switched(500, 1)


def fit_switched(**options):
    return quick_fit(*switched(2000, 0), PRICES, **{"method": METHOD, "validation": (X, Y), **options})


@pytest.fixture(scope="module")
def model():
    return fit_switched()


def error(trace):
    return np.mean(trace.label != Y)


def test_each_case_buys_the_modality_that_holds_its_label(model):
    trace = dmp.pursue(model, X, dmp.Stop(budget=3))
    assert np.all(trace.order[:, 0] == 0)
    assert_array_equal(trace.order[:, 1], np.where(X[:, 0] < 0, 1, 2))
    assert error(trace) < 0.04


def test_it_passes_over_a_cheapest_modality_that_says_nothing():
    def plain(rows, seed):
        x = switched(rows, seed)[0]
        return x, (x[:, 1] > 0).astype(int)

    model = quick_fit(*plain(2000, 0), PRICES, method=METHOD, validation=plain(500, 1))
    assert np.all(dmp.pursue(model, X).order[:, 0] == 1)


def test_worth_is_the_gain_in_nats_per_unit_of_price(model):
    # After the switch, the right column is worth nearly ln 2 = 0.69 nats, at a price of 2.
    def second_purchases(tradeoff):
        return np.mean(dmp.pursue(model, X, dmp.Stop(tradeoff=tradeoff, require="switch")).order[:, 1] >= 0)

    assert (second_purchases(0.25), second_purchases(0.4)) == (1, 0)
    thrifty = dmp.pursue(model, X, dmp.calibrate(model, X, Y, mean_cost=3.2))
    assert thrifty.cost.mean() <= 3.2
    assert error(thrifty) < 0.04


def test_it_buys_by_todays_prices(model):
    trace = dmp.pursue(dmp.reprice(model, {"left": 1e6}), X)
    assert np.mean(trace.order[:, -1] == 1) > 0.95
    assert np.all(dmp.pursue(dmp.reprice(model, {"noise": 0.5}), X).order[:, 0] == 3)


def test_a_case_without_the_initial_modality_is_still_served(model):
    trace = dmp.pursue(model, np.where([True, False, False, False], np.nan, X))
    assert not trace.acquired[:, 0].any()
    agreeing = X[:, 1] * X[:, 2] > 0
    assert np.mean(trace.label[agreeing] != Y[agreeing]) < 0.05
    assert np.mean(trace.probs[~agreeing].max(axis=1)) < 0.7


def test_head_zero_reads_values_held_from_the_start(model):
    trace = dmp.pursue(dmp.reprice(model, dict.fromkeys(NAMES[:3], 0)), X, dmp.Stop(budget=0))
    assert np.all(trace.order == -1)
    assert error(trace) < 0.1


def test_unbought_values_reach_neither_answers_nor_gradients(model):
    stop = dmp.Stop(budget=3)

    @jax.jit
    def run(policy, x):
        def certainty(policy, x):
            trace = dmp.pursue(model.replace(policy=policy), x, stop)
            return trace.probs[:, 1].sum(), trace

        return jax.grad(certainty, argnums=(0, 1), has_aux=True)(policy, x)

    plain = dmp.pursue(model, X, stop)
    gradients, trace = run(model.policy, X)
    assert_array_equal(trace.order, plain.order)
    assert_allclose(trace.probs, plain.probs, atol=1e-5)
    assert_array_equal(gradients[1] != 0, plain.acquired)
    blanked, _ = run(model.policy, np.where(plain.acquired, X, np.nan))
    for with_gaps, without in zip(jax.tree.leaves(blanked), jax.tree.leaves(gradients), strict=True):
        assert np.isfinite(with_gaps).all()
        assert_array_equal(with_gaps, without)


@pytest.mark.slow  # The contract's check has a quicker form of it.
def test_the_same_key_gives_the_same_model(model):
    assert jax.tree.all(jax.tree.map(np.array_equal, fit_switched().policy, model.policy))
    assert not np.array_equal(fit_switched(seed=1).policy.params["kernel"], model.policy.params["kernel"])


def test_sample_weights_count_in_the_probabilities():
    x, _ = switched(2000, 0)
    y = np.arange(2000) % 2
    model = quick_fit(x, y, PRICES, method=METHOD, sample_weight=1 + 3 * y, validation=(X, Y, 1 + 3 * Y))
    for budget in (0, 7):
        assert dmp.pursue(model, X, dmp.Stop(budget=budget)).probs[:, 1].mean() == pytest.approx(
            0.8, abs=0.03
        )


def test_it_saves_and_loads(model, tmp_path):
    dmp.save(model, tmp_path / "m.dmp")
    loaded = dmp.load(tmp_path / "m.dmp")
    assert loaded.method == METHOD
    assert_array_equal(dmp.pursue(loaded, X).probs, dmp.pursue(model, X).probs)


@pytest.mark.slow
def test_the_papers_objective_on_landsat_from_a_named_band():
    split = dmp.datasets.load("landsat").split(0)
    method = dmp.DMP(objective="paper", initial="band_2", confidence=0.99, width=16, steps=200)
    model = quick_fit(split.x_train, split.y_train, split.modalities, method=method)
    trace = dmp.pursue(model, split.x_test, dmp.Stop(budget=3, exhaust=True))
    assert np.all(trace.order[:, 0] == 1)
    assert np.all(trace.acquired.sum(axis=1) == 3)
    assert np.mean(trace.label != split.y_test) < 0.2


def test_your_own_optimiser_trains_it_even_on_one_modality():
    task = prepare(jax.random.key(0), X, Y, dmp.Modalities.from_groups([0] * 4, [1]))
    method, optimizer = dataclasses.replace(METHOD, objective="neighbours"), optax.adam(0.03)
    state = TrainState.start(method.init(jax.random.key(0), task), optimizer)
    step = jax.jit(train_step, static_argnums=(0, 1))
    for i in range(150):
        batch = take(task.train, np.random.default_rng(i).integers(len(task.train), size=64))
        state, _ = step(method.loss, optimizer, state, task, jax.random.key(i), batch)
    assert error(dmp.pursue(task.model(state.average), X)) < 0.1


def test_a_model_too_large_is_refused_and_fewer_steps_fit():
    x = np.random.default_rng(0).normal(size=(40, 1000))
    with pytest.raises(ValueError, match=r"pass max_steps=\d+ or less"):
        quick_fit(x, Y[:40], method=dmp.DMP())
    task = prepare(jax.random.key(0), x, Y[:40], max_steps=20)
    shapes = jax.eval_shape(lambda key: dmp.DMP().init(key, task), jax.random.key(0))
    assert shapes.params["head_bias"].shape == (21, 1002)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("objective", "greedy"),
        ("initial", -1),
        ("initial", 1.5),
        ("initial", "swich"),
        ("initial", 4),
        ("confidence", 0),
        ("confidence", 90),
        ("penalty", -1),
        ("penalty", np.nan),
        ("width", 0),
        ("width", 10**6),
        ("width", "wide"),
        ("steps", 0.5),
        ("batch_size", True),
        ("learning_rate", 0),
    ],
)
def test_a_bad_setting_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=name):
        fit_switched(method=dmp.DMP(**{name: value}))
