"""Greedy Miser (Xu, Weinberger and Chapelle, 2012): boosting that pays for each feature's first use."""

import copy

import numpy as np

from dmp_jax.core.catalog import revealed
from dmp_jax.core.node import Array
from dmp_jax.core.policy import Evidence, Policy
from dmp_jax.core.target import truth
from dmp_jax.methods.baselines import baskets
from dmp_jax.methods.baselines.baskets import BasketPolicy, Point
from dmp_jax.methods.baselines.checks import check_size, refuse_zero
from dmp_jax.methods.baselines.priced_tree import Bins, grow
from dmp_jax.methods.fallback import fit_fallback, settle
from dmp_jax.methods.selection import Basket
from dmp_jax.methods.settings import check_number, check_numbers, check_whole
from dmp_jax.methods.subset_network import mean_loss
from dmp_jax.methods.trees import Tree, Trees, with_gaps
from dmp_jax.training.splits import generator
from dmp_jax.training.task import Method, Task

# Larger problems are refused as too slow.
_MOST_CELLS, _MOST_FEATURES, _MOST_CLASSES = 50_000_000, 5000, 100
# By default this many trees are shared among the classes, within these numbers of rounds.
_TREES, _FEWEST_ROUNDS, _MOST_ROUNDS = 320, 20, 192
# Splits are chosen on a fresh sample each round, so that a tree's time has a bound.
_SAMPLED_CELLS, _FEWEST_SAMPLED_ROWS = 150_000, 2000
# Bounds a leaf's Newton step, in logits, which is huge where the curvature is near 0.
_LARGEST_STEP = 4.0


class GreedyMiserPolicy(BasketPolicy):
    """Boosted trees for each basket."""

    trees: Trees

    def basket_logits(self, point: Array, evidence: Evidence) -> Array:
        return self.trees.logits(with_gaps(evidence.features, evidence.present), point)


class GreedyMiser(Method):
    """Every case buys the features of a boosted ensemble that was reluctant to use new ones.

    Attributes:
        penalties: one operating point for each. A penalty is the fall in the mean squared residual that a
            split must bring per unit of price, and is the `tradeoff` that picks its point. By default they
            are spread from buying nothing to ordinary boosting.
        points: the most penalties to try by default.
        rounds: the most rounds; validation rows choose how many are kept. By default fewer with more classes.
        depth: levels of splits. By default from 3 to 7, rising with the rows.
        learning_rate: by default from 0.1 to 0.5, higher for fewer rounds and more rows.
        leaf_rows: the least weight of a leaf, in rows.
    """

    scaling = "rank"
    targets = ("class", "number")

    penalties: tuple[float, ...] | None = None
    points: int = 8
    rounds: int | None = None
    depth: int | None = None
    learning_rate: float | None = None
    leaf_rows: int = 5

    def __post_init__(self) -> None:
        object.__setattr__(self, "penalties", check_numbers("penalties", self.penalties))
        check_whole("points", self.points, 2, 200)
        check_whole("rounds", self.rounds, 1, 100_000, optional=True)
        check_whole("depth", self.depth, 1, 10, optional=True)
        check_whole("leaf_rows", self.leaf_rows, 1, 10**9)
        check_number("learning_rate", self.learning_rate, below=2, optional=True)
        refuse_zero("learning_rate", self.learning_rate)

    def fit(self, key: Array, task: Task) -> Policy:
        check_size(self, "features", task.catalog.num_features, _MOST_FEATURES)
        check_size(self, "rows × features", task.train.features.size, _MOST_CELLS)
        check_size(self, "classes", task.num_classes, _MOST_CLASSES)
        booster = _Booster(self, task, int(generator(key).integers(2**31)))
        if self.penalties is None:
            points = baskets.search_penalties(task, booster.fit, booster.penalty_range(), self.points)
        else:
            points = [booster.fit(penalty) for penalty in self.penalties]
        policy = GreedyMiserPolicy(
            fallback=fit_fallback(key, task, [point.penalty for point in points]),
            baskets=np.array([point.basket.held for point in points]),
            trees=Trees.stack([point.classifier for point in points]),
        )
        return settle(task, policy)


class _Booster:
    """Boosting on the log loss or the squared error. Validation rows come last in every array."""

    def __init__(self, method: GreedyMiser, task: Task, seed: int) -> None:
        self._task, self._seed, self._leaf_rows = task, seed, method.leaf_rows
        count, classes = len(task.train), task.num_estimates
        self._features = np.concatenate(
            [with_gaps(rows.features, rows.values.present) for rows in (task.train, task.validation)]
        )
        self._bins = Bins(self._features[:count])
        self._weights = task.train.weights.astype(np.float64)
        self._truth = truth(task.train.labels, classes).T
        self._scored = range(int(classes == 2), classes)
        means = self._truth @ self._weights / count
        self._bias = np.log(means + 1e-12) if task.num_classes else means
        self._sampled = max(_FEWEST_SAMPLED_ROWS, _SAMPLED_CELLS * count // max(self._bins.members.nnz, 1))
        self._rounds = method.rounds or int(
            np.clip(_TREES // len(self._scored), _FEWEST_ROUNDS, _MOST_ROUNDS)
        )
        self._depth = method.depth or int(np.clip(np.log2(count) - 7.5, 3, 7))
        self._rate = method.learning_rate or float(np.clip(count**0.5 / self._rounds / 4, 0.1, 0.5))

    def penalty_range(self) -> tuple[float, float]:
        """A penalty at which nothing is bought, and one at which nearly anything useful is."""
        prices = baskets.feature_prices(self._task, Basket(self._task.catalog))
        paid = prices > 0
        if not paid.any():
            return 1.0, 0.0
        gains = np.max([self._bins.gains(targets, self._weights) for targets in self._truth], axis=0) + 1e-6
        return 1.01 * np.max(gains[paid] / prices[paid]), 0.05 / len(self._weights) / prices[paid].max()

    def fit(self, penalty: float) -> Point:
        task, rng, count = self._task, np.random.default_rng(self._seed), len(self._weights)
        scores = np.repeat(self._bias[:, None], len(self._features), axis=1)
        basket = Basket(task.catalog)
        rounds: list[list[Tree]] = []
        prices = baskets.feature_prices(task, basket)
        rows, members = np.arange(count), self._bins.members
        best = self._validation_loss(scores), 0, copy.deepcopy(basket)
        while len(rounds) < min(self._rounds, best[1] + max(10, best[1] // 4)):
            if self._sampled < count:
                rows = np.sort(rng.choice(count, self._sampled, replace=False))
                members = self._bins.members[rows]
            estimates, curvatures = self._estimates(scores[:, :count])
            trees = []
            for c in self._scored:
                residuals = self._truth[c] - estimates[c]
                penalties = penalty * prices
                tree, leaves = grow(
                    self._bins,
                    self._features,
                    rows,
                    members,
                    residuals[rows],
                    self._weights[rows],
                    penalties,
                    self._depth,
                    self._leaf_rows,
                )
                trees.append(self._with_newton_steps(tree, leaves[:count], residuals, curvatures[c]))
                scores[c] += trees[-1].value[leaves]
                used = np.bincount(tree.feature[tree.left >= 0], minlength=len(prices)) > 0
                if np.any(used & ~revealed(task.catalog, basket.held)):
                    prices = baskets.feature_prices(task, baskets.cover(task, basket, used))
            rounds.append(trees)
            if (loss := self._validation_loss(scores)) < best[0] - 1e-7:
                best = loss, len(rounds), copy.deepcopy(basket)
        loss, kept, basket = best
        return Point(penalty, basket, loss, Trees.of(rounds[:kept], self._bias))

    def _estimates(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The [E, N] estimates that these scores give, and the curvature of the loss there."""
        if not self._task.num_classes:
            return scores, np.ones_like(scores)
        probs = np.exp(scores - scores.max(axis=0))
        probs /= probs.sum(axis=0)
        return probs, probs * (1 - probs)

    def _with_newton_steps(
        self, tree: Tree, leaves: np.ndarray, residuals: np.ndarray, curvatures: np.ndarray
    ) -> Tree:
        """Friedman's leaf values, from all the training rows."""
        gradient = np.bincount(leaves, self._weights * residuals, len(tree.left))
        curvature = np.bincount(leaves, self._weights * curvatures, len(tree.left))
        damping = 1 if len(self._scored) == 1 else 1 - 1 / len(self._scored)
        steps = np.clip(damping * gradient / (curvature + 1e-12), -_LARGEST_STEP, _LARGEST_STEP)
        return tree._replace(value=self._rate * steps)

    def _validation_loss(self, scores: np.ndarray) -> float:
        return mean_loss(scores[:, len(self._weights) :].T, self._task.validation)
