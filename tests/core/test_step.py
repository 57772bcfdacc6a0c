"""Properties of the pursuit step, over random price lists, policies and stopping rules."""

import contextlib
import functools
from decimal import Decimal

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmp_jax as dmp
from dmp_jax import Reason
from dmp_jax.core.node import take
from support import Erratic, blobs, quick_fit, random_price_list

ROWS, M, COLUMNS = 48, 6, 8
SEEDS = range(40)
jitted_pursue = jax.jit(dmp.pursue)


class World:
    """A random price list and policy, rows with gaps, and a `Stop` with its own numbers for each row."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.items = {row["name"]: row for row in random_price_list(rng)}
        x, y = blobs(200 + ROWS, COLUMNS, seed=seed)
        # Every column has gaps in training, so that every world has the same shapes.
        x[rng.random(x.shape) < 0.3] = np.nan
        modalities = dmp.Modalities.from_rows(self.items.values())
        self.max_steps = 2 if seed % 4 == 3 else M
        model = quick_fit(
            x[ROWS:], y[ROWS:], modalities, method=Erratic(), seed=seed, max_steps=self.max_steps
        )
        needs = np.pad(modalities.needs, ((0, 0), (0, 7 - modalities.needs.shape[1])), constant_values=8)
        self.model, self.x = model.replace(catalog=model.catalog.replace(needs=needs)), x[:ROWS]

        names = rng.permutation(modalities.names).tolist()
        require = names[:1] if seed % 3 == 0 else []
        if sum(name.startswith("m") for name in self.closure(require)) > self.max_steps:
            require = []
        forbid = [name for name in names[1:2] if seed % 2 and name not in self.closure(require)]
        # Budgets that equal some basket's price, or fall a cent short, are the ones that go wrong.
        baskets = [[*require, *rng.choice(names, rng.integers(M))] for _ in range(ROWS)]
        least = self.bill(self.closure(require))
        self.budgets = [
            max(least, self.bill(self.closure(basket)) - Decimal(int(rng.integers(2))) / 100)
            for basket in baskets
        ]
        self.stop = dmp.Stop(
            budget=np.array(self.budgets, float),
            confidence=rng.choice([0.8, 0.99, 0.9999], ROWS),
            tradeoff=rng.choice([0, 0, 0.3], ROWS),
            exhaust=rng.random(ROWS) < 0.5,
            require=require,
            forbid=forbid,
        )
        self.trace = dmp.pursue(self.model, self.x, self.stop)

    def closure(self, names):
        return {n for name in names for n in {name, *self.closure(self.items[name]["requires"])}}

    def bill(self, names):
        return sum((self.items[name]["cost"] for name in names), Decimal(0))

    def columns(self, names):
        return {column for name in names for column in self.items[name]["columns"]}

    def acquired(self, row):
        return [f"m{m}" for m in np.flatnonzero(self.trace.acquired[row])]

    def bought_cells(self):
        return np.array([np.isin(range(COLUMNS), list(self.columns(self.acquired(i)))) for i in range(ROWS)])


world_of = functools.cache(World)


@pytest.fixture(params=SEEDS)
def world(request):
    return world_of(request.param)


def erratic_advice(world, row, held_columns):
    model = world.model
    positions = np.array([column.position for column in model.schema.columns])
    source, is_number = model.encoder.source, np.asarray(model.encoder.is_number)
    cells, held = row[positions][source], np.isin(positions[source], list(held_columns))
    present = held & ~(is_number & np.isnan(cells))
    scaled = (cells - model.encoder.centre[source]) / model.encoder.scale[source]
    features = np.where(present, np.where(is_number, scaled, np.isnan(cells)), 0)
    inputs = np.concatenate([features, held, present, [1]])
    policy = jax.tree.map(np.asarray, model.policy)
    odds, waves = np.exp(inputs @ policy.class_weights), np.sin(inputs @ policy.score_weights)
    scores = {f"m{m}": score for m, score in enumerate(waves[1:] + policy.score_offsets)}
    return odds / odds.sum(), scores, waves[0] > 0.97, waves[0] + 1


def reference_pursuit(world, i):
    """The rules of the pursuit, with sets and decimals."""
    row, stop, items = world.x[i], take(world.stop, i), world.items
    names = [name for name in items if items[name]["columns"]]
    empty = {
        n for n in names if items[n]["if_missing"] != "billed" and np.isnan(row[items[n]["columns"]]).all()
    }
    out = set(stop.forbid)
    free = {n for n in names if not world.bill(world.closure([n])) and not world.closure([n]) & out}
    out |= free & empty
    have = {n for n in free if not world.closure([n]) & empty}
    order = []
    while True:
        paid, seen = world.closure(have), world.columns(have)
        probs, scores, wish, worth = erratic_advice(world, row, seen)
        owed = {n: world.closure([n]) - paid for n in names if n not in have}
        left = [n for n in owed if not owed[n] & out and (world.columns([n]) - seen or n in stop.require)]
        affordable = [n for n in left if world.bill(paid | owed[n]) <= world.budgets[i]]
        legal = [n for n in affordable if len(order) + len(owed[n] & set(names)) <= world.max_steps]
        required = [n for n in legal if n in stop.require]
        wanted = [n for n in legal if np.isfinite(scores[n])]
        if not legal:
            reason = Reason.MAX_STEPS if affordable else Reason.BUDGET if left else Reason.NOTHING_LEFT
        elif not required and probs.max() >= stop.confidence:
            reason = Reason.CONFIDENT
        elif not required and (not wanted or (not stop.exhaust and (wish or worth < stop.tradeoff))):
            reason = Reason.NOT_WORTH_IT
        else:
            goal = required[0] if required else max(wanted, key=scores.get)
            ready = [n for n in owed[goal] if n in owed and owed[n] & set(names) == {n}]
            # Where several prerequisites are ready, any would be right; the price list fixes which.
            path = [*world.model.modalities.needs[names.index(goal)], names.index(goal)]
            choice = min(ready, key=lambda n: path.index(names.index(n)))
            if choice in empty:
                out.add(choice)
            else:
                have.add(choice)
                order.append(choice)
            continue
        return tuple(order), have, reason, probs


def assert_same(trace, expected):
    for name in ("order", "acquired", "reason", "class_index"):
        assert_array_equal(getattr(trace, name), getattr(expected, name), err_msg=name)
    assert_allclose(trace.probs, expected.probs, atol=1e-5)
    assert_allclose(trace.cost, expected.cost, rtol=1e-6)


def test_the_worlds_cover_every_rule():
    worlds = [world_of(seed) for seed in SEEDS]
    assert {int(r) for w in worlds for r in w.trace.reason} == set(range(Reason.CONFIDENT, Reason.ROUNDS))
    assert sum(bool(w.stop.require) for w in worlds) > 5
    assert sum(bool(w.stop.forbid) for w in worlds) > 5
    assert sum(np.sum(w.trace.cost == w.stop.budget) for w in worlds) > 100
    assert sum(np.sum(w.trace.acquired.sum(1) > (w.trace.order >= 0).sum(1)) for w in worlds) > 100


def test_the_bill_is_an_exact_recount_and_within_the_budget(world):
    for row in range(ROWS):
        bill = world.bill(world.closure(world.acquired(row)))
        assert Decimal(str(world.trace.cost[row])) == bill <= world.budgets[row]


def test_a_plain_python_pursuit_agrees(world):
    bought = world.trace.bought
    for row in range(ROWS):
        order, have, reason, probs = reference_pursuit(world, row)
        assert (bought[row], set(world.acquired(row)), world.trace.reason[row]) == (order, have, reason)
        assert_allclose(world.trace.probs[row], probs, atol=1e-5)


def test_prerequisites_come_first_and_the_forbidden_never(world):
    for row, order in enumerate(world.trace.bought):
        held = set(world.acquired(row))
        assert not held & set(world.stop.forbid)
        for step, name in enumerate(order):
            needed = {n for n in world.closure([name]) if n.startswith("m")}
            assert needed <= held - set(order[step + 1 :])


def test_unbought_values_change_nothing(world):
    # NaN stays NaN, since a gap is what an attempt discovers.
    altered = np.where(world.bought_cells(), world.x, world.x * -1e6 + 7)
    trace = dmp.pursue(world.model, altered, world.stop)
    assert_same(trace, world.trace)
    assert_array_equal(trace.probs, world.trace.probs)


def test_unbought_values_may_be_nan(world):
    # A declined attempt is no purchase, but it may alter what follows, so these rows have none.
    x = np.nan_to_num(world.x, nan=0.5)
    trace = dmp.pursue(world.model, x, world.stop)
    cells = [
        np.isin(range(COLUMNS), list(world.columns(f"m{m}" for m in np.flatnonzero(a))))
        for a in trace.acquired
    ]
    blanked = dmp.pursue(world.model, np.where(cells, x, np.nan), world.stop)
    for name in ("order", "acquired", "cost", "probs"):
        assert_array_equal(getattr(blanked, name), getattr(trace, name))


def test_rows_do_not_affect_each_other(world):
    rows = np.random.default_rng(0).choice(ROWS, 30)
    assert_same(dmp.pursue(world.model, world.x[rows], take(world.stop, rows)), take(world.trace, rows))


@pytest.mark.parametrize("seed", [0, 3])
def test_a_row_alone_with_a_plain_stop_agrees(seed):
    world = world_of(seed)
    for row in range(8):
        stop = jax.tree.map(lambda values, row=row: values[row].item(), world.stop)
        assert_same(dmp.pursue(world.model, world.x[row], stop), take(world.trace, row))


def test_a_long_table_is_the_sum_of_its_parts():
    world, rows = world_of(0), np.arange(9000) % ROWS
    assert_same(dmp.pursue(world.model, world.x[rows], take(world.stop, rows)), take(world.trace, rows))


@pytest.mark.parametrize("seed", range(4))
def test_pursue_inside_jit_agrees(seed):
    world = world_of(seed)
    assert_same(jitted_pursue(world.model, world.x, world.stop), world.trace)


def test_pursue_inside_vmap_agrees_on_the_history_too():
    world = world_of(1)
    trace = jax.jit(jax.vmap(lambda row, stop: dmp.pursue(world.model, row, stop, history=True)))(
        world.x, world.stop
    )
    assert_same(trace, world.trace)
    history = dmp.pursue(world.model, world.x, world.stop, history=True).history
    assert_allclose(trace.history, history, atol=1e-5)
    assert_allclose(history[:, -1], world.trace.probs, atol=1e-6)


def test_unbought_values_reach_no_gradient():
    world = world_of(2)

    @jax.jit
    @functools.partial(jax.grad, argnums=(0, 1))
    def gradient(policy, x):
        return dmp.pursue(world.model.replace(policy=policy), x, world.stop).probs[:, 0].sum()

    bought = world.bought_cells()
    by_policy, by_cell = gradient(world.model.policy, world.x)
    assert np.all(by_cell[~bought] == 0)
    assert np.mean(by_cell[bought & ~np.isnan(world.x)] != 0) > 0.9
    assert np.isfinite(by_policy.class_weights).all()
    for poison in (np.inf, 1e30):
        again, _ = gradient(world.model.policy, np.where(bought, world.x, world.x + poison))
        assert_array_equal(again.class_weights, by_policy.class_weights)


@contextlib.contextmanager
def compilations():
    events = []

    def listen(event, duration, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_the_count_of_compilations_sees_one():
    with compilations() as events:
        jax.jit(lambda x: x + 1)(np.ones(3))
    assert len(events) == 1


def test_a_new_stop_or_price_compiles_nothing():
    world = world_of(0)
    stops = [
        dmp.Stop(),
        dmp.Stop(budget=0),
        dmp.Stop(budget=np.linspace(0, 9, ROWS), tradeoff=0.5),
        dmp.Stop(confidence=0.7, exhaust=True, forbid="m2"),
        dmp.Stop(require="m1", positive=1, threshold=0.2),
    ]
    with compilations() as events:
        models = world.model, dmp.reprice(world.model, {"m0": 12.345, "m1": 0, "fee0": 700})
        costs = {dmp.pursue(model, world.x, stop).cost.sum() for model in models for stop in stops}
    assert not events
    assert len(costs) >= 8


def test_a_new_stop_or_price_compiles_nothing_inside_jit():
    world = world_of(0)
    jitted_pursue(world.model, world.x, world.stop)
    model = dmp.reprice(world.model, {"m0": 0.001, "m1": 0, "fee0": 0.015})
    stop = jax.tree.map(lambda values: values[::-1], world.stop)
    with compilations() as events:
        trace = jitted_pursue(model, world.x, stop)
    assert not events
    assert_same(trace, dmp.pursue(model, world.x, stop))
    assert not np.allclose(trace.cost, world.trace.cost)


def test_with_limits_in_place_of_a_stop_new_names_compile_nothing_inside_jit():
    world = world_of(0)
    stops = (
        dmp.Stop(),
        dmp.Stop(require="m1", positive=1, threshold=0.2),
        dmp.Stop(forbid=("m2", "m3"), rounds=1),
    )
    limits = [dmp.functional.case_inputs(world.model, world.x, stop)[0] for stop in stops]
    jitted_pursue(world.model, world.x, limits[0])
    with compilations() as events:
        traces = [jitted_pursue(world.model, world.x, each) for each in limits]
    assert not events
    for trace, stop in zip(traces, stops, strict=True):
        assert_same(trace, dmp.pursue(world.model, world.x, stop))
