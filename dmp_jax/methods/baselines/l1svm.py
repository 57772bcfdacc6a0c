"""L1SVM: LIBLINEAR's L1-regularised, squared-hinge support vector machine (Fan et al., 2008)."""

import warnings

import numpy as np

from dmp_jax.core.node import Array
from dmp_jax.core.policy import Policy
from dmp_jax.methods.baselines import sparse_linear
from dmp_jax.methods.baselines.checks import check_size, refuse_zero
from dmp_jax.methods.settings import check_number, check_numbers, check_whole
from dmp_jax.training.splits import generator
from dmp_jax.training.task import Method, Task

# Larger problems are refused as too slow: rows x features, and that times the classes.
_MOST_CELLS, _MOST_WORK = 100_000_000, 500_000_000
# LIBLINEAR penalises the intercept as the weight of a constant column; a large constant all but frees it.
_INTERCEPT_COLUMN = 100.0
# The lowest default penalty, as a share of the one at which nothing is bought.
_LOWEST_SHARE = 1e-3


class L1SVM(Method):
    """Every case buys the features that a sparse linear SVM uses, one class against the rest.

    Attributes:
        penalties: one operating point for each. A penalty is `1 / (C * rows)`, and is the `tradeoff` that
            picks its point. By default they are spread from buying nothing to buying nearly everything.
        points: the most penalties to try by default.
        tolerance: LIBLINEAR's.
        passes: the most that LIBLINEAR makes over the features.
    """

    penalties: tuple[float, ...] | None = None
    points: int = 12
    tolerance: float = 0.001
    passes: int = 100

    def __post_init__(self) -> None:
        object.__setattr__(self, "penalties", check_numbers("penalties", self.penalties))
        refuse_zero("a penalty", *self.penalties or ())
        check_whole("points", self.points, 2, 200)
        check_whole("passes", self.passes, 1, 10**6)
        check_number("tolerance", self.tolerance, below=1)
        refuse_zero("tolerance", self.tolerance)

    def fit(self, key: Array, task: Task) -> Policy:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.svm import LinearSVC

        cells, scored = task.train.features.size, len(sparse_linear.scored_classes(task))
        check_size(self, "rows × features", cells, _MOST_CELLS)
        check_size(self, "rows × features × classes", cells * scored, _MOST_WORK)
        signs, weights = sparse_linear.signs(task), task.train.weights.astype(np.float64)
        factors = sparse_linear.penalty_factors(task)
        features, seed = task.train.features / factors, int(generator(key).integers(2**31))
        means = weights @ signs / len(weights)
        # At this penalty the gradient at zero weights, with the best intercept, just fails to move any.
        gradients = 2 * np.abs(features.T @ (weights[:, None] * (signs - means))).max(axis=1) / len(weights)
        highest = max(gradients.max(), 1e-6)

        def solve(penalty: float) -> tuple[np.ndarray, np.ndarray]:
            slopes, intercepts = np.zeros((len(factors), len(means))), means.copy()
            machine = LinearSVC(
                penalty="l1",
                dual=False,
                C=1 / (penalty * len(weights)),
                intercept_scaling=_INTERCEPT_COLUMN,
                tol=self.tolerance,
                max_iter=self.passes,
                random_state=seed,
            )
            for c in np.flatnonzero(np.ptp(signs, axis=0)) if penalty < highest else ():
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", ConvergenceWarning)
                    machine.fit(features, signs[:, c], sample_weight=weights)
                slopes[:, c], intercepts[c] = machine.coef_[0] / factors, machine.intercept_[0]
            return slopes, intercepts

        ends = highest, _LOWEST_SHARE * max((gradients * factors).max(), 1e-6) / factors.max()
        return sparse_linear.fit_sparse_linear(key, task, solve, self.penalties, ends, self.points)
