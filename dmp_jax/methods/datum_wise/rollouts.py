"""Finishes many states with a mixture of policies, through the pursuit step.

Most rollouts end after a few purchases and a few run long. So a batch has a fixed number of slots,
and a slot whose rollout has ended takes the next one waiting.
"""

import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core import step as core
from dmp_jax.core.catalog import Catalog, Values
from dmp_jax.core.node import Array, Node, concatenate, take
from dmp_jax.core.policy import Evidence
from dmp_jax.core.stop import Limits, Reason
from dmp_jax.methods.datum_wise.policy import LinearScores
from dmp_jax.training.task import Task

# Rollouts that step together, and the steps between two checks of whether all have ended.
_SLOTS = 256
_STEPS_PER_SCAN = 8


class States(Node):
    """Cases, cut down to what is needed to go on with them.

    Attributes:
        row: [S] counting the training rows, and then the validation rows.
        settled: [S, I] items paid for.
        ruled_out: [S, M] modalities declined.
        spent: [S] in ticks.
        purchases: [S] how many were made.
    """

    row: Array
    settled: Array
    ruled_out: Array
    spent: Array
    purchases: Array


class Rollouts:
    """Finishes up to `capacity` states at a time, with a mixture of up to `policies`. It compiles once."""

    def __init__(self, task: Task, capacity: int, policies: int) -> None:
        rows = concatenate([task.train, task.validation])
        self._shared = jax.device_put((task.catalog, task.limits, rows.values))
        self._task, self._labels, self._capacity, self._policies = task, rows.labels, capacity, policies

    def load(self, starts: States) -> None:
        """Sets the states to be finished."""
        self._starts = starts
        padded = jax.tree.map(lambda leaf: np.resize(leaf, (self._capacity, *leaf.shape[1:])), starts)
        self._padded = jax.device_put(padded)

    def run(self, key: Array, policy: LinearScores, shares: Array = None) -> tuple[np.ndarray, np.ndarray]:
        """[S] the error cost of each rollout's answer, and [S] the money that it went on to spend.

        With [G] `shares`, the policy is a mixture and its `buy_weights` are [G, D, M].
        """
        if shares is None:
            weights = np.broadcast_to(policy.buy_weights, (self._policies, *policy.buy_weights.shape))
            policy, shares = policy.replace(buy_weights=weights), np.eye(self._policies, dtype=np.float32)[0]
        starts, count = self._starts, len(self._starts.row)
        named, spent = jax.device_get(_finish(key, policy, shares, *self._shared, self._padded, count))
        errors = self._task.error_costs[self._labels[starts.row], named[:count]]
        return errors, self._task.catalog.prices.money(spent[:count] - starts.spent)


def _advance(
    policy: LinearScores, catalog: Catalog, limits: Limits, table: Values, state: States
) -> tuple[States, Array, Array]:
    """One pursuit step: the next state, whether the case has stopped, and the class it would name now."""
    values, acquired = take(table, state.row), state.settled[: catalog.num_modalities]
    if catalog.overlapping:
        held = acquired.astype(jnp.float32) @ catalog.reveals.astype(jnp.float32) > 0
    else:
        held = acquired[jnp.argmax(catalog.reveals, axis=0)] & catalog.reveals.any(axis=0)
    evidence = Evidence(
        features=jnp.where(held, values.features, 0.0),
        held=held,
        present=held & values.present,
        new=held,
        acquired=acquired,
        modality=jnp.int32(-1),
    )
    case = core.begin(policy, catalog, limits, values).replace(
        state=evidence, settled=state.settled, ruled_out=state.ruled_out, held=held, spent=state.spent
    )
    named = core.finish(policy, catalog, limits, case, policy.error_costs).class_index
    case, _ = core.step(policy, catalog, limits, case, values, state.purchases)
    after = state.replace(
        settled=case.settled, ruled_out=case.ruled_out, spent=case.spent, purchases=state.purchases + 1
    )
    return after, case.reason != Reason.OPEN, named


@jax.jit
def _finish(
    key: Array,
    mixture: LinearScores,
    shares: Array,
    catalog: Catalog,
    limits: Limits,
    table: Values,
    starts: States,
    count: Array,
) -> tuple[Array, Array]:
    """Runs the first `count` of the S `starts` until they stop.

    Args:
        key: draws the policy that acts at each step.
        mixture: with `buy_weights` of [G, D, M], one set for each policy.
        shares: [G] the chance that each policy acts.
        catalog: what is for sale.
        limits: for every case.
        table: the rows.
        starts: padded to a fixed size, so that this compiles once.
        count: how many of them are real.

    Returns:
        [S] the class that each names, and [S] its final bill in ticks.
    """
    size = len(starts.row)

    def step(carry: tuple, acting: Array) -> tuple[tuple, None]:
        slots, running, waiting, named, spent = carry
        policy = mixture.replace(buy_weights=mixture.buy_weights[acting])
        slots, stopped, answers = jax.vmap(_advance, (None, None, None, None, 0))(
            policy, catalog, limits, table, slots
        )
        named, spent = (
            named.at[running].set(answers, mode="drop"),
            spent.at[running].set(slots.spent, mode="drop"),
        )
        following = waiting + jnp.cumsum(stopped) - 1
        running = jnp.where(stopped, jnp.where(following < count, following, size), running)
        slots = jax.tree.map(
            lambda fresh, old: jax.vmap(jnp.where)(stopped, fresh, old), take(starts, running), slots
        )
        return (slots, running, waiting + stopped.sum(), named, spent), None

    def scan(loop: tuple) -> tuple:
        key, draw_key = jax.random.split(loop[0])
        acting = jax.random.choice(draw_key, len(shares), (_STEPS_PER_SCAN,), p=shares)
        return key, jax.lax.scan(step, loop[1], acting)[0]

    running = jnp.arange(_SLOTS)
    running, results = jnp.where(running < count, running, size), jnp.zeros(size, jnp.int32)
    first = take(starts, running), running, jnp.int32(_SLOTS), results, results
    _, (*_, named, spent) = jax.lax.while_loop(lambda loop: jnp.any(loop[1][1] < size), scan, (key, first))
    return named, spent
