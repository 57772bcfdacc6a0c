"""Rounds, delays, deadlines and fees that are charged per round, over random price lists."""

import functools
from decimal import Decimal

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmp_jax as dmp
from compatibility.samples import SMALL
from dmp_jax import Reason
from dmp_jax.methods.lookup import built_in_methods
from support import Erratic, blobs, quick_fit, random_price_list, with_timing

ROWS, COLUMNS = 48, 8


class World:
    """A random list and policy, and limits of their own for each row. The last rows have no gaps."""

    def __init__(self, seed, method=None):
        rng = np.random.default_rng(seed)
        self.items = {row["name"]: row for row in with_timing(random_price_list(rng), rng)}
        x, y = blobs(200 + ROWS, COLUMNS, seed=seed)
        x[rng.random(x.shape) < 0.3 * (np.arange(len(x)) < 200 + ROWS // 2)[:, None]] = np.nan
        modalities = dmp.Modalities.from_rows(self.items.values())
        model = quick_fit(x[:200], y[:200], modalities, method=method or Erratic(), seed=seed)
        # Every world gets the same shapes, so that they share their compiled code.
        padding = (0, 0), (0, 7 - modalities.needs.shape[1])
        timing = model.catalog.timing.replace(own=np.pad(model.catalog.timing.own, padding))
        needs = np.pad(modalities.needs, padding, constant_values=8)
        self.model, self.x = model.replace(catalog=model.catalog.replace(needs=needs, timing=timing)), x[200:]
        self.stop = dmp.Stop(
            budget=rng.choice([0.3, 0.6, 1.4, 6.5, 100], ROWS),
            rounds=rng.choice([0, 1, 2, 3, np.inf], ROWS),
            deadline=rng.choice([0, 0.3, 1.2, 24.1, np.inf, np.inf], ROWS),
            confidence=rng.choice([0.99, 1], ROWS),
            exhaust=rng.random(ROWS) < 0.7,
        )
        self.trace = dmp.pursue(self.model, self.x, self.stop)

    def amount(self, name, column):
        return Decimal(str(self.items[name][column]))

    def fees(self, name, through_modalities=False):
        direct = [n for n in self.items[name]["requires"] if through_modalities or n.startswith("fee")]
        return {f for n in direct for f in {n, *self.fees(n, through_modalities)}}

    def rounds(self, row):
        """The purchases that were made together, in order. One with no delay stands alone."""
        groups = {}
        for place, (name, number) in enumerate(
            zip(self.trace.bought[row], self.trace.round[row], strict=False)
        ):
            groups.setdefault(number if number >= 0 else -1 - place, []).append(name)
        return list(groups.values())

    def recount(self, row):
        """The bill and the wait, from the price list's rules alone."""
        paid, bill, time = set(), Decimal(0), Decimal(0)
        for names in self.rounds(row):
            due = {*names, *(fee for name in names for fee in self.fees(name))} - paid
            paid |= {name for name in due if self.items[name]["charged"] == "once"}
            bill += sum(self.amount(name, "cost") for name in due)
            time += max(self.amount(name, "delay") for name in due)
        return bill, time


world_of = functools.cache(World)
EVERY_METHOD = [
    pytest.param((seed, cls(**SMALL.get(name, {}))), marks=pytest.mark.slow, id=f"{name}-{seed}")
    for name, cls in built_in_methods().items()
    for seed in (1, 2)
]


@pytest.fixture(params=[*((seed,) for seed in range(25)), *EVERY_METHOD])
def world(request):
    return world_of(*request.param)


def test_the_worlds_cover_every_rule():
    worlds = [world_of(seed) for seed in range(25)]
    assert {Reason.ROUNDS, Reason.DEADLINE, Reason.BUDGET} <= {r for w in worlds for r in w.trace.reason}
    assert sum(len(names) > 1 for w in worlds for row in range(ROWS) for names in w.rounds(row)) > 100
    assert sum(np.sum((w.trace.round < 0) & (w.trace.order >= 0)) for w in worlds) > 100
    once = [[w.model.modalities.price_of(names) for names in w.trace.bought] for w in worlds]
    assert sum(np.sum(w.trace.cost > bills) for w, bills in zip(worlds, once, strict=True)) > 20


def test_no_case_passes_a_limit_and_its_bill_and_wait_are_exact(world):
    trace, stop = world.trace, world.stop
    assert np.all(trace.round < stop.rounds[:, None])
    assert np.all(trace.time <= stop.deadline)
    assert np.all(trace.cost <= stop.budget)
    for row in range(ROWS):
        bill, time = world.recount(row)
        assert Decimal(str(trace.cost[row])) == bill
        # A test that was declined took its time as well.
        declined = np.isnan(world.x[row]).any() and min(stop.rounds[row], stop.deadline[row]) < np.inf
        assert Decimal(str(trace.time[row])) == time or (declined and trace.time[row] > time)


def test_a_prerequisite_arrives_in_an_earlier_round(world):
    for row in range(ROWS):
        later = set(world.trace.bought[row])
        for names in world.rounds(row):
            assert not any(world.fees(name, through_modalities=True) & later for name in names)
            later -= set(names)


@pytest.mark.parametrize("number", [0, 1])
def test_no_purchase_depends_on_a_result_from_its_own_round(world, number):
    trace, altered = world.trace, world.x * -3 + 1
    reached = np.cumsum(trace.round >= number, axis=1) > 0
    for row in range(ROWS):
        later = set(trace.order[row][reached[row]])
        for modality in set(np.flatnonzero(trace.acquired[row])) - later:
            columns = world.items[f"m{modality}"]["columns"]
            altered[row, columns] = world.x[row, columns]
    again = dmp.pursue(world.model, altered, world.stop)
    assert_array_equal(*(np.where(t.round == number, t.order, -1) for t in (trace, again)))


def test_rounds_hold_inside_jit():
    world = world_of(3)
    trace = jax.jit(dmp.pursue)(world.model, world.x, world.stop)
    for name in ("order", "round", "reason"):
        assert_array_equal(getattr(trace, name), getattr(world.trace, name))
    assert_allclose(trace.time, world.trace.time, rtol=1e-6)


@pytest.fixture(scope="module")
def ward():
    """Four blood tests behind a draw, a scan that the biopsy needs, and a question with no delay."""
    rows = [{"name": "draw", "cost": 2, "charged": "per round"}]
    rows += [
        {"name": f"b{j}", "cost": 1, "columns": [j], "requires": "draw", "delay": 1 + j} for j in range(4)
    ]
    rows += [
        {"name": "scan", "cost": 3, "columns": [4], "delay": 24},
        {"name": "biopsy", "cost": 5, "columns": [5], "delay": 48, "requires": "scan"},
        {"name": "question", "cost": 0.5, "columns": [6], "delay": 0},
    ]
    x, y = blobs(200, 7)
    return quick_fit(x, y, dmp.Modalities.from_rows(rows)), x[:20]


BLOOD = {"exhaust": True, "forbid": ("scan", "question")}


@pytest.mark.parametrize(
    ("rounds", "numbers", "cost"), [(1, [0, 0, 0, 0], 6), (2, [0, 0, 1, 1], 8), (None, [0, 1, 2, 3], 12)]
)
def test_a_draw_is_paid_in_each_round_and_the_rounds_share_the_tests(ward, rounds, numbers, cost):
    trace = dmp.pursue(*ward, dmp.Stop(rounds=rounds, **BLOOD))
    assert_array_equal(trace.round, np.tile([*numbers, -1, -1, -1], (20, 1)))
    assert_array_equal(trace.cost, cost)


def test_a_chain_needs_its_rounds_and_its_time(ward):
    def biopsies(**limits):
        return dmp.pursue(*ward, dmp.Stop(exhaust=True, **limits)).acquired[:, 5].mean()

    assert (biopsies(rounds=1), biopsies(deadline=71), biopsies(deadline=200)) == (0, 0, 1)
    trace = dmp.pursue(*ward, dmp.Stop(require="biopsy", rounds=2, deadline=72))
    assert trace.acquired[:, 5].all()
    assert_array_equal(trace.time, 72)
    with pytest.raises(ValueError, match="2 rounds and a wait of 72"):
        dmp.pursue(*ward, dmp.Stop(require="biopsy", deadline=71))


def test_a_round_that_is_wholly_declined_counts(ward):
    model, x = ward
    gaps = np.where(np.arange(7) == 4, np.nan, x)
    trace = dmp.pursue(model, gaps, dmp.Stop(require="scan", budget=3, rounds=1, forbid="question"))
    assert set(trace.why) == {"rounds"}
    assert (trace.cost.max(), trace.time.min()) == (0, 24)
    trace = dmp.pursue(model, gaps, dmp.Stop(require="scan", budget=3, rounds=2, forbid="question"))
    assert_array_equal(trace.round[:, 0], 1)


def test_without_delays_each_priced_purchase_takes_one():
    x, y = blobs(100, 3)
    model = quick_fit(x, y, dmp.Modalities.from_groups([0, 1, 2], [0, 1, 2]))
    assert set(dmp.pursue(model, x, dmp.Stop(exhaust=True)).time) == {2}
    assert set(dmp.pursue(model, x, dmp.Stop(exhaust=True, deadline=1)).cost) == {3}


def test_a_live_case_names_its_whole_round_and_keeps_its_room(ward):
    model, _ = ward
    state = dmp.start(model, dmp.Stop(rounds=1, budget=6, exhaust=True, require=("b0", "b1", "b2", "b3")))
    assert dmp.ask(model, state) == ["b0", "b1", "b2", "b3"]
    state = dmp.tell(model, state, "b2", [0.5])
    assert dmp.ask(model, state, pending=["b0"]) == ["b1", "b3"]
    with pytest.raises(ValueError, match="beside the round"):
        dmp.tell(model, state, "question", [1])
    for name in ("b0", "b1", "b3"):
        state = dmp.tell(model, state, name, None)
    state = dmp.tell(model, state, "question", None)
    with pytest.raises(ValueError, match="the case's rounds"):
        dmp.tell(model, state, "scan", [1])
    assert dmp.decide(model, state).bill == {"draw": 2, "b2": 1}


@pytest.mark.parametrize("rounds", [None, 1])
@pytest.mark.parametrize("billed", [False, True])
def test_a_call_that_timed_out_is_billed_once_and_its_late_result_is_used(ward, rounds, billed):
    model, _ = ward
    start = dmp.start(model, dmp.Stop(require="scan", budget=3, rounds=rounds, forbid="question"))
    silent = dmp.tell(model, start, "scan", None, billed=billed)
    assert (dmp.decide(model, silent).cost, dmp.decide(model, silent).bought) == (3 * billed, ())
    late = dmp.tell(model, dmp.resume(model, silent.to_json()), "scan", [2.0])
    prompt = dmp.decide(model, dmp.tell(model, start, "scan", [2.0]))
    for answer in (dmp.decide(model, late), dmp.decide(model, dmp.resume(model, late.to_json()))):
        assert (answer.bill, answer.bought, answer.time) == ({"scan": 3}, ("scan",), 24)
        assert_allclose(answer.probs, prompt.probs)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"delay": -1}, "the delay of 'a' is -1"),
        ({"charged": "per round"}, "only a fee"),
        ({"charged": "twice"}, "once or per round"),
    ],
)
def test_a_wrong_delay_or_charge_is_named(row, message):
    with pytest.raises(ValueError, match=message):
        dmp.Modalities.from_rows([{"name": "a", "cost": 1, "columns": [0], **row}])
