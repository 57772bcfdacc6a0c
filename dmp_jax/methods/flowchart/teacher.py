"""Rows labelled with a stronger model's estimates. A small tree fits less noise from these."""

import warnings
from typing import Any

import numpy as np

from dmp_jax.core.node import concatenate, take
from dmp_jax.core.target import is_number, truth
from dmp_jax.methods.linear_models import fit_logistic
from dmp_jax.methods.trees import estimates_of, fit_booster
from dmp_jax.training.splits import ranges_of
from dmp_jax.training.task import Rows, Task

# The tree is searched on about this many rows: a large table is thinned, and a small one is filled up.
_MOST_ROWS, _FILLED_ROWS = 12_000, 3000
# In a made-up row, each column comes from another row with a like label, with this chance.
_SWAPPED = 0.3
# A real row's own label is this share of its target.
_LABEL_SHARE = 0.2
# From this many rows on the trees are boosted. With fewer, a random forest is steadier.
_ROWS_TO_BOOST = 1500
_FOREST: dict[str, Any] = {"n_estimators": 60, "min_samples_leaf": 2, "max_features": 0.3}
_BOOSTER: dict[str, Any] = {
    "max_iter": 50,
    "learning_rate": 0.15,
    "max_leaf_nodes": 12,
    "l2_regularization": 1,
}
_MOST_TEACHING_ROWS, _MOST_TEACHING_CELLS = 30_000, 10**6
# The linear model's inverse penalty, times the number of features, and where it clips them.
_STRENGTH, _FARTHEST = 8.0, 4.0
# The validation rows pick the trees' share of the blend as if half and half had won on this many already.
_ROWS_FOR_HALF = 30


def taught_rows(rng: np.random.Generator, task: Task) -> tuple[Rows, np.ndarray]:
    """Real and made-up rows, and the [n, E] probabilities or values to learn for them."""
    real = task.train.thinned(_MOST_ROWS)
    rows = concatenate([real, _made_up(rng, task, max(0, _FILLED_ROWS - len(real)))])
    targets = _blend(int(rng.integers(2**31)), task, rows)
    targets[: len(real)] *= 1 - _LABEL_SHARE
    targets[: len(real)] += _LABEL_SHARE * truth(real.labels, task.num_estimates).astype(np.float64)
    return rows, targets


def _made_up(rng: np.random.Generator, task: Task, count: int) -> Rows:
    train, source = task.train, task.blank.encoder.source
    base = np.resize(rng.permutation(len(train)), count)
    classes = train.labels if task.num_classes else ranges_of(train.labels)
    rows, by_class, sizes = take(train, base), np.argsort(classes), np.bincount(classes)
    draws = rng.integers(sizes[classes[base], None], size=(count, source.max() + 1))
    donors = by_class[(np.cumsum(sizes) - sizes)[classes[base], None] + draws]
    cells = (
        np.where(rng.random(donors.shape) < _SWAPPED, donors, base[:, None])[:, source],
        np.arange(len(source)),
    )
    values = rows.values.replace(features=train.features[cells], present=train.values.present[cells])
    return rows.replace(values=values)


def _blend(seed: int, task: Task, rows: Rows) -> np.ndarray:
    """[n, E] from a linear model and an ensemble of trees, weighted by how they do on validation."""
    most = np.clip(_MOST_TEACHING_CELLS // task.catalog.num_features, _FILLED_ROWS, _MOST_TEACHING_ROWS)
    train, validation = task.train.thinned(most), task.validation.thinned(_MOST_ROWS)
    features, width = np.concatenate([rows.features, validation.features]), task.num_estimates
    estimates = np.tile(truth(train.labels[0], width).astype(np.float64), (2, len(features), 1))
    if np.ptp(train.labels):
        with warnings.catch_warnings(action="ignore"):
            estimates[0] = estimates_of(_linear(train), features.clip(-_FARTHEST, _FARTHEST), width)
            estimates[1] = estimates_of(_trees(seed, train), features, width)
    shares, right = np.linspace(0, 1, 11), truth(validation.labels, width)
    blends = np.tensordot(np.column_stack([1 - shares, shares]), estimates[:, len(rows) :], 1)
    losses = (
        -np.log(np.sum(blends * right, 2) + 1e-3) if task.num_classes else np.square(blends - right)[..., 0]
    )
    share = np.average(
        [shares[np.argmin(losses @ validation.weights)], 0.5], weights=[len(right), _ROWS_FOR_HALF]
    )
    return (1 - share) * estimates[0, : len(rows)] + share * estimates[1, : len(rows)]


def _linear(train: Rows) -> Any:
    from sklearn.linear_model import Ridge

    x, strength = train.features.clip(-_FARTHEST, _FARTHEST), _STRENGTH / train.features.shape[1]
    if is_number(train.labels):
        return Ridge(1 / strength).fit(x, train.labels, train.weights)
    return fit_logistic(x, train.labels, train.weights, strength)


def _trees(seed: int, train: Rows) -> Any:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    rows = train.features, train.labels, train.weights
    if len(train) >= _ROWS_TO_BOOST:
        return fit_booster(*rows, **_BOOSTER, random_state=seed)
    forest = RandomForestRegressor if is_number(train.labels) else RandomForestClassifier
    return forest(**_FOREST, random_state=seed).fit(*rows)
