"""Polynomial terms of the features, and ridge-penalised linear models on those that a basket reveals."""

import itertools
import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array

# Products of far outliers would swamp every other row.
_FARTHEST = 6.0
# A typical p(1 - p), which stands in for the logistic loss's curvature when L-BFGS is preconditioned.
_TYPICAL_CURVATURE = 0.1
# A degree with more monomials than this is given up without listing them.
_MAX_CANDIDATES = 100_000

# [C, N] scores of each model -> their loss, and its gradient in the same shapes.
Loss = Callable[[list[np.ndarray]], tuple[float, list[np.ndarray]]]


def find_terms(features: np.ndarray, degree: int, most: int) -> np.ndarray | None:
    """[T, degree] the factors of each monomial, where 0 is the constant and j + 1 is feature j.

    The constant comes first. Products that are linear in the other terms are left out: those of constant
    columns, powers of two-valued ones, and pairs that are never both high. None if more than `most` remain.
    """
    if math.comb(features.shape[1] + degree, degree) > _MAX_CANDIDATES:
        return None
    low, high = features == features.min(axis=0), features == features.max(axis=0)
    flags = 1 + np.flatnonzero(np.all(low | high, axis=0))
    raised = (~low[:, flags - 1]).astype(np.float32)
    redundant = np.zeros((features.shape[1] + 1,) * 2, bool)
    redundant[np.ix_(flags, flags)] = (raised.T @ raised == 0) | np.eye(len(flags), dtype=bool)
    varying = [0, *(1 + np.flatnonzero(~low.all(axis=0)))]
    terms = np.array(list(itertools.combinations_with_replacement(varying, degree)), np.int32)
    for first, second in itertools.combinations(range(degree), 2):
        terms = terms[~redundant[terms[:, first], terms[:, second]]]
    return terms if len(terms) <= most else None


def expand(features: Array, terms: Array) -> Array:
    """[T] the terms of one case."""
    factors = jnp.concatenate([jnp.ones(1), jnp.clip(features, -_FARTHEST, _FARTHEST)])
    product = factors[terms[:, 0]]
    for position in range(1, terms.shape[1]):
        product *= factors[terms[:, position]]
    return product


def _expand_rows(features: np.ndarray, terms: np.ndarray) -> np.ndarray:
    factors = np.ones((features.shape[1] + 1, len(features)), np.float32)
    factors[1:] = features.T.clip(-_FARTHEST, _FARTHEST)
    product = factors[terms[:, 0]]
    for column in terms.T[1:]:
        product *= factors[column]
    return product


class Design:
    """The terms of some rows, standardised.

    Attributes:
        terms: from `find_terms`.
        train: [T, N].
        validation: [T, N'].
        gram: [T, T] of the training rows.
    """

    def __init__(self, terms: np.ndarray, train: np.ndarray, weights: np.ndarray, validation: np.ndarray):
        self.terms = terms
        self.train, self.validation = _expand_rows(train, terms), _expand_rows(validation, terms)
        shares = (weights / weights.sum()).astype(np.float32)
        self._centre = self.train @ shares
        self._centre[0] = 0
        self.train -= self._centre[:, None]
        weighted = self.train * np.sqrt(shares)
        gram = (weighted @ weighted.T).astype(float)
        self._scale = np.sqrt(np.maximum(np.diag(gram), 1e-4)).astype(np.float32)
        self.gram = gram / np.outer(self._scale, self._scale)
        self.train /= self._scale[:, None]
        self.validation -= self._centre[:, None]
        self.validation /= self._scale[:, None]

    def on(self, features: np.ndarray, ridge: float, rows: int | None = None) -> "Inputs":
        """The terms made of the [F] features marked, on the first training `rows` or all."""
        return Inputs(self, np.flatnonzero(np.append(True, features)[self.terms].all(axis=1)), ridge, rows)

    def for_expand(self, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Turns [C, t] weights on some standardised terms into [C, T] weights on what `expand` returns."""
        plain = np.zeros((len(weights), len(self.terms)), np.float32)
        plain[:, columns] = weights / self._scale[columns]
        plain[:, 0] -= plain @ self._centre
        return plain


class Inputs:
    """The t terms that one model reads.

    Attributes:
        columns: [t] their positions in the design.
        train: [t, N].
        validation: [t, N'].
        ridge: [t] the penalty on each weight; none on the constant's.
        basis: [t, t] coordinates in which the loss curves about equally every way, so L-BFGS is quick.
    """

    def __init__(self, design: Design, columns: np.ndarray, ridge: float, rows: int | None) -> None:
        from scipy.linalg import cholesky, lapack

        self.columns = columns
        chosen = slice(None) if len(columns) == len(design.terms) else columns
        self.train, self.validation = design.train[chosen, :rows], design.validation[chosen]
        self.ridge = np.where(columns > 0, ridge, 0).astype(np.float32)
        curvature = _TYPICAL_CURVATURE * design.gram[np.ix_(columns, columns)] + np.diag(self.ridge + 1e-4)
        self.basis = lapack.dtrtri(cholesky(curvature, lower=True), lower=1)[0].astype(np.float32)


def minimise(
    inputs: Sequence[Inputs], start: Sequence[np.ndarray], loss: Loss, iterations: int
) -> list[np.ndarray]:
    """Minimises `loss` plus half the ridge times the squared weights, from [C, t] weights for each model."""
    from scipy.optimize import minimize

    ends = np.cumsum([weights.size for weights in start])

    def unpack(flat: np.ndarray) -> list[np.ndarray]:
        moves = np.split(flat.astype(np.float32), ends[:-1])
        return [w + m.reshape(w.shape) @ x.basis for x, w, m in zip(inputs, start, moves, strict=True)]

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = unpack(flat)
        value, slopes = loss([w @ x.train for x, w in zip(inputs, weights, strict=True)])
        gradients = []
        for x, w, slope in zip(inputs, weights, slopes, strict=True):
            value += float(np.sum(x.ridge * w**2, dtype=float)) / 2
            gradients.append(((slope @ x.train.T + x.ridge * w) @ x.basis.T).ravel())
        return value, np.concatenate(gradients, dtype=float)

    options = {"maxiter": iterations, "maxfun": 2 * iterations, "ftol": 1e-5, "maxcor": 6}
    return unpack(minimize(objective, np.zeros(ends[-1]), jac=True, method="L-BFGS-B", options=options).x)


def fit_logistic(
    inputs: Inputs, labels: np.ndarray, weights: np.ndarray, start: np.ndarray, iterations: int = 50
) -> np.ndarray:
    """[K, t] weights of a multinomial logistic regression, from the [K, t] weights `start`."""
    shares, rows = (weights / weights.sum()).astype(np.float32), np.arange(len(labels))

    def loss(scores: list[np.ndarray]) -> tuple[float, list[np.ndarray]]:
        # The floor keeps subnormal numbers, which are slow, out of the products.
        shifted = scores[0] - scores[0].max(axis=0)
        odds = np.exp(np.maximum(shifted, -30))
        totals = odds.sum(axis=0)
        odds *= shares / totals
        odds[labels, rows] -= shares
        return float(np.sum(shares * (np.log(totals) - shifted[labels, rows]), dtype=float)), [odds]

    return minimise([inputs], [start], loss, iterations)[0]
