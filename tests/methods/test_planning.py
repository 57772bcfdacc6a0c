"""Lookahead plans a round as a set. Columns 0 and 1 are twins, and each says more than 2, and 2 than 3."""

import jax.numpy as jnp
import numpy as np
import pytest

import dmp_jax as dmp
from dmp_jax.core.policy import Offer
from dmp_jax.methods.lookahead.rounds import can_join, exchanged, should_wait
from support import quick_fit

pytestmark = pytest.mark.usefixtures("optimised")


def twins(seed, rows=1500):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=rows)
    x = rng.normal(size=(rows, 4)) + np.outer(y, [2.5, 2.5, 1.8, 1.2])
    x[:, 1] = x[:, 0]
    return x, y


@pytest.fixture(scope="module")
def model(forecaster):
    method = dmp.Lookahead(effort=0.3, keep_rows=False)
    with forecaster:
        return quick_fit(*twins(0), method=method, validation=twins(1))


def test_one_round_leaves_out_the_twin(model):
    trace = dmp.pursue(model, twins(2)[0], dmp.Stop(budget=2, rounds=1))
    assert np.all(trace.acquired[:, :2].sum(axis=1) == 1)
    assert trace.acquired[:, 2].all()


def test_a_second_round_saves_money_at_the_same_error(model):
    x, y = twins(2)
    one, two = (dmp.pursue(model, x, dmp.Stop(budget=3, rounds=rounds)) for rounds in (1, 2))
    assert two.cost.mean() < 0.9 * one.cost.mean()
    assert np.mean(two.label != y) < np.mean(one.label != y) + 0.005


def offer(**changes):
    """Four modalities at a price and a delay of 1, with one round left."""
    ones, pending = jnp.ones(4), jnp.asarray(changes.pop("pending", [0, 0, 0, 0]), bool)
    return Offer(
        prices=ones,
        own_prices=ones,
        legal=~pending,
        money_left=jnp.float32(2),
        tradeoff=0.0,
        step=0,
        steps_left=4,
        pending=pending,
        rounds_left=jnp.float32(1),
        time_left=jnp.float32(np.inf),
        delays=ones,
        round_fees=0 * ones,
    ).replace(**changes)


@pytest.mark.parametrize(
    ("changes", "choice"), [({}, 2), ({"money_left": 1.0}, 0), ({"rounds_left": np.inf}, 0)]
)
def test_the_best_single_purchase_gives_way_to_a_better_set(changes, choice):
    # Each modality shows some facts. The first shows the most, but the next two show them all.
    facts = jnp.array([[0, 1, 1, 1, 1, 0, 0], [1, 1, 1, 0, 0, 0, 0], [0, 0, 0, 1, 1, 1, 0], [0] * 7], float)

    def gains(pending):
        return facts @ (pending @ facts == 0)

    assert exchanged(jnp.int32(0), gains, 0.0, offer(**changes)) == choice


@pytest.mark.parametrize(
    ("need", "fee", "money", "waits"),
    [
        (0.9, 0, 3, False),
        (0.2, 0, 3, True),  # The first result will mostly settle the case.
        (0.3, 5, 30, False),  # But a second draw would cost more than waiting saves.
        (0.9, 0, 1, True),  # This round has had its half of the money.
    ],
)
def test_a_purchase_waits_for_the_next_round_when_that_pays(need, fee, money, waits):
    terms = offer(pending=[1, 0, 0, 0], rounds_left=2.0, money_left=money, round_fees=jnp.full(4, fee))
    assert should_wait(1, jnp.full(4, need), terms) == waits


def test_money_is_kept_back_for_a_better_purchase_with_no_delay():
    terms = offer(pending=[1, 0, 0, 0], delays=jnp.array([1, 0, 1, 1]), prices=jnp.array([1, 1, 1, 2]))
    assert can_join(jnp.array([0, 3, 2, 1]), terms).tolist() == [False, False, True, False]
