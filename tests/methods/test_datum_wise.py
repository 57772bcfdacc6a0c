"""DatumWise against a plain NumPy rollout, closed forms, and the properties that its papers state."""

import jax
import numpy as np
import pytest

import dmp_jax as dmp
from dmp_jax.core import step as core
from dmp_jax.core.node import take
from dmp_jax.methods.datum_wise.iteration import fit_purchases
from dmp_jax.methods.datum_wise.policy import LinearScores
from dmp_jax.methods.datum_wise.rollouts import Rollouts
from dmp_jax.methods.datum_wise.states import StateSampler
from dmp_jax.training.prepare import prepare
from support import quick_fit, random_price_list

COLUMNS = 8


def rows(count, seed):
    """Class 1 is the majority. Columns 0 and 1 are equally telling, and the others less and less."""
    rng = np.random.default_rng(seed)
    y = (rng.random(count) < 0.65).astype(int)
    strength = np.array([1.6, 1.6, 0.8, 0.6, 0.4, 0.2, 0, 0])
    return (y[:, None] * strength + rng.normal(size=(count, COLUMNS))).astype(np.float32), y


X, Y = rows(500, 1)


def fitted(modalities=None, *, weights=None, options=None, **settings):
    # One shape throughout, so the rollouts compile once.
    method = dmp.DatumWise(iterations=4, states=500, **settings)
    x, y = rows(600, 0)
    validation = rows(200, 2)
    if weights:
        options, validation = {"sample_weight": weights(y)}, (*validation, weights(validation[1]))
    return quick_fit(x, y, modalities, method=method, validation=validation, **(options or {}))


def test_a_huge_penalty_buys_nothing_and_names_the_majority():
    model = fitted(penalties=(0.005, 10))
    trace = dmp.pursue(model, X, dmp.Stop(tradeoff=10))
    assert not trace.cost.any()
    assert np.all(trace.label == 1)
    trace = dmp.pursue(model, X)
    assert np.mean(trace.label != Y) < 0.16
    assert len(np.unique(trace.cost)) > 2


def test_the_constrained_form_buys_prefixes_of_one_order():
    def strays(model):
        order = dmp.pursue(model, X, dmp.Stop(tradeoff=0.002)).order
        assert len(np.unique((order >= 0).sum(axis=1))) > 2
        return np.any((order >= 0) & (order != order[(order >= 0).sum(axis=1).argmax()]))

    assert not strays(fitted(penalties=(0.002, 10), constrained=True))
    assert strays(fitted(penalties=(0.002, 10)))


def test_groups_of_one_reproduce_the_base_model():
    groups = dmp.Modalities.from_groups(range(COLUMNS), np.ones(COLUMNS))
    base, grouped = (dmp.pursue(fitted(given, penalties=(0.01, 10)), X) for given in (None, groups))
    np.testing.assert_array_equal(base.order, grouped.order)
    np.testing.assert_array_equal(base.probs, grouped.probs)


@pytest.mark.parametrize("cheap", [0, 1])
def test_of_two_equally_telling_columns_it_buys_the_cheaper(cheap):
    costs = np.full(COLUMNS, 10)
    costs[cheap] = 1
    model = fitted(dmp.Modalities.from_groups(range(COLUMNS), costs), penalties=(0.02, 10))
    trace = dmp.pursue(model, X, dmp.Stop(tradeoff=0.02))
    assert np.all(trace.order[:, 0] == cheap)
    assert trace.acquired[:, 1 - cheap].mean() < 0.5


def test_under_a_hard_budget_it_spends_on_the_best_columns():
    trace = dmp.pursue(fitted(penalties=(0, 10), options={"budget": 2}), X)
    assert trace.cost.max() == 2
    assert trace.acquired[:, :2].sum() > 0.95 * trace.acquired.sum()


def test_dearer_errors_buy_more_and_shift_the_answer():
    stop = dmp.Stop(tradeoff=0.2)
    plain = dmp.pursue(fitted(penalties=(0.2, 1000)), X, stop)
    model = fitted(penalties=(0.2, 1000), options={"error_costs": {(0, 1): 40, (1, 0): 10}})
    assert dmp.pursue(model, X, stop).cost.mean() > plain.cost.mean() + 1
    assert np.all(dmp.pursue(model, X, dmp.Stop(tradeoff=1000)).label == 0)


def test_weights_count_as_rows():
    model = fitted(penalties=(0.01, 10), weights=lambda y: np.where(y == 0, 4, 1))
    share = np.mean(rows(600, 0)[1] == 0)
    probs = dmp.pursue(model, X, dmp.Stop(budget=0)).probs
    assert probs[0, 0] == pytest.approx(4 * share / (1 + 3 * share), abs=0.03)


def test_the_default_sweep_covers_every_level_of_sparsity():
    model = fitted(masks="binomial")
    used = [
        dmp.pursue(model, X, dmp.Stop(tradeoff=t)).cost.mean() / COLUMNS for t in model.policy.tradeoffs()
    ]
    assert np.abs(np.linspace(0.1, 0.9, 9)[:, None] - used).min(axis=1).max() < 0.1


def random_policy(task, rng, *mixture):
    count, features = task.catalog.reveals.shape
    class_weights = rng.normal(0, 0.1, (1 + count + features, 2)) + 0.5 * np.eye(1 + count + features, 1)
    return LinearScores(
        class_weights=class_weights.astype(np.float32),
        buy_weights=rng.normal(0, 0.2, (*mixture, 1 + count + features, count)).astype(np.float32),
        penalty=np.float32(0.1),
        most_held=np.int32(count),
        error_costs=task.error_costs,
    )


def plain_rollout(policy, x, held):
    held = held.copy()
    while True:
        phi = np.concatenate([[1], held, held * x])
        answers = -(phi @ policy.class_weights) @ policy.error_costs
        purchases = np.where(held, -np.inf, phi @ policy.buy_weights - policy.penalty)
        if answers.max() >= purchases.max():
            return answers.argmax(), held.sum()
        held[purchases.argmax()] = True


@pytest.fixture(scope="module")
def loaded():
    task = prepare(jax.random.key(0), *rows(600, 0), validation=rows(200, 2))
    sampler = StateSampler(task, "uniform", np.random.default_rng(0))
    starts, rollouts = sampler.draw(900), Rollouts(task, 4096, 5)
    rollouts.load(starts)
    return task, starts, rollouts


def test_rollouts_equal_plain_episodes(loaded):
    task, starts, rollouts = loaded
    policy = random_policy(task, np.random.default_rng(1))
    errors, spent = rollouts.run(jax.random.key(0), policy)
    cases = zip(task.train.features[starts.row], starts.settled, strict=True)
    named, held = np.array([plain_rollout(policy, *case) for case in cases]).T
    assert len(np.unique(spent)) > 4
    np.testing.assert_array_equal(spent, held - starts.purchases)
    np.testing.assert_array_equal(errors, named != task.train.labels[starts.row])


def test_the_mixture_is_drawn_afresh_at_each_step(loaded):
    task, starts, rollouts = loaded
    policy = random_policy(task, np.random.default_rng(1), 5)
    policy.buy_weights[:, 0] = -100
    policy.buy_weights[1, 0] = 100
    shares = np.array([0.3, 0.7, 0, 0, 0], np.float32)
    spent = np.mean([rollouts.run(jax.random.key(seed), policy, shares)[1] for seed in range(150)])
    # A run of purchases is geometric, cut off by what is left.
    left = COLUMNS - starts.purchases
    assert spent == pytest.approx(np.mean(0.7 * (1 - 0.7**left) / 0.3), rel=0.1)


def awkward_task(seed, **options):
    rng = np.random.default_rng(seed)
    x, y = rows(200, seed)
    x[rng.random(x.shape) < 0.25] = np.nan
    return prepare(jax.random.key(0), x, y, dmp.Modalities.from_rows(random_price_list(rng)), **options)


def test_rollouts_equal_pursue_with_fees_prerequisites_and_gaps():
    task = awkward_task(3, budget=5.3, max_steps=3)
    policy, rng = random_policy(task, np.random.default_rng(0)), np.random.default_rng(0)
    rollouts = Rollouts(task, len(task.train), 1)
    rollouts.load(StateSampler(task, "uniform", rng).opened(np.arange(len(task.train))))
    errors, spent = rollouts.run(jax.random.key(0), policy)

    def run(values):
        case, _ = core.rollout(policy, task.catalog, task.limits, values)
        return core.finish(policy, task.catalog, task.limits, case, task.error_costs)

    outcome = jax.jit(jax.vmap(run))(task.train.values)
    assert len(np.unique(spent)) > 2
    np.testing.assert_array_equal(spent, task.catalog.prices.money(np.asarray(outcome.spent)))
    np.testing.assert_array_equal(errors, outcome.class_index != task.train.labels)


@pytest.mark.parametrize("seed", range(4))
def test_sampled_states_could_be_reached(seed):
    task = awkward_task(seed, budget=1.5, max_steps=3)
    modalities = task.blank.modalities
    sampler = StateSampler(task, "uniform", np.random.default_rng(seed))
    states, legal = sampler.successors(sampler.draw(40))
    assert len(states.row) == legal.sum() > 0
    for state in (take(states, i) for i in range(len(states.row))):
        held = np.flatnonzero(state.settled[: len(modalities)]).tolist()
        assert state.settled[modalities.with_needs(held)].all()
        assert task.train.values.available[state.row, held].all()
        assert modalities.prices.money(state.spent) == modalities.price_of(held) <= 1.5
        assert np.sum(task.full_prices[held] > 0) == state.purchases <= 3


def test_purchase_weights_recover_linear_returns():
    rng = np.random.default_rng(0)
    inputs = np.hstack([np.ones((4000, 1)), rng.normal(0, 10, (4000, 5))])
    truth, legal = rng.normal(size=(2, 6, 1)) + rng.normal(0, 0.1, (2, 6, 3)), np.ones((4000, 3), bool)
    weights = fit_purchases(inputs, legal, np.einsum("sd,pdm->smp", inputs, truth))
    np.testing.assert_allclose(weights, truth, atol=0.01)


def test_too_many_modalities_are_refused_with_a_remedy():
    x = np.random.default_rng(0).normal(size=(20, 400))
    with pytest.raises(ValueError, match="max_steps=100"):
        quick_fit(x, np.arange(20) % 2, method=dmp.DatumWise())


@pytest.mark.parametrize(
    "setting",
    [
        {"alpha": 1},
        {"penalties": (-1,)},
        {"penalties": ()},
        {"masks": "half"},
        {"iterations": 0},
        {"states": 2.5},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        dmp.DatumWise(**setting)
