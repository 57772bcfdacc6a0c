"""Extremely randomised trees for each set of purchases that cases often hold.

Trees on whole rows read an unbought value as its expected one, which blurs them. On a small table there is
time to grow a forest for each common set, and a case then consults those that are most like its own.
"""

import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core.catalog import revealed
from dmp_jax.core.node import Array, concatenate
from dmp_jax.methods.forest import Forest, grow_forest
from dmp_jax.methods.predictors.base import Predictor, TrainingData
from dmp_jax.methods.predictors.linear import Gaussian, flags_of, is_narrow
from dmp_jax.training.task import Rows

# These bound the time and the model's size: the forests, and the rows in all of them.
_MOST_PANELS, _FEWEST_PANELS, _MOST_ROWS = 12, 4, 10_000
# At an effort of 1.
_TREES = 32
_OFFERED_SHARE = 0.35
# A forest counts by the share of the case's values that it reads, and of its own that the case holds, to
# these powers. Reading less does little harm, and averages out the columns that say nothing.
_READ_POWER, _HELD_POWER = 2, 12


class PanelTrees(Predictor):
    """P forests.

    Attributes:
        gaussian: fills in what a forest reads and the case lacks.
        panels: [P, F] what each reads.
        forests: those fitted on the training rows, and perhaps as many more on the validation rows too.
        first: the first of those in use.
    """

    gaussian: Gaussian
    panels: Array
    forests: Forest
    first: Array

    @classmethod
    def prior_weight(cls, data: TrainingData) -> float:
        return 2.0

    @classmethod
    def applies(cls, data: TrainingData) -> bool:
        is_small = _FEWEST_PANELS * len(data.train) <= _MOST_ROWS
        return data.num_estimates == 1 and is_small and is_narrow(data.train, data.num_estimates)

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        panels = _common_panels(data, min(_MOST_PANELS, _MOST_ROWS // len(data.train)))
        return cls(
            gaussian=Gaussian.fit(data.train.features, data.train.weights, flags_of(data.encoder)),
            panels=panels,
            forests=_grow(data, data.train, panels),
            first=np.int32(0),
        )

    def refit(self, data: TrainingData) -> Self:
        again = _grow(data, concatenate([data.train, data.validation]), self.panels)
        return self.replace(forests=Forest.stack([self.forests, again]), first=np.int32(len(self.panels)))

    def without_validation_rows(self) -> Self:
        return self.replace(first=np.int32(0))

    def probs(self, features: Array, present: Array) -> Array:
        known, filled = self.gaussian.known(present), self.gaussian.filled(features, present)
        weights = _likeness(jnp.sum(self.panels & known, axis=1), known.sum(), self.panels.sum(axis=1))
        each = jax.vmap(self.forests.probs, (None, 0))(filled, self.first + jnp.arange(len(self.panels)))
        return weights @ each / weights.sum()


def _likeness(shared: Array, held: Array, read: Array) -> Array:
    """From counts of features: those that a case holds, those that a forest reads, and those in both."""
    return ((shared + 0.1) / (held + 0.1)) ** _READ_POWER * ((shared + 0.1) / (read + 0.1)) ** _HELD_POWER


def _common_panels(data: TrainingData, count: int) -> np.ndarray:
    """[count, F] nothing, and sets that states often hold, chosen so that every state has one near it."""
    held, times = np.unique(data.states.acquired, axis=0, return_counts=True)
    common = np.argsort(-times, kind="stable")[: 50 * count]
    sets, times = revealed(data.catalog, held[common]), times[common]
    sizes, best, chosen = sets.sum(axis=1), 0, []
    likeness = _likeness(sets.astype(np.float32) @ sets.T, sizes, sizes[:, None])
    for _ in range(count - 1):
        chosen.append(np.argmax(np.maximum(likeness, best) @ times))
        best = np.maximum(likeness[chosen[-1]], best)
    return np.vstack([np.zeros_like(sets[0]), sets[chosen]])


def _grow(data: TrainingData, rows: Rows, panels: np.ndarray) -> Forest:
    trees = math.ceil(_TREES * min(data.effort, 1))
    return Forest.stack(
        [
            grow_forest(
                rows.features * panel,
                rows.labels,
                rows.weights,
                data.num_estimates,
                n_estimators=trees,
                max_features=math.ceil(_OFFERED_SHARE * panel.sum() + 0.5),
                random_state=seed,
            )
            for seed, panel in enumerate(panels)
        ]
    )
