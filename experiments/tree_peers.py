"""Two other ways to get a small tree that is cheap to follow: CART on the best panel, and STreeD.

Both are tuned on the training rows alone, and are billed only for the tests on each case's path.
"""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedKFold
from sklearn.tree import DecisionTreeClassifier

from dmp_jax.core.node import take
from dmp_jax.functional import Task
from dmp_jax.training.task import Rows

# Settings are judged by three-fold cross-validation or, with this many rows, on one of those folds.
_ROWS_FOR_ONE_FOLD = 2000
# STreeD's time grows with the fourth power of the number of yes-or-no columns at depth 4.
_BINARY_COLUMNS = {1: 60, 2: 60, 3: 60, 4: 32}
_STREED_ROWS, _STREED_SECONDS, _STREED_TRADEOFFS = 6000, 10, 8

Tree = Callable[[Rows], tuple[np.ndarray, np.ndarray]]
"""Gives [n] classes, and the [n, F] features that were read."""
Result = tuple[np.ndarray, np.ndarray]
"""[n] mistakes and bills."""


class _Tuner:
    """Finds the setting with the fewest held-out mistakes within a mean bill."""

    def __init__(self, task: Task, fit: Callable[[Any, Rows], Tree]) -> None:
        self._task, self._fit, rows = task, fit, task.train
        folds = StratifiedKFold(3, shuffle=True, random_state=0).split(rows.features, rows.labels)
        self._folds = [(take(rows, a), take(rows, b)) for a, b in folds]
        del self._folds[1 if len(rows) >= _ROWS_FOR_ONE_FOLD else 3 :]
        self.held_out = functools.cache(self._held_out)
        self._refitted = functools.cache(lambda setting: fit(setting, rows))

    def _run(self, tree: Tree, rows: Rows) -> Result:
        catalog, (labels, read) = self._task.catalog, tree(rows)
        bought = (read.astype(np.float32) @ catalog.reveals.T > 0) & rows.values.available
        return labels != rows.labels, catalog.prices.money(catalog.book.bill(catalog.book.items(bought)))

    def _held_out(self, setting: Hashable) -> tuple[float, float]:
        results = [self._run(self._fit(setting, kept), held) for kept, held in self._folds]
        error, bill = np.concatenate(results, axis=1).mean(axis=1)
        return error, bill

    def best(self, settings: Iterable[Hashable], limit: float) -> Result:
        """On the task's validation rows, which are the test rows here."""
        within = sorted((s for s in settings if self.held_out(s)[1] <= limit), key=self.held_out)
        trees = map(self._refitted, within)
        tree = next(tree for tree in trees if self._run(tree, self._task.train)[1].mean() <= limit)
        return self._run(tree, self._task.validation)


def _guess(rows: Rows) -> Tree:
    commonest = np.bincount(rows.labels).argmax()
    return lambda new: (np.full(len(new), commonest), np.zeros(new.features.shape, bool))


def _with_gaps(rows: Rows) -> np.ndarray:
    return np.where(rows.values.present, rows.features, np.nan)


def cart(task: Task, sizes: list[int], limits: list[float]) -> list[list[Result]]:
    """For each size and each limit. Panels grow by forward selection, by gain and by gain per price."""
    modalities, free = task.blank.modalities, frozenset(np.flatnonzero(task.catalog.book.free).tolist())

    def fit(setting: tuple[frozenset[int], int, float, str], rows: Rows) -> Tree:
        panel, leaves, least, criterion = setting
        if not len(columns := np.flatnonzero(task.catalog.reveals[list(panel)].any(axis=0))):
            return _guess(rows)
        tree = DecisionTreeClassifier(
            criterion=criterion, max_leaf_nodes=leaves, min_samples_leaf=least, random_state=0
        ).fit(_with_gaps(rows)[:, columns], rows.labels)
        reads = np.where(tree.tree_.feature >= 0, columns[tree.tree_.feature.clip(0)], -1)
        reads = (reads[:, None] == np.arange(task.catalog.num_features)).astype(np.float32)

        def run(new: Rows) -> tuple[np.ndarray, np.ndarray]:
            x = _with_gaps(new)[:, columns]
            return tree.predict(x), tree.decision_path(x) @ reads > 0

        return run

    tuner = _Tuner(task, fit)

    def grown(per_price: bool) -> list[frozenset[int]]:
        path = [free]

        def merit(wider: frozenset[int]) -> tuple[float, float]:
            before, after = (tuner.held_out((panel, 8, 0.01, "gini"))[0] for panel in (path[-1], wider))
            price = modalities.price_of(wider) - modalities.price_of(path[-1])
            return (before - after) / (price if per_price and after < before else 1), -price

        while others := [path[-1] | {m} for m in range(len(modalities)) if m not in path[-1]]:
            path.append(max(others, key=merit))
        return path

    panels = dict.fromkeys([*grown(False), *grown(True)])
    leaves = [count for count in (2, 4, 6, 8, 12, 16) if count <= max(sizes)]
    settings = list(itertools.product(panels, leaves, (0.001, 0.03), ("gini", "entropy")))
    return [[tuner.best([s for s in settings if s[1] <= size], limit) for limit in limits] for size in sizes]


def streed(task: Task, sizes: list[int], limits: list[float]) -> list[list[Result]]:
    """As `cart`. The depth and the price of a mistake are tuned; 8 leaves are depth 3, and 16 are depth 4."""
    from pystreed import STreeDCostSensitiveClassifier
    from pystreed.data import CostSpecifier, FeatureCostSpecifier

    modalities, owner = task.blank.modalities, task.catalog.reveals.argmax(axis=0)
    # The tuner keeps its rows, so their ids stay theirs.
    tests: dict[int, list[tuple[int, float]]] = {}

    def fit(setting: tuple[int, float], rows: Rows) -> Tree:
        depth, tradeoff = setting
        if not depth:
            return _guess(rows)
        if id(rows) not in tests:
            tests[id(rows)] = _yes_or_no_columns(task, rows)
        chosen, rows = tests[id(rows)][: _BINARY_COLUMNS[depth]], rows.thinned(_STREED_ROWS)
        features, cuts = map(np.array, zip(*sorted(chosen, key=lambda test: owner[test[0]]), strict=True))
        prices = []
        for m in np.unique(owner[features]):
            places, needs = np.flatnonzero(owner[features] == m), modalities.with_needs([m])
            group = str([item for item in needs if item != m] or m)
            prices.append(
                FeatureCostSpecifier(task.full_prices[m], modalities.costs[m], group, places[0], places[-1])
            )
        mistakes = (1 - np.eye(task.num_classes)) / tradeoff
        solver = STreeDCostSensitiveClassifier(max_depth=depth, time_limit=_STREED_SECONDS)
        solver.fit(
            (rows.features[:, features] > cuts).astype(np.int32),
            rows.labels,
            CostSpecifier(mistakes.tolist(), prices),
        )

        def run(new: Rows) -> tuple[np.ndarray, np.ndarray]:
            labels, read = np.zeros(len(new), int), np.zeros(new.features.shape, bool)
            waiting = [(solver.get_tree(), np.arange(len(new)))]
            for node, own in waiting:
                if node.is_leaf_node():
                    labels[own] = node.label
                    continue
                read[own, features[node.feature]] = True
                above = new.features[own, features[node.feature]] > cuts[node.feature]
                waiting += [(node.left_child, own[~above]), (node.right_child, own[above])]
            return labels, read

        return run

    guessing = 1 - np.bincount(task.train.labels).max() / len(task.train)
    tradeoffs = guessing * np.geomspace(0.01 / modalities.total, 0.5 / min(limits), _STREED_TRADEOFFS)
    settings = [(0, 0.0), *itertools.product(_BINARY_COLUMNS, tradeoffs)]
    tuner = _Tuner(task, fit)
    return [
        [tuner.best([s for s in settings if 2 ** s[0] <= size], limit) for limit in limits] for size in sizes
    ]


def _yes_or_no_columns(task: Task, rows: Rows) -> list[tuple[int, float]]:
    """Features with cuts, the most useful first: those of a tree on all features, and of one on each test."""
    gains: dict[tuple[int, float], float] = {}
    for marked, leaves in [
        (np.ones(task.catalog.num_features, bool), 24),
        *((r, 6) for r in task.catalog.reveals),
    ]:
        columns = np.flatnonzero(marked)
        learner = DecisionTreeClassifier(max_leaf_nodes=leaves, min_samples_leaf=5, random_state=0)
        tree = learner.fit(rows.features[:, columns], rows.labels).tree_
        impurity = tree.impurity * tree.weighted_n_node_samples
        for node in np.flatnonzero(tree.feature >= 0):
            test = int(columns[tree.feature[node]]), float(tree.threshold[node])
            gain = impurity[node] - impurity[tree.children_left[node]] - impurity[tree.children_right[node]]
            gains[test] = gains.get(test, 0) + gain
    return sorted(gains, key=gains.__getitem__, reverse=True)
