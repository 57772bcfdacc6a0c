"""Sorts cases into kinds that were tested at different rates, to find those that were never tested."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dmp_jax.core.node import sampled
from dmp_jax.tables.column import Column
from dmp_jax.tables.names import quoted
from dmp_jax.training.imputation import commonest

# A split must raise the log-likelihood by this much, which the best of hundreds seldom does by chance.
_LEAST_GAIN = 10
_MOST_KINDS, _MOST_ROWS = 16, 20_000


class _Question(NamedTuple):
    """What one input of the tree asks: whether `name` is `level`, or else how large `column` is."""

    name: str
    level: str | None
    column: Column | None


class Traits:
    """What may have decided who was tested: some columns' [N, d] numbers, and the [N] class indices."""

    def __init__(
        self, columns: Sequence[Column], numbers: np.ndarray, labels: np.ndarray, classes: Sequence[Any]
    ) -> None:
        self._questions = [_Question("the label", quoted(label), None) for label in classes]
        parts = [labels[:, None] == np.arange(len(classes))]
        for column, cells in zip(columns, numbers.T, strict=True):
            name = column.name if isinstance(column.name, str) else f"column {column.name}"
            if column.categories is not None:
                codes = commonest(cells)
                self._questions += [_Question(name, quoted(column.write(code)), None) for code in codes]
                parts.append(cells[:, None] == codes)
            elif not np.isnan(cells).all():
                self._questions.append(_Question(name, None, column))
                parts.append(np.where(np.isnan(cells), np.nanmedian(cells), cells)[:, None])
        self._inputs = np.hstack(parts).astype(np.float32)

    def kinds(self, tested: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, dict[int, str]]:
        """[N] each row's kind, by a tree that tells the `tested` from the rest of `among`; and its words."""
        from sklearn.tree import DecisionTreeClassifier

        rows = np.flatnonzero(among)[sampled(int(among.sum()), _MOST_ROWS)]
        tree = DecisionTreeClassifier(
            criterion="entropy",
            max_leaf_nodes=_MOST_KINDS,
            min_impurity_decrease=_LEAST_GAIN / np.log(2) / len(rows),
            random_state=0,
        ).fit(self._inputs[rows], tested[rows])
        return tree.apply(self._inputs), self._words(tree.tree_, 0, {})

    def _words(self, tree: Any, node: int, answers: dict[tuple[int, bool], str]) -> dict[int, str]:
        """The conditions that lead to each leaf under a node. A tighter bound replaces a looser one."""
        if tree.children_left[node] < 0:
            return {node: " and ".join(answers.values())}
        name, level, column = self._questions[feature := tree.feature[node]]
        words: dict[int, str] = {}
        for child, above in ((tree.children_left[node], False), (tree.children_right[node], True)):
            if column is None:
                answer = f"{name} is {'' if above else 'not '}{level}"
            else:
                cells = self._inputs[:, feature]
                bound = column.write(cells[cells <= tree.threshold[node]].max())
                answer = f"{name} is {'above' if above else 'at most'} {bound}"
            words |= self._words(tree, child, answers | {(feature, above): answer})
        return words
