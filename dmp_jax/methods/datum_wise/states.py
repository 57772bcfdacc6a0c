"""Draws the states that policy iteration learns from, and the state after each legal purchase."""

import numpy as np

from dmp_jax.core.node import concatenate, take
from dmp_jax.methods.datum_wise.rollouts import States
from dmp_jax.methods.linear_models import with_intercept
from dmp_jax.training.task import Task


class StateSampler:
    """Only states that a case could reach: within the budget, with prerequisites and nothing declined."""

    def __init__(self, task: Task, masks: str, rng: np.random.Generator) -> None:
        self._task, self._masks, self._rng = task, masks, rng
        catalog, rows = task.catalog, concatenate([task.train, task.validation])
        self._features, self._available, self.labels = rows.features, rows.values.available, rows.labels
        self._count, self._book = catalog.num_modalities, catalog.book
        self._free = np.append(self._book.free, self._book.costless[self._count :])

    def opened(self, row: np.ndarray) -> States:
        """New cases on these rows. What would be declined is ruled out at once, to save the attempts."""
        missing = ~self._available[row]
        blocked = _any_shared(missing, self._book.requirements[:, : self._count])
        fees = np.ones((len(row), self._book.num_items - self._count), bool)
        spent, purchases = np.zeros((2, len(row)), np.int32)
        return States(
            row=row.astype(np.int32),
            settled=self._free & np.hstack([~blocked, fees]),
            ruled_out=missing,
            spent=spent,
            purchases=purchases,
        )

    def rows(self, size: int, *, validation: bool = False) -> np.ndarray:
        """Draws rows in proportion to their weight."""
        totals = np.cumsum((self._task.validation if validation else self._task.train).weights, dtype=float)
        # Evenly spaced draws give each row its share, with less noise than independent ones.
        row = np.searchsorted(totals, (np.arange(size) + self._rng.random()) * totals[-1] / size)
        return row.clip(max=len(totals) - 1) + validation * len(self._task.train)

    def draw(self, size: int, *, validation: bool = False) -> States:
        """Random rows, each holding a random set of modalities."""
        rng, count = self._rng, self._count
        states = self.opened(self.rows(size, validation=validation))
        settled, spent, purchases = states.settled, states.spent, states.purchases
        horizon = self._task.horizon
        if self._masks == "binomial":
            target = rng.binomial(horizon, 0.5, size)
        else:
            target = rng.integers(horizon + 1, size=size)
        for modality in np.argsort(rng.random((count, size)), axis=0):
            wanting = np.flatnonzero(purchases < target)
            grown, legal = self._buy(take(states, wanting), modality[wanting])
            rows = wanting[legal]
            settled[rows], spent[rows] = grown.settled[legal], grown.spent[legal]
            purchases[rows] = grown.purchases[legal]
        return states

    def successors(self, states: States) -> tuple[States, np.ndarray]:
        """The state after each legal purchase, state by state, and [S, M] which purchases those are."""
        legal = ~states.settled[:, : self._count]
        source, modality = np.nonzero(legal)
        grown, allowed = self._buy(take(states, source), modality)
        legal[source, modality] = allowed
        return take(grown, allowed), legal

    def inputs(self, states: States) -> np.ndarray:
        """[S, D] what the policy reads in each state."""
        acquired = states.settled[:, : self._count]
        held = _any_shared(acquired, self._task.catalog.reveals.T)
        return with_intercept(np.hstack([acquired, self._features[states.row] * held]))

    def _buy(self, states: States, modality: np.ndarray) -> tuple[States, np.ndarray]:
        due = self._book.requirements[modality] & ~states.settled
        grown = states.replace(
            settled=states.settled | due,
            spent=states.spent + self._book.bill(due),
            purchases=states.purchases + due[:, : self._count].sum(axis=1, dtype=np.int32),
        )
        declined = np.any(due[:, : self._count] & states.ruled_out, axis=1)
        fits = (grown.spent <= self._task.limits.budget) & (grown.purchases <= self._task.catalog.max_steps)
        return grown, fits & ~declined


def _any_shared(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """[A, B] whether row a of `left` and row b of `right` mark something in common."""
    return left.astype(np.float32) @ right.T.astype(np.float32) > 0
