"""A regression tree in which a split must gain more than its feature's penalty. No library offers that."""

import numpy as np

from dmp_jax.core.node import Array, sampled
from dmp_jax.methods.trees import Tree

# Bins for each feature. Wide tables get fewer, so that a split's time has a bound.
_MOST_BINS, _MOST_BINS_IN_ALL, _FEWEST_BINS = 128, 6400, 8
# The most rows that place the bins' edges.
_QUANTILE_ROWS = 20_000
# A gain or a weight below this is rounding.
_TINY = 1e-9


class Bins:
    """Features cut at quantiles. Bin 0 of a feature holds its missing values.

    Attributes:
        feature: [B] each bin's feature.
        upper: [B] each bin's upper edge, at which a split may be made; infinite for a feature's last.
        members: [N, B] sparse: each row's bins, less each feature's fullest, whose sums the others imply.
    """

    def __init__(self, features: np.ndarray) -> None:
        from scipy.sparse import csr_array

        most = int(np.clip(_MOST_BINS_IN_ALL // features.shape[1], _FEWEST_BINS, _MOST_BINS))
        edges = [_edges(column, most) for column in features[sampled(len(features), _QUANTILE_ROWS)].T]
        sizes = np.array([len(each) for each in edges])
        self.feature, self.upper = np.repeat(np.arange(len(edges)), sizes), np.concatenate(edges)
        self._first = np.cumsum(sizes) - sizes
        codes = np.empty(features.shape, np.int32)
        for j, each in enumerate(edges):
            codes[:, j] = np.where(np.isnan(features[:, j]), 0, np.searchsorted(each, features[:, j]))
        self._fullest = self._first + [np.bincount(column).argmax() for column in codes.T]
        codes += self._first.astype(np.int32)
        kept = codes != self._fullest
        starts = np.append(0, np.cumsum(kept.sum(axis=1))).astype(np.int32)
        self.members = csr_array((np.ones(starts[-1]), codes[kept], starts), (len(codes), len(self.upper)))

    def gains(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """[F] the most that one split of all the rows on each feature lowers the mean squared error."""
        values = np.stack([weights, weights * targets])
        totals = values.sum(axis=1, keepdims=True)
        left = self.sums_up_to(self.members, np.zeros(len(weights), int), values, totals)
        return np.maximum.reduceat(_gains(left, totals, 1)[0], self._first) / weights.sum()

    def sums_up_to(
        self, members: Array, node: np.ndarray, values: np.ndarray, totals: np.ndarray
    ) -> np.ndarray:
        """[V, nodes, B] the sums of [V, n] values over each node's rows that a split at each bin sends left.

        Args:
            members: n rows of `self.members`.
            node: [n] each row's node, from 0.
            values: what to sum.
            totals: [V, nodes] the sums over whole nodes.
        """
        from scipy.sparse import csc_array

        count, width = totals.shape[1], len(self.upper)
        slots = members.indices + np.repeat((node * width).astype(np.int32), np.diff(members.indptr))
        spread = csc_array((members.data, slots, members.indptr), (count * width, len(node)))
        sums = np.stack([spread @ each for each in values]).reshape(-1, count, width)
        sums[:, :, self._fullest] = totals[:, :, None] - np.add.reduceat(sums, self._first, axis=2)
        # Each feature's bins sum to the total, so taking that off restarts the running sum.
        sums[:, :, self._first[1:]] -= totals[:, :, None]
        return np.cumsum(sums, axis=2, out=sums)


def grow(
    bins: Bins,
    features: np.ndarray,
    rows: np.ndarray,
    members: Array,
    targets: np.ndarray,
    weights: np.ndarray,
    penalties: np.ndarray,
    depth: int,
    leaf_rows: float,
) -> tuple[Tree, np.ndarray]:
    """Splits while the fall in mean squared error exceeds the feature's penalty.

    Args:
        bins: of the training rows.
        features: [R, F] the training rows, then any others to be routed; NaN where missing.
        rows: [n] the training rows that choose the splits.
        members: those rows of `bins.members`.
        targets: [n].
        weights: [n].
        penalties: [F].
        depth: the most levels of splits.
        leaf_rows: the least weight of a leaf.

    Returns:
        The tree, with no values yet, and the [R] leaves that the rows reach.
    """
    values = np.stack([weights, weights * targets])
    cost = np.where(np.isfinite(bins.upper), (penalties[bins.feature] + _TINY) * weights.sum(), np.inf)
    size = min(2 ** (depth + 1), 2 * len(rows) + 1)
    feature, threshold = np.zeros(size, np.intp), np.full(size, np.inf, np.float32)
    child, node = np.arange(size), np.zeros(len(features), np.intp)
    cells, row_starts = features.ravel(), np.arange(len(features)) * features.shape[1]
    first, end, levels = 0, 1, 0
    while levels < depth:
        # Rows whose node is already a leaf are gathered in a spare one.
        count, place = end - first, np.maximum(node[rows] - first + 1, 0)
        totals = np.stack([np.bincount(place, each, count + 1) for each in values])
        gain = _gains(bins.sums_up_to(members, place, values, totals)[:, 1:], totals[:, 1:], leaf_rows)
        best = np.argmax(gain - cost, axis=1)
        chosen = np.flatnonzero(gain[np.arange(count), best] > cost[best])
        if not len(chosen):
            break
        splitting, best = first + chosen, best[chosen]
        feature[splitting], threshold[splitting] = bins.feature[best], bins.upper[best]
        child[splitting] = end + 2 * np.arange(len(best))
        node = child[node] + (cells[row_starts + feature[node]] > threshold[node])
        first, end, levels = end, end + 2 * len(best), levels + 1
    left = np.where(child == np.arange(size), -1, child)[:end]
    return Tree(
        feature[:end], threshold[:end], np.ones(end, bool), left, left + 1, np.zeros(end), levels
    ), node


def _gains(left: np.ndarray, totals: np.ndarray, leaf_rows: float) -> np.ndarray:
    """[nodes, B] each split's fall in summed squared error, from the sums of weights and of targets."""
    (left_weight, left_sum), (weight, total) = left, totals[:, :, None]
    right_weight = weight - left_weight
    gain = np.square(left_sum - left_weight * (total / weight))
    gain *= weight / np.maximum(left_weight * right_weight, _TINY)
    gain *= np.minimum(left_weight, right_weight) > leaf_rows - 1e-6
    return gain


def _edges(column: np.ndarray, most: int) -> np.ndarray:
    """Rising upper edges: one below every value, then midpoints between values, then infinity."""
    ordered = np.sort(column[~np.isnan(column)])
    distinct = np.unique(ordered)
    below = np.arange(len(distinct) - 1)
    if len(distinct) > most:
        quantiles = ordered[np.arange(1, most) * len(ordered) // most]
        below = np.intersect1d(below, np.searchsorted(distinct, quantiles))
    middles = (distinct[below] + distinct[below + 1]) / 2
    return np.concatenate([[np.finfo(np.float32).min], middles, [np.inf]], dtype=np.float32)
