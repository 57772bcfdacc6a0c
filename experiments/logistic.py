"""A method that fits in milliseconds, for benchmarks that need hundreds of fits."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array
from dmp_jax.functional import Advice, Evidence, Method, Offer, Policy, Task
from dmp_jax.methods.linear_models import fit_logistic
from dmp_jax.tables.encoding import Scaling

# The logistic model's inverse penalty, times the number of features.
_STRENGTH = 3.0


class LogisticPolicy(Policy):
    """A logistic model for two classes, which takes what is unbought to be average."""

    weights: Array
    bias: Array
    reveals: Array

    def advise(self, state: Evidence, offer: Offer) -> Advice:
        unknown = jnp.square(self.weights) * ~state.held
        logit = (self.bias + self.weights @ state.features) / jnp.sqrt(1 + jnp.pi / 8 * unknown.sum())
        variance = jax.nn.sigmoid(logit) * jax.nn.sigmoid(-logit)
        rate = variance * (self.reveals @ unknown) / (offer.prices + 1e-9)
        return Advice(logits=jnp.stack([0, logit]), scores=rate, worth=jnp.max(rate * offer.legal))


class Logistic(Method):
    """Buys the most variance of the prediction per price."""

    scaling: ClassVar[Scaling] = "rank"

    def fit(self, key: Array, task: Task) -> LogisticPolicy:
        rows = task.train
        model = fit_logistic(
            rows.features, rows.labels, rows.weights, _STRENGTH / task.catalog.num_features, max_iter=500
        )
        return LogisticPolicy(
            weights=model.coef_[0].astype(np.float32),
            bias=np.float32(model.intercept_[0]),
            reveals=np.asarray(task.catalog.reveals, np.float32),
        )
