"""Linear discriminant analysis on whichever values a case holds. On a few hundred rows it is hard to beat."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array, Node, concatenate
from dmp_jax.methods.predictors.base import Predictor, TrainingData
from dmp_jax.training.task import Rows

# On more rows the other predictors are better. An answer costs classes times features squared.
_MOST_ROWS, _MOST_WORK = 2000, 200_000
# Enough for conjugate gradients on a shrunken correlation.
_ITERATIONS = 30
_TINY = 1e-12


class GaussianClasses(Node):
    """Gaussian classes with one covariance. Leaving values out of a Gaussian is exact, so one fit will do.

    Attributes:
        centre: [F] the mean row.
        scale: [F] the standard deviation within classes.
        means: [K, F] in those units.
        correlation: [F, F] within classes, shrunk towards none.
        log_prior: [K].
    """

    centre: Array
    scale: Array
    means: Array
    correlation: Array
    log_prior: Array

    @classmethod
    def fit(cls, rows: Rows, num_classes: int) -> "GaussianClasses":
        num_rows, num_features = rows.features.shape
        members = np.eye(num_classes)[rows.labels].T * rows.weights
        centre = np.average(rows.features, axis=0, weights=rows.weights)
        # One imagined average row in each class keeps a rare or absent class finite.
        counts = members.sum(axis=1) + 1
        means = members @ (rows.features - centre) / counts[:, None]
        within = rows.features - centre - means[rows.labels]
        covariance = (within.T * rows.weights) @ within / counts.sum() + 1e-2 * np.eye(num_features)
        scale = np.sqrt(np.diag(covariance))
        shrinkage = np.clip(2 * num_features / (2 * num_features + num_rows), 0.02, 0.9)
        correlation = (1 - shrinkage) * covariance / np.outer(scale, scale) + shrinkage * np.eye(num_features)
        fitted = cls(
            centre=centre,
            scale=scale,
            means=means / scale,
            correlation=correlation,
            log_prior=np.log(counts / counts.sum()),
        )
        return jax.tree.map(lambda leaf: leaf.astype(np.float32), fitted)

    def logits(self, features: Array, present: Array) -> Array:
        """[K] class scores from the [F] features that are present."""
        means = self.means * present

        # Conjugate gradients for each class's weights. Matrix products batch and export; a factorisation
        # would be a LAPACK call for each case.
        def improve(_: Array, search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            weights, residual, direction = search
            image = jnp.matmul(direction, self.correlation, precision="highest") * present
            size = jnp.sum(residual**2, axis=1, keepdims=True)
            length = size / (jnp.sum(direction * image, axis=1, keepdims=True) + _TINY)
            residual -= length * image
            turn = jnp.sum(residual**2, axis=1, keepdims=True) / (size + _TINY)
            return weights + length * direction, residual, residual + turn * direction

        weights, _, _ = jax.lax.fori_loop(0, _ITERATIONS, improve, (jnp.zeros_like(means), means, means))
        return self.log_prior + jnp.sum(weights * ((features - self.centre) / self.scale - means / 2), axis=1)


class Linear(Predictor):
    """The discriminant in use, and the one fitted on the training rows alone."""

    current: GaussianClasses
    before_refit: GaussianClasses

    least_probability = 1e-3
    prior_weight = 2.0

    @classmethod
    def applies(cls, data: TrainingData) -> bool:
        num_rows, num_features = data.train.features.shape
        return num_rows < _MOST_ROWS and data.num_classes * num_features**2 <= _MOST_WORK

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        fitted = GaussianClasses.fit(data.train, data.num_classes)
        return cls(current=fitted, before_refit=fitted)

    def refit(self, data: TrainingData) -> Self:
        rows = concatenate([data.train, data.validation])
        return self.replace(current=GaussianClasses.fit(rows, data.num_classes))

    def without_validation_rows(self) -> Self:
        return self.replace(current=self.before_refit)

    def probs(self, features: Array, present: Array) -> Array:
        return jax.nn.softmax(self.current.logits(features, present))
