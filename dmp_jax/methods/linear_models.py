"""Weighted linear models: ridge regression in closed form, and logistic regression."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array, is_traced
from dmp_jax.training.task import Task

_LEAST_PROBABILITY = 1e-3


def as_logits(estimates: Array) -> Array:
    """Class scores from [..., K] linear estimates of probabilities, which may stray outside 0 to 1.

    The one estimate of a number is its own score.
    """
    if estimates.shape[-1] == 1:
        return estimates
    xp = jnp if is_traced(estimates) else np
    # Below the floor the scores still fall, so that the ranking survives a very unequal error cost.
    return xp.log(xp.maximum(estimates, _LEAST_PROBABILITY)) + 10 * xp.minimum(estimates, 0)


def with_intercept(features: np.ndarray) -> np.ndarray:
    """[N, 1 + F] a column of ones, then the features."""
    return np.hstack([np.ones((len(features), 1), features.dtype), features])


def normal_equations(
    inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted [D, D] Gram matrix of [N, D] inputs, and their [D, K] moments with the targets."""
    # In float32, a column that is constant within a node could leave the matrix indefinite.
    roots = np.sqrt(weights, dtype=float)[:, None]
    scaled = inputs * roots
    return scaled.T @ scaled, scaled.T @ (targets * roots)


def ridge_solve(gram: np.ndarray, moments: np.ndarray, ridge: Array) -> np.ndarray:
    """Solves the [D, D] normal equations. `ridge`, a number or [D - 1], spares the intercept in column 0."""
    from scipy.linalg import cho_factor, cho_solve

    penalty = np.append(1e-9, np.broadcast_to(ridge, len(gram) - 1))
    # The diagonal grows a little, since a Gram matrix summed in float32 may not be quite definite.
    matrix = gram + np.diag(penalty + 1e-5 * np.append(0, np.diag(gram)[1:]))
    return cho_solve(cho_factor(matrix, check_finite=False), moments, check_finite=False)


def blind_risk(task: Task) -> float:
    """The mean cost of errors when nothing is bought, which gives the scale of what a purchase can save."""
    train = task.train
    risks = np.average(task.error_costs[train.labels], axis=0, weights=train.weights)
    return float(max(np.ptp(risks) * 1e-3, risks.min() - task.error_costs[train.labels].min(1).mean(), 1e-9))


def fit_logistic(
    x: np.ndarray, labels: np.ndarray, weights: np.ndarray, strength: float, **settings: Any
) -> Any:
    """A fitted `LogisticRegression`, with a penalty of 1 / `strength`."""
    from sklearn.linear_model import LogisticRegression

    # scikit-learn 1.10 renames the penalty's setting. Scaling the weights does the same in every version.
    return LogisticRegression(**settings).fit(x, labels, strength * weights)
