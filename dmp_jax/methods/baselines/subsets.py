"""What Lptree and DAG share: a classifier for each basket, and the choice of baskets when there are many."""

import dataclasses
from collections.abc import Callable

import numpy as np

from dmp_jax.core.node import Array, take
from dmp_jax.methods.baselines.checks import check_size
from dmp_jax.methods.baselines.graph import Pricing
from dmp_jax.methods.baselines.polynomial import Design, find_terms, fit_logistic
from dmp_jax.methods.linear_models import blind_risk, ridge_solve, with_intercept
from dmp_jax.methods.settings import check_number, check_numbers, check_whole
from dmp_jax.training import progress
from dmp_jax.training.task import Method, Rows, Task

# Larger tables are sampled: to fit classifiers, to validate them, and to search for subsets.
_MAX_ROWS, _MAX_VALIDATION_ROWS, _SEARCH_ROWS = 40_000, 8000, 5000
# The most polynomial terms for a degree that is tried by default, and for one that is asked for.
_DEFAULT_TERMS, _MAX_TERMS = 1000, 4000
# Larger problems are refused as too slow. The work is baskets x `Problem.work`.
_MAX_WORK, _MAX_MODALITIES = 5 * 10**9, 500
# Validation rows choose among these ridges. Each is divided by the number of rows.
_CLASS_RIDGES, _ROUTER_RIDGES = (100.0, 10.0, 1.0, 0.1), (30.0, 1000.0)
# Default penalties, besides 0.
_SWEEP_POINTS = 9


class _SubsetMethod(Method):
    """The settings that Lptree and DAG share; each describes them."""

    penalties: tuple[float, ...] | None = None
    degree: int | None = None
    ridge: float | None = None
    subsets: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "penalties", check_numbers("penalties", self.penalties))
        check_whole("degree", self.degree, 1, 3, optional=True)
        check_number("ridge", self.ridge, optional=True)
        check_whole("subsets", self.subsets, 1, 8, optional=True)

    def sweep(self, task: Task) -> np.ndarray:
        """[P] the penalties: by default from 0 to where the cheapest purchase is hardly worth its price."""
        if self.penalties is not None:
            return np.array(self.penalties)
        total, prices = task.blank.modalities.total or 1, task.full_prices
        most = np.clip(total / prices[prices > 0].min(initial=total) / 2, 1.5, 30)
        sweep = np.geomspace(0.02, most, _SWEEP_POINTS) * blind_risk(task) / total
        return np.array([0, *(float(f"{penalty:.3g}") for penalty in sweep)])


def _sample(rng: np.random.Generator, rows: Rows, most: int) -> Rows:
    """Shuffled, so that any leading part is a fair sample too."""
    return take(rows, rng.permutation(len(rows))[:most])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Classifiers:
    """A polynomial logistic regression for each of V baskets.

    Attributes:
        weights: [V, K, T] on the design's expanded terms.
        errors: [V, N] the error cost on each training row.
        validation_errors: [V, N'].
    """

    weights: np.ndarray
    errors: np.ndarray
    validation_errors: np.ndarray


class Problem:
    """A task cut to size, with its polynomial terms. It refuses one that is too large before any work.

    Attributes:
        design: set by `fit_classifiers`.
        work: the multiplications in one pass of the largest classifier over the rows.
    """

    design: Design

    def __init__(self, method: _SubsetMethod, task: Task, rng: np.random.Generator) -> None:
        self._method, self._task, self._name = method, task, type(method).__name__
        check_size(method, "modalities", task.catalog.num_modalities, _MAX_MODALITIES)
        self.pricing = Pricing(task)
        self.train = _sample(rng, task.train, _MAX_ROWS)
        self.validation = _sample(rng, task.validation, _MAX_VALIDATION_ROWS)
        found = [
            find_terms(
                self.train.features, degree, _DEFAULT_TERMS if degree > (method.degree or 1) else _MAX_TERMS
            )
            for degree in ([method.degree] if method.degree else [1, 2, 3])
        ]
        self._terms = [terms for terms in found if terms is not None]
        if not self._terms:
            raise ValueError(
                f"{self._name} cannot fit polynomials of degree {method.degree or 1} in "
                f"{task.catalog.num_features} features: that is over {_MAX_TERMS} terms. "
                "Use a lower degree, fewer columns or another method"
            )
        self.work = len(self.train) * (len(self._terms[-1]) + 100) * max(1, task.num_classes / 16)

    def check_work(self, baskets: int) -> None:
        if baskets * self.work > _MAX_WORK:
            raise ValueError(
                f"{self._name} would fit {baskets} classifiers on {len(self.train)} rows, which is too slow; "
                f"use {self._name}(subsets=4), degree=1 or fewer modalities"
            )

    def blocks(self, most: int, rank: np.ndarray) -> np.ndarray:
        """[B, M] what one decision may buy: each modality, in the order of the [M] `rank`.

        If they outnumber `most`, it is that many learned subsets, and last all that `fit`'s limits allow.
        """
        pricing, order = self.pricing, np.argsort(rank)
        singles = pricing.singles[order][~pricing.free[order] & pricing.allows(pricing.singles[order])]
        if len(singles) <= most:
            return singles
        fullest = pricing.free
        for single in singles:
            fullest = fullest | single if pricing.allows(fullest | single) else fullest
        return np.vstack([self._learn_subsets(singles, most), fullest])

    def _learn_subsets(self, singles: np.ndarray, count: int) -> np.ndarray:
        """Grows subsets greedily, so that some subset's classifier is right on as many rows as can be.

        A classifier that guesses would do well by that measure, so a subset's own accuracy counts as much.
        """
        pricing, rows = self.pricing, take(self.train, slice(_SEARCH_ROWS))
        inputs, shares = with_intercept(rows.features), rows.weights / rows.weights.sum()
        weighted = inputs.T * shares
        gram = (weighted @ inputs).astype(float)
        moments = weighted @ np.eye(self._task.num_classes)[rows.labels] @ self._task.error_costs
        known: dict[bytes, np.ndarray] = {}

        def errors(basket: np.ndarray) -> np.ndarray:
            if basket.tobytes() not in known:
                columns = np.flatnonzero(np.append(True, pricing.features(basket)))
                weights = np.zeros(moments.shape, np.float32)
                weights[columns] = ridge_solve(gram[np.ix_(columns, columns)], moments[columns], 0.01)
                known[basket.tobytes()] = self._task.error_costs[
                    rows.labels, (inputs @ weights).argmin(axis=1)
                ]
            return known[basket.tobytes()]

        subsets = np.tile(pricing.free, (count, 1))
        for _ in range(min(len(singles), 3 * count)):
            used: Array = subsets[:, ~pricing.free].any(axis=1)
            current = np.array([errors(subset) for subset in subsets])
            options = []
            for position in range(min(used.sum() + 1, count)):
                others = current[used & (np.arange(count) != position)].min(axis=0, initial=np.inf)
                before = np.minimum(others, current[position]) if used[position] or not used.any() else others
                grown = singles | subsets[position]
                # A subset equal to one that exists would add no node.
                grown = grown[pricing.allows(grown) & ~(grown[:, None] == subsets).all(axis=2).any(axis=1)]
                for basket, price in zip(
                    grown, pricing.price(grown) - pricing.price(subsets[position]), strict=True
                ):
                    after = errors(basket)
                    gain = shares @ (before - np.minimum(others, after) + current[position] - after)
                    if gain > 0:
                        options.append((gain / max(price, 1e-30), position, basket))
            if not options:
                break
            _, position, subsets[position] = max(options, key=lambda option: option[0])
        return subsets[subsets[:, ~pricing.free].any(axis=1)]

    def fit_classifiers(self, baskets: np.ndarray) -> Classifiers:
        """Fits all with the degree and the ridge that suit the largest basket on the validation rows."""
        features = self.pricing.features(baskets)
        self.design, ridge = self._tune(features[features.sum(axis=1).argmax()])
        fitted: dict[bytes, tuple[np.ndarray, ...]] = {}
        for revealed in progress.each(features):
            if revealed.tobytes() not in fitted:
                inputs = self.design.on(revealed, ridge)
                weights = fit_logistic(
                    inputs, self.train.labels, self.train.weights, self._prior(inputs.columns)
                )
                fitted[revealed.tobytes()] = (
                    self.design.for_expand(inputs.columns, weights),
                    self._errors(weights @ inputs.train, self.train),
                    self._errors(weights @ inputs.validation, self.validation),
                )
        weights, errors, held_out = map(np.array, zip(*(fitted[f.tobytes()] for f in features), strict=True))
        return Classifiers(weights=weights, errors=errors, validation_errors=held_out)

    def best_routers(self, fit: Callable[[float], tuple[np.ndarray, np.ndarray]], rows: int) -> np.ndarray:
        """Picks a ridge for each operating point. `fit` gives [P, ...] routers and [P] validation losses."""
        given = self._method.ridge
        ridges = [ridge / rows for ridge in _ROUTER_RIDGES] if given is None else [given]
        routers, losses = map(np.array, zip(*map(fit, ridges), strict=True))
        return routers[losses.argmin(axis=0), np.arange(losses.shape[1])]

    def _tune(self, features: np.ndarray) -> tuple[Design, float]:
        from scipy.special import softmax

        train, validation, given = self.train, self.validation, self._method.ridge
        truth = np.eye(self._task.num_classes)[validation.labels].T
        best: tuple[float, Design, float] | None = None
        for terms in self._terms:
            design = Design(terms, train.features, train.weights, validation.features)
            weights, previous = None, np.inf
            for ridge in [ridge / len(train) for ridge in _CLASS_RIDGES] if given is None else [given]:
                inputs = design.on(features, ridge)
                start = self._prior(inputs.columns) if weights is None else weights
                weights = fit_logistic(inputs, train.labels, train.weights, start, iterations=20)
                misses = softmax(weights @ inputs.validation, axis=0) - truth
                brier = float(np.sum(misses**2, axis=0) @ validation.weights)
                if best is None or brier < best[0]:
                    best = brier, design, ridge
                if brier > 0.997 * previous:
                    break
                previous = brier
        assert best is not None
        return best[1:]

    def _prior(self, columns: np.ndarray) -> np.ndarray:
        weights = np.zeros((self._task.num_classes, len(columns)), np.float32)
        weights[:, 0] = np.log(np.bincount(self.train.labels, self.train.weights, len(weights)) + 1e-3)
        return weights

    def _errors(self, logits: Array, rows: Rows) -> np.ndarray:
        costs = self._task.error_costs
        return costs[rows.labels, (costs.T @ np.exp(logits - logits.max(axis=0))).argmin(axis=0)]
