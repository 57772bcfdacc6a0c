"""Draws a missing result from a similar row that has one: chained equations, with a tree for each test.

A row takes all of a test's columns from one *donor*, so a drawn result is one that really occurred. The trees
see the label. Without it a drawn result would say nothing of the outcome beyond what the other tests say.
"""

from collections.abc import Sequence

import numpy as np

from dmp_jax.tables.column import Column

# The first sweep has only the tests that were filled before. The second has them all.
_SWEEPS = 2
# A result is drawn from among at least this many donors.
_LEAF = 5
# These bound the time that one tree takes.
_MOST_DONORS, _MOST_INPUTS, _MOST_TARGETS, _MOST_CATEGORIES = 5000, 60, 8, 12
_RIDGE = 10.0


def scores_of(column: Column, numbers: np.ndarray) -> np.ndarray:
    """[N, f] a column's normal scores or its commonest categories, and whether it is empty."""
    from scipy.stats import norm, rankdata

    filled = ~np.isnan(numbers)
    if column.categories is not None:
        return np.column_stack([numbers[:, None] == commonest(numbers), ~filled]).astype(np.float32)
    scores = np.zeros(len(numbers))
    scores[filled] = norm.ppf(rankdata(numbers[filled]) / (filled.sum() + 1))
    return np.column_stack([scores, ~filled]).astype(np.float32)


def commonest(codes: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]]


def draw_donors(
    rng: np.random.Generator,
    scores: Sequence[np.ndarray],
    labels: np.ndarray,
    missing: np.ndarray,
    donors: np.ndarray,
    blind: np.ndarray | None = None,
) -> np.ndarray:
    """[N, G] the row from which each row takes each group of columns. It is itself if none is drawn.

    Args:
        rng: makes the draws.
        scores: for each group, [N, f] from `scores_of`.
        labels: [N] class indices.
        missing: [N, G] what is to be drawn.
        donors: [N, G] what may be given.
        blind: [N, G] what is drawn without regard to the label.
    """
    scores, classes = [group.copy() for group in scores], np.eye(labels.max() + 1, dtype=np.float32)[labels]
    blind = np.zeros_like(missing) if blind is None else blind
    sources = np.repeat(np.arange(len(labels))[:, None], len(scores), axis=1)
    ready = missing.sum(axis=0) == 0
    order = [g for g in np.argsort(missing.sum(axis=0), kind="stable") if not ready[g] and donors[:, g].any()]
    for group in order * min(_SWEEPS, len(order)):
        given = rng.permutation(np.flatnonzero(donors[:, group]))[:_MOST_DONORS]
        others = [scores[other] for other in np.flatnonzero(ready) if other != group]
        inputs, targets = np.hstack([classes[:, :0], *others]), _leading(scores[group][given])
        inputs = inputs[:, _most_related(inputs[given], targets)]
        for rows, seen in ((~blind[:, group], classes), (blind[:, group], 0 * classes[:, :1])):
            if len(rows := np.flatnonzero(rows & missing[:, group])):
                known = np.hstack([inputs, seen])
                sources[rows, group] = given[_similar(rng, known[given], targets, known[rows])]
        scores[group], ready[group] = scores[group][sources[:, group]], True
    return sources


def _leading(targets: np.ndarray) -> np.ndarray:
    """The centred targets' principal components."""
    targets = targets - targets.mean(axis=0)
    variances, directions = np.linalg.eigh(targets.T @ targets)
    count = np.clip(np.sum(variances > 1e-4 * variances[-1]), 1, _MOST_TARGETS)
    return targets @ directions[:, -count:]


def _most_related(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    spread = inputs.std(axis=0)
    varying = np.flatnonzero(spread > 0)
    strength = np.square(inputs[:, varying].T @ targets).sum(axis=1) / spread[varying] ** 2
    return varying[np.argsort(-strength, kind="stable")[:_MOST_INPUTS]]


def _similar(
    rng: np.random.Generator, donors: np.ndarray, targets: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """For each of the rows, a donor from its leaf of a tree that predicts the donors' targets."""
    from sklearn.tree import DecisionTreeRegressor

    # A tree follows a straight line poorly, so it is given a linear prediction to split on too.
    centred = (donors - donors.mean(axis=0)).astype(np.float64)
    slopes = np.linalg.solve(centred.T @ centred + _RIDGE * np.eye(centred.shape[1]), centred.T @ targets)
    donors, rows = (np.hstack([part @ slopes, part]) for part in (donors, rows))
    tree = DecisionTreeRegressor(min_samples_leaf=_LEAF, random_state=rng.integers(2**31)).fit(
        donors, targets
    )
    leaves, own = tree.apply(donors), tree.apply(rows)
    order = np.argsort(leaves, kind="stable")
    return order[rng.integers(*(np.searchsorted(leaves[order], own, side) for side in ("left", "right")))]
