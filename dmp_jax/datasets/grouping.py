"""Cutting columns into modalities: by position, or by information gain where a table has none."""

import itertools
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

# A column is cut at its deciles to measure its information gain.
_BINS = 10


def consecutive(widths: Mapping[str, int]) -> dict[str, range]:
    """The columns of modalities that lie side by side."""
    ends = itertools.accumulate(widths.values())
    return {name: range(end - width, end) for (name, width), end in zip(widths.items(), ends, strict=True)}


def information_gain(x: ArrayLike, y: ArrayLike) -> np.ndarray:
    """The mutual information, in bits, between each column of `x` [N, d] and the labels `y` [N].

    A column with more than ten distinct values is cut at its deciles. NaN is a value of its own.
    """
    x, y = np.asarray(x), np.asarray(y)
    if x.ndim != 2 or y.shape != x.shape[:1] or not len(y):
        raise ValueError(f"Pass x [N, d] and y [N] with at least one row, not {x.shape} and {y.shape}.")
    classes, y = np.unique(y, return_inverse=True)
    gains = []
    for column in x.T:
        joint = np.bincount(
            _bin(column.astype(float)) * len(classes) + y, minlength=(_BINS + 1) * len(classes)
        )
        joint = joint.reshape(-1, len(classes))
        gains.append(_entropy(joint.sum(0)) + _entropy(joint.sum(1)) - _entropy(joint))
    return np.maximum(gains, 0)


def group_by_information_gain(x: ArrayLike, y: ArrayLike, *, num_groups: int = 8) -> np.ndarray:
    """The group of each column [d]. Group 0 holds the most informative; sizes differ by one at most.

    Pass training rows only: the ranking looks at the labels.
    """
    ranking = np.argsort(-information_gain(x, y), kind="stable")
    if not 1 <= num_groups <= len(ranking):
        raise ValueError(f"num_groups is {num_groups}. Choose from 1 to the {len(ranking)} columns.")
    group = np.empty(len(ranking), np.int32)
    for index, columns in enumerate(np.array_split(ranking, num_groups)):
        group[columns] = index
    return group


def _bin(column: np.ndarray) -> np.ndarray:
    missing = np.isnan(column)
    present = column[~missing]
    edges = np.unique(present)[:-1]
    if len(edges) >= _BINS:
        # An edge at the maximum would separate nothing, as when most rows share that value.
        edges = np.minimum(np.quantile(present, np.arange(1, _BINS) / _BINS, method="lower"), edges[-1])
    return np.where(missing, _BINS, np.searchsorted(edges, column))


def _entropy(counts: np.ndarray) -> float:
    share = counts[counts > 0] / counts.sum()
    return float(-share @ np.log2(share))
