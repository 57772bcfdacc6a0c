"""Calls that time out, are billed all the same and answer late, by hand and through `pursue_async`."""

import asyncio
import contextlib

import numpy as np
import pytest

import dmp_jax as dmp
from support import blobs, quick_fit

BLOOD = ["b0", "b1", "b2", "b3"]
NAMES = [*BLOOD, "scan", "age", "sex"]
KNOWN = {5: 0.1, 6: 0.2}
ONE_DRAW = dmp.Stop(rounds=1, budget=6, require=BLOOD)
X, Y = blobs(200, 7)


@pytest.fixture(scope="module")
def model():
    rows = [{"name": "draw", "cost": 2, "charged": "per round"}]
    rows += [
        {"name": name, "cost": 1, "columns": [j], "requires": "draw", "delay": 1 + j}
        for j, name in enumerate(BLOOD)
    ]
    rows += [{"name": "scan", "cost": 3, "columns": [4], "delay": 24}]
    rows += [{"name": name, "cost": 0, "columns": [j]} for j, name in ((5, "age"), (6, "sex"))]
    return quick_fit(X, Y, dmp.Modalities.from_rows(rows))


def sources(row, log=None, **own):
    def source(j, name):
        async def call():
            events = [] if log is None else log
            events.append(f"+{name}")
            await asyncio.sleep(0)
            events.append(f"-{name}")
            return [row[j]]

        return call

    return {name: source(j, name) for j, name in enumerate(NAMES)} | own


def run(model, stop, sources, known=KNOWN, **options):
    return asyncio.run(dmp.pursue_async(model, dmp.start(model, stop, known=known), sources, **options))


async def never():
    await asyncio.Event().wait()


def test_under_rounds_the_free_modalities_are_named_together(model):
    assert dmp.ask(model, dmp.start(model, ONE_DRAW)) == ["age", "sex"]
    assert dmp.ask(model, dmp.start(model)) == ["age"]


@pytest.mark.parametrize("billed", [False, True])
@pytest.mark.parametrize("slow", BLOOD)
@pytest.mark.parametrize("after", range(4))
def test_a_late_result_pays_no_second_draw(model, slow, after, billed):
    state = dmp.tell(model, dmp.start(model, ONE_DRAW, known=KNOWN), slow, None, billed=billed)
    others = [name for name in BLOOD if name != slow]
    for name in [*others[:after], slow, *others[after:]]:
        state = dmp.tell(model, state, name, [0.5])
    answer = dmp.decide(model, dmp.resume(model, state.to_json()))
    assert (answer.bill, answer.time) == ({"draw": 2} | dict.fromkeys(BLOOD, 1), 4)


def test_no_order_of_answers_and_late_results_passes_a_limit(model):
    rng, late_results = np.random.default_rng(0), 0
    for _ in range(60):
        stop = dmp.Stop(budget=rng.integers(3, 12), rounds=rng.choice([None, 1, 2, 3]), exhaust=True)
        state, silent = dmp.start(model, stop), []
        while waiting := dmp.ask(model, state) + silent:
            name = rng.choice(waiting)
            if name in silent:
                silent.remove(name)
                with contextlib.suppress(ValueError):
                    state = dmp.tell(model, state, name, [rng.normal()])
                    late_results += 1
            elif rng.random() < 0.5:
                state = dmp.tell(model, state, name, None, billed=rng.random() < 0.5)
                silent.append(name)
            else:
                state = dmp.tell(model, state, name, [rng.normal()])
        answer = dmp.decide(model, state)
        assert sum(answer.bill.values()) == answer.cost <= stop.budget
        assert answer.bill.get("draw", 0) <= 2 * (stop.rounds or 4)
        assert set(answer.bought) <= set(answer.bill) - {"age", "sex"}
        assert dmp.decide(model, dmp.resume(model, state.to_json())).bill == answer.bill
    assert late_results > 50


@pytest.mark.parametrize(
    "stop", [dmp.Stop(budget=7), dmp.Stop(rounds=2), dmp.Stop(deadline=5, confidence=0.9)]
)
def test_the_driver_equals_the_replay_and_calls_only_what_it_buys(model, stop):
    x = np.where(np.random.default_rng(0).random((12, 7)) < 0.2, np.nan, X[:12])
    replay = dmp.pursue(model, x, stop)
    for i, row in enumerate(x):
        log = []
        answer = dmp.decide(model, run(model, stop, sources(row, log), known={}))
        assert (answer.bought, answer.cost, answer.time) == (replay.bought[i], replay.cost[i], replay.time[i])
        assert (answer.label, answer.reason) == (replay.label[i], replay.reason[i])
        unused = {event[1:] for event in log} - {*answer.bought, "age", "sex"}
        assert all(np.isnan(row[NAMES.index(name)]) for name in unused)


def test_a_rounds_calls_run_side_by_side_and_the_rounds_in_turn(model):
    log = []
    run(model, dmp.Stop(rounds=2, exhaust=True, forbid="scan"), sources(X[0], log), known={})
    assert "".join(event[0] for event in log) == "++--" * 3


@pytest.mark.parametrize(("billed", "cost"), [(False, 5), (True, 6), ("b1", 6), (["b2"], 5)])
def test_a_call_that_times_out_is_billed_if_it_says_so_and_cancelled_at_the_end(model, billed, cost):
    async def main():
        state = dmp.start(model, ONE_DRAW, known=KNOWN)
        state = await dmp.pursue_async(
            model, state, sources(X[0], b1=never), timeout={"b1": 0}, billed=billed
        )
        assert asyncio.all_tasks() == {asyncio.current_task()}
        return state

    state = asyncio.run(main())
    assert (dmp.decide(model, state).cost, dmp.decide(model, state).bought) == (cost, ("b0", "b2", "b3"))
    assert dmp.decide(model, dmp.tell(model, state, "b1", [1])).cost == 6


def scan_that_answers_during_the_next_call():
    next_call, answered = asyncio.Event(), asyncio.Event()

    async def scan():
        await next_call.wait()
        answered.set()
        return [1]

    async def blood():
        next_call.set()
        await answered.wait()
        return [1]

    return sources(X[0], scan=scan, b0=blood)


@pytest.mark.parametrize("billed", [False, True])
@pytest.mark.parametrize("rounds", [None, 9])
def test_a_late_answer_is_taken_while_the_case_goes_on(model, rounds, billed):
    stop = dmp.Stop(require="scan", forbid=BLOOD[1:], rounds=rounds, exhaust=True)
    state = run(model, stop, scan_that_answers_during_the_next_call(), timeout={"scan": 0}, billed=billed)
    answer = dmp.decide(model, state)
    assert (set(answer.bought), answer.bill) == ({"scan", "b0"}, {"scan": 3, "draw": 2, "b0": 1})


@pytest.mark.parametrize("rounds", [None, 9])
def test_a_late_answer_never_takes_the_money_of_a_call_under_way(model, rounds):
    stop = dmp.Stop(budget=3, require="scan", forbid=BLOOD[1:], rounds=rounds, exhaust=True)
    with pytest.warns(UserWarning, match="'scan' costs 3, but only 0"):
        state = run(model, stop, scan_that_answers_during_the_next_call(), timeout={"scan": 0})
    assert dmp.decide(model, state).bill == {"draw": 2, "b0": 1}


def test_at_the_deadline_the_case_comes_back_open_and_can_go_on(model):
    log, stop = [], dmp.Stop(require="scan", exhaust=True)
    assert dmp.decide(model, run(model, stop, sources(X[0], log), deadline=0)).reason == dmp.Reason.OPEN
    assert log == []
    state = run(model, stop, sources(X[0], log, scan=never), deadline=0.3, billed=True)
    assert (dmp.decide(model, state).bill, log) == ({"scan": 3}, [])
    state = asyncio.run(dmp.pursue_async(model, state, {name: sources(X[0])[name] for name in BLOOD}))
    assert sorted(dmp.decide(model, state).bought) == BLOOD


def test_a_call_that_fails_is_declined_with_a_warning(model):
    async def down():
        raise ConnectionError("refused")

    async def wrong():
        return ["high"]

    with pytest.warns(UserWarning, match="gave no answer") as caught:
        state = run(model, ONE_DRAW, sources(X[0], b0=down, b1=wrong), billed="b1")
    assert dmp.decide(model, state).bill == {"draw": 2, "b1": 1, "b2": 1, "b3": 1}
    assert ["refused" in str(w.message) for w in caught] == [True, False]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"b0": 3}, {}, "'b0' is not a function"),
        ({"scann": never}, {}, "did you mean 'scan'"),
        ({}, {"timeout": -1}, "timeout is -1"),
        ({}, {"timeout": {"b9": 1}}, "no modality 'b9'"),
        ({}, {"deadline": float("nan")}, "deadline is nan"),
        ({}, {"billed": ["b9"]}, "no modality 'b9'"),
    ],
)
def test_wrong_arguments_are_refused_before_any_call(model, changes, options, message):
    log = []
    with pytest.raises(ValueError, match=message):
        run(model, ONE_DRAW, sources(X[0], log, **changes), **options)
    assert log == []


def test_a_missing_source_is_named(model):
    with pytest.raises(ValueError, match="no source for 'scan';"):
        run(model, ONE_DRAW, dict.fromkeys(BLOOD, never))
