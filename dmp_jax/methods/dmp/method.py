"""DMP's settings, and how it is fitted."""

import functools
import math
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array, sampled, take
from dmp_jax.core.number import Number
from dmp_jax.inference.batch import map_rows
from dmp_jax.methods.dmp.losses import NEIGHBOUR_POOL, LossSettings, training_loss
from dmp_jax.methods.dmp.network import Network
from dmp_jax.methods.dmp.policy import DMPPolicy
from dmp_jax.methods.dmp.rollouts import roll_out
from dmp_jax.methods.settings import check_choice, check_number, check_whole
from dmp_jax.tables.modalities import MAX_ITEMS
from dmp_jax.training.optimizer import Loss, adamw
from dmp_jax.training.task import Method, Rows, Task

_OBJECTIVES = ("gain", "paper", "neighbours")
# Training holds about ten float32 copies of each, 4 GB in all.
_MAX_PARAMETERS = 10**8
# The default length of training: so many passes over the rows, within these numbers of steps.
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 30, 300, 5000
# A step takes longer on a wide table, which gets fewer: steps times features are bounded, down to so many.
_MOST_WORK, _MOST_STEPS_IF_WIDE = 600_000, 2000
# A default run of more steps than this gets a lower rate, by the root of how many times longer it is.
_STEPS_AT_FULL_RATE = 600
# The most validation rows scored at a check, and at a time.
_VALIDATION_ROWS, _VALIDATION_CHUNK = 4096, 256
# A gain head starts by expecting softplus(-2), an eighth of the uncertainty, from any purchase.
_INITIAL_SCORE = -2.0


class DMP(Method):
    """Discriminative Modal Pursuit: an LSTM reads each purchase, names a class and picks the next modality.

    Attributes:
        objective: what the modality heads learn. "gain": how much each purchase improves the prediction;
            it buys by gain per price, and obeys `Stop.tradeoff`. "paper": the published loss, made
            bounded. "neighbours": the loss in the authors' code.
        initial: the modality that every case starts with, by name or number. The default is the cheapest
            or, under "gain", the best gain per price if that does better on the validation rows.
        confidence: a training case stops at this top probability, and adds no loss at later steps.
        penalty: the paper's λ, on the heads' weights and, in the paper's loss, on prices.
        width: the number of LSTM units.
        steps: the most optimiser steps; training stops earlier once the validation loss stops falling.
            The default is 30 passes over the rows, but from 300 to 5,000 steps, or 2,000 on a wide table.
        batch_size: rows in each optimiser step.
        learning_rate: AdamW's, at its peak. If `steps` is left unset, a long run gets down to a third of it.
    """

    targets = ("class", "number")

    objective: Literal["gain", "paper", "neighbours"] = "gain"
    initial: str | int | None = None
    confidence: float | None = None
    penalty: float = 0.1
    width: int = 128
    steps: int | None = None
    batch_size: int = 64
    learning_rate: float = 0.03

    def __post_init__(self) -> None:
        check_choice("objective", self.objective, _OBJECTIVES)
        if not isinstance(self.initial, str):
            check_whole("initial", self.initial, 0, MAX_ITEMS - 1, optional=True)
        check_number("confidence", self.confidence, optional=True)
        if self.confidence is not None and not 0 < self.confidence <= 1:
            raise ValueError(f"confidence is {self.confidence}; it must be above 0 and at most 1")
        check_number("penalty", self.penalty)
        check_whole("width", self.width, 1, 4096)
        check_whole("steps", self.steps, 1, 10**8, optional=True)
        check_whole("batch_size", self.batch_size, 1, 65_536)
        check_number("learning_rate", self.learning_rate)
        if not self.learning_rate:
            raise ValueError("learning_rate is 0; it must be above 0")

    def init(self, key: Array, task: Task) -> DMPPolicy:
        """An untrained policy, which predicts the labels' distribution. Every array in it is trainable."""
        catalog = task.catalog
        if self.objective == "neighbours" and not task.num_classes:
            raise ValueError('the objective "neighbours" needs classes; for a number, use "gain" or "paper"')
        network = Network(
            num_features=catalog.num_features,
            num_outputs=task.num_outputs + catalog.num_modalities,
            num_heads=catalog.max_steps + 1,
            width=int(self.width),
        )
        _check_size(network)
        try:
            initial = None if self.initial is None else task.blank.modalities.index(self.initial)
        except ValueError as error:
            raise ValueError(f"initial: {error}") from None
        prior = task.target.prior(task.train.labels, task.train.weights, task.num_outputs)
        head_bias = np.append(prior, np.full(catalog.num_modalities, _INITIAL_SCORE))
        return DMPPolicy(
            params=_initial_params(network, key, head_bias.astype(np.float32)),
            num_classes=task.num_outputs,
            initial=initial,
            scores_gain=self.objective == "gain",
            horizon=task.horizon,
            chooses_first=self.objective == "gain",
            kind=None if task.num_classes else Number(),
        )

    @property
    def loss(self) -> Loss:
        """The pure `loss(policy, task, key, batch)` for `train_step`. A batch is rows of `task.train`."""
        return _loss_on_task(self)

    def _loss_settings(self, task: Task) -> LossSettings:
        limits = task.limits
        if self.confidence is not None:
            limits = limits.replace(confidence=np.float32(self.confidence))
        return LossSettings(
            objective=self.objective,
            penalty=np.float32(self.penalty),
            limits=limits,
            num_rows=np.float32(len(task.train)),
        )

    def fit(self, key: Array, task: Task) -> DMPPolicy:
        init_key, train_key = jax.random.split(key)
        policy = self.init(init_key, task)
        batch_size = min(int(self.batch_size), len(task.train))
        by_rows = _EPOCHS * len(task.train) // batch_size
        most = np.clip(_MOST_WORK // task.catalog.num_features, _MOST_STEPS_IF_WIDE, _MOST_STEPS)
        steps = int(self.steps or np.clip(by_rows, _FEWEST_STEPS, most))
        rate = float(self.learning_rate) * (1 if self.steps else min(1, (_STEPS_AT_FULL_RATE / steps) ** 0.5))
        rows = sampled(len(task.validation), _VALIDATION_ROWS)
        # The table may be a memory map, so the device gets only the rows that neighbours are sought among.
        pool = task.train.thinned(NEIGHBOUR_POOL)
        context = jax.device_put(task.replace(train=pool, validation=take(task.validation, slice(1))))

        def mean_of(losses: Callable[..., Array], policy: DMPPolicy) -> float:
            size = min(_VALIDATION_CHUNK, batch_size)
            return float(map_rows(losses, (policy, context), (task.validation,), rows, size).mean())

        policy = task.trainer.train(
            "DMP",
            train_key,
            training_loss,
            policy,
            task.train,
            optimizer=adamw(rate, steps),
            steps=steps,
            batch_size=batch_size,
            context=(context, self._loss_settings(task)),
            validate=lambda policy, check: mean_of(_validation_losses, policy),
        )
        if not policy.chooses_first or policy.initial is not None or not np.ptp(task.full_prices):
            return policy
        # A cheap modality that says nothing by itself may still say what to buy next.
        starts = policy, policy.replace(chooses_first=False)
        return min(starts, key=functools.partial(mean_of, _losses_over_budgets))


def _check_size(network: Network) -> None:
    width, per_pair = network.width, network.width * network.num_outputs
    lstm = 4 * width * (2 * network.num_features + width)
    total = lstm + network.num_heads**2 * per_pair
    if total > _MAX_PARAMETERS:
        most = math.isqrt(max(_MAX_PARAMETERS - lstm, 0) // per_pair) - 1
        remedy = f"pass max_steps={most} or less to fit, or lower width" if most > 0 else "lower width"
        raise ValueError(
            f"with max_steps={network.num_heads - 1} and width={width}, DMP would have {total:,} parameters, "
            f"and the limit is {_MAX_PARAMETERS:,}; {remedy}"
        )


@functools.partial(jax.jit, static_argnums=0)
def _initial_params(network: Network, key: Array, head_bias: Array) -> dict[str, Array]:
    params = network.init(key, method="blank")["params"]
    # An open forget gate lets the first purchases reach the last heads from the start of training.
    bias = params["bias"].at[network.width : 2 * network.width].set(2.0)
    return {**params, "bias": bias, "head_bias": params["head_bias"] + head_bias}


@functools.cache
def _loss_on_task(method: DMP) -> Loss:
    """Equal settings give one function, which is compiled once."""
    return lambda policy, task, key, batch: training_loss(
        policy, (task, method._loss_settings(task)), key, batch
    )


@jax.jit
def _validation_losses(policy: DMPPolicy, task: Task, rows: Rows) -> Array:
    """[B] the weighted loss, averaged over every length at which the case could be cut short."""
    logits = roll_out(policy, task, task.limits, rows.values).outputs[..., : policy.num_classes]
    return rows.weights * task.target.loss(logits, rows.labels).mean(axis=0)


@jax.jit
def _losses_over_budgets(policy: DMPPolicy, task: Task, rows: Rows) -> Array:
    """[B] the area under the weighted loss, from spending nothing to the whole price list."""
    rollouts, prices = roll_out(policy, task, task.limits, rows.values), task.catalog.prices
    paid = jnp.sum(rollouts.prices[:-1] * jax.nn.one_hot(rollouts.order, task.catalog.num_modalities), axis=2)
    spans = jnp.vstack([paid, prices.money(prices.ticks.sum()) - paid.sum(axis=0)])
    losses = task.target.loss(rollouts.outputs[..., : policy.num_classes], rows.labels)
    return rows.weights * jnp.sum(spans * losses, axis=0)
