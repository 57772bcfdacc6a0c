"""A logistic model, and a Gaussian over the features that stands in for those not bought.

On a few hundred rows it is hard to beat.
"""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array, Node, concatenate, namespace
from dmp_jax.methods.predictors.base import Predictor, TrainingData
from dmp_jax.methods.predictors.relevance import relevance_weights
from dmp_jax.tables.encoding import Encoder
from dmp_jax.training.task import Rows

# On more rows the other predictors are better. An answer costs classes times features squared.
_MOST_ROWS, _MOST_WORK = 5000, 200_000
# Enough for conjugate gradients on a shrunken correlation.
_ITERATIONS = 20
# A number with fewer distinct values has no middle to be far from.
_FEWEST_LEVELS = 5
# Gives a normal score's distance from the middle a variance of about 1.
_FOLD_SCALE = 1.5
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
    def fit(cls, features: np.ndarray, weights: np.ndarray, flags: np.ndarray) -> Self:
        num_rows, num_features = features.shape
        centre = np.average(features, axis=0, weights=weights)
        centred = (features - centre).astype(np.float64)
        covariance = (centred.T * weights) @ centred / weights.sum() + 1e-3 * np.eye(num_features)
        scale = np.sqrt(np.diag(covariance))
        shrinkage = np.clip(num_features / (num_features + 2 * num_rows), 0.01, 0.9)
        correlation = (1 - shrinkage) * covariance / np.outer(scale, scale) + shrinkage * np.eye(num_features)
        return cls(
            centre=centre.astype(np.float32),
            scale=scale.astype(np.float32),
            correlation=correlation.astype(np.float32),
            flags=flags,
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


def flags_of(encoder: Encoder) -> np.ndarray:
    """[F] as in `Gaussian`. A column's flag, if it has one, is its last feature."""
    return np.asarray(np.searchsorted(encoder.source, encoder.source, side="right") - 1, np.int32)


class Logistic(Node):
    """A logistic model of the whole row. Its T *terms* are the features, and some numbers' absolute values.

    Those let a value be a risk when it is either high or low, as a pulse is.

    Attributes:
        sources: [T] the feature behind each term.
        gaussian: of the terms.
        weights: [K, T] on the standardised terms.
        biases: [K].
    """

    sources: Array
    gaussian: Gaussian
    weights: Array
    biases: Array

    @classmethod
    def fit(cls, rows: Rows, encoder: Encoder, num_classes: int) -> Self:
        graded = np.sum(np.diff(encoder.knots) > 0, axis=1) + 1 >= _FEWEST_LEVELS
        every = np.arange(len(encoder.source))
        sources = np.append(every, every[encoder.is_number & graded[encoder.source]]).astype(np.int32)
        terms, folded = _terms(rows.features, sources), np.arange(len(sources)) >= len(every)
        gaussian = Gaussian.fit(terms, rows.weights, flags_of(encoder)[sources])
        groups = np.unique(2 * encoder.source[sources] + folded, return_inverse=True)[1]
        weights = relevance_weights(
            terms - gaussian.centre, np.eye(num_classes)[rows.labels], rows.weights, groups, folded
        )
        return cls(
            sources=sources,
            gaussian=gaussian,
            weights=(weights[:-1].T * gaussian.scale).astype(np.float32),
            biases=weights[-1].astype(np.float32),
        )

    def known(self, present: Array) -> Array:
        """[T] the terms that the [F] features present give."""
        return self.gaussian.known(jnp.asarray(present)[self.sources])

    def standardised(self, features: Array) -> Array:
        """[..., T] from [..., F]."""
        return self.gaussian.standardised(_terms(features, self.sources))

    def given(self, known: Array) -> tuple[Array, Array]:
        """The [K, T] weights on the known terms, and the covariance of what they miss with the others."""
        covariance = self.gaussian.correlate(self.weights)
        weights = self.gaussian.solve(covariance, known)
        return weights, (covariance - self.gaussian.correlate(weights)) * ~known

    def sharpness(self, unexplained: Array) -> Array:
        """How far logits shrink when they are averaged over what is not known (MacKay 1992)."""
        variance = 2 * jnp.sum(unexplained * self.weights) / max(len(self.biases) - 1, 1)
        return jax.lax.rsqrt(1 + np.pi / 8 * jnp.maximum(variance, 0))

    def predict(self, features: Array, present: Array) -> tuple[Array, Array]:
        """The [K] log-probabilities, and the second result of `given`."""
        weights, unexplained = self.given(self.known(present))
        logits = jnp.sum(weights * self.standardised(features * present), axis=1) + self.biases
        return jax.nn.log_softmax(logits * self.sharpness(unexplained)), unexplained


def _terms(features: Array, sources: Array) -> Array:
    xp = namespace(features, sources)
    folded = xp.abs(xp.asarray(features)[..., sources[features.shape[-1] :]]) * _FOLD_SCALE
    return xp.concatenate([features, folded], axis=-1)


def is_narrow(rows: Rows, num_classes: int) -> bool:
    """Whether there are few enough features for a `Gaussian` to answer quickly."""
    return num_classes * rows.features.shape[1] ** 2 <= _MOST_WORK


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
        return len(data.train) < _MOST_ROWS and is_narrow(data.train, data.num_classes)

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
