"""Exact tests on independent rows. Each passes a false claim with a probability of at most `risk`."""

import numpy as np

# The bets that the test of a mean averages over, as shares of the largest that cannot lose everything.
_BETS = 0.9 / 2.0 ** np.arange(6)
# No advice is given to collect more rows than this.
_MOST_ROWS = 10**8


def failures_allowed(count: int, share: float, risk: float) -> int:
    """The most failures among `count` rows that show a true share under `share`; -1 if none would."""
    from scipy.stats import binom

    return int(np.sum(binom.cdf(np.arange(count + 1), count, share) <= risk)) - 1


def upper_bound(failures: int, count: int, risk: float) -> float:
    """Clopper and Pearson's one-sided bound on the true share of failures."""
    from scipy.stats import beta

    return 1.0 if failures == count else float(beta.ppf(1 - risk, failures + 1, count - failures))


def rows_needed(rate: float, share: float, risk: float) -> int | None:
    """About how many rows that fail at this rate would show `share`; None if no number would."""
    from scipy.stats import binom

    counts = np.unique(np.geomspace(1, _MOST_ROWS, 2000).astype(int))
    enough = counts[binom.cdf(np.ceil(rate * counts), counts, share) <= risk]
    return int(enough[0]) if len(enough) else None


def shows_mean(values: np.ndarray, mean: float, most: float, risk: float) -> bool:
    """Whether values that cannot exceed `most` show a true mean under `mean`.

    This is a test by betting (Waudby-Smith and Ramdas 2024). If the true mean is `mean` or more, no bet on
    low values gains on average, so by Markov's inequality it seldom multiplies the money by 1 / `risk`.
    """
    if most <= mean:
        return True
    growth = np.log1p(_BETS[:, None] * (mean - values) / (most - mean)).sum(axis=1)
    return bool(np.logaddexp.reduce(growth) >= np.log(len(_BETS) / risk))


def independent_rows(rng: np.random.Generator, weights: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Positions of rows that are independent, equally weighted draws from the weighted population.

    A unit is kept with a chance in proportion to its weight, and then gives one row, drawn by weight.
    """
    units = np.unique(units, return_inverse=True)[1]
    order = np.lexsort((rng.exponential(size=len(units)) / weights, units))
    drawn, totals = order[np.unique(units[order], return_index=True)[1]], np.bincount(units, weights)
    return np.sort(drawn[rng.random(len(totals)) * totals.max() < totals])
