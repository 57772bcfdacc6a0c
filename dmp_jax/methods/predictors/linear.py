"""A logistic model, and a Gaussian over the features that stands in for those not bought.

On a few hundred rows it is hard to beat.
"""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array, Node, concatenate
from dmp_jax.methods.predictors.base import Predictor, TrainingData
from dmp_jax.tables.encoding import Encoder
from dmp_jax.training.task import Rows

# On more rows the other predictors are better. An answer costs classes times features squared.
_MOST_ROWS, _MOST_WORK = 5000, 200_000
# Enough for conjugate gradients on a shrunken correlation.
_ITERATIONS = 20
# How often the columns' prior variances are estimated, and the variance that they start from.
_PRIOR_UPDATES, _FIRST_VARIANCE = 6, 0.05
# Each column's variance is pulled towards the common one, as strongly as so many weights would pull.
_POOLING = 1.0
_BIAS_VARIANCE = 25.0
_TINY = 1e-12


class Gaussian(Node):
    """A Gaussian over the features, under which those not held have a mean given those held.

    Attributes:
        centre: [F] the mean row.
        scale: [F] the standard deviations.
        correlation: [F, F] shrunk towards none.
        flags: [F] each feature's missing flag, or itself. A gap that is flagged is known, and reads as 0.
    """

    centre: Array
    scale: Array
    correlation: Array
    flags: Array

    @classmethod
    def fit(cls, rows: Rows, encoder: Encoder) -> Self:
        num_rows, num_features = rows.features.shape
        centre = np.average(rows.features, axis=0, weights=rows.weights)
        centred = (rows.features - centre).astype(np.float64)
        covariance = (centred.T * rows.weights) @ centred / rows.weights.sum() + 1e-3 * np.eye(num_features)
        scale = np.sqrt(np.diag(covariance))
        shrinkage = np.clip(num_features / (num_features + 2 * num_rows), 0.01, 0.9)
        correlation = (1 - shrinkage) * covariance / np.outer(scale, scale) + shrinkage * np.eye(num_features)
        # A column's flag, if it has one, is its last feature.
        last = np.searchsorted(encoder.source, encoder.source, side="right") - 1
        return cls(
            centre=centre.astype(np.float32),
            scale=scale.astype(np.float32),
            correlation=correlation.astype(np.float32),
            flags=last.astype(np.int32),
        )

    def known(self, present: Array) -> Array:
        """[F] the features that are present, or known to be missing."""
        return present | jnp.asarray(present)[self.flags]

    def standardised(self, features: Array) -> Array:
        return (features - self.centre) / self.scale

    def solve(self, vectors: Array, known: Array) -> Array:
        """Multiplies [V, F] vectors by the inverse correlation of the `known` features; the rest give 0."""

        # Conjugate gradients batch and export as matrix products; a factorisation is a LAPACK call a case.
        def improve(_: Array, search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            solution, residual, direction = search
            image = self.correlate(direction) * known
            size = jnp.sum(residual**2, axis=1, keepdims=True)
            length = size / (jnp.sum(direction * image, axis=1, keepdims=True) + _TINY)
            residual -= length * image
            turn = jnp.sum(residual**2, axis=1, keepdims=True) / (size + _TINY)
            return solution + length * direction, residual, residual + turn * direction

        vectors = vectors * known
        return jax.lax.fori_loop(0, _ITERATIONS, improve, (jnp.zeros_like(vectors), vectors, vectors))[0]

    def correlate(self, vectors: Array) -> Array:
        return jnp.matmul(vectors, self.correlation, precision="highest")

    def filled(self, features: Array, present: Array) -> Array:
        """[F] the row, with the expected value of each feature that is not known."""
        features, known = features * present, self.known(present)
        expected = self.correlate(self.solve(self.standardised(features)[None], known))[0]
        return jnp.where(known, features, self.centre + self.scale * expected)


class Logistic(Node):
    """A logistic model of the whole row.

    Attributes:
        gaussian: of the features.
        weights: [K, F] on the standardised features.
        biases: [K].
    """

    gaussian: Gaussian
    weights: Array
    biases: Array

    @classmethod
    def fit(cls, rows: Rows, encoder: Encoder, num_classes: int) -> Self:
        gaussian = Gaussian.fit(rows, encoder)
        weights = _relevance_weights(rows.features - gaussian.centre, rows, encoder.source, num_classes)
        return cls(
            gaussian=gaussian,
            weights=(weights[:-1].T * gaussian.scale).astype(np.float32),
            biases=weights[-1].astype(np.float32),
        )

    def given(self, known: Array) -> tuple[Array, Array]:
        """The [K, F] weights on the known features, and the covariance of what they miss with the others."""
        covariance = self.gaussian.correlate(self.weights)
        weights = self.gaussian.solve(covariance, known)
        return weights, (covariance - self.gaussian.correlate(weights)) * ~known

    def sharpness(self, unexplained: Array) -> Array:
        """How far logits shrink when they are averaged over what is not known (MacKay 1992)."""
        variance = 2 * jnp.sum(unexplained * self.weights) / max(len(self.biases) - 1, 1)
        return jax.lax.rsqrt(1 + np.pi / 8 * jnp.maximum(variance, 0))

    def predict(self, features: Array, present: Array) -> tuple[Array, Array]:
        """The [K] log-probabilities, and the second result of `given`."""
        weights, unexplained = self.given(self.gaussian.known(present))
        logits = jnp.sum(weights * self.gaussian.standardised(features * present), axis=1) + self.biases
        return jax.nn.log_softmax(logits * self.sharpness(unexplained)), unexplained


def _relevance_weights(x: np.ndarray, rows: Rows, columns: np.ndarray, num_classes: int) -> np.ndarray:
    """[F + 1, K] weights and biases, with each column's prior variance set by its evidence (MacKay 1992)."""
    variance, truth = np.full(x.shape[1], _FIRST_VARIANCE), np.eye(num_classes)[rows.labels]
    weights = np.zeros((x.shape[1] + 1, num_classes))
    freedom = max(num_classes - 1, 1)
    for _ in range(_PRIOR_UPDATES):
        weights, probs = _most_probable(x, truth, rows.weights, variance, weights)
        curvature = rows.weights * (1 - np.square(probs).sum(axis=1)) / freedom + _TINY
        centred = x - curvature @ x / curvature.sum()
        posterior = np.diag(np.linalg.inv((centred.T * curvature) @ centred + np.diag(1 / variance)))
        determined, squares = (1 - posterior / variance) * freedom, np.square(weights[:-1]).sum(axis=1)
        common = (squares.sum() + _FIRST_VARIANCE) / (determined.sum() + 1)
        by_column = (np.bincount(columns, squares) + _POOLING * common) / (
            np.bincount(columns, determined) + _POOLING
        )
        variance = by_column[columns]
    return _most_probable(x, truth, rows.weights, variance, weights)[0]


def _most_probable(
    x: np.ndarray, truth: np.ndarray, row_weights: np.ndarray, variance: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The [F + 1, K] weights at the posterior's mode, and the rows' probabilities under them."""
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


def is_suited(rows: Rows, num_classes: int) -> bool:
    """Whether a `Logistic` is useful and quick on a table of this shape."""
    return len(rows) < _MOST_ROWS and num_classes * rows.features.shape[1] ** 2 <= _MOST_WORK


class Linear(Predictor):
    """The logistic model in use, and the one fitted on the training rows alone."""

    current: Logistic
    before_refit: Logistic

    least_probability = 1e-3

    @classmethod
    def prior_weight(cls, data: TrainingData) -> float:
        return 2 * (1 - data.plenty)

    @classmethod
    def applies(cls, data: TrainingData) -> bool:
        return is_suited(data.train, data.num_classes)

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        fitted = Logistic.fit(data.train, data.encoder, data.num_classes)
        return cls(current=fitted, before_refit=fitted)

    def refit(self, data: TrainingData) -> Self:
        rows = concatenate([data.train, data.validation])
        return self.replace(current=Logistic.fit(rows, data.encoder, data.num_classes))

    def without_validation_rows(self) -> Self:
        return self.replace(current=self.before_refit)

    def probs(self, features: Array, present: Array) -> Array:
        return jnp.exp(self.current.predict(features, present)[0])
