"""A weighted sum of predictors' scores, with weights that depend on how much the case holds.

The scores are the classes' log-probabilities, or a number's mean.
"""

from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core.catalog import Catalog, revealed
from dmp_jax.core.node import Array, Node
from dmp_jax.core.target import is_number, truth
from dmp_jax.inference.batch import map_rows
from dmp_jax.methods.predictors.base import Predictor, States, TrainingData
from dmp_jax.training.task import Rows

# The weights are pulled towards their prior, and towards each other, as strongly as so many rows would pull.
_PRIOR_ROWS = _SMOOTHNESS_ROWS = 40
# A predictor stays only if it lowers the log-loss by this share: each costs time, and one stores rows.
_LEAST_HELP = 0.002
# In nats over all rows. A few dozen rows cannot show that a predictor is useless.
_BENEFIT_OF_DOUBT = 1.0
# For a number, a prior weight falls with a power of the predictor's squared error, which rises with the rows.
_ROWS_PER_POWER, _MOST_POWER = 15, 6
_LEAST_VARIANCE = 1e-9
_CHUNK = 512


class Blend(Node):
    """J predictors and their weights.

    Attributes:
        predictors: those that helped on the validation rows.
        knots: [3] numbers of modalities held.
        weights: [3, J] each predictor's weight at each knot.
        panels: [P, M] sets of modalities that have weights of their own. An empty one is padding.
        panel_weights: [P, J].
    """

    predictors: tuple[Predictor, ...]
    knots: Array
    weights: Array
    panels: Array
    panel_weights: Array

    @classmethod
    def fit(
        cls, predictors: Sequence[Predictor], prior: np.ndarray, states: States, knots: np.ndarray
    ) -> Self:
        """Weighs the predictors on states of rows that none has learned from. The first always stays."""
        rows, held = states.each_row(), states.acquired.sum(axis=1)
        each = _each_on_host(predictors, rows, states.present)
        weights = rows.weights * len(states.rows) / len(rows)
        kept, table = choose_weights(each.swapaxes(0, 1), prior, held, knots, rows.labels, weights)
        return cls(
            predictors=tuple(predictors[j] for j in kept),
            knots=knots,
            weights=table,
            panels=np.zeros_like(states.acquired[:1]),
            panel_weights=table[:1],
        )

    def with_panels(self, panels: np.ndarray, catalog: Catalog, rows: Rows) -> Self:
        """Weighs the predictors afresh for the cases that hold just one of these [P, M] panels."""
        table = _basis(panels.sum(axis=1), self.knots) @ self.weights
        for place in np.flatnonzero(panels.any(axis=1)):
            present = revealed(catalog, panels[place]) & rows.values.present
            each, labels = _in_deviations(
                _each_on_host(self.predictors, rows, present).swapaxes(0, 1), rows.labels
            )
            table[place] = _fit(each, table[place], np.ones((len(rows), 1)), labels, rows.weights)[0][0]
        return self.replace(panels=panels, panel_weights=table.astype(np.float32))

    @jax.jit
    def scores(self, features: Array, present: Array, acquired: Array) -> Array:
        """[E] for a case that holds these [M] modalities."""
        held = acquired.sum().astype(jnp.float32)
        weights = jax.vmap(jnp.interp, (None, None, 1))(held, self.knots, self.weights)
        matches = jnp.all(self.panels == acquired, axis=1) & jnp.any(self.panels, axis=1)
        weights = jnp.where(matches.any(), jnp.asarray(self.panel_weights)[matches.argmax()], weights)
        return weights @ _each(self.predictors, features, present)

    def estimates(self, rows: Rows, present: np.ndarray, acquired: np.ndarray) -> np.ndarray:
        """[N, E] on the host, for one state of each row, with no regard to `panels`."""
        from scipy.special import softmax

        weights = _basis(acquired.sum(axis=1), self.knots) @ self.weights
        scores = np.einsum("nj,njk->nk", weights, _each_on_host(self.predictors, rows, present))
        return scores if is_number(rows.labels) else softmax(scores, axis=1)

    def refit(self, data: TrainingData) -> Self:
        return self.replace(predictors=tuple(p.refit(data) for p in self.predictors))

    def without_validation_rows(self) -> Self:
        return self.replace(predictors=tuple(p.without_validation_rows() for p in self.predictors))

    def stored_rows(self) -> int:
        return max(predictor.stored_rows() for predictor in self.predictors)


def _each(predictors: Sequence[Predictor], features: Array, present: Array) -> Array:
    """[J, E] scores."""
    estimates = jnp.stack([p.probs(features, present) for p in predictors])
    least = np.array([[p.least_probability] for p in predictors], np.float32)
    return estimates if estimates.shape[1] == 1 else jnp.log(estimates + least)


@jax.jit
def _in_batch(predictor: Predictor, features: Array, present: Array) -> Array:
    return jax.vmap(_each, (None, 0, 0))([predictor], features, present)


def _each_on_host(predictors: Sequence[Predictor], rows: Rows, present: np.ndarray) -> np.ndarray:
    """[N, J, E]. Each predictor is compiled by itself, so that any choice of them shares the code."""
    per_row, every = (rows.features, present), np.arange(len(rows))
    return np.hstack([map_rows(_in_batch, jax.device_put((p,)), per_row, every, _CHUNK) for p in predictors])


def _basis(held: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """[S, 3] each state's share in each knot."""
    return np.stack([np.interp(held, knots, corner) for corner in np.eye(len(knots))], axis=1)


def _in_deviations(each: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Numbers over the best predictor's error, so that half a squared error is in nats. Classes stay."""
    if not is_number(labels):
        return each, labels
    deviation = np.sqrt(np.square(each[..., 0] - labels).mean(axis=1).min() + _LEAST_VARIANCE)
    return each / deviation, labels / deviation


def _fit(
    each: np.ndarray, prior: np.ndarray, basis: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """Returns a row of J weights for each column of `basis`, and their loss in nats."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    count, right = len(each), truth(labels, each.shape[-1])

    def likelihood(table: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss, and its [S, E] slope in the blend's scores."""
        scores = np.einsum("sj,jsk->sk", basis @ table, each)
        if is_number(labels):
            return weights @ np.square(scores - right)[:, 0] / 2, scores - right
        log_probs = log_softmax(scores, axis=1)
        return -weights @ np.sum(log_probs * right, axis=1), np.exp(log_probs) - right

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        table = flat.reshape(-1, count)
        loss, misses = likelihood(table)
        slope = basis.T @ np.einsum("sk,jsk->sj", misses * weights[:, None], each)
        uneven, rough = table - prior, table - table.mean(axis=0)
        penalty = (_PRIOR_ROWS * np.sum(uneven**2) + _SMOOTHNESS_ROWS * np.sum(rough**2)) / 12
        slope += (_PRIOR_ROWS * uneven + _SMOOTHNESS_ROWS * rough) / 6
        return penalty + loss, slope.ravel()

    start = np.tile(prior, basis.shape[1])
    found = minimize(objective, start, jac=True, bounds=[(0, 3)] * len(start), options={"maxiter": 40})
    table = found.x.reshape(-1, count)
    return table, likelihood(table)[0]


def choose_weights(
    each: np.ndarray,
    prior: np.ndarray,
    held: np.ndarray,
    knots: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
) -> tuple[list[int], np.ndarray]:
    """Chooses the predictors worth keeping, and their weights.

    Args:
        each: [J, S, E] scores in S states. The first predictor always stays.
        prior: [J] the proportions towards which the weights are pulled.
        held: [S] the number of modalities held in each.
        knots: [3] between which the weights vary in straight lines.
        labels: [S].
        weights: [S], which add up to the number of rows behind the states.

    Returns:
        The places of the predictors kept, and their [3, J] weights.
    """
    basis = _basis(held, knots)
    if is_number(labels):
        # Predictors of a number are much alike, so a few rows barely move their weights. Their errors do.
        each, labels = _in_deviations(each, labels)
        errors = np.square(each[..., 0] - labels).mean(axis=1)
        prior = prior * np.maximum(errors, 1) ** -min(_MOST_POWER, weights.sum() / _ROWS_PER_POWER)

    def weigh(chosen: list[int]) -> tuple[np.ndarray, float]:
        table, loss = _fit(each[chosen], prior[chosen] / prior[chosen].sum(), basis, labels, weights)
        return table.astype(np.float32), loss

    kept = list(range(len(each)))
    table, loss = weigh(kept)
    for place in reversed(kept[1:]):
        fewer = [other for other in kept if other != place]
        other_table, other_loss = weigh(fewer)
        if other_loss < loss * (1 + _LEAST_HELP) - _BENEFIT_OF_DOUBT:
            kept, table, loss = fewer, other_table, other_loss
    return kept, table
