"""The directed acyclic graph of Wang, Trapeznikov and Saligrama (NeurIPS 2015)."""

import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array, static
from dmp_jax.core.policy import Evidence, Offer
from dmp_jax.methods.baselines.graph import Pricing, descend
from dmp_jax.methods.baselines.polynomial import Inputs, expand, minimise
from dmp_jax.methods.baselines.subsets import Classifiers, Problem, _SubsetMethod
from dmp_jax.methods.fallback import Plan, PlannedPolicy, fit_fallback, settle
from dmp_jax.training.splits import generator
from dmp_jax.training.task import Task

# The most rows and L-BFGS iterations for each router, of which there are hundreds.
_ROUTER_ROWS = 8000
_ITERATIONS = 25
# Each subset doubles the nodes. The default has as many as this allows for nodes x `Problem.work`.
_WORK_ALLOWANCE = 2 * 10**8
_DEFAULT_SUBSETS = 4, 6


class DAGPolicy(PlannedPolicy):
    """V nodes, each with a classifier and a filter tree over its A actions.

    A filter tree is a heap: match j, from 1 to A - 1, goes to 2j + 1 if its score is positive and otherwise
    to 2j, and position A + a is action a. The matches of all nodes, E in all, are stored in one run.

    Attributes:
        terms: [T, degree] as `expand` takes them.
        baskets: [V, M].
        classifiers: [V, K, T].
        routers: [P, E, T].
        actions: [V] each node's A.
        targets: [V, most A] where each action leads. Action 0 stops.
        depth: the most nodes on a path.
    """

    terms: Array
    baskets: Array
    classifiers: Array
    routers: Array
    actions: Array
    targets: Array
    depth: int = static()

    def plan(self, point: Array, evidence: Evidence, offer: Offer) -> Plan:
        terms = expand(evidence.features, self.terms)
        second_wins = jnp.append((self.routers @ terms)[point] > 0, False)
        before = jnp.cumsum(self.actions - 1) - self.actions
        position = jnp.ones_like(self.actions)
        for _ in range(self.targets.shape[1].bit_length()):
            winner = 2 * position + second_wins.at[before + position].get(mode="clip")
            position = jnp.where(position < self.actions, winner, position)
        following = jnp.asarray(self.targets)[jnp.arange(len(position)), position - self.actions]
        return descend(self.fallback, evidence, self.baskets, following, self.classifiers @ terms, self.depth)


class DAG(_SubsetMethod):
    """Each set of modalities is a node, with a classifier and a learned choice: stop, or buy one more.

    The choices are fitted backwards from the largest set, as in dynamic programming.

    Attributes:
        penalties: the error cost that one unit of price is worth, one for each operating point. By default
            a sweep scaled to the prices and the error costs.
        degree: of the polynomials, 1 to 3. By default chosen on the validation rows.
        ridge: on the logistic regressions' mean loss. By default chosen on the validation rows.
        subsets: with more modalities than this, the nodes are unions of this many learned subsets, and the
            full set. By default 4 to 6, fewer for larger tables.
    """

    def fit(self, key: Array, task: Task) -> PlannedPolicy:
        problem = Problem(self, task, generator(key))
        most = self.subsets or int(np.clip(np.log2(_WORK_ALLOWANCE / problem.work), *_DEFAULT_SUBSETS))
        problem.check_work(2 ** min(most, int(np.sum(~problem.pricing.free))))
        penalties = self.sweep(task)
        fallback = fit_fallback(key, task, penalties)
        blocks = problem.blocks(most, fallback.rank)
        baskets, targets = _graph(problem.pricing, blocks)
        classifiers = problem.fit_classifiers(baskets)
        rows = min(len(problem.train), _ROUTER_ROWS)
        routers = problem.best_routers(
            lambda ridge: _fit_backwards(problem, baskets, targets, classifiers, penalties, ridge, rows), rows
        )
        policy = DAGPolicy(
            fallback=fallback,
            terms=problem.design.terms,
            baskets=baskets,
            classifiers=classifiers.weights,
            routers=routers,
            actions=np.array([len(ahead) for ahead in targets], np.int32),
            targets=np.array([np.resize(ahead, len(blocks) + 1) for ahead in targets], np.int32),
            depth=len(blocks) + 1,
        )
        return settle(task, policy)


def _graph(pricing: Pricing, blocks: np.ndarray) -> tuple[np.ndarray, list[list[int]]]:
    """[V, M] the affordable unions of blocks, smallest first, and where each can lead, itself first."""
    baskets = pricing.free[None]
    for block in blocks:
        grown = baskets | block
        baskets = np.unique(np.vstack([baskets, grown[pricing.allows(grown)]]), axis=0)
    baskets = baskets[np.argsort(baskets.sum(axis=1), kind="stable")]
    number = {basket.tobytes(): node for node, basket in enumerate(baskets)}
    return baskets, [
        sorted({node, *(number.get(grown.tobytes(), node) for grown in blocks | basket)})
        for node, basket in enumerate(baskets)
    ]


def _fit_backwards(
    problem: Problem,
    baskets: np.ndarray,
    targets: list[list[int]],
    classifiers: Classifiers,
    penalties: np.ndarray,
    ridge: float,
    rows: int,
) -> tuple[np.ndarray, np.ndarray]:
    """[P, E, T] routers, and their [P] mean loss on the validation rows, which follow the training rows."""
    errors = np.hstack([classifiers.errors[:, :rows], classifiers.validation_errors])
    # [V, P, rows] the loss of stopping at each node; once it is fitted, that of going where its routers say.
    losses = (
        errors[:, None] + np.outer(problem.pricing.price(baskets), penalties).astype(np.float32)[..., None]
    )
    routers = []
    for node in reversed(range(len(baskets))):
        if len(targets[node]) > 1:
            inputs = problem.design.on(problem.pricing.features(baskets[node]), ridge, rows)
            matches, losses[node] = _filter_tree(inputs, losses[targets[node]], problem.train.weights[:rows])
            routers += [problem.design.for_expand(inputs.columns, match) for match in matches[::-1]]
    stacked = np.array(routers[::-1], np.float32).reshape(-1, len(penalties), len(problem.design.terms))
    return stacked.swapaxes(0, 1), losses[0, :, rows:] @ problem.validation.weights


def _filter_tree(inputs: Inputs, losses: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Given [A, P, rows] losses of the actions: [A - 1, P, t] matches, and the loss of what they choose."""
    actions, points, _ = losses.shape
    heap = np.concatenate([np.zeros_like(losses), losses])
    matches = np.zeros((actions, points, len(inputs.columns)), np.float32)
    for level in reversed(range((actions - 1).bit_length())):
        playing = np.arange(2**level, min(2 ** (level + 1), actions))
        first, second = heap[2 * playing], heap[2 * playing + 1]
        gaps = (first - second)[..., : len(weights)] * weights
        matches[playing] = _weighted_logistic(inputs, gaps.reshape(-1, len(weights))).reshape(
            -1, *matches.shape[1:]
        )
        scores = np.concatenate(
            [matches[playing] @ inputs.train, matches[playing] @ inputs.validation], axis=2
        )
        heap[playing] = np.where(scores > 0, second, first)
    return matches[1:], heap[1]


def _weighted_logistic(inputs: Inputs, gaps: np.ndarray) -> np.ndarray:
    """[C, t] weights of C regressions, whose labels are the signs of [C, N] gaps and weights their sizes."""
    shares = gaps / np.maximum(np.abs(gaps).sum(axis=1, keepdims=True), 1e-30)
    weights = np.zeros((len(gaps), len(inputs.columns)), np.float32)
    ahead, behind = np.maximum(shares, 0).sum(axis=1), np.maximum(-shares, 0).sum(axis=1)
    weights[:, 0] = np.log((ahead + 1e-6) / (behind + 1e-6))
    contested = (ahead > 0) & (behind > 0)
    signs, sizes = np.sign(shares[contested]), np.abs(shares[contested])

    def loss(scores: list[np.ndarray]) -> tuple[float, list[np.ndarray]]:
        odds = np.exp(np.clip(-signs * scores[0], -30, 60))
        return float(np.sum(sizes * np.log(1 + odds), dtype=float)), [-signs * sizes * (odds / (1 + odds))]

    if contested.any():
        weights[contested] = minimise([inputs], [weights[contested]], loss, _ITERATIONS)[0]
    return weights
