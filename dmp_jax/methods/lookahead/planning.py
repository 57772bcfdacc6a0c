"""Trains the planner, on rounds that it has planned itself."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array, Node, take
from dmp_jax.inference.batch import map_rows
from dmp_jax.methods.lookahead.forecaster import Forecast, State
from dmp_jax.methods.lookahead.learning import deviance
from dmp_jax.methods.lookahead.policy import PurchasePolicy
from dmp_jax.methods.lookahead.rollouts import RolloutSetup, random_masks, roll_out
from dmp_jax.methods.lookahead.valuer import ValuedEnsemble
from dmp_jax.methods.predictors.base import sample
from dmp_jax.training.optimizer import adamw
from dmp_jax.training.splits import generator
from dmp_jax.training.task import Rows, Task

# How often examples are gathered, and how often each is then seen.
_GATHERINGS, _EPOCHS = 5, 3
# The shares of random purchases, of random starts, and of rows that also give a random round of any size.
_EXPLORATION, _HEAD_START, _RANDOM_ROUNDS = 0.1, 0.1, 0.3
# Bounds the memory that one gathering's examples take.
_MOST_CELLS = 15_000_000
_BATCH_SIZE, _LEARNING_RATE = 128, 1e-2


class RoundExamples(Node):
    """Rounds in the making.

    Attributes:
        before: the state in which the round is planned.
        pending: [M] what it holds so far.
        after: the valuer's forecast once those results are in.
        weights: the row's.
    """

    before: State
    pending: Array
    after: Forecast
    weights: Array


def _loss(planner: Any, networks: ValuedEnsemble, key: Array, batch: RoundExamples) -> Array:
    def one(example: RoundExamples) -> Array:
        before, after = example.before, example.after
        logs, log_need = networks.replace(planner=planner).log_plan(before, example.pending)
        uncertainty = networks.uncertainty(before.prediction)
        # If a gain is either nothing or some one amount, its root's mean is the root of need times mean.
        log_root = (jax.lax.stop_gradient(logs.gain) + log_need) / 2
        losses = (
            deviance(logs.gain, after.gain)
            + deviance(logs.later_gain, after.later_gain)
            + 0.1 * uncertainty * deviance(logs.later_cost, after.later_cost) / networks.price_unit
            + 0.3 * uncertainty**0.5 * deviance(log_root, after.gain**0.5)
        )
        return example.weights * jnp.mean(losses * ~(before.acquired | example.pending))

    return jax.vmap(one)(batch).mean()


_assess = jax.jit(jax.vmap(ValuedEnsemble.assess, (None, 0, 0, 0)))


def _gather(
    rng: np.random.Generator, policy: PurchasePolicy, setup: RolloutSetup, rows: Rows
) -> RoundExamples:
    found = roll_out(rng, policy, setup, rows, exploration=_EXPLORATION, head_start=_HEAD_START, rounds=True)
    # A state in the middle of a round shows what the results up to there would have told.
    who, step = np.nonzero(found.reached)
    number = np.arange(len(who))
    start = np.roll(np.maximum.accumulate(np.where(found.between_rounds[who, step], number, 0)), 1)
    present, acquired = found.present[who, step], found.acquired[who, step]

    first = np.flatnonzero((step == 0) & (rng.random(len(who)) < _RANDOM_ROUNDS))
    values = take(rows.values, who[first])
    shown = random_masks(rng, setup, values.available)
    whole = (~shown).astype(np.float32) @ setup.catalog.reveals.T.astype(np.float32) == 0
    who = np.concatenate([who, who[first]])
    present = np.concatenate([present, present[first] | (shown & values.present)])
    acquired = np.concatenate([acquired, acquired[first] | whole])
    before = np.concatenate([start[step > 0], first])
    after = np.concatenate([number[step > 0], len(number) + np.arange(len(first))])

    per_state = rows.features[who] * present, present, acquired
    states = map_rows(
        _assess, jax.device_put((policy.forecaster,)), per_state, np.arange(len(who)), setup.chunk
    )
    # A price list may allow no purchase at all, and training needs one example.
    before, after = np.append(before, 0), np.append(after, 0)
    return RoundExamples(
        before=take(states, before),
        pending=acquired[after] & ~acquired[before],
        after=take(states.forecast, after),
        weights=rows.weights[who[after]],
    )


def fit_planner(
    key: Array, policy: PurchasePolicy, setup: RolloutSetup, task: Task, steps: int
) -> PurchasePolicy:
    """The policy with its planner trained. Nothing else in it changes."""
    networks = policy.forecaster
    assert isinstance(networks, ValuedEnsemble)
    cells = task.catalog.num_features + 6 * task.catalog.num_modalities
    count = min(steps * _BATCH_SIZE // (_GATHERINGS * _EPOCHS), _MOST_CELLS // cells) // setup.horizon + 1

    def with_planner(planner: Any) -> PurchasePolicy:
        return policy.replace(forecaster=networks.replace(planner=planner))

    def refresh(planner: Any, check: int) -> RoundExamples:
        rng = generator(key, check)
        return _gather(rng, with_planner(planner), setup, sample(rng, task.train, count))

    planner = task.trainer.train(
        "Rounds",
        jax.random.fold_in(key, 1),
        _loss,
        networks.planner,
        refresh(networks.planner, 0),
        optimizer=adamw(_LEARNING_RATE, steps, 0.05),
        steps=steps,
        batch_size=_BATCH_SIZE,
        context=networks.with_params((None, None)).replace(planner=None),
        refresh=refresh,
        checks=_GATHERINGS,
    )
    return with_planner(planner)
