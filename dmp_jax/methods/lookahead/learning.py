"""Trains Lookahead's networks on the states that its own purchases reach, gathered afresh as it improves."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array, Node, concatenate, take
from dmp_jax.methods.lookahead.forecaster import Forecast
from dmp_jax.methods.lookahead.policy import PurchasePolicy
from dmp_jax.methods.lookahead.rollouts import RolloutSetup, random_masks, roll_out, squared_errors
from dmp_jax.methods.lookahead.valuer import ValuedEnsemble
from dmp_jax.methods.predictors.base import sample
from dmp_jax.training.loop import Trainer
from dmp_jax.training.optimizer import adamw
from dmp_jax.training.splits import generator
from dmp_jax.training.task import Rows

# The shares of random purchases, of random starts and of random masks. They keep every state learned.
_EXPLORATION = _HEAD_START = _RANDOM_MASK_SHARE = 0.15
# Random bits cost more than the layers that they mask, so a batch shares a few dropout patterns.
_DROPOUT_PATTERNS = 32
_LEARNING_RATE = 1e-2
# In rows' worth of squared error. Later rounds are nearly always better, whatever a few lucky rows say.
_EARLY_HANDICAP = 3.0


class Examples(Node):
    """States to learn from. `bought` is -1 where there is only a label to learn; see `Rollouts`."""

    features: Array
    present: Array
    labels: Array
    weights: Array
    prediction: Array
    bought: Array
    outcome: Forecast


class LossContext(Node):
    """All that the loss reads besides the parameters and the examples.

    Attributes:
        networks: with no parameters of their own.
        noise: [E, F] the standard deviation added to each predictor's inputs.
        dropout: [E].
    """

    networks: ValuedEnsemble
    noise: Array
    dropout: Array


def deviance(log_mean: Array, target: Array) -> Array:
    """Poisson's loss: least at the mean, like the squared error, but as careful with small gains as large."""
    return jnp.exp(log_mean) - target * log_mean


def joint_loss(params: Any, context: LossContext, key: Array, batch: Examples) -> Array:
    """The predictors' loss, plus the valuer's deviance on the purchase that was made."""
    networks = context.networks.with_params(params)
    width, depth, _ = networks.ensemble.shape
    size, rate = len(batch.labels), context.dropout[:, None, None]
    noise_key, dropout_key = jax.random.split(key)
    # Uniform noise is much quicker to draw than Gaussian, and regularises as well.
    noise = jax.random.uniform(noise_key, batch.features.shape, minval=-(3**0.5), maxval=3**0.5)
    kept = jax.random.uniform(dropout_key, (_DROPOUT_PATTERNS, len(rate), depth + 1, width)) >= rate
    keep = jnp.tile(kept / (1 - rate), (size // _DROPOUT_PATTERNS, 1, 1, 1))

    def one(example: Examples, noise: Array, keep: Array) -> Array:
        noise *= context.noise
        logits, hidden = networks.ensemble.each(example.features, example.present, noise, keep)
        label_loss = networks.target.loss(logits, example.labels).mean()
        seen = example.features + noise[0], example.present, jax.lax.stop_gradient(hidden[0])
        logs, outcome = networks.log_forecast(*seen, example.prediction, example.bought), example.outcome
        cost_loss = deviance(logs.later_cost, outcome.later_cost) / networks.price_unit
        value_loss = (
            deviance(logs.gain, outcome.gain)
            + deviance(logs.later_gain, outcome.later_gain)
            + 0.1 * networks.uncertainty(example.prediction) * cost_loss
        )
        return example.weights * (label_loss + jnp.where(example.bought >= 0, value_loss, 0))

    return jax.vmap(one)(batch, noise, keep).mean()


@dataclasses.dataclass(frozen=True, kw_only=True)
class JointTraining:
    """Trains one shape of policy.

    Attributes:
        networks: with no parameters of their own.
        policy: buys with them.
        noise: as in `LossContext`.
        dropout: as in `LossContext`.
        setup: where examples are gathered.
        batch_size: a multiple of 32.
        weight_decay: AdamW's.
        trainer: the task's.
    """

    networks: ValuedEnsemble
    policy: PurchasePolicy
    noise: np.ndarray
    dropout: np.ndarray
    setup: RolloutSetup
    batch_size: int
    weight_decay: float
    trainer: Trainer

    def with_params(self, params: Any) -> PurchasePolicy:
        """The policy with these parameters."""
        return self.policy.replace(forecaster=self.networks.with_params(params))

    def _masked(self, rng: np.random.Generator, rows: Rows, count: int) -> Examples:
        rows, nothing = sample(rng, rows, count), np.zeros(count, np.float32)
        num_outputs = self.networks.ensemble.shape[2]
        return Examples(
            features=rows.features,
            present=random_masks(rng, self.setup, rows.values.available) & rows.values.present,
            labels=rows.labels,
            weights=rows.weights,
            prediction=np.zeros((count, num_outputs), np.float32),
            bought=np.full(count, -1, np.int32),
            outcome=Forecast(gain=nothing, later_gain=nothing, later_cost=nothing),
        )

    def _gather(
        self, rng: np.random.Generator, guide: PurchasePolicy | None, rows: Rows, steps: int, breadth: float
    ) -> Examples:
        """Examples for `steps` steps: from the guide's rollouts or, without one, from random masks alone."""
        count = min(steps * self.batch_size, self.setup.most_states)
        if guide is None:
            return self._masked(rng, rows, count)
        chosen = sample(rng, rows, int(count * (1 - breadth)) // (self.setup.horizon + 1) + 1)
        rollouts = roll_out(rng, guide, self.setup, chosen, exploration=_EXPLORATION, head_start=_HEAD_START)
        who = np.nonzero(rollouts.reached)[0]
        states = take(rollouts, rollouts.reached)
        visited = Examples(
            features=chosen.features[who],
            present=states.present,
            labels=chosen.labels[who],
            weights=chosen.weights[who],
            prediction=states.prediction,
            bought=states.bought,
            outcome=states.outcome,
        )
        return concatenate([visited, self._masked(rng, rows, int(count * breadth) + 1)])

    def train(
        self,
        name: str,
        key: Array,
        params: Any,
        rows: Rows,
        *,
        steps: int,
        rounds: int,
        warm_up: int,
        guide: PurchasePolicy | None = None,
        breadth: float = _RANDOM_MASK_SHARE,
        validation: Rows | None = None,
        rate_scale: float = 1.0,
    ) -> Any:
        """Returns trained parameters.

        Args:
            name: of the stage.
            key: for the batches, the noise and the rollouts.
            params: where to start.
            rows: to learn from.
            steps: of the optimiser, in all.
            rounds: how often examples are gathered.
            warm_up: how many rounds follow the guide, before the networks in training take over.
            guide: buys in those rounds; without one their examples are all random masks.
            breadth: the share of random masks among the guide's examples.
            validation: on which the best round is chosen.
            rate_scale: scales the learning rate.
        """
        gather_key, validation_key = jax.random.split(jax.random.fold_in(key, 1))

        def refresh(params: Any, check: int) -> Examples:
            rng = generator(gather_key, check)
            if check < warm_up:
                return self._gather(rng, guide, rows, steps // rounds + 1, breadth)
            return self._gather(rng, self.with_params(params), rows, steps // rounds + 1, _RANDOM_MASK_SHARE)

        def validate(params: Any, check: int) -> float:
            assert validation is not None
            rollouts = roll_out(
                generator(validation_key, check), self.with_params(params), self.setup, validation
            )
            handicap = _EARLY_HANDICAP * (1 - (check - 1) / rounds) / len(validation)
            errors = squared_errors(self.networks.target.estimate(rollouts.prediction), validation)
            return float(rollouts.average(errors).mean()) + handicap

        return self.trainer.train(
            name,
            key,
            joint_loss,
            params,
            refresh(params, 0),
            optimizer=adamw(_LEARNING_RATE * rate_scale, steps, self.weight_decay),
            steps=steps,
            batch_size=self.batch_size,
            context=LossContext(networks=self.networks, noise=self.noise, dropout=self.dropout),
            validate=None if validation is None else validate,
            refresh=refresh,
            checks=rounds,
            # The falling rate brings late gains, so only a run that has long been getting worse is cut.
            patience=rounds // 2 + 1,
        )
