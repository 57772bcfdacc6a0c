"""One gradient step, and the optimiser that the package's own methods use."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from dmp_jax.core.node import Array, Node

# (parameters, context, key, batch of rows) -> a scalar to minimise
Loss = Callable[[Any, Any, Array, Any], Array]

# The rate rises over the first 25th of a run, and falls to a 50th of its peak.
_WARM_UP_PARTS, _FINAL_RATE = 25, 0.02
# Keeps one odd batch from undoing the rest.
_LONGEST_GRADIENT = 2.0
# Runs are a few thousand steps, too short for Adam's usual memory of a thousand.
_SECOND_MOMENT_DECAY = 0.99


class TrainState(Node):
    """What one training step hands to the next.

    Attributes:
        params: the latest parameters.
        average: their moving average, which is what is validated and kept.
        optimizer_state: Optax's own.
        step: the number of steps taken.
    """

    params: Any
    average: Any
    optimizer_state: Any
    step: Array

    @classmethod
    def start(cls, params: Any, optimizer: optax.GradientTransformation) -> "TrainState":
        return cls(params=params, average=params, optimizer_state=optimizer.init(params), step=jnp.int32(0))


@optax.inject_hyperparams
def _adamw(peak_rate: Array, steps: Array, weight_decay: Array) -> optax.GradientTransformation:
    # Optax wants a schedule's length as a plain number, so these run over a length of 1.
    rise, fall = optax.linear_schedule(0, 1, 1), optax.cosine_decay_schedule(1, 1, _FINAL_RATE)

    def rate(count: Array) -> Array:
        return peak_rate * rise((count + 1) / (steps / _WARM_UP_PARTS + 1)) * fall(count / steps)

    adam = optax.adamw(rate, b2=_SECOND_MOMENT_DECAY, weight_decay=weight_decay)
    return optax.chain(optax.clip_by_global_norm(_LONGEST_GRADIENT), adam)


_ANY_ADAMW = _adamw(0.0, 1.0, 0.0)


def adamw(learning_rate: float, steps: int, weight_decay: float = 0.01) -> optax.GradientTransformation:
    """Clipped AdamW with warm-up and cosine decay.

    The settings live in its state, so that runs of any length and rate share one compiled step.
    """
    settings = np.array([learning_rate, steps, weight_decay], np.float32)
    return optax.GradientTransformation(_adamw(*map(jnp.asarray, settings)).init, _ANY_ADAMW.update)


def train_step(
    loss: Loss,
    optimizer: optax.GradientTransformation,
    state: TrainState,
    context: Any,
    key: Array,
    batch: Any,
) -> tuple[TrainState, Array]:
    """Takes one gradient step, and returns the batch's loss too. It is pure: `jit` it as you like."""
    value, gradient = jax.value_and_grad(loss)(state.params, context, key, batch)
    updates, optimizer_state = optimizer.update(gradient, state.optimizer_state, state.params)
    params = optax.apply_updates(state.params, updates)
    # The average spans about the last tenth of the steps so far, however long the run.
    average = optax.incremental_update(params, state.average, 10 / (state.step + 10))
    return TrainState(
        params=params, average=average, optimizer_state=optimizer_state, step=state.step + 1
    ), value
