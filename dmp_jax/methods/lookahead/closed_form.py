"""Forecasts without a network: a purchase is worth the variance of a logistic model that it explains."""

from typing import Self

import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array
from dmp_jax.methods.lookahead.forecaster import Forecast, Forecaster, State
from dmp_jax.methods.predictors.linear import Logistic
from dmp_jax.training.task import Task

_TINY = 1e-9


class ClosedForm(Forecaster):
    """Each modality's features are turned into independent *components*, R in all.

    Attributes:
        logistic: predicts the class.
        components: [R, F] weights on the standardised features, which give each a variance of 1.
        members: [M, R] the components of each modality.
        reveals: [M, F] as in `Catalog`.
        opens: [M, M] whether buying the first pays for something that the second requires.
        own_prices: [M] in training.
        full_prices: [M] the same, with all that each requires.
    """

    logistic: Logistic
    components: Array
    members: Array
    reveals: Array
    opens: Array
    own_prices: Array
    full_prices: Array

    @classmethod
    def fit(cls, task: Task) -> Self:
        catalog, count = task.catalog, task.catalog.num_modalities
        logistic = Logistic.fit(task.train, task.blank.encoder, task.num_classes)
        identity, correlation = np.eye(catalog.num_features), logistic.gaussian.correlation
        components = [
            np.linalg.solve(np.linalg.cholesky(correlation[np.ix_(own, own)]), identity[own])
            for own in catalog.reveals
        ]
        paid = catalog.book.requirements & (catalog.prices.ticks > 0)
        required = paid & ~np.eye(*paid.shape, dtype=bool)
        return cls(
            target=task.target.weighted_for(task.train.labels, task.train.weights),
            price_unit=np.float32(task.full_prices.mean() or 1),
            logistic=logistic,
            components=np.concatenate(components).astype(np.float32),
            members=np.repeat(np.eye(count, dtype=np.float32), catalog.reveals.sum(axis=1), axis=1),
            reveals=catalog.reveals,
            opens=(paid @ required.T) & ~np.eye(count, dtype=bool),
            own_prices=catalog.prices.money(catalog.prices.ticks[:count]).astype(np.float32),
            full_prices=task.full_prices.astype(np.float32),
        )

    def log_probs(self, features: Array, present: Array) -> Array:
        return self.logistic.predict(features, present)[0]

    def assess(self, features: Array, present: Array, acquired: Array) -> State:
        log_probs, unexplained = self.logistic.predict(features, present)
        forecast = self._forecast(log_probs, unexplained, acquired)
        return State(
            features=features, present=present, acquired=acquired, log_probs=log_probs, forecast=forecast
        )

    def plan(self, state: State, pending: Array) -> tuple[Forecast, Array]:
        known = self.logistic.gaussian.known(state.present) | jnp.any(self.reveals & pending[:, None], axis=0)
        forecast = self._forecast(state.log_probs, self.logistic.given(known)[1], state.acquired | pending)
        # A purchase is needed as far as the pending ones are expected to leave the case in doubt.
        left = 1 - jnp.sum(state.forecast.gain * pending) / self.uncertainty(state.log_probs)
        need = jnp.full_like(forecast.gain, jnp.maximum(left, 0.1))
        return forecast.replace(gain=forecast.gain * need, later_gain=forecast.later_gain * need), need

    def _forecast(self, log_probs: Array, unexplained: Array, acquired: Array) -> Forecast:
        # Each component would move the logits by about one standard deviation, up or down.
        moves = self.components @ unexplained.T * self.logistic.sharpness(unexplained)
        gains = self.target.gain(log_probs, log_probs + jnp.stack([moves, -moves])).mean(axis=0)
        uncertainty = self.uncertainty(log_probs)
        shares = self.members @ gains / uncertainty + _TINY

        # The follow-ups are those that share an unpaid fee or prerequisite, and then pay better than this.
        unpaid = ~acquired & ~jnp.any(self.opens & acquired[:, None], axis=0)
        better = shares * self.full_prices[:, None] > shares[:, None] * self.own_prices
        follows = self.opens & unpaid & better
        # No purchases can tell more than is left to learn.
        gain, both = jnp.tanh(shares), jnp.tanh(shares + follows @ shares)
        return Forecast(
            gain=gain * uncertainty,
            later_gain=(both - gain) * uncertainty,
            later_cost=follows @ self.own_prices,
        )
