"""The tree of Wang, Bolukbasi, Trapeznikov and Saligrama's Model Selection by Linear Programming (2014)."""

import dataclasses
import functools

import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array, static
from dmp_jax.core.policy import Evidence, Offer
from dmp_jax.methods.baselines.graph import Pricing, descend
from dmp_jax.methods.baselines.polynomial import Inputs, expand, minimise
from dmp_jax.methods.baselines.subsets import Problem, _SubsetMethod
from dmp_jax.methods.fallback import Plan, PlannedPolicy, fit_fallback, settle
from dmp_jax.training.splits import generator
from dmp_jax.training.task import Task

# Each level doubles the leaves, and each leaf has a classifier.
_MAX_LEVELS = 8
# The most rows times leaves in the routers' program; larger trees are fitted on fewer rows.
_ROUTER_CELLS = 64_000
# The program's corners are rounded by less and less, with so many iterations each.
_SMOOTHING = (0.5, 20), (0.1, 30)


class LptreePolicy(PlannedPolicy):
    """A binary tree of V nodes, of which the first E route and the other L are leaves.

    Attributes:
        terms: [T, degree] as `expand` takes them.
        baskets: [V, M].
        children: [E, 2] the second is taken when the router's score is positive.
        routers: [P, E, T].
        classifiers: [L, K, T].
        leaves: [V] for each node, a leaf with the same basket.
        depth: the most nodes on a path.
    """

    terms: Array
    baskets: Array
    children: Array
    routers: Array
    classifiers: Array
    leaves: Array
    depth: int = static()

    def plan(self, point: Array, evidence: Evidence, offer: Offer) -> Plan:
        terms = expand(evidence.features, self.terms)
        routed = jnp.where((self.routers @ terms)[point] > 0, self.children[:, 1], self.children[:, 0])
        following = jnp.concatenate([routed, jnp.arange(len(routed), len(self.leaves), dtype=routed.dtype)])
        logits = (self.classifiers @ terms)[self.leaves]
        return descend(self.fallback, evidence, self.baskets, following, logits, self.depth)


class Lptree(_SubsetMethod):
    """A tree that buys or skips one modality at each level, with a classifier at every leaf.

    All its routers are fitted at once, by minimising a convex, piecewise linear bound on the loss.

    Attributes:
        penalties: the error cost that one unit of price is worth, one for each operating point. By default
            a sweep scaled to the prices and the error costs.
        degree: of the polynomials, 1 to 3. By default chosen on the validation rows.
        ridge: on the mean loss of classifiers and routers. By default chosen on the validation rows.
        subsets: with more modalities than this, each level buys or skips one of this many learned subsets.
            Without it, more than 8 modalities are refused.
    """

    def fit(self, key: Array, task: Task) -> PlannedPolicy:
        priced = int(np.sum(~task.catalog.book.free))
        if self.subsets is None and priced > _MAX_LEVELS:
            raise ValueError(
                f"Lptree has a leaf for every set of modalities, so it takes at most {_MAX_LEVELS}, not "
                f"{priced}; group them, or use Lptree(subsets=4) or DAG()"
            )
        problem, penalties = Problem(self, task, generator(key)), self.sweep(task)
        problem.check_work(2 ** min(priced, self.subsets or priced))
        fallback = fit_fallback(key, task, penalties)
        blocks = problem.blocks(self.subsets or priced, fallback.rank)
        tree = Tree.grow(problem.pricing, blocks)
        inner = len(tree.children)
        classifiers = problem.fit_classifiers(tree.baskets[inner:])
        bills = np.outer(problem.pricing.price(tree.baskets[inner:]), penalties).astype(np.float32)[..., None]
        rows = min(len(problem.train), max(500, _ROUTER_CELLS // len(bills)))

        def fit_with(ridge: float) -> tuple[np.ndarray, np.ndarray]:
            design = problem.design
            routers = np.zeros((len(penalties), inner, len(design.terms)), np.float32)
            inputs = [design.on(f, ridge, rows) for f in problem.pricing.features(tree.baskets[:inner])]
            fitted = fit_routers(
                tree, inputs, classifiers.errors[:, None, :rows] + bills, problem.train.weights[:rows]
            )
            # Each router in turn, from the last, takes the loss of the child that it chooses.
            losses = [np.empty(0)] * inner + list(classifiers.validation_errors[:, None] + bills)
            for node in reversed(range(inner)):
                routers[:, node] = design.for_expand(inputs[node].columns, fitted[node])
                skip, buy = tree.children[node]
                losses[node] = np.where(fitted[node] @ inputs[node].validation > 0, losses[buy], losses[skip])
            return routers, losses[0] @ problem.validation.weights

        policy = LptreePolicy(
            fallback=fallback,
            terms=problem.design.terms,
            baskets=tree.baskets,
            children=tree.children,
            routers=problem.best_routers(fit_with, rows),
            classifiers=classifiers.weights,
            leaves=(tree.baskets[:, None] == tree.baskets[inner:])
            .all(axis=2)
            .argmax(axis=1)
            .astype(np.int32),
            depth=len(blocks) + 1,
        )
        return settle(task, policy)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tree:
    """E routers, each before its children, and then L leaves; the fields are as in `LptreePolicy`."""

    baskets: np.ndarray
    children: np.ndarray

    @classmethod
    def grow(cls, pricing: Pricing, blocks: np.ndarray) -> "Tree":
        """Splits every leaf on each of the [B, M] blocks in turn, where that adds something affordable."""
        baskets, splits = [pricing.free], {}
        for block in blocks:
            for node, basket in enumerate(list(baskets)):
                if node not in splits and (block & ~basket).any() and pricing.allows(basket | block):
                    splits[node] = len(baskets), len(baskets) + 1
                    baskets += [basket, basket | block]
        order = [*splits, *(node for node in range(len(baskets)) if node not in splits)]
        children = np.argsort(order)[np.array(list(splits.values()), int).reshape(-1, 2)]
        return cls(baskets=np.array(baskets)[order], children=children.astype(np.int32))

    @functools.cached_property
    def below(self) -> np.ndarray:
        """[E, 2, L] 1 where a leaf lies on that side of a router."""
        inner = len(self.children)
        leaves = np.eye(len(self.baskets), dtype=np.float32)[:, inner:]
        for node in reversed(range(inner)):
            leaves[node] = leaves[self.children[node]].sum(axis=0)
        return leaves[self.children]

    def lost_savings(self, savings: np.ndarray) -> np.ndarray:
        """[E, 2, ...] of the [L, ...] savings, those given up by going to each side of each router."""
        return np.tensordot(self.below[:, ::-1], savings, 1)

    def path_sums(self, terms: np.ndarray) -> np.ndarray:
        """[L, ...] the sum of [E, 2, ...] terms along the path to each leaf."""
        return np.tensordot(self.below, terms, ((0, 1), (0, 1)))


def fit_routers(
    tree: Tree,
    inputs: list[Inputs],
    losses: np.ndarray,
    weights: np.ndarray,
) -> list[np.ndarray]:
    """[P, t] weights for each router, given the [L, P, N] loss of each row at each leaf.

    It minimises the mean over rows of the largest, over leaves, path sum of lost savings times hinges. That
    is a linear program, but dense and far too large for a simplex solver; so it is smoothed for L-BFGS.
    """
    routers = [np.zeros((losses.shape[1], len(x.columns)), np.float32) for x in inputs]
    if not routers:
        return routers
    shares = (weights / weights.sum()).astype(np.float32)
    # Saving is measured from each row's worst leaf: no choice changes, and the bound is at its tightest.
    savings = losses.max(axis=0) - losses
    totals = np.maximum(savings.sum(axis=0), 1e-30)
    lost_savings = tree.lost_savings(savings / totals)
    importance = totals * shares / (totals @ shares)[:, None]

    def loss(scores: list[np.ndarray], width: float) -> tuple[float, list[np.ndarray]]:
        margins = 1 + np.array(scores)[:, None] * np.array([-1, 1], np.float32)[:, None, None]
        slopes = np.clip(margins * (0.5 / width) + 0.5, 0, 1)
        sums = tree.path_sums(lost_savings * slopes * (margins + width * (1 - slopes)))
        largest, temperature = sums.max(axis=0), width / 4
        odds = np.exp(np.maximum((sums - largest) / temperature, -30))
        total = odds.sum(axis=0)
        sides = np.tensordot(tree.below, odds * (importance / total), 1) * lost_savings * slopes
        value = np.sum(importance * (largest + temperature * np.log(total)), dtype=float)
        return float(value), list(sides[:, 1] - sides[:, 0])

    for width, iterations in _SMOOTHING:
        routers = minimise(inputs, routers, functools.partial(loss, width=width), iterations)
    return routers
