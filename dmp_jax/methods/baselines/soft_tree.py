"""CSTC's objective, in which routing is soft and a path's price is a mixed norm, and how it is minimised.

Each square root in the objective is bounded by a quadratic that touches it at the current weights. The
nodes' regressions are then ridge problems, solved exactly, and the routers are left to L-BFGS.
"""

import numpy as np

from dmp_jax.methods.baselines.graph import Pricing
from dmp_jax.methods.baselines.linear_tree import halving_router
from dmp_jax.methods.linear_models import normal_equations, ridge_solve
from dmp_jax.training.task import Task

# The tree learns from as many rows as keep rows times features squared within this, but within `_ROWS`.
_GRAM_WORK = 10**9
_ROWS = 2000, 10_000
# Scores are on the scale of probabilities; without this factor they could hardly route.
_SHARPNESS = 8.0
# The least that a square root counts as, in each pass. Starting high lets a dropped feature return.
_FLOORS = np.geomspace(1e-2, 1e-5, 10)
_FINAL_FLOORS = np.geomspace(1e-3, 1e-6, 20)
_ROUTER_FLOORS = 1e-2, 1e-4, 1e-5, 1e-6
# L-BFGS iterations for each floor; the bound changes before more would pay.
_ROUTER_ITERATIONS = 8


class SoftProblem:
    """What the trees for all penalties share.

    Attributes:
        inputs: [N, D].
        targets: [N, K - 1] the one-hot labels in an orthonormal basis, so that two classes need one column;
            or the one number.
        shares: [N] weights that sum to 1.
        root: the normal equations of all rows.
        owners: [F] the cheapest modality that reveals each feature.
        members: [I, F] 1 where using a feature puts an item on the bill.
        prices: [I].
    """

    def __init__(
        self, task: Task, pricing: Pricing, inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ):
        from scipy.linalg import helmert

        rows = slice(int(np.clip(_GRAM_WORK // inputs.shape[1] ** 2, *_ROWS)))
        self._basis = (helmert(task.num_classes) if task.num_classes else np.ones((1, 1))).astype(np.float32)
        self.inputs, self.targets = inputs[rows], targets[rows] @ self._basis.T
        self.shares = weights[rows] / weights[rows].sum()
        self.root = normal_equations(self.inputs, self.targets, self.shares)
        self.owners = np.where(task.catalog.reveals, task.full_prices[:, None], np.inf).argmin(axis=0)
        self.members, self.prices = pricing.items[self.owners].T.astype(float), pricing.item_prices

    def as_estimates(self, weights: np.ndarray) -> np.ndarray:
        """Turns [D, K - 1] weights for `targets` into [D, K] weights for the labels themselves."""
        estimates = weights @ self._basis
        estimates[0] += 1 / estimates.shape[1] if estimates.shape[1] > 1 else 0
        return estimates


class SoftTree:
    """A full tree of V nodes, first fitted from the top with each node treated as an exit.

    Attributes:
        weights: [V, D, K - 1].
        routers: [V, D]; zero at the leaves.
    """

    def __init__(self, problem: SoftProblem, depth: int, penalty: float, l1: float) -> None:
        self._problem, self._penalty, self._l1 = problem, penalty, l1
        count, self._inner = 2**depth - 1, 2 ** (depth - 1) - 1
        self.weights = np.zeros((count, *problem.root[1].shape))
        self.routers = np.zeros((count, problem.inputs.shape[1]))
        # [V, V] 1 where the second node lies on the path to the first.
        self._paths = np.eye(count)
        for node in range(1, count):
            self._paths[node] += self._paths[(node - 1) // 2]
        for level in range(depth):
            nodes, reach = np.arange(2**level - 1, 2 ** (level + 1) - 1), self._route(self.routers)[0]
            equations = self._equations(reach, nodes)
            self._fit_weights(equations, nodes, reach, np.append(1.0, _FLOORS))
            for node in nodes[nodes < self._inner]:
                self.routers[node] = halving_router(problem.inputs, reach[node], self.weights[node])

    def train(self, cycles: int) -> None:
        """Alternates between the routers and the regressions."""
        leaves = np.arange(self._inner, len(self.weights))
        for cycle in range(cycles):
            for floor in _ROUTER_FLOORS if self._inner else ():
                self._fit_routers(leaves, floor)
            reach = self._route(self.routers)[0]
            equations = self._equations(reach, leaves)
            for node in reversed(range(self._inner)):
                equations[node] = tuple(map(np.add, equations[2 * node + 1], equations[2 * node + 2]))
            self._fit_weights(equations, leaves, reach, _FINAL_FLOORS if cycle == cycles - 1 else _FLOORS)

    def _route(self, routers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[V, N] each row's share times its chance to reach each node, and that of each second child."""
        scores = routers[: self._inner].astype(np.float32) @ self._problem.inputs.T
        second = 1 / (1 + np.exp(np.clip(-_SHARPNESS * scores, -12, 12)))
        reach = np.tile(self._problem.shares, (len(self.weights), 1))
        for node, chance in enumerate(second):
            reach[2 * node + 1], reach[2 * node + 2] = reach[node] * (1 - chance), reach[node] * chance
        return reach, second

    def _equations(self, reach: np.ndarray, nodes: np.ndarray) -> dict[int, tuple[np.ndarray, ...]]:
        problem = self._problem
        return {
            n: normal_equations(problem.inputs, problem.targets, reach[n]) if n else problem.root
            for n in nodes
        }

    def _bound(self, exits: np.ndarray, reach: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
        """The penalty on each exit's path, and the [V, F] ridge that bounds the penalties' mean."""
        problem = self._problem
        squares = np.sum(self.weights[:, 1:] ** 2, axis=2) + self.routers[:, 1:] ** 2
        norms = np.sqrt(self._paths[exits] @ squares @ problem.members.T)
        rates = (
            self._penalty
            * reach[exits].sum(axis=1)[:, None]
            * problem.prices
            / (2 * np.maximum(norms, floor))
        )
        return self._penalty * norms @ problem.prices, self._paths[exits].T @ rates @ problem.members

    def _fit_weights(
        self,
        equations: dict[int, tuple[np.ndarray, ...]],
        exits: np.ndarray,
        reach: np.ndarray,
        floors: np.ndarray,
    ) -> None:
        for floor in floors:
            _, ridge = self._bound(exits, reach, floor)
            ridge += self._l1 / (2 * np.maximum(np.linalg.norm(self.weights[:, 1:], axis=2), floor)) + 1e-8
            for node, (gram, moments) in equations.items():
                self.weights[node] = ridge_solve(gram, moments, ridge[node])

    def _fit_routers(self, leaves: np.ndarray, floor: float) -> None:
        from scipy.optimize import minimize

        problem, inner = self._problem, self._inner
        start, weights = self.routers[:inner], self.weights.astype(np.float32)
        penalties, ridge = self._bound(leaves, self._route(start)[0], floor)
        ridge = ridge[:inner] + self._l1 / (2 * np.maximum(np.abs(start[:, 1:]), floor))
        ridge = np.pad(ridge, ((0, 0), (1, 0)))
        predictions = np.tensordot(weights, problem.inputs, (1, 1))
        losses = np.sum((predictions - problem.targets.T) ** 2, axis=1)
        losses[leaves] += penalties[:, None]
        # In these units no direction is much stiffer than another.
        units = 1 / np.sqrt(0.5 + 2 * ridge)

        def objective(move: np.ndarray) -> tuple[float, np.ndarray]:
            routers = start + units * move.reshape(start.shape)
            (reach, second), ahead = self._route(routers), losses.copy()
            slopes = _SHARPNESS * reach[:inner] * second * (1 - second)
            for node in reversed(range(inner)):
                gap = ahead[2 * node + 2] - ahead[2 * node + 1]
                ahead[node] += ahead[2 * node + 1] + second[node] * gap
                slopes[node] *= gap
            value = np.sum(problem.shares * ahead[0], dtype=float) + np.sum(ridge * routers**2)
            return value, (units * (slopes @ problem.inputs + 2 * ridge * routers)).ravel()

        options = {"maxiter": _ROUTER_ITERATIONS, "ftol": 1e-7}
        move = minimize(objective, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options).x
        self.routers[:inner] = start + units * move.reshape(start.shape)
