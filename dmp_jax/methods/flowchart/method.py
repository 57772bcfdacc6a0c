"""`Flowchart`: its settings, and the steps of its fit."""

import jax
import numpy as np

from dmp_jax.core.node import Array, concatenate
from dmp_jax.methods.flowchart.policy import MOST_QUESTIONS, FlowchartPolicy, QuestionTree
from dmp_jax.methods.flowchart.questions import find_questions
from dmp_jax.methods.flowchart.search import Search
from dmp_jax.methods.flowchart.teacher import taught_rows
from dmp_jax.methods.settings import check_whole
from dmp_jax.training.splits import generator
from dmp_jax.training.task import Method, Rows, Task

_POINTS = 32
# At the lowest tradeoff, buying everything costs as much as this share of the loss from guessing.
_LEAST_TRADEOFF = 0.005
# A wider table is searched on the features that tell the most by themselves, or the most for their price.
_MOST_FEATURES = 100
# Enough to tell two trees apart.
_MOST_REAL_ROWS = 20_000


class Flowchart(Method):
    """One small tree of yes-or-no questions, which `export` writes as a picture, a page or plain Python.

    Attributes:
        max_leaves: the most answers at the ends of the tree, from 2 to 64. Twelve fit an A4 page.
    """

    max_leaves: int = 12

    def __post_init__(self) -> None:
        check_whole("max_leaves", self.max_leaves, 2, 64)

    def fit(self, key: Array, task: Task) -> FlowchartPolicy:
        rows, probs = taught_rows(generator(key), task)
        targets = probs * (rows.weights / rows.weights.sum(dtype=np.float64))[:, None]
        costs = _error_costs(task, probs, targets)
        tradeoffs = _tradeoffs(task, float((targets.sum(axis=0) @ costs).min()))
        questions = find_questions(task, rows, _shortlist(task, rows, targets))
        search = Search(task, questions, targets, costs, tradeoffs, self.max_leaves)
        trees = [search.tree(point) for point in range(_POINTS)]
        # Chance among the made-up rows can favour a dear test, so the real ones say what is not worth having.
        real = concatenate([task.train.thinned(_MOST_REAL_ROWS), task.validation])
        losses = np.array([_loss(tree, real, costs) for tree in trees])
        return FlowchartPolicy(
            trees=jax.tree.map(lambda *fields: np.stack(fields), *trees),
            points=tradeoffs.astype(np.float32),
            needs=task.catalog.needs,
            best=np.int32(np.flatnonzero(losses <= losses[0])[-1]),
        )


def _loss(tree: QuestionTree, rows: Rows, costs: np.ndarray) -> float:
    """The cost of its mistakes."""
    every, node = np.arange(len(rows)), np.zeros(len(rows), int)
    for _ in range(MOST_QUESTIONS):
        cells = every, tree.feature[node]
        yes = np.where(
            rows.values.present[cells], rows.features[cells] > tree.cut[node], tree.otherwise[node]
        )
        node = np.where(tree.no[node] > 0, tree.no[node] + yes, node)
    return float(rows.weights @ costs[rows.labels, (tree.probs @ costs).argmin(axis=1)[node]])


def _error_costs(task: Task, probs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The task's own, unless a sensitivity is demanded. Then those at which the teacher would reach it."""
    costs, aim = np.array(task.error_costs, np.float64), task.blank.aim
    if aim is None or aim.sensitivity is None:
        return costs
    positive = task.blank.classes.index(aim.positive)
    if not targets[:, positive].any():
        return costs
    threshold = np.quantile(
        probs[:, positive], 1 - aim.sensitivity, weights=targets[:, positive], method="inverted_cdf"
    ).clip(0.01, 0.5)
    costs[positive] *= (1 - threshold) / threshold * costs[:, positive].sum() / (costs[positive].sum() or 1)
    return costs


def _tradeoffs(task: Task, loss: float) -> np.ndarray:
    """[P] rising to where even the cheapest test costs as much as all the `loss` from guessing."""
    prices = task.full_prices[task.full_prices > 0]
    lowest, total = (prices.min(), task.blank.modalities.total) if len(prices) else (1, 1)
    return max(loss, 1e-6) * np.geomspace(_LEAST_TRADEOFF / total, 1 / lowest, _POINTS)


def _shortlist(task: Task, rows: Rows, targets: np.ndarray) -> np.ndarray:
    """The features to ask about. Whether a value is missing is no question for a ward."""
    encoder, weights = task.blank.encoder, targets.sum(axis=1)
    features = np.flatnonzero(encoder.is_number | (encoder.role >= 0))
    if len(features) <= _MOST_FEATURES:
        return features
    values = rows.features[:, features] - weights @ rows.features[:, features]
    explained = np.square(targets.T @ values).sum(axis=0) / (weights @ np.square(values) + 1e-12)
    prices = np.where(task.catalog.reveals[:, features].T, task.full_prices, np.inf).min(axis=1)
    ranks = np.argsort(np.argsort([-explained, -explained / (prices + 1e-9)]))
    return np.sort(features[np.argsort(ranks.min(axis=0), kind="stable")[:_MOST_FEATURES]])
