"""Thresholds on held-out rows' probabilities, at which a demand holds on average for new cases."""

import numpy as np

from dmp_jax.core.aim import Aim
from dmp_jax.core.stop import Stop

# Rounding differs between batches, so a threshold keeps this far, relatively, from the row that sets it.
CLEARANCE = 1e-4
_ROUNDING = 1e-9


def keeping(share: float, scores: np.ndarray, weights: np.ndarray) -> float:
    """The level that this share of new scores reach on average, and at least this share of the [n] given.

    A new score is as likely to fall in any of the n + 1 gaps that the old ones leave, so the level that
    just keeps the share of the old ones would keep too few.
    """
    order = np.argsort(scores, kind="stable")
    ranks, levels = np.append(0, rising_sums(weights[order])), np.append(0, scores[order])
    one = _one_row(weights)
    expected = np.interp(max((1 - share) * (ranks[-1] + one), one / 2), ranks, levels)
    last_needed = levels[
        min(np.searchsorted(ranks, (1 - share + _ROUNDING) * ranks[-1], "right"), len(scores))
    ]
    return float(min(expected, last_needed) * (1 - CLEARANCE))


def answering(error: float, doubts: np.ndarray, wrong: np.ndarray, weights: np.ndarray) -> float:
    """The highest doubt up to which the answers keep to an error, counting one more mistake for luck."""
    levels, ranks = np.unique(doubts, return_inverse=True)
    answered, mistakes = (np.cumsum(np.bincount(ranks, weights * counted)) for counted in (1, wrong))
    one = _one_row(weights)
    passed = np.flatnonzero(mistakes + one <= error * (answered + one))
    return min(1.0, float(levels[passed[-1]]) * (1 + CLEARANCE)) if len(passed) else 0.0


def with_thresholds(stop: Stop, aim: Aim, found_from: float, cleared_below: float | None) -> Stop:
    """A `Stop` that clears no case from the first probability of `positive` on.

    If the aim refers cases, it also calls none positive below the second.
    """
    stop = stop.replace(positive=aim.positive, threshold=found_from)
    if aim.refer and cleared_below is not None and cleared_below > found_from:
        return stop.replace(threshold=cleared_below, refer_above=found_from)
    return stop


def rising_sums(weights: np.ndarray) -> np.ndarray:
    """Running totals that never fall, as they could with the negative weights of a `Correction`."""
    from scipy.optimize import isotonic_regression

    sums = np.cumsum(weights)
    return (
        sums
        if weights.min() >= 0
        else np.append(isotonic_regression(sums[:-1]).x.clip(0, sums[-1]), sums[-1])
    )


def _one_row(weights: np.ndarray) -> float:
    """The weight to expect of one more row."""
    return float(weights @ weights / weights.sum())
