"""Rows labelled with a stronger classifier's probabilities. A small tree fits less noise from these."""

import warnings
from typing import Any

import numpy as np

from dmp_jax.core.node import concatenate, take
from dmp_jax.methods.trees import fit_booster
from dmp_jax.training.task import Rows, Task

# The tree is searched on about this many rows: a large table is thinned, and a small one is filled up.
_MOST_ROWS, _FILLED_ROWS = 12_000, 3000
# In a made-up row, each column comes from another row of the same class with this chance.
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
# The logistic model's inverse penalty, times the number of features, and where it clips them.
_STRENGTH, _FARTHEST = 8.0, 4.0
# The validation rows pick the trees' share of the blend as if half and half had won on this many already.
_ROWS_FOR_HALF = 30


def taught_rows(rng: np.random.Generator, task: Task) -> tuple[Rows, np.ndarray]:
    """Real and made-up rows, and the [n, K] probabilities to learn for them."""
    real = task.train.thinned(_MOST_ROWS)
    rows = concatenate([real, _made_up(rng, task, max(0, _FILLED_ROWS - len(real)))])
    targets = _blend(int(rng.integers(2**31)), task, rows)
    targets[: len(real)] *= 1 - _LABEL_SHARE
    targets[np.arange(len(real)), real.labels] += _LABEL_SHARE
    return rows, targets


def _made_up(rng: np.random.Generator, task: Task, count: int) -> Rows:
    train, source = task.train, task.blank.encoder.source
    base = np.resize(rng.permutation(len(train)), count)
    rows, by_class, sizes = take(train, base), np.argsort(train.labels), np.bincount(train.labels)
    draws = rng.integers(sizes[rows.labels, None], size=(count, source.max() + 1))
    donors = by_class[(np.cumsum(sizes) - sizes)[rows.labels, None] + draws]
    cells = (
        np.where(rng.random(donors.shape) < _SWAPPED, donors, base[:, None])[:, source],
        np.arange(len(source)),
    )
    values = rows.values.replace(features=train.features[cells], present=train.values.present[cells])
    return rows.replace(values=values)


def _blend(seed: int, task: Task, rows: Rows) -> np.ndarray:
    """[n, K] from a logistic model and an ensemble of trees, weighted by how they do on validation."""
    most = np.clip(_MOST_TEACHING_CELLS // task.catalog.num_features, _FILLED_ROWS, _MOST_TEACHING_ROWS)
    train, validation = task.train.thinned(most), task.validation.thinned(_MOST_ROWS)
    features = np.concatenate([rows.features, validation.features])
    seen = np.isin(np.arange(task.num_classes), train.labels)
    probs = np.tile(seen.astype(np.float64), (2, len(features), 1))
    if seen.sum() > 1:
        with warnings.catch_warnings(action="ignore"):
            probs[:, :, seen] = _linear(train, features), _trees(seed, train, features)
    shares = np.linspace(0, 1, 11)[:, None]
    linear, trees = probs[:, len(rows) + np.arange(len(validation)), validation.labels]
    best = shares[np.argmax(np.log((1 - shares) * linear + shares * trees + 1e-3) @ validation.weights), 0]
    share = np.average([best, 0.5], weights=[len(validation), _ROWS_FOR_HALF])
    return (1 - share) * probs[0, : len(rows)] + share * probs[1, : len(rows)]


def _linear(train: Rows, features: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression

    learner = LogisticRegression(C=_STRENGTH / features.shape[1])
    learner.fit(train.features.clip(-_FARTHEST, _FARTHEST), train.labels, train.weights)
    return learner.predict_proba(features.clip(-_FARTHEST, _FARTHEST))


def _trees(seed: int, train: Rows, features: np.ndarray) -> np.ndarray:
    from sklearn.ensemble import RandomForestClassifier

    rows = train.features, train.labels, train.weights
    if len(train) < _ROWS_TO_BOOST:
        return RandomForestClassifier(**_FOREST, random_state=seed).fit(*rows).predict_proba(features)
    return fit_booster(*rows, **_BOOSTER, random_state=seed).predict_proba(features)
