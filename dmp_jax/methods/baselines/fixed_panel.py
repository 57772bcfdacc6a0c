"""`FixedPanel`: the same tests for every case, read together by a linear model."""

import warnings
from typing import ClassVar

import jax.numpy as jnp
import numpy as np

from dmp_jax.core.catalog import revealed
from dmp_jax.core.node import Array, take
from dmp_jax.core.policy import Advice, Evidence, Offer, Policy
from dmp_jax.core.target import truth
from dmp_jax.methods.baselines.checks import check_size
from dmp_jax.methods.linear_models import fit_logistic, normal_equations, ridge_solve, with_intercept
from dmp_jax.methods.selection import Loss, forward_order
from dmp_jax.methods.subset_network import mean_loss
from dmp_jax.tables.encoding import Scaling
from dmp_jax.training.task import Method, Rows, Task

# Each candidate panel solves a linear system in its features.
MOST_FEATURES = 500
# These bound the time of a fit.
_MOST_ROWS, _MOST_PANELS, _MEASUREMENTS = 10_000, 24, 600
# The ridge penalty in the choice of tests, in rows.
_RIDGE = 10.0
# The inverse penalties tried for the linear models, and how many rows are enough to choose one.
_STRENGTHS, _ROWS_TO_TUNE = (0.01, 0.05, 0.25, 1.5), 3000
# The score of a class that the training rows lack.
_ABSENT = -20.0


class PanelPolicy(Policy):
    """P panels, each of which holds the one before. The first has only what is free.

    Attributes:
        first_panel: [M] the smallest panel that holds each modality.
        weights: [P, F, K].
        biases: [P, K].
        best: the panel with the lowest loss on the validation rows.
    """

    first_panel: Array
    weights: Array
    biases: Array
    best: Array

    def advise(self, state: Evidence, offer: Offer) -> Advice:
        named = jnp.round(1 / jnp.clip(offer.tradeoff, 1 / len(self.biases), 1)) - 1
        panel = jnp.where(offer.tradeoff > 0, named, self.best)
        waiting = ((offer.legal | offer.pending) & (self.first_panel <= panel)).any()
        # Results are read together, so no confidence can end a panel half-way.
        read = jnp.where(waiting, 0, jnp.max(self.first_panel * state.acquired))
        return Advice(
            logits=(jnp.einsum("f,pfk->pk", state.features, self.weights) + self.biases)[read],
            scores=-jnp.asarray(self.first_panel, jnp.float32),
            stop=~(offer.legal & (self.first_panel <= panel)).any(),
        )

    def tradeoffs(self) -> np.ndarray:
        return 1 / np.arange(len(self.biases), 0, -1, dtype=np.float32)


class FixedPanel(Method):
    """Every case buys the same tests, and a logistic model, or for a number a ridge regression, reads them.

    Forward selection by gain per price gives panels of rising size. `tradeoff=1 / (n + 1)` picks the nth.
    """

    scaling: ClassVar[Scaling] = "rank"
    targets = ("class", "number")

    def fit(self, key: Array, task: Task) -> PanelPolicy:
        catalog, rows = task.catalog, task.train.thinned(_MOST_ROWS)
        check_size(self, "features", catalog.num_features, MOST_FEATURES)
        places = np.argsort(forward_order(catalog, _ridge_loss(task, rows), _MEASUREMENTS))
        # The first tests matter most, so the later ones join several at a time.
        free = int(catalog.book.free.sum())
        sizes = np.geomspace(1, catalog.num_modalities - free + 1, _MOST_PANELS).round() - 1
        if catalog.num_modalities - free < _MOST_PANELS:
            sizes = np.arange(catalog.num_modalities - free + 1.0)
        first_panel = np.searchsorted(free + np.unique(sizes), places + 1)
        panels = [revealed(catalog, first_panel <= p) for p in range(first_panel.max() + 1)]

        strength = _best_strength(task, rows.thinned(_ROWS_TO_TUNE), panels[len(panels) // 2])
        models = [_linear(task, rows, features, strength) for features in panels]
        losses = [mean_loss(task.validation.features @ w + b, task.validation) for w, b in models]
        weights, biases = (np.array(part, np.float32) for part in zip(*models, strict=True))
        return PanelPolicy(
            first_panel=first_panel.astype(np.int32),
            weights=weights,
            biases=biases,
            best=np.int32(np.argmin(losses)),
        )


def _ridge_loss(task: Task, rows: Rows) -> Loss:
    """Generalised cross-validation of a ridge fit to the labels, which takes no pass over rows."""
    weights = rows.weights / rows.weights.mean(dtype=np.float64)
    x, y = (
        (part - np.average(part, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
        for part in (rows.features, truth(rows.labels, task.num_classes))
    )
    gram, moments, total = x.T @ x, x.T @ y, np.square(y).sum()

    def loss(held: np.ndarray) -> float:
        features = revealed(task.catalog, held)
        own = gram[np.ix_(features, features)]
        inverse = np.linalg.inv(own + _RIDGE * np.eye(len(own)))
        slopes = inverse @ moments[features]
        residual = total - np.sum(slopes * (2 * moments[features] - own @ slopes))
        return float(residual / max(len(x) - np.sum(inverse * own), 1) ** 2 * len(x))

    return loss


def _linear(task: Task, rows: Rows, features: np.ndarray, strength: float) -> tuple[np.ndarray, np.ndarray]:
    """[F, K] weights and [K] biases."""
    return (_logistic if task.num_classes else _ridge)(task, rows, features, strength)


def _ridge(task: Task, rows: Rows, features: np.ndarray, strength: float) -> tuple[np.ndarray, np.ndarray]:
    inputs, weights = with_intercept(rows.features[:, features]), np.zeros((len(features), 2))
    fitted = ridge_solve(*normal_equations(inputs, rows.labels[:, None], rows.weights), 1 / strength)[:, 0]
    weights[features, 0] = fitted[1:]
    biases = task.target.prior(rows.labels - inputs[:, 1:] @ fitted[1:], rows.weights, 2)
    return weights, biases


def _logistic(task: Task, rows: Rows, features: np.ndarray, strength: float) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.exceptions import ConvergenceWarning

    counts = np.bincount(rows.labels, rows.weights, task.num_classes)
    seen, weights = np.flatnonzero(counts), np.zeros((len(features), len(counts)))
    biases = np.log(counts / counts.sum() + np.exp(_ABSENT))
    if features.any() and len(seen) > 1:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted = fit_logistic(rows.features[:, features], rows.labels, rows.weights, strength)
        # Of two classes, scikit-learn scores only the second.
        scored, biases[seen] = seen[-len(fitted.coef_) :], 0
        weights[np.ix_(features, scored)], biases[scored] = fitted.coef_.T, fitted.intercept_
    return weights, biases


def _best_strength(task: Task, rows: Rows, features: np.ndarray) -> float:
    """By three-fold cross-validation."""
    folds = np.argsort(np.argsort(rows.labels, kind="stable")) % 3

    def loss(strength: float, fold: int) -> float:
        kept, held = take(rows, folds != fold), take(rows, folds == fold)
        weights, biases = _linear(task, kept, features, strength)
        return mean_loss(held.features @ weights + biases, held)

    if len(rows) < 6:
        return _STRENGTHS[0]
    return min(_STRENGTHS, key=lambda strength: sum(loss(strength, fold) for fold in range(3)))
