"""The datum-wise policy: one linear score for each purchase and each class."""

import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array, take
from dmp_jax.core.policy import Advice, Evidence, Offer, Policy
from dmp_jax.methods.fallback import nearest_point
from dmp_jax.methods.linear_models import as_logits


class LinearScores(Policy):
    """The greedy policy for one penalty. It reads D = 1 + M + F inputs: 1, what is held, and its values.

    Attributes:
        class_weights: [D, K] estimate the class probabilities, and so the return of naming each class.
        buy_weights: [D, M] estimate the return after each purchase, its own price aside.
        penalty: the error cost that one unit of price is worth.
        most_held: it stops once it holds this many modalities.
        error_costs: [K, K] as in training.
    """

    class_weights: Array
    buy_weights: Array
    penalty: Array
    most_held: Array
    error_costs: Array

    def advise(self, state: Evidence, offer: Offer) -> Advice:
        inputs = jnp.concatenate([state.acquired, state.features])
        estimates = self.class_weights[0] + inputs @ self.class_weights[1:]
        scores = self.buy_weights[0] + inputs @ self.buy_weights[1:] - self.penalty * offer.prices
        best_answer = -jnp.min(estimates @ self.error_costs)
        best_purchase = jnp.max(jnp.where(offer.legal, scores, -jnp.inf))
        stop = (best_answer >= best_purchase) | (state.acquired.sum() >= self.most_held)
        return Advice(logits=as_logits(estimates), scores=scores, stop=stop)


class DatumWisePolicy(Policy):
    """P operating points, of which `tradeoff` picks the nearest by ratio.

    Attributes:
        points: with a leading axis of P.
        names: [P] the positive `tradeoff` that names each point.
        best: the point with the lowest validation error.
    """

    points: LinearScores
    names: Array
    best: Array

    def advise(self, state: Evidence, offer: Offer) -> Advice:
        point = nearest_point(self.names, offer.tradeoff, self.best)
        # Over a batch, scoring every point is one matrix product, and cheaper than gathering weights by case.
        return take(jax.vmap(lambda scores: scores.advise(state, offer))(self.points), point)

    def tradeoffs(self) -> np.ndarray:
        return np.unique(self.names)
