"""The tree of linear regressions that CSTC and ASTC both learn. Node v has children 2v + 1 and 2v + 2."""

import dataclasses
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array, Node, take
from dmp_jax.core.policy import Evidence, Offer
from dmp_jax.core.target import is_number, truth
from dmp_jax.methods.baselines.graph import Pricing, descend
from dmp_jax.methods.fallback import Plan, PlannedPolicy, fit_fallback, settle
from dmp_jax.methods.linear_models import as_logits, normal_equations, ridge_solve, with_intercept
from dmp_jax.training.splits import generator
from dmp_jax.training.task import Task

# More features are refused: every node solves least squares on all of them.
_MAX_FEATURES = 1500
# The most rows times features squared; wide tables are fitted on fewer rows.
_GRAM_WORK = 10**10
# Larger tables are sampled; more rows would hardly change a linear fit.
_MAX_ROWS, _MAX_VALIDATION_ROWS = 100_000, 20_000
# Validation rows choose among these ridges on the summed squared error.
_RIDGES = (0.01, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
# With fewer rows, a node's children would have too few to fit.
_LEAST_ROWS_TO_SPLIT = 20


class LinearTree(Node):
    """V nodes that read D = 1 + F inputs: a constant, and the features.

    Attributes:
        baskets: [V, M] what a case holds at each node.
        estimates: [V, K, D] give the class probabilities, or the one number.
        routers: [V, D] a positive score leads to the second child.
        splits: [V] whether a case goes on.
    """

    baskets: Array
    estimates: Array
    routers: Array
    splits: Array


class LinearTreePolicy(PlannedPolicy):
    """`trees` has a leading axis with one tree for each operating point."""

    trees: LinearTree

    def plan(self, point: Array, evidence: Evidence, offer: Offer) -> Plan:
        trees, inputs = self.trees, jnp.append(1.0, evidence.features)
        nodes = jnp.arange(trees.splits.shape[1], dtype=jnp.int32)
        children = 2 * nodes + 1 + ((trees.routers @ inputs)[point] > 0)
        following = jnp.where(jnp.asarray(trees.splits)[point], children, nodes)
        baskets, estimates = jnp.asarray(trees.baskets)[point], (trees.estimates @ inputs)[point]
        plan = descend(self.fallback, evidence, baskets, following, estimates, len(nodes).bit_length())
        return plan.replace(logits=as_logits(plan.logits))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Choice:
    """What a method decides for one node.

    Attributes:
        to_answer: [M] the basket if the node answers.
        to_route: [M] the basket if it routes.
        router: [D]; None to halve the node's rows along its own predictions.
    """

    to_answer: np.ndarray
    to_route: np.ndarray
    router: np.ndarray | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Grown:
    """A node as an exit, with its validation rows' summed error cost and bill, and as a router if it can."""

    basket: np.ndarray
    estimates: np.ndarray
    loss: np.ndarray
    routing: tuple[np.ndarray, np.ndarray, np.ndarray] | None


# (node, its parent's basket, its [D, D] Gram matrix, its [D, K] moments with the labels) -> its choice
Chooser = Callable[[int, np.ndarray, np.ndarray, np.ndarray], Choice]


class Grower:
    """Fits trees to a task's rows. It refuses a task that is too large before any work.

    Attributes:
        inputs: [N, D] in random order.
        targets: [N, K] one-hot, or the one number.
        weights: [N].
        ridge: on each node's summed squared error.
    """

    def __init__(self, name: str, key: Array, task: Task, ridge: float | None) -> None:
        features = task.catalog.num_features
        if features > _MAX_FEATURES:
            raise ValueError(
                f"{name} solves least squares on all features at every node, so it takes at most "
                f"{_MAX_FEATURES}, not {features}; use fewer columns or another method"
            )
        rng, self._key, self._task, self.pricing = generator(key), key, task, Pricing(task)
        train = take(
            task.train, rng.permutation(len(task.train))[: min(_MAX_ROWS, _GRAM_WORK // features**2)]
        )
        self._validation = take(task.validation, rng.permutation(len(task.validation))[:_MAX_VALIDATION_ROWS])
        self.inputs, self.validation_inputs = map(with_intercept, (train.features, self._validation.features))
        self.targets = truth(train.labels, task.num_classes)
        self.weights = train.weights
        self._root = normal_equations(self.inputs, self.targets, self.weights)
        if ridge is None:
            self.ridge = min(
                _RIDGES, key=lambda ridge: self.validation_error(ridge_solve(*self._root, ridge))
            )
        else:
            self.ridge = ridge * float(self.weights.sum())

    def validation_error(self, estimates: np.ndarray) -> float:
        """The summed squared error of [D, K] weights."""
        misses = self.validation_inputs @ estimates.astype(np.float32)
        misses -= truth(self._validation.labels, misses.shape[1])
        return float(self._validation.weights @ np.sum(misses**2, axis=1))

    def grow(self, depth: int, choose: Chooser) -> dict[int, _Grown]:
        """Fits nodes from the top, each by least squares on the rows that reach it."""
        grown = {}
        everything = np.arange(len(self.inputs)), np.arange(len(self.validation_inputs))
        waiting = [(0, self.pricing.free, *everything, self._root)]
        while waiting:
            node, inherited, rows, held_out, equations = waiting.pop()
            choice = choose(node, inherited, *equations)
            estimates, routing = self._regress(choice.to_answer, *equations), None
            if node < 2 ** (depth - 1) - 1 and len(rows) >= _LEAST_ROWS_TO_SPLIT:
                inputs, weights = self.inputs[rows], self.weights[rows]
                passing = self._regress(choice.to_route, *equations)
                router = halving_router(inputs, weights, passing) if choice.router is None else choice.router
                second, later = inputs @ router > 0, self.validation_inputs[held_out] @ router > 0
                if 0 < second.sum() < len(rows):
                    routing = choice.to_route, passing, router
                    for child, side in ((2 * node + 1, False), (2 * node + 2, True)):
                        here = second == side
                        part = normal_equations(inputs[here], self.targets[rows[here]], weights[here])
                        waiting.append((child, choice.to_route, rows[here], held_out[later == side], part))
            loss = self._exit_loss(choice.to_answer, estimates, held_out)
            grown[node] = _Grown(basket=choice.to_answer, estimates=estimates, loss=loss, routing=routing)
        return grown

    def prune(self, grown: dict[int, _Grown], depth: int, size: int) -> tuple[LinearTree, float, float]:
        """Keeps the splits within `depth` that lower the validation error cost, or at equal cost the bill.

        Returns:
            A tree padded to `size` levels, and its mean error cost and bill on the validation rows.
        """
        count, root = 2**size - 1, grown[0]
        tree = LinearTree(
            baskets=np.zeros((count, *root.basket.shape), bool),
            estimates=np.zeros((count, *root.estimates.T.shape), np.float32),
            routers=np.zeros((count, len(root.estimates)), np.float32),
            splits=np.zeros(count, bool),
        )

        def keep(node: int) -> np.ndarray:
            own = grown[node]
            tree.baskets[node], tree.estimates[node] = own.basket, own.estimates.T
            if own.routing is not None and node < 2 ** (depth - 1) - 1:
                below = keep(2 * node + 1) + keep(2 * node + 2)
                if _lower(below, own.loss):
                    tree.baskets[node], estimates, tree.routers[node] = own.routing
                    tree.estimates[node], tree.splits[node] = estimates.T, True
                    return below
            return own.loss

        error, bill = keep(0) / self._validation.weights.sum()
        return tree, float(error), float(bill)

    def policy(self, trees: Sequence[LinearTree], tradeoffs: Sequence[float]) -> PlannedPolicy:
        fields = (field.name for field in dataclasses.fields(LinearTree))  # type: ignore[arg-type]
        stacked = LinearTree(**{name: np.stack([getattr(tree, name) for tree in trees]) for name in fields})
        fallback = fit_fallback(self._key, self._task, tradeoffs)
        return settle(self._task, LinearTreePolicy(fallback=fallback, trees=stacked))

    def _regress(self, basket: np.ndarray, gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
        columns = np.flatnonzero(np.append(True, self.pricing.features(basket)))
        estimates = np.zeros(moments.shape, np.float32)
        estimates[columns] = ridge_solve(gram[np.ix_(columns, columns)], moments[columns], self.ridge + 1e-6)
        return estimates

    def _exit_loss(self, basket: np.ndarray, estimates: np.ndarray, rows: np.ndarray) -> np.ndarray:
        costs, weights = self._task.error_costs, self._validation.weights[rows].astype(float)
        scores, labels = as_logits(self.validation_inputs[rows] @ estimates), self._validation.labels[rows]
        if is_number(labels):
            errors = np.square(scores[:, 0] - labels)
        else:
            errors = costs[labels, (np.exp(scores) @ costs).argmin(axis=1)]
        return np.array([weights @ errors, weights.sum() * self.pricing.price(basket)])


def _lower(loss: np.ndarray, other: np.ndarray) -> bool:
    deciding = int(np.isclose(loss[0], other[0], 1e-9, 0))
    return bool(loss[deciding] < other[deciding] * (1 - 1e-9))


def halving_router(inputs: np.ndarray, weights: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """[D] the first principal component of the [D, K] estimates, cut where it best halves the weight."""
    slopes = np.vstack([np.zeros_like(estimates[:1]), estimates[1:]]).astype(np.float32)
    predictions = inputs @ slopes
    centred = predictions - np.average(predictions, axis=0, weights=weights)
    component = np.linalg.eigh((centred.T * weights) @ centred)[1][:, -1].astype(np.float32)
    router, scores = slopes @ component, predictions @ component
    order = np.argsort(scores)
    scores, share = scores[order], np.cumsum(weights[order], dtype=float) / weights.sum()
    # A cut keeps clear of tied rows, which rounding would otherwise send either way.
    gaps = np.flatnonzero(np.diff(scores) > 1e-6)
    if not len(gaps):
        return np.zeros_like(router)
    gap = gaps[np.abs(share[gaps] - 0.5).argmin()]
    router[0] = -(scores[gap] + scores[gap + 1]) / 2
    return router
