"""Decides whether Lookahead trusts the modalities that look like predictions, or reads plain columns."""

import numpy as np

from dmp_jax.core.node import take
from dmp_jax.methods.linear_models import fit_logistic
from dmp_jax.methods.predictions import Answer, Predictions, find_predictions, squared_error
from dmp_jax.training.task import Rows, Task

# How many times the squared error of a linear model of the whole row the best prediction may have.
_MOST_BEHIND = 1.25
_MOST_ROWS, _FOLDS, _STRENGTH = 2000, 4, 0.3


def trusted_predictions(task: Task) -> Predictions | None:
    """None for a table whose modalities are best read as plain columns.

    With two classes, a symptom passes for an answer, and a measurement scaled to [0, 1] for a probability.
    """
    found = find_predictions(task) if task.num_classes else None
    if found is None or task.num_classes > 2:
        return found
    # A yes or no without a confidence holds nothing that one weight cannot learn.
    graded = np.concatenate(
        [
            kind.slope != 0 if isinstance(kind, Answer) else np.full(len(kind.power), True)
            for kind in found.kinds
        ]
    )
    if not graded.any():
        return None
    linear_loss = _linear_loss(task.train.thinned(_MOST_ROWS))
    return found if found.losses[graded].min() <= _MOST_BEHIND * linear_loss else None


def _linear_loss(rows: Rows) -> float:
    """The squared error of logistic regression on rows that it left out."""
    probs = np.zeros((len(rows), 2))
    for fold in range(_FOLDS):
        held = np.arange(len(rows)) % _FOLDS == fold
        kept = take(rows, ~held)
        # One imagined row of each class, since a fold may hold every row of a rare one.
        features, labels = np.pad(kept.features, [(0, 2), (0, 0)]), np.append(kept.labels, [0, 1])
        fitted = fit_logistic(features, labels, np.append(kept.weights, [1, 1]), _STRENGTH, max_iter=1000)
        probs[held] = fitted.predict_proba(rows.features[held])
    return squared_error(probs, rows.labels, rows.weights)
