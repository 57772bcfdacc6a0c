"""Logistic regression that learns how much to shrink each group of terms (MacKay's evidence procedure)."""

import numpy as np

# How often the prior variances are estimated.
_UPDATES = 6
# The variances that the usual terms and the doubtful ones start from, and that of the biases.
_FIRST_VARIANCES, _BIAS_VARIANCE = (0.05, 0.015), 25.0
# A group's variance is pulled towards the typical one, as strongly as so many weights would pull.
_POOLING = 3.0
_TINY = 1e-9


def relevance_weights(
    x: np.ndarray, truth: np.ndarray, row_weights: np.ndarray, groups: np.ndarray, doubtful: np.ndarray
) -> np.ndarray:
    """[T + 1, K] weights, and then the biases.

    Args:
        x: [N, T] centred terms.
        truth: [N, K] one-hot.
        row_weights: [N].
        groups: [T] from 0, with none left out. A group shares one prior variance.
        doubtful: [T] terms that are seldom needed. Their groups have a typical variance of their own.
    """
    variance, kinds = np.take(_FIRST_VARIANCES, doubtful.astype(int)), np.bincount(groups, doubtful) > 0
    weights, freedom = np.zeros((x.shape[1] + 1, truth.shape[1])), max(truth.shape[1] - 1, 1)
    for _ in range(_UPDATES):
        weights, probs = _most_probable(x, truth, row_weights, variance, weights)
        curvature = row_weights * (1 - np.square(probs).sum(axis=1)) / freedom + _TINY
        centred = x - curvature @ x / curvature.sum()
        posterior = np.diag(np.linalg.inv((centred.T * curvature) @ centred + np.diag(1 / variance)))
        determined = np.bincount(groups, np.maximum(1 - posterior / variance, _TINY) * freedom)
        squares, by_group = np.bincount(groups, np.square(weights[:-1]).sum(axis=1)), np.zeros(len(kinds))
        for kind in np.unique(kinds):
            by_group[kinds == kind] = _pooled(squares[kinds == kind], determined[kinds == kind])
        variance = by_group[groups]
    return _most_probable(x, truth, row_weights, variance, weights)[0]


def _pooled(squares: np.ndarray, determined: np.ndarray) -> np.ndarray:
    """Each group's variance, from its squared weights and how many of them the rows determine."""
    typical = (squares.sum() + _FIRST_VARIANCES[1]) / (determined.sum() + 1)
    for _ in range(10):
        variances = (squares + _POOLING * typical) / (determined + _POOLING)
        # A harmonic mean, so that one strong group does not loosen all the others.
        typical = 1 / np.average(1 / variances, weights=determined)
    return variances


def _most_probable(
    x: np.ndarray, truth: np.ndarray, row_weights: np.ndarray, variance: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The [T + 1, K] weights at the posterior's mode, and the rows' probabilities under them."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax, softmax

    spread = np.sqrt(np.append(variance, _BIAS_VARIANCE))[:, None]
    design = np.column_stack([x, np.ones(len(x))]) * spread.T

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        log_probs = log_softmax(design @ flat.reshape(start.shape), axis=1)
        slope = design.T @ ((np.exp(log_probs) - truth) * row_weights[:, None])
        return flat @ flat / 2 - row_weights @ np.sum(log_probs * truth, axis=1), flat + slope.ravel()

    found = minimize(
        objective, (start / spread).ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 50}
    ).x.reshape(start.shape)
    return found * spread, softmax(design @ found, axis=1)
