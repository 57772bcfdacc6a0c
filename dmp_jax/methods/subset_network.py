"""A small network that predicts from any subset of the modalities, and the order that it would buy in.

scikit-learn trains it, on rows masked afresh for each pass, so fitting it compiles nothing.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core.catalog import revealed
from dmp_jax.core.node import Array, Node, take
from dmp_jax.core.number import Number
from dmp_jax.core.policy import Evidence
from dmp_jax.core.target import Target, is_number, or_classes
from dmp_jax.methods.selection import Loss, forward_order
from dmp_jax.training.task import Rows, Task

# In robust standard deviations: an outlier beyond it says no more.
_CLIP = 5.0
# From the 5% to the 95% quantile of a standard normal.
_NORMAL_SPREAD = 3.29
# Each pass draws its rows and their masks afresh.
_BATCH, _ROWS_PER_PASS = 128, 4096
# A stage sees each row `_EPOCHS` times, within these bounds on its passes.
_FEWEST_PASSES, _MOST_PASSES, _EPOCHS = 4, 40, 16
# Forward selection measures so many subsets, each on so many rows.
_JUDGED_ROWS, _MEASUREMENTS = 2048, 400
# Under this many rows the network is narrower, and its inputs get noise.
_SMALL_TABLE = 2000


class SubsetNetwork(Node):
    """A ReLU network on the values held and on which are present.

    Attributes:
        centre: [F] subtracted from each feature.
        scale: [F] then divides it. Both come from quantiles, since outliers flatten a standardised column.
        weights: each layer's; the first has 2 F rows and the last K columns.
        biases: each layer's.
        kind: the target, if it is not a class.
    """

    centre: Array
    scale: Array
    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    kind: Target | None = None

    @property
    def target(self) -> Target:
        return or_classes(self.kind)

    def logits(self, evidence: Evidence) -> Array:
        """The [K] prediction for one case."""
        return self.apply(evidence.features, evidence.present, jnp)

    def apply(self, features: Array, present: Array, xp: Any = np) -> Array:
        """[..., K] predictions from [..., F] features, of which only those `present` are read."""
        hidden = _inputs((features - self.centre) / self.scale, present, xp)
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            hidden = xp.maximum(hidden @ weight + bias, 0)
        return hidden @ self.weights[-1] + self.biases[-1]

    def loss(self, rows: Rows, shown: np.ndarray) -> float:
        """The `mean_loss` of rows that show only these [F] or [N, F] features."""
        return mean_loss(self.apply(rows.features, rows.values.present & shown), rows)


def mean_loss(logits: np.ndarray, rows: Rows) -> float:
    """The weighted mean log loss of [N, K] logits or, for a number, the squared error of the first."""
    if is_number(rows.labels):
        return float(np.average(np.square(logits[:, 0] - rows.labels), weights=rows.weights))
    shifted = logits - logits.max(axis=1, keepdims=True)
    losses = np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(rows)), rows.labels]
    return float(np.average(losses, weights=rows.weights))


def sample_rows(rng: np.random.Generator, rows: Rows, most: int) -> Rows:
    """The rows, or so many of them drawn by weight."""
    if len(rows) <= most:
        return rows
    drawn = take(rows, _draw(rng, rows.weights, most))
    return drawn.replace(weights=np.ones(most, np.float32))


def subset_loss(rng: np.random.Generator, task: Task, network: SubsetNetwork) -> Loss:
    """Judges subsets on training rows, which are many and which a masked network cannot learn by heart."""
    rows = sample_rows(rng, task.train, min(_JUDGED_ROWS, max(256, 200_000 // task.catalog.num_features)))
    return lambda held: network.loss(rows, revealed(task.catalog, held))


def learn_network_and_order(rng: np.random.Generator, task: Task) -> tuple[SubsetNetwork, np.ndarray]:
    """Trains on random subsets, selects an [M] order, then trains on towards that order's prefixes."""
    trainer = SubsetTrainer(rng, task)
    order = forward_order(task.catalog, subset_loss(rng, task, trainer.train()), _MEASUREMENTS)
    return trainer.train(order), order


class SubsetTrainer:
    """Trains a `SubsetNetwork` in stages."""

    def __init__(self, rng: np.random.Generator, task: Task) -> None:
        self._rng, self._task, self._free = rng, task, task.catalog.book.free
        rows = len(task.train)
        self._noise = np.float32(0.3 if rows < _SMALL_TABLE else 0) * task.blank.encoder.is_number
        self._centre, self._scale = _robust_scaling(rng, task)
        self._passes = int(np.clip(_EPOCHS * rows // _ROWS_PER_PASS, _FEWEST_PASSES, _MOST_PASSES))
        self._learner = (_Classifier if task.num_classes else _Regressor)(
            task,
            hidden_layer_sizes=(48,) if rows < _SMALL_TABLE else (128, 64),
            alpha=0.05 * _BATCH / rows**0.75,
            batch_size=_BATCH,
            learning_rate_init=0.005,
            shuffle=False,
            random_state=int(rng.integers(2**31)),
        )

    def train(self, order: np.ndarray | None = None) -> SubsetNetwork:
        """One stage, on subsets of every size: random ones, half of them drawn towards a given order.

        Returns:
            The running average of the weights, as it stood when the validation loss was lowest.
        """
        task, rng = self._task, self._rng
        judged = take(task.validation, _draw(rng, task.validation.weights, _JUDGED_ROWS))
        judged = judged.replace(weights=np.ones(_JUDGED_ROWS, np.float32))
        shown = self._subsets(_JUDGED_ROWS, order)
        candidates: list[SubsetNetwork] = []
        for _ in range(self._passes):
            rows = take(task.train, _draw(rng, task.train.weights, _ROWS_PER_PASS))
            features = (rows.features - self._centre) / self._scale
            if self._noise.any():
                features = features + self._noise * rng.standard_normal(features.shape, np.float32)
            inputs = _inputs(features, rows.values.present & self._subsets(len(rows), order), np)
            self._learner.learn(inputs, rows.labels)
            candidates.append(self._averaged_with(candidates[-1] if candidates else None))
        return min(candidates[::-1][::2], key=lambda network: network.loss(judged, shown))

    def _subsets(self, count: int, order: np.ndarray | None) -> np.ndarray:
        """[count, F] the features shown. Small subsets are drawn more often, as budgets are mostly small."""
        rng, size = self._rng, len(self._free)
        share = rng.random((count, 1), np.float32) ** 1.5 * 1.1
        chance = rng.random((count, size), np.float32)
        held = chance < share
        if order is not None:
            prefixes = np.argsort(order) < np.round(share * size)
            held[::2] = (prefixes & (chance > 0.3 * rng.random((count, 1)) ** 3))[::2]
        return revealed(self._task.catalog, held | (self._free & (rng.random((count, 1)) < 0.9)))

    def _averaged_with(self, earlier: SubsetNetwork | None) -> SubsetNetwork:
        weights, biases = self._learner.layers()
        latest = SubsetNetwork(
            centre=self._centre,
            scale=self._scale,
            weights=tuple(map(np.copy, weights)),
            biases=tuple(map(np.copy, biases)),
            kind=None if self._task.num_classes else Number(),
        )
        share = np.float32(min(1, 4 / self._passes))
        return jax.tree.map(lambda old, new: old + share * (new - old), earlier or latest, latest)


class _Classifier:
    def __init__(self, task: Task, **settings: Any) -> None:
        from sklearn.neural_network import MLPClassifier

        self._network, self._classes = MLPClassifier(**settings), np.arange(task.num_classes)

    def learn(self, inputs: np.ndarray, labels: np.ndarray) -> None:
        self._network.partial_fit(inputs, labels, classes=self._classes)

    def layers(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        weights, biases = list(self._network.coefs_), list(self._network.intercepts_)
        if len(self._classes) == 2:
            weights[-1], biases[-1] = np.pad(weights[-1], [(0, 0), (1, 0)]), np.pad(biases[-1], (1, 0))
        return weights, biases


class _Regressor:
    """Two networks side by side: one for the mean, and one for the logarithm of its mean squared error."""

    def __init__(self, task: Task, **settings: Any) -> None:
        from sklearn.neural_network import MLPRegressor

        self._mean = MLPRegressor(**settings)
        self._variance = MLPRegressor(**settings | {"loss": "poisson", "hidden_layer_sizes": self._narrow})

    @property
    def _narrow(self) -> tuple[int, ...]:
        return tuple(width // 3 for width in self._mean.hidden_layer_sizes)

    def learn(self, inputs: np.ndarray, labels: np.ndarray) -> None:
        self._mean.partial_fit(inputs, labels)
        self._variance.partial_fit(
            inputs, np.minimum(np.square(labels - self._mean.predict(inputs)), _CLIP**2)
        )

    def layers(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        from scipy.linalg import block_diag

        first, *later = zip(self._mean.coefs_, self._variance.coefs_, strict=True)
        biases = zip(self._mean.intercepts_, self._variance.intercepts_, strict=True)
        return [np.hstack(first), *(block_diag(*pair) for pair in later)], [*map(np.concatenate, biases)]


def _robust_scaling(rng: np.random.Generator, task: Task) -> tuple[np.ndarray, np.ndarray]:
    low, middle, high = np.quantile(
        sample_rows(rng, task.train, _ROWS_PER_PASS).features, [0.05, 0.5, 0.95], 0
    )
    spread = task.blank.encoder.is_number & (high - low > 1e-6)
    scale = np.where(spread, (high - low) / _NORMAL_SPREAD, 1)
    return (middle * spread).astype(np.float32), scale.astype(np.float32)


def _inputs(features: Array, present: Array, xp: Any) -> Array:
    values = xp.where(present, xp.clip(features, -_CLIP, _CLIP), np.float32(0))
    return xp.concatenate([values, present.astype(np.float32)], axis=-1)


def _draw(rng: np.random.Generator, weights: np.ndarray, count: int) -> np.ndarray:
    """Systematic sampling by weight: no row comes up more than once beyond its due."""
    order = rng.permutation(len(weights))
    bounds = np.cumsum(weights[order], dtype=np.float64)
    marks = (np.arange(count) + rng.random()) * bounds[-1] / count
    return rng.permutation(order[np.searchsorted(bounds, marks).clip(max=len(weights) - 1)])
