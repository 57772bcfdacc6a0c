"""One order of purchase for every case, with tree ensembles fitted to its prefixes."""

import itertools

import jax.numpy as jnp
import numpy as np

from dmp_jax.core.catalog import revealed
from dmp_jax.core.node import Array
from dmp_jax.core.policy import Advice, Evidence, Offer, Policy
from dmp_jax.core.target import is_number
from dmp_jax.methods.forest import Forest, fit_forest
from dmp_jax.methods.selection import Basket
from dmp_jax.methods.subset_network import SubsetNetwork, sample_rows
from dmp_jax.methods.trees import Trees, estimates_of, fit_booster, from_booster, with_gaps
from dmp_jax.training import progress
from dmp_jax.training.task import Rows, Task

# More classes are refused: every leaf of a forest holds a share for each.
MAX_CLASSES = 200
# Larger tables are sampled, since trees are fitted once for each prefix.
_MOST_ROWS, _MOST_CELLS, _MOST_VALIDATION_ROWS = 50_000, 10_000_000, 5000
# As many prefixes are fitted as keep their cells within the last number.
_MOST_PREFIXES, _FEWEST_PREFIXES, _PREFIX_CELLS = 20, 10, 30_000_000
# Trees in a forest, and the most leaves and class shares in all forests, which bound the model's size.
_FOREST_TREES, _MOST_LEAVES, _MOST_SHARES = 48, 2_500_000, 30_000_000
# Boosted trees are shared among the classes. If that leaves too few rounds, the forest stands alone.
_BOOSTED_TREES, _FEWEST_ROUNDS, _MOST_ROUNDS = 256, 8, 96
# On fewer rows, boosting takes a fixed, small number of rounds: early stopping would be too noisy.
_SMALL_TABLE = 1000
# Trees are trusted with a modality's absence once so many training rows lack it.
_FEWEST_GAPS = 20
# Spread over the classes, so that no probability is 0.
_FLOOR = 1e-3
# Those tried for the forest.
_SHARES = np.linspace(0, 1, 5)

Table = tuple[np.ndarray, np.ndarray, np.ndarray]


class PrefixPolicy(Policy):
    """Buys in one order, skipping what it cannot have, and classifies with the longest prefix that it holds.

    Whatever else the case holds moves those scores by as much as it moves the fallback network's.

    Attributes:
        rank: [M] each modality's place in the order.
        worth: [M] the best fall in validation loss per price to be had by going on from each modality.
        essential: [E, M] what each fitted prefix cannot do without.
        lengths: [E] rising.
        reads: [E, F] each prefix's features.
        forest_share: [E] the forest's weight beside the boosted trees.
        sharpness: [E] scales the blend's log probabilities. A number has no use for it.
    """

    rank: Array
    worth: Array
    essential: Array
    lengths: Array
    reads: Array
    forest: Forest
    boosted: Trees
    forest_share: Array
    sharpness: Array
    reveals: Array
    network: SubsetNetwork

    def advise(self, state: Evidence, offer: Offer) -> Advice:
        scores = -jnp.asarray(self.rank, jnp.float32)
        worth = jnp.asarray(self.worth)[jnp.argmax(jnp.where(offer.legal, scores, -jnp.inf))]
        return Advice(logits=self._logits(state), scores=scores, worth=worth)

    def _logits(self, evidence: Evidence) -> Array:
        holds = jnp.asarray(self.reveals, jnp.float32) @ (~evidence.held).astype(jnp.float32) == 0
        reached = jnp.max(jnp.where(holds, self.rank + 1, 0))
        usable = (self.lengths <= reached) & ~jnp.any(self.essential & ~holds, axis=1)
        which = jnp.argmax(jnp.where(usable, self.lengths, -1))
        in_prefix = evidence.present & jnp.asarray(self.reads)[which]
        features, share = with_gaps(evidence.features, in_prefix), jnp.asarray(self.forest_share)[which]
        trees = share * self.forest.probs(features, which) + (1 - share) * self.boosted.estimate(
            features, which
        )
        if self.network.kind is None:
            trees = jnp.asarray(self.sharpness)[which] * jnp.log(trees + _FLOOR / len(trees))
        prediction, width = self.network.logits(evidence), len(trees)
        correction = trees - self.network.logits(evidence.replace(present=in_prefix))[:width]
        return self.network.target.revised(
            prediction, prediction[:width] + jnp.where(usable.any(), correction, 0)
        )


def as_table(task: Task, rows: Rows) -> Table:
    """Features, labels and weights. A modality that would be declined shows nothing, not even a flag."""
    present = rows.values.present & revealed(task.catalog, rows.values.available)
    return with_gaps(rows.features, present), rows.labels, rows.weights


def fit_prefixes(rng: np.random.Generator, task: Task, order: np.ndarray, network: SubsetNetwork) -> Policy:
    """Fits a forest and boosted trees to prefixes of an [M] order, and blends them on validation rows."""
    rank = np.argsort(order).astype(np.int32)
    bills = _bills(task, order)
    train = sample_rows(rng, task.train, min(_MOST_ROWS, _MOST_CELLS // task.catalog.num_features))
    validation = sample_rows(rng, task.validation, _MOST_VALIDATION_ROWS)
    lengths = _lengths(task, rank, bills, len(train))
    reads = np.array([revealed(task.catalog, rank < length) for length in lengths])
    tables = as_table(task, train), as_table(task, validation)
    max_leaves = min(_MOST_LEAVES, _MOST_SHARES // task.num_estimates) // len(lengths)
    fits = [
        _fit_prefix(int(rng.integers(2**31)), *tables, np.flatnonzero(shown), task.num_estimates, max_leaves)
        for shown in progress.each(reads)
    ]
    forests, boosted, shares, sharpness, losses = zip(*fits, strict=True)
    nothing = network.loss(validation, np.zeros(reads.shape[1], bool))
    curve = np.interp(np.arange(len(bills)), [0, *lengths], [nothing, *losses])
    often_declined = np.sum(~train.values.available, axis=0) >= _FEWEST_GAPS
    return PrefixPolicy(
        rank=rank,
        worth=_worth(curve, task.catalog.prices.money(bills))[rank],
        essential=(rank < lengths[:, None]) & ~often_declined,
        lengths=lengths,
        reads=reads,
        forest=Forest.stack(forests),
        boosted=Trees.stack(boosted),
        forest_share=np.array(shares, np.float32),
        sharpness=np.array(sharpness, np.float32),
        reveals=task.catalog.reveals,
        network=network,
    )


def _bills(task: Task, order: np.ndarray) -> np.ndarray:
    """[M + 1] the price of each prefix, in ticks."""
    basket, bills = Basket(task.catalog), [0]
    for modality in order:
        basket.add(modality)
        bills.append(basket.spent)
    return np.array(bills)


def _lengths(task: Task, rank: np.ndarray, bills: np.ndarray, rows: int) -> np.ndarray:
    """The prefixes to fit: all that a case can reach or, if those are many, ever fewer as they lengthen."""
    free = int(np.sum(task.catalog.book.free))
    longest = min(free + task.catalog.max_steps, len(rank))
    last = int(np.clip(np.sum(bills[1:] <= task.limits.budget), 1, longest))
    cells = rows * revealed(task.catalog, rank < last).sum()
    count = int(np.clip(_PREFIX_CELLS // cells, _FEWEST_PREFIXES, _MOST_PREFIXES))
    first = max(free, 1)
    spread = np.geomspace(1, last - first + 1, count).round().astype(int) - 1
    lengths = np.minimum(first + np.maximum(spread, np.arange(count)), last)
    # A later Stop may lift the budget.
    return np.union1d(lengths, longest).astype(np.int32)


def _worth(losses: np.ndarray, bills: np.ndarray) -> np.ndarray:
    """[M] by place. It stays above 0, so that without a tradeoff a case goes on."""
    rates = [
        np.max((losses[i] - losses[i + 1 :]) / np.maximum(bills[i + 1 :] - bills[i], 1e-20))
        for i in range(len(bills) - 1)
    ]
    floor = 1e-6 / max(bills[-1], 1e-20) / np.arange(1, len(bills))
    return np.maximum(rates, floor).astype(np.float32)


def _fit_prefix(
    seed: int, train: Table, validation: Table, columns: np.ndarray, width: int, max_leaves: int
) -> tuple[Forest, Trees, float, float, float]:
    train, validation = ((table[0][:, columns], *table[1:]) for table in (train, validation))
    forest, forest_probs = fit_forest(
        *train,
        width,
        validation=validation,
        columns=columns,
        max_leaves=max_leaves,
        n_estimators=_FOREST_TREES,
        random_state=seed,
    )
    distinct = len(np.unique(train[1]))
    rounds = min(_MOST_ROUNDS, _BOOSTED_TREES // (1 if distinct == 2 else min(distinct, width)))
    if distinct < 2 or rounds < _FEWEST_ROUNDS:
        _, sharpness, loss = _blend(forest_probs, forest_probs, *validation[1:])
        return forest, Trees.of([], np.zeros(width)), 1.0, sharpness, loss
    small = len(train[1]) < _SMALL_TABLE
    rounds = min(rounds, _MOST_ROUNDS // 4) if small else rounds
    booster = fit_booster(
        *train,
        validation=None if small else validation,
        max_iter=rounds,
        learning_rate=float(np.clip(4 / rounds, 0.12, 0.3)),
        max_leaf_nodes=int(np.clip(len(train[1]) ** 0.5 / 3, 4, 63)),
        max_depth=10,
        min_samples_leaf=int(np.clip(len(train[1]) // 20, 1, 20)),
        l2_regularization=1.0,
        n_iter_no_change=6,
        random_state=seed,
    )
    blend = _blend(forest_probs, estimates_of(booster, validation[0], width), *validation[1:])
    return forest, from_booster(booster, width, columns), *blend


def _blend(
    forest: np.ndarray, boosted: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[float, float, float]:
    """The forest's share, the sharpness and the `mean_loss`. With few rows they stay near 0.5 and 1."""
    if is_number(labels):
        misses = np.outer(_SHARES, forest - boosted) + boosted[:, 0] - labels
        losses = np.square(misses) @ weights / weights.sum() + 1e-12
        best = np.argmin(weights.sum() / 2 * np.log(losses) + 8 * (_SHARES - 0.5) ** 2)
        return _SHARES[best], 1.0, losses[best]
    options = []
    for share, sharpness in itertools.product(_SHARES.tolist(), (0.8, 1, 1.25, 1.6, 2)):
        probs = (share * forest + (1 - share) * boosted + _FLOOR / forest.shape[1]) ** sharpness
        loss = -weights @ np.log(probs[np.arange(len(labels)), labels] / probs.sum(axis=1))
        prior = 8 * (share - 0.5) ** 2 + 10 * np.log(sharpness) ** 2
        options.append((loss + prior, share, sharpness, loss / weights.sum()))
    return min(options)[1:]
