"""`Flowchart`: its settings, and the steps of its fit."""

import statistics

import jax
import numpy as np

from dmp_jax.core.node import Array, concatenate
from dmp_jax.core.number import Number
from dmp_jax.methods.flowchart.criteria import ClassCriterion, Criterion
from dmp_jax.methods.flowchart.policy import MOST_QUESTIONS, FlowchartPolicy, QuestionTree
from dmp_jax.methods.flowchart.questions import find_questions
from dmp_jax.methods.flowchart.search import Search
from dmp_jax.methods.flowchart.teacher import taught_rows
from dmp_jax.methods.selection import explained, most_telling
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
# A node's variance counts its parent's as so many rows.
_PARENT_ROWS = 10
# A tree is grown for this multiple of the margin that vouching takes, since it errs more than its teacher.
_MARGINS = 1.5


class Flowchart(Method):
    """One small tree of yes-or-no questions, which `export` writes as a picture, a page or plain Python.

    Attributes:
        max_leaves: the most answers at the ends of the tree, from 2 to 64. Twelve fit an A4 page.
    """

    targets = ("class", "number")

    max_leaves: int = 12

    def __post_init__(self) -> None:
        check_whole("max_leaves", self.max_leaves, 2, 64)

    def fit(self, key: Array, task: Task) -> FlowchartPolicy:
        rows, estimates = taught_rows(generator(key), task)
        weights = rows.weights / rows.weights.sum(dtype=np.float64)
        if task.num_classes:
            sums = estimates * weights[:, None]
            costs = _error_costs(task, estimates, sums)
            criterion: Criterion = ClassCriterion(costs)
            guessing = (sums.sum(axis=0) @ costs).min()
        else:
            sums, costs, criterion = estimates ** np.arange(3) * weights[:, None], None, Criterion()
            guessing = criterion.impurity(sums.sum(axis=0))
        tradeoffs = _tradeoffs(task, float(guessing))
        questions = find_questions(task, rows, _shortlist(task, rows, estimates, weights))
        search = Search(task, questions, sums, criterion, tradeoffs, self.max_leaves)
        trees = [search.tree(point) for point in range(_POINTS)]
        # Chance among the made-up rows can favour a dear test, so the real ones say what is not worth having.
        real = concatenate([task.train.thinned(_MOST_REAL_ROWS), task.validation])
        losses = np.array([_loss(tree, real, costs) for tree in trees])
        if not task.num_classes:
            trees = [_with_variances(tree, task.train.thinned(_MOST_REAL_ROWS)) for tree in trees]
        return FlowchartPolicy(
            trees=jax.tree.map(lambda *fields: np.stack(fields), *trees),
            points=tradeoffs.astype(np.float32),
            needs=task.catalog.needs,
            best=np.int32(np.flatnonzero(losses <= losses[0])[-1]),
            kind=None if task.num_classes else Number(),
        )


def _paths(tree: QuestionTree, rows: Rows) -> np.ndarray:
    """[depth, n] the nodes that each row passes, and then its leaf again."""
    every, nodes = np.arange(len(rows)), [np.zeros(len(rows), int)]
    for _ in range(MOST_QUESTIONS):
        cells = every, tree.feature[node := nodes[-1]]
        yes = np.where(
            rows.values.present[cells], rows.features[cells] > tree.cut[node], tree.otherwise[node]
        )
        nodes.append(np.where(tree.no[node] > 0, tree.no[node] + yes, node))
    return np.array(nodes)


def _loss(tree: QuestionTree, rows: Rows, costs: np.ndarray | None) -> float:
    """The cost of its mistakes."""
    probs = tree.probs[_paths(tree, rows)[-1]]
    if costs is None:
        return float(rows.weights @ np.square(probs[:, 0] - rows.labels))
    return float(rows.weights @ costs[rows.labels, (probs @ costs).argmin(axis=1)])


def _with_variances(tree: QuestionTree, rows: Rows) -> QuestionTree:
    """Each node's mean squared error on the real rows, drawn towards its parent's where those are few."""
    paths, count = _paths(tree, rows), len(tree.no)
    weights = rows.weights * (np.diff(paths, axis=0, prepend=-1) != 0)
    sizes, squares = (
        np.bincount(paths.ravel(), (weights * values).ravel(), count)
        for values in (1, np.square(tree.probs[paths, 0] - rows.labels))
    )
    variances = np.full(count, squares[0] / sizes[0])
    for parent in np.flatnonzero(tree.no):
        sides = tree.no[parent] + np.arange(2)
        variances[sides] = (squares[sides] + _PARENT_ROWS * variances[parent]) / (sizes[sides] + _PARENT_ROWS)
    return tree.replace(
        probs=np.column_stack([tree.probs[:, 0], np.log(variances + 1e-12)]).astype(np.float32)
    )


def _error_costs(task: Task, probs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The task's own, unless a sensitivity is demanded. Then those at which the teacher would reach it."""
    costs, aim = np.array(task.error_costs, np.float64), task.blank.aim
    if aim is None or aim.sensitivity is None:
        return costs
    positive = task.blank.classes.index(aim.positive)
    if not targets[:, positive].any():
        return costs
    missed = 1 - aim.sensitivity
    if aim.assurance is not None:
        # Without a margin, vouching would lower the threshold until most leaves named the positive class.
        # On a small table, as many rows vouch as are left to fit on.
        cases = (len(task.train) + len(task.validation)) * targets[:, positive].sum()
        error = np.sqrt(aim.sensitivity * missed / cases)
        missed -= _MARGINS * statistics.NormalDist().inv_cdf(aim.assurance) * error
    threshold = np.quantile(
        probs[:, positive], np.clip(missed, 0, 1), weights=targets[:, positive], method="inverted_cdf"
    ).clip(0.01, 0.5)
    costs[positive] *= (1 - threshold) / threshold * costs[:, positive].sum() / (costs[positive].sum() or 1)
    return costs


def _tradeoffs(task: Task, loss: float) -> np.ndarray:
    """[P] rising to where even the cheapest test costs as much as all the `loss` from guessing."""
    prices = task.full_prices[task.full_prices > 0]
    lowest, total = (prices.min(), task.blank.modalities.total) if len(prices) else (1, 1)
    return max(loss, 1e-6) * np.geomspace(_LEAST_TRADEOFF / total, 1 / lowest, _POINTS)


def _shortlist(task: Task, rows: Rows, estimates: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The features to ask about. Whether a value is missing is no question for a ward."""
    encoder = task.blank.encoder
    features = np.flatnonzero(encoder.is_number | (encoder.role >= 0))
    if len(features) <= _MOST_FEATURES:
        return features
    told = explained(rows.features[:, features], estimates, weights)
    prices = np.where(task.catalog.reveals[:, features].T, task.full_prices, np.inf).min(axis=1)
    return np.sort(features[most_telling(told, prices, _MOST_FEATURES)])
