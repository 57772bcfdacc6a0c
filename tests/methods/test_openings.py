"""Under a hard budget a case first buys the panel that did best for that money."""

from unittest import mock

import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.neighbors import KNeighborsRegressor

import dmp_jax as dmp
from dmp_jax.core.policy import Offer
from dmp_jax.functional import prepare
from dmp_jax.methods.lookahead.closed_form import ClosedForm
from dmp_jax.methods.lookahead.openings import Openings
from dmp_jax.methods.lookahead.panels import find_levels, grow_chain, loss_of_near_rows
from dmp_jax.methods.lookahead.policy import PurchasePolicy
from dmp_jax.methods.lookahead.rollouts import RolloutSetup
from support import blobs, quick_fit

ROWS = [
    {"name": "a", "cost": 1, "columns": [0]},
    {"name": "b", "cost": 0.1, "columns": [1], "requires": "fee"},
    {"name": "c", "cost": 0.2, "columns": [2], "requires": "fee"},
    {"name": "d", "cost": 5, "columns": [3, 4, 5]},
    {"name": "fee", "cost": 2},
]


def wanted(money, acquired=(), forbidden=(), tradeoff=0.0, inflation=1.0):
    """With b and c as the opening from 2.3, and none from 5."""
    book = prepare(0, *blobs(40), dmp.Modalities.from_rows(ROWS)).catalog.book
    starts = book.prices.budget_ticks(np.array([2.3, 5]))
    openings = Openings.of(book, starts, [np.array([0, 1, 1, 0], bool)])
    acquired, ones = np.isin(range(4), acquired), jnp.ones(4)
    offer = Offer(
        **dict.fromkeys(("prices", "own_prices", "delays", "round_fees"), ones),
        **dict.fromkeys(("steps_left", "rounds_left", "time_left"), np.inf),
        legal=~acquired & ~np.isin(range(4), forbidden),
        money_left=np.float32(money),
        tradeoff=tradeoff,
        step=0,
        pending=np.zeros(4, bool),
    )
    return np.flatnonzero(openings.wanted(acquired, offer, inflation)).tolist()


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ({"money": 2.2}, []),
        ({"money": 2.3}, [1, 2]),
        ({"money": 4.9}, [1, 2]),
        ({"money": 5}, []),
        ({"money": np.inf}, []),
        ({"money": 0.2, "acquired": [1]}, [2]),  # What it has spent, the fee too, counts towards its budget.
        ({"money": 3, "forbidden": [2]}, []),
        ({"money": 3, "tradeoff": 0.01}, []),
        ({"money": 230, "inflation": 100}, [1, 2]),
    ],
)
def test_the_whole_budget_picks_the_opening(case, expected):
    assert wanted(**case) == expected


def districts(seed, rows=3000):
    """Columns 2 and 3 place a case on a fine chessboard. Column 0 says more than either, and 1 a little."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 1, (rows, 4))
    y = np.floor(4 * x[:, 2:]).sum(axis=1).astype(int) % 2
    x[:, :2] = rng.normal(size=(rows, 2)) + np.outer(y, [2, 1])
    return x, y


@pytest.mark.parametrize("target", ["class", "number"])
def test_near_rows_score_a_panel_as_scikit_learn_does(target):
    task = prepare(0, *districts(0, 600), validation=districts(1, 200), target=target)
    stored, rows, read = task.train, task.validation, np.array([0, 0, 1, 1], bool)
    wanted, right = (np.eye(2)[r.labels] if target == "class" else r.labels[:, None] for r in (stored, rows))
    estimates = KNeighborsRegressor(8).fit(stored.features[:, read], wanted).predict(rows.features[:, read])
    expected = np.square(estimates - right).sum(axis=1).mean()
    assert loss_of_near_rows(stored, rows, read, task.num_estimates) == pytest.approx(expected, rel=1e-4)


def test_near_rows_find_the_partner_of_a_column_and_add_no_noise():
    x, y = districts(0)
    x[:, :2] = np.random.default_rng(1).normal(size=(len(x), 2))
    task, columns = prepare(0, x, y), np.eye(4, dtype=bool)
    chain = grow_chain(
        columns[2],
        lambda panels: [(1, panels[0] | column) for column in columns],
        lambda panel: loss_of_near_rows(task.train, task.validation, panel, 2),
    )
    assert [np.flatnonzero(entry.panel).tolist() for entry in chain] == [[2, 3]]


def test_the_search_proposes_a_pair_that_the_forecaster_cannot_see():
    x, y = districts(0, 1500)
    # Column 2 now says the most by itself. A linear model prefers any partner for it to column 3.
    y = np.where(x[:, 2] > 0.75, 1, y)
    x[:, :2] = np.random.default_rng(1).normal(size=(len(x), 2)) + 0.25 * y[:, None]
    task = prepare(0, x, y)
    with mock.patch("dmp_jax.methods.lookahead.closed_form._is_far_from_linear", return_value=False):
        policy = PurchasePolicy.of(ClosedForm.fit(task), task.catalog)
    setup = RolloutSetup(catalog=task.catalog, limits=task.limits, horizon=2, optimisation=0)

    def best_pair(num_rows):
        levels = find_levels(np.random.default_rng(0), policy, setup, task, num_rows)
        return np.flatnonzero(levels[-2].panels[0]).tolist()

    assert best_pair(400) == [2, 3]
    assert 3 not in best_pair(len(task.train))  # No rows are left to be the near ones.


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_it_plans_for_the_budget_in_hand():
    model = quick_fit(*districts(0), method=dmp.Lookahead(effort=0.5), validation=districts(1))
    x, y = districts(2)
    assert dmp.pursue(model, x, dmp.Stop(budget=1)).acquired[:, 0].all()
    for rounds in (None, 1):
        trace = dmp.pursue(model, x, dmp.Stop(budget=2, rounds=rounds))
        assert trace.acquired[:, 2:].all()
        assert np.mean(trace.label != y) < 0.09  # Columns 0 and 1 allow .132.
