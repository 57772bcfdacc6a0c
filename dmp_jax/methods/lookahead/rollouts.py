"""Sends rows through the pursuit step under the current networks, and notes what each purchase brought."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core import step as core
from dmp_jax.core.catalog import Catalog, Values, revealed
from dmp_jax.core.node import Array, Node, static
from dmp_jax.core.policy import Advice, Offer
from dmp_jax.core.stop import Limits, trimmed
from dmp_jax.core.target import truth
from dmp_jax.inference.batch import map_rows
from dmp_jax.inference.compiled import optimised_to
from dmp_jax.methods.lookahead.forecaster import Forecast, State
from dmp_jax.methods.lookahead.policy import PurchasePolicy
from dmp_jax.training.task import Rows

# The rows in one call. A wide table has fewer, to bound the memory that their states take.
_CHUNK, _FEWEST_IN_CHUNK, _CELLS_IN_CHUNK = 256, 16, 2**18
# Bounds the memory that one round's examples take.
_CELLS_IN_ROUND = 30_000_000
# An accelerator takes so many times the rows, in about the same time.
_ON_ACCELERATOR = 16
# A purchase opens up a follow-up that pays this many times the best rate on offer before it.
_OPENED_UP = 1.4
# In rounds, a row closes each after a purchase with a chance of its own, up to this.
_MOST_CLOSING = 0.5


class RolloutSetup(Node):
    """What is for sale, the budget, H (the most purchases in a rollout), and the compiler's level."""

    catalog: Catalog
    limits: Limits
    horizon: int = static()
    optimisation: int = static(default=1)

    @property
    def _width(self) -> int:
        return self.catalog.num_features + self.catalog.num_modalities

    @property
    def most_states(self) -> int:
        """How many may be gathered for one round of training."""
        return _CELLS_IN_ROUND // self._width

    @property
    def chunk(self) -> int:
        size = int(np.clip(_CELLS_IN_CHUNK // self._width, _FEWEST_IN_CHUNK, _CHUNK))
        return size if jax.default_backend() == "cpu" else _ON_ACCELERATOR * size


class Rollouts(Node):
    """The H + 1 states of each of N rows; every field starts with [N, H + 1].

    Attributes:
        present: [..., F] the values held.
        acquired: [..., M] the modalities held.
        between_rounds: whether no result is awaited.
        prediction: [..., K] from the networks.
        worth: the best gain per price on offer.
        spent: money.
        reached: False for the repeats after a stop.
        bought: the purchase made from this state, or -1.
        outcome: what that purchase brought, which is what the valuer should have forecast.
    """

    present: Array
    acquired: Array
    between_rounds: Array
    prediction: Array
    worth: Array
    spent: Array
    reached: Array
    bought: Array
    outcome: Forecast

    def average(self, per_state: np.ndarray) -> np.ndarray:
        """Averages [N, H + 1, ...] values over budgets, from the first purchase to past the largest bill."""
        end = 1.3 * self.spent.max() + 1e-30
        spans = np.diff(self.spent[:, 1:], axis=1, append=end)
        return np.einsum("nt,nt...->n...", spans / spans.sum(axis=1, keepdims=True), per_state[:, 1:])


class _ExploringPolicy(PurchasePolicy):
    """A policy that never wishes to stop.

    Attributes:
        noise: [H, M] shakes the scores of one row's purchases.
        closes: [H] whether each purchase waits for a new round.
    """

    noise: Array
    closes: Array

    def advise(self, state: State, offer: Offer) -> Advice:
        scores, place = self.rank(state, offer)[0].scores, offer.step + offer.pending.sum()
        return Advice(
            logits=state.prediction,
            scores=jnp.log(scores + 1e-30) + self.noise.at[place].get(mode="clip"),
            wait=self.closes.at[place].get(mode="fill", fill_value=True),
        )


def _roll_out(
    policy: PurchasePolicy,
    setup: RolloutSetup,
    exploration: Array,
    values: Values,
    known: Array,
    seed: Array,
    own_limits: dict[str, Array],
) -> Rollouts:
    catalog, limits, horizon = setup.catalog, setup.limits.replace(**own_limits), setup.horizon
    draws = jax.random.uniform(jax.random.key(seed), (horizon, catalog.num_modalities + 1), minval=1e-9)
    # Most purchases are shaken a little, which compares the near-best; a few are made blindly.
    shake = jnp.where(draws[:, :1] < exploration, 1e3, 1.5 * exploration)
    # A draw's later digits are as good as another draw.
    closes = draws[:, 0] * 1024 % 1 < _MOST_CLOSING * (draws[0, 0] * 1024 % 1) ** 2
    exploring = _ExploringPolicy(
        **vars(policy), noise=-jnp.log(-jnp.log(draws[:, 1:])) * shake, closes=closes
    )

    def record(case: core.Case) -> tuple[Any, ...]:
        offer, _ = core.make_offer(catalog, limits, case, case.purchases)
        return (
            case.state,
            policy.plans(case.state.forecast, offer),
            offer.legal,
            catalog.prices.money(case.spent),
            case.pending.any(),
        )

    case, (states, (gain, cost), legal, spent, waiting) = core.rollout(
        exploring, catalog, limits, values, known=known, steps=horizon, record=record
    )
    steps, bought = jnp.arange(horizon + 1), jnp.append(case.order[:horizon], -1)
    rates = jnp.where(legal, gain / cost, 0)
    best, worth = rates.argmax(axis=1), rates.max(axis=1)
    after = functools.partial(jnp.roll, shift=-1, axis=0)
    # A purchase is credited only with what it opened up. Otherwise any cheap one would borrow the rate of
    # the good one after it.
    goes_on = after(worth) > _OPENED_UP * worth
    return Rollouts(
        present=states.present,
        acquired=states.acquired,
        between_rounds=~waiting,
        prediction=states.prediction,
        worth=worth,
        spent=spent,
        reached=steps <= case.purchases,
        bought=bought,
        outcome=Forecast(
            gain=policy.forecaster.gain(states.prediction, after(states.prediction)),
            later_gain=after(gain[steps, best]) * goes_on,
            later_cost=after(cost[steps, best]) * goes_on,
        ),
    )


@functools.cache
def _in_chunks(level: int) -> Callable[..., Rollouts]:
    return jax.jit(jax.vmap(_roll_out, (None, None, None, 0, 0, 0, 0)), compiler_options=optimised_to(level))


def random_masks(rng: np.random.Generator, setup: RolloutSetup, available: np.ndarray) -> np.ndarray:
    """[N, F] random sets of modalities: half of about a rollout's size, half of any size."""
    num_rows, available = len(available), available & ~setup.limits.forbidden
    densest = np.where(
        rng.random(num_rows) < 0.5, min(1.0, 1.5 * setup.horizon / np.sum(~setup.limits.forbidden)), 1.0
    )
    chosen = available & (rng.random(available.shape, np.float32) < (rng.random(num_rows) * densest)[:, None])
    return revealed(setup.catalog, chosen)


def roll_out(
    rng: np.random.Generator,
    policy: PurchasePolicy,
    setup: RolloutSetup,
    rows: Rows,
    *,
    exploration: float = 0,
    head_start: float = 0,
    rounds: bool = False,
    budgets: np.ndarray | None = None,
) -> Rollouts:
    """Rolls out each row once.

    Args:
        rng: decides the noise.
        policy: chooses the purchases.
        setup: what is for sale.
        rows: the cases.
        exploration: the chance that a purchase is made at random.
        head_start: the chance that a rollout starts from a random mask, to reach deep and unusual states.
        rounds: whether to buy in rounds, of random lengths.
        budgets: [N] hard budgets, in ticks.
    """
    if rounds:
        setup = setup.replace(limits=setup.limits.replace(rounds=np.float32(setup.horizon)))
    known = random_masks(rng, setup, rows.values.available) & (rng.random((len(rows), 1)) < head_start)
    seeds = np.arange(len(rows), dtype=np.int32) + np.int32(2 * rng.integers(2**29))
    # Half the rows buy as if money had a value, so that both orders of buying are learned.
    own_limits = {
        "tradeoff": np.where((seeds % 2 == 1) & (budgets is None), np.float32(1e-30), np.float32(0)),
        "budget": np.full(len(rows), setup.limits.budget if budgets is None else budgets, np.int32),
    }
    setup = setup.replace(limits=trimmed(setup.limits))
    shared = jax.device_put((policy, setup, np.float32(exploration)))
    return map_rows(
        _in_chunks(setup.optimisation),
        shared,
        (rows.values, known, seeds, own_limits),
        np.arange(len(rows)),
        setup.chunk,
    )


def squared_errors(estimates: np.ndarray, rows: Rows) -> np.ndarray:
    """[N, ...] weighted, of [N, ..., E] estimates.

    For classes these are Brier scores: steadier than errors, and not ruled by a few rows as log-loss is.
    """
    spread = (slice(None), *[None] * (estimates.ndim - 2))
    return rows.weights[spread] * np.square(estimates - truth(rows.labels[spread], estimates.shape[-1])).sum(
        -1
    )


def standard_error(differences: np.ndarray) -> np.ndarray:
    """Of the mean over the leading axis."""
    return differences.std(axis=0) / len(differences) ** 0.5
