"""Live cases, lazy extraction and table replay are one pursuit: same order, same bill, same label."""

import collections
from decimal import Decimal

import numpy as np
import pytest

import dmp_jax as dmp
from support import Erratic, blobs, quick_fit, random_price_list, with_timing

METHODS = {
    "erratic": Erratic,
    "dmp": lambda: dmp.DMP(width=16, steps=30),
    "lookahead": lambda: dmp.Lookahead(effort=0.05),
    "l1svm": lambda: dmp.baselines.L1SVM(),
}
SLOW = ("erratic", "dmp", "l1svm")
ROWS = 16
TIME_LIMITS = [{}, {}, {}, {"rounds": 1}, {"rounds": 2}, {"deadline": 1.3}, {"rounds": 3, "deadline": 25}]


def with_gaps(x, rng, share):
    return np.where(rng.random(x.shape) < share, np.nan, x)


def random_stop(rng, model):
    names = list(rng.permutation(model.modalities.names))
    required = names[:1] if rng.random() < 0.3 else []
    needed = [model.modalities.items[item] for item in model.modalities.with_needs(required)]
    budget = model.modalities.price_of(required) + rng.choice([0.1, 0.3, 1.4, 6, 20])
    return dmp.Stop(
        budget=round(budget, 2) if rng.random() < 0.6 else None,
        confidence=rng.choice([None, 0.8, 0.97]),
        tradeoff=rng.choice([None, 0.01, 0.3]),
        exhaust=rng.random() < 0.3,
        refer_above=0.2,
        require=required if len(needed) <= model.catalog.max_steps else [],
        forbid=[name for name in names[1:2] if name not in needed and rng.random() < 0.3],
        **(rng.choice(TIME_LIMITS) if not required else {}),
        **({"positive": 1, "threshold": 0.3} if rng.random() < 0.2 else {}),
    )


def live(model, row, stop, columns, **options):
    state = dmp.start(model, stop, **options)
    while names := dmp.ask(model, state):
        # A round's answers come back in another order than they were asked in.
        state = dmp.tell(model, state, names[-1], {j: row[j] for j in columns[names[-1]]})
    return dmp.decide(model, dmp.resume(model, state.to_json()))


def lazy(model, x, stop, columns, **options):
    calls = collections.Counter()

    def extractor(name):
        def extract(rows):
            calls.update((name, row) for row in rows)
            return x[np.ix_(rows, columns[name])]

        return extract

    extractors = {name: extractor(name) for name in columns}
    return dmp.pursue_lazy(model, range(len(x)), extractors, stop, batch_size=11, **options), calls


@pytest.mark.parametrize(
    ("seed", "method"),
    [pytest.param(i, name, marks=[pytest.mark.slow] * (name in SLOW)) for i, name in enumerate(METHODS)]
    + [pytest.param(i, "erratic", marks=pytest.mark.slow) for i in range(4, 12)],
)
def test_live_lazy_and_replay_agree(seed, method):
    rng = np.random.default_rng(seed)
    rows = with_timing(random_price_list(rng), rng)
    columns = {row["name"]: row["columns"] for row in rows if row["columns"]}
    x, y = blobs(columns=8)
    fitted = quick_fit(
        with_gaps(x, rng, 0.1),
        y,
        dmp.Modalities.from_rows(rows),
        method=METHODS[method](),
        seed=seed,
        max_steps=4 + seed % 3,
    )
    reasons, purchases = set(), 0
    for trial in range(12):
        prices = {row["name"]: Decimal(int(rng.choice([0, 10, 20, 30, 110, 517]))) / 100 for row in rows}
        model = dmp.reprice(fitted, prices)
        stop = random_stop(rng, model)
        x = with_gaps(blobs(ROWS, columns=8, seed=trial + 1)[0], rng, rng.choice([0, 0.2, 0.6]))
        stakes = np.resize([0.1, 1, 7], ROWS) if trial % 2 else None
        explore, keys = 0.5 if trial % 3 else None, np.arange(2 * ROWS, dtype=np.uint32).reshape(ROWS, 2)
        replay = dmp.pursue(model, x, stop, stakes=stakes, explore=explore, key=keys)
        assert (replay.cost <= (stop.budget or np.inf)).all()

        trace, calls = lazy(model, x, stop, columns, stakes=stakes, explore=explore, key=keys)
        for field in (
            "order",
            "cost",
            "label",
            "acquired",
            "reason",
            "round",
            "time",
            "referred",
            "declined",
        ):
            np.testing.assert_array_equal(getattr(trace, field), getattr(replay, field), err_msg=field)
        np.testing.assert_allclose(trace.probs, replay.probs, atol=1e-4)
        assert set(calls.values()) <= {1}
        for name, row in calls:
            declined = np.isnan(x[row, columns[name]]).all()
            assert declined or replay.acquired[row, model.modalities.index(name)]

        for i, row in enumerate(x):
            own = None if stakes is None else stakes[i]
            answer = live(model, row, stop, columns, stakes=own, explore=explore, key=keys[i])
            assert answer.explored == replay.explored[i]
            assert answer.declined == tuple(np.array(replay.names)[replay.declined[i]])
            assert (answer.bought, answer.referred) == (replay.bought[i], replay.referred[i])
            assert (answer.time, answer.cost, answer.label, answer.reason) == (
                replay.time[i],
                replay.cost[i],
                replay.label[i],
                replay.reason[i],
            )
            np.testing.assert_allclose(answer.probs, replay.probs[i], atol=1e-4)
            bill = {item: Decimal(str(price)) for item, price in answer.bill.items()}
            assert all(paid == prices[item] or paid % prices[item] == 0 for item, paid in bill.items())
            assert sum(bill.values()) == Decimal(str(answer.cost))
        reasons |= set(replay.reason.tolist())
        purchases += (replay.order >= 0).sum()
    assert len(reasons) >= 3
    assert purchases > 100


def test_suggestions_given_together_are_all_accepted_in_any_order():
    rng = np.random.default_rng(0)
    rows = random_price_list(rng)
    columns = {row["name"]: row["columns"] for row in rows if row["columns"]}
    x, y = blobs(columns=8)
    fitted = quick_fit(
        with_gaps(x, rng, 0.1), y, dmp.Modalities.from_rows(rows), method=Erratic(), max_steps=4
    )
    several = 0
    for row in with_gaps(x[:150], rng, 0.2):
        model = dmp.reprice(fitted, {r["name"]: rng.choice([0, 0.1, 0.2, 0.3, 1.1]) for r in rows})
        stop = random_stop(rng, model).replace(rounds=None, deadline=None)
        state, pending = dmp.start(model, stop), []
        while pending := pending + dmp.ask(model, state, top=int(rng.integers(1, 4)), pending=pending):
            assert len(set(pending)) == len(pending)
            several += len(pending) > 1
            name = pending.pop(rng.integers(len(pending)))
            state = dmp.tell(model, state, name, row[columns[name]])
        answer = dmp.decide(model, state)
        assert answer.reason != dmp.Reason.OPEN
        assert answer.cost == model.modalities.price_of(answer.bought) <= (stop.budget or np.inf)
        if stop.require and not np.isnan(row).any() and model.modalities.price_of(stop.require):
            assert stop.require[0] in answer.bought
    assert several > 100
