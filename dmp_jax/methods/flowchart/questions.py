"""The questions that a flowchart may ask: a category, or a round threshold, of one column."""

import dataclasses
import itertools
import math

import numpy as np

from dmp_jax.core.catalog import revealed
from dmp_jax.core.node import take
from dmp_jax.tables.column import Column
from dmp_jax.training.task import Rows, Task

# A column gets about the root of the number of rows in thresholds. Fewer are rounder, and fit less noise.
_FEWEST_THRESHOLDS, _MOST_THRESHOLDS = 8, 48
# Thresholds lie at normal scores up to this, so that they are closer together in the tails.
_FARTHEST_SCORE = 2.4
# A time's threshold is a whole number of the first of these, in seconds, that fits.
_TIME_STEPS = (86400, 3600, 60, 1)
# A few roundings of a float32, relative to the larger of a number and its column's mean.
_ROUNDING = 4e-7


def margin(threshold: float, centre: float) -> float:
    """How far above a threshold a number still counts as equal to it, so that no rounding decides."""
    return _ROUNDING * max(abs(threshold), abs(centre))


def roundest(column: Column, low: float, high: float) -> float:
    """The value with the fewest digits from `low` to `high`, which are the column's numbers."""
    low, high = low + column.offset, high + column.offset
    top = math.ceil(math.log10(max(abs(low), abs(high), 1e-30)))
    steps = [(factor, power) for power in range(top, top - 17, -1) for factor in (5, 1)]
    for factor, power in [(step, 0) for step in _TIME_STEPS] if column.kind == "time" else steps:
        value = float(f"{round((low + high) / 2 / (factor * 10.0**power)) * factor}e{power}")
        if low <= value <= high:
            return value
    return (low + high) / 2


def worded(column: Column, value: float | str) -> str:
    """That the column is this category, is above this threshold, or says yes."""
    name = f"column {column.name}" if isinstance(column.name, int) else column.name
    if isinstance(value, str):
        return f"{name} is {value}"
    if column.kind == "yes/no":
        return f"{name} is {(column.categories or ('0', '1'))[1]}"
    text = column.write(value - column.offset)
    if column.kind == "time":
        return f"{name} after {text}{' 00:00' * (':' not in text)}"
    # `write` gives six digits, and a threshold must be shown whole.
    if float(f"{value:.6g}") != value or (column.unit == "s" and value % 1):
        text = f"{value:.15g} {column.unit or ''}".strip()
    return f"{name} above {text}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Questions:
    """Q questions on C features, and the n rows' answers. Each feature is cut into bins, the first for gaps.

    Attributes:
        feature: [Q] as in `QuestionTree`, as are `cut`, `threshold` and `otherwise`.
        place: [Q] its feature's place among the C.
        bins: [3, Q] its feature's first bin, the last one that means no, and the last of all.
        codes: [n, C] each row's bins.
    """

    feature: np.ndarray
    cut: np.ndarray
    threshold: np.ndarray
    otherwise: np.ndarray
    place: np.ndarray
    bins: np.ndarray
    codes: np.ndarray

    def histogram(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """[V, bins] the running sums over the bins of these rows' [n, V] values."""
        from scipy.sparse import csc_array

        codes, count = self.codes[rows], self.bins[2, -1] + 1
        starts = np.arange(0, codes.size + 1, codes.shape[1], dtype=np.int32)
        members = csc_array((np.ones(codes.size), codes.ravel(), starts), (count, len(rows)))
        return np.cumsum((members @ values[rows]).T, axis=1)

    def yes_sums(self, histogram: np.ndarray, total: np.ndarray) -> np.ndarray:
        """[V, Q] the sums over the rows that go the way of yes."""
        first, last_no, last = (histogram.take(bins, axis=1) for bins in self.bins)
        return np.where(self.otherwise, total[:, None] - (last_no - first), last - last_no)

    def says_yes(self, question: int, rows: np.ndarray) -> np.ndarray:
        codes, (first, last_no, _) = self.codes[rows, self.place[question]], self.bins[:, question]
        return (codes > last_no) | ((codes == first) & self.otherwise[question])

    def has_gaps(self, question: int, rows: np.ndarray) -> bool:
        return bool(np.any(self.codes[rows, self.place[question]] == self.bins[0, question]))


def find_questions(task: Task, rows: Rows, features: np.ndarray) -> Questions | None:
    """On these features, with their thresholds from the training rows. None if none of them varies."""
    encoder, real = task.blank.encoder, task.train.thinned(len(rows)).values
    # A result is not to be had if that of a prerequisite was not.
    needs = task.catalog.book.requirements[:, : task.catalog.num_modalities].astype(np.float32)
    obtainable = (~rows.values.available).astype(np.float32) @ needs.T == 0
    present = rows.values.present & revealed(task.catalog, obtainable)
    codes: list[np.ndarray] = []
    listed, first = [], 0
    for feature in features:
        values, j = real.features[real.present[:, feature], feature], encoder.source[feature]
        if not len(values) or not np.ptp(values):
            continue
        column, centre, scale = (
            task.blank.schema.columns[j],
            float(encoder.centre[j]),
            float(encoder.scale[j]),
        )
        if column.kind == "category":
            thresholds = cuts = np.array([0.5])
        else:
            numbers = values.astype(np.float64) * scale + centre
            thresholds = np.array([0.5]) if column.kind == "yes/no" else _thresholds(column, numbers, centre)
            cuts = np.array([(t + margin(t, centre) - centre) / scale for t in thresholds], np.float32)
        if not len(cuts):
            continue
        for otherwise in (False,) if present[:, feature].all() else (False, True):
            listed += [
                (feature, cut, threshold, otherwise, len(codes), first, first + 1 + i, first + 1 + len(cuts))
                for i, (cut, threshold) in enumerate(zip(cuts, thresholds, strict=True))
            ]
        above = np.searchsorted(cuts, take(rows.features, (slice(None), feature)))
        codes.append(first + np.where(present[:, feature], 1 + above, 0))
        first += len(cuts) + 2
    if not listed:
        return None
    feature, cut, threshold, sides, place, *bins = map(np.array, zip(*listed, strict=True))
    return Questions(
        feature=feature,
        cut=cut,
        threshold=threshold,
        otherwise=sides,
        place=place,
        bins=np.array(bins),
        codes=np.stack(codes, axis=1, dtype=np.int32),
    )


def _thresholds(column: Column, numbers: np.ndarray, centre: float) -> np.ndarray:
    """The roundest one from each of some quantiles up to the next, as the column's numbers."""
    from scipy.special import ndtr

    count = int(np.clip(len(numbers) ** 0.5, _FEWEST_THRESHOLDS, _MOST_THRESHOLDS))
    if len(edges := np.unique(numbers)) > count + 1:
        shares = ndtr(np.linspace(-_FARTHEST_SCORE, _FARTHEST_SCORE, count + 1))
        edges = np.union1d(np.quantile(numbers, shares, method="nearest"), numbers.max())
    spans = [(a - margin(a, centre) / 2, b - 2 * margin(b, centre)) for a, b in itertools.pairwise(edges)]
    return np.unique([roundest(column, low, high) - column.offset for low, high in spans if low < high])
