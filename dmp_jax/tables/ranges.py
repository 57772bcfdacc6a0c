"""A column's usual range, and what lies far outside it: a typing error, or a code for a missing value.

Distances are counted in widths of the usual range.
"""

import itertools

import numpy as np

# An age of 630 lies eleven widths beyond 29 to 77. A skewed measurement seldom passes three.
_FAR = 3
# Numbers such as -999 are the customary codes for a missing value, so less makes them suspect.
_CODES = frozenset(
    sign * (10**digits - last) for sign in (1, -1) for digits in range(2, 11) for last in (1, 0.1)
)
_FAR_FOR_A_CODE = 0.5
# A value that more than this share of the training rows hold is taken at its word, unless it is very far.
_RARE_SHARE, _VERY_FAR = 0.05, 100
# More different values than this at one end are a tail, not mistakes.
_MOST_STRAYS = 5
_SAMPLED = 10_000


def usual_range(values: np.ndarray) -> tuple[float, float]:
    """The least and the greatest of some numbers, leaving out the few that lie far from the rest."""
    # Only the two ends matter, and a sample tells where they begin, which spares sorting the rest.
    sample, enough = np.unique(values[:: len(values) // _SAMPLED + 1]), 2 * _MOST_STRAYS
    is_end = len(sample) <= 2 * enough or (values < sample[enough]) | (values > sample[-enough - 1])
    distinct, counts = np.unique(values[is_end], return_counts=True)
    most = min(_MOST_STRAYS, len(distinct) // 3)
    (lows, low_counts), (highs, high_counts) = (
        (end[: most + 1].tolist(), rows[: most + 1].tolist())
        for end, rows in ((distinct, counts), (distinct[::-1], counts[::-1]))
    )

    def strays(end: list[float], rows: list[int], count: int, width: float) -> bool:
        if not count:
            return True
        rare = sum(rows[:count]) <= _RARE_SHARE * len(values)
        needed = _FAR_FOR_A_CODE if end[count - 1] in _CODES else _FAR if rare else _VERY_FAR
        return abs(end[count - 1] - end[count]) > needed * width

    trims = sorted(itertools.product(range(most + 1), repeat=2), key=sum, reverse=True)
    return next(
        (lows[below], highs[above])
        for below, above in trims
        if below + above <= max(len(distinct) - 2, 0)
        and strays(lows, low_counts, below, highs[above] - lows[below])
        and strays(highs, high_counts, above, highs[above] - lows[below])
    )


def is_far(values: np.ndarray, low: np.ndarray | float, high: np.ndarray | float) -> np.ndarray:
    """Which values lie far outside a usual range. None does if the range has no width."""
    outside, width = np.maximum(low - values, values - high), np.subtract(high, low)
    suspect = (outside > _FAR_FOR_A_CODE * width) & (width > 0)
    if not suspect.any():
        return suspect
    is_code = np.isin(np.asarray(values, np.float32), np.array(list(_CODES), np.float32))
    return suspect & (is_code | (outside > _FAR * width))
