"""Chooses the `Stop` that meets a mean cost or a sensitivity on held-out rows."""

import dataclasses
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dmp_jax.core.money import to_decimal
from dmp_jax.core.stop import Stop
from dmp_jax.evaluation.sweep import Candidate, sweep
from dmp_jax.inference.model import Model, fair_on
from dmp_jax.tables.labels import class_index, class_indices, read_labels, read_weights
from dmp_jax.tables.schema import as_table, take_rows

_FEWEST_ROWS = 30
_ROWS_FOR_EQUAL_TRUST = 300
_DOUBT = 0.15
_SIGNIFICANCE = 0.05
_ROUNDING = 1e-12


def calibrate(
    model: Model,
    x: Any,
    y: Any,
    *,
    mean_cost: float | None = None,
    budget: float | None = None,
    sensitivity: float | None = None,
    positive: Any = None,
    require: Any = None,
    forbid: Any = None,
    sample_weight: Any = None,
) -> Stop:
    """Finds the `Stop` with the lowest estimated error, or error cost, that meets the demands on these rows.

    Args:
        model: from `fit`.
        x: rows that the model was not trained on; the validation rows will do.
        y: their labels.
        mean_cost: the most that these rows may cost on average. If it is so low that the model would
            otherwise buy nothing, it may become the `Stop`'s budget.
        budget: a hard cap on each case. The default is the budget of the model's own `Stop`.
        sensitivity: the share of the class `positive` that must be found. The `Stop` with the highest
            specificity that reaches it is returned.
        positive: see `sensitivity`.
        require: as in `Stop`. The default is the model's own, and `()` clears it.
        forbid: likewise.
        sample_weight: a row of weight w counts as w rows.

    Raises:
        ValueError: no `Stop` meets the demands; the message names the nearest that can be had.
    """
    if not isinstance(model, Model):
        raise ValueError(f"model must come from fit or load, not be a {type(model).__name__}")
    if (sensitivity is None) != (positive is None):
        raise ValueError("sensitivity and positive go together: give both or neither")
    if sensitivity is not None and not 0 < to_decimal(sensitivity, "sensitivity") <= 1:
        raise ValueError(f"sensitivity is {sensitivity}; it must be above 0 and at most 1")
    if mean_cost is not None:
        mean_cost = float(to_decimal(mean_cost, "mean_cost"))
    given = {"budget": budget, "require": require, "forbid": forbid}
    base = Stop(
        **{name: getattr(model.stop, name) if value is None else value for name, value in given.items()}
    )
    frontier = Frontier(model, x, y, base, sample_weight)
    if budget is None and mean_cost is not None and base.budget is not None and base.budget < mean_cost:
        warnings.warn(
            f"the model's own budget of {base.budget} still holds, and is below the mean cost of "
            f"{mean_cost:g}; give another budget to spend more",
            stacklevel=2,
        )
    if sensitivity is not None:
        return frontier.most_specific(float(sensitivity), positive, mean_cost)
    if mean_cost is not None and len(frontier.labels) < _FEWEST_ROWS:
        warnings.warn(
            f"{len(frontier.labels)} rows are too few to show a mean cost; new cases may cost more",
            stacklevel=2,
        )
    return frontier.lowest_error(mean_cost)


@dataclasses.dataclass(frozen=True)
class _Point:
    candidate: Candidate
    cost: float
    error: float


class Frontier:
    """The candidate `Stop`s of a model, judged once on some rows, to answer any number of demands."""

    def __init__(self, model: Model, x: Any, y: Any, base: Stop, sample_weight: Any = None) -> None:
        x = as_table(x)
        if not len(x):
            raise ValueError("there are no rows to calibrate on")
        self.labels = class_indices(read_labels(y, len(x)), model.classes)
        weights = read_weights(sample_weight, len(x))
        self._weights, self._classes = weights / weights.sum(), model.classes
        self._model, self._x, self._base = fair_on(model, take_rows(x, np.flatnonzero(weights))), x, base
        candidates = list(sweep(self._model, x, base))

        # Among a thousand candidates the fewest mistakes are mostly luck. So each row's truth is at least
        # half the model's best-informed probabilities, and more of it when the labels are few.
        truth = np.eye(len(model.classes), dtype=np.float32)[self.labels]
        uncut = [c.pick(c.paths.probs) for c in candidates if c.stop.confidence is None]
        informed = min(uncut, key=lambda probs: self._weights @ np.square(probs - truth).sum(axis=1))
        trust = min(0.5, len(x) / (len(x) + _ROWS_FOR_EQUAL_TRUST))
        self._loss_by_prediction = (trust * truth + (1 - trust) * informed) @ np.asarray(model.error_costs)
        self._points = list(self._judge(candidates))

    def _judge(self, candidates: Iterable[Candidate]) -> Iterator[_Point]:
        paths = None
        for candidate in candidates:
            if candidate.paths is not paths:
                paths = candidate.paths
                risks = paths.probs @ np.asarray(self._model.error_costs)
                loss = np.take_along_axis(self._loss_by_prediction, risks.argmin(axis=2), 1)
                # Where mistakes are rare, a stop can be too early without changing one answer on these rows.
                loss += _DOUBT * risks.min(axis=2)
            cost = self._weights @ self._model.catalog.prices.money(candidate.pick(paths.spent))
            yield _Point(candidate, float(cost), float(self._weights @ candidate.pick(loss)))

    def lowest_error(self, mean_cost: float | None) -> Stop:
        """The most accurate `Stop` within a mean cost; of equals, the cheapest."""
        return min(self._within(mean_cost), key=lambda p: (round(p.error, 9), p.cost)).candidate.stop

    def most_specific(self, sensitivity: float, positive: Any, mean_cost: float | None) -> Stop:
        """The `Stop`, threshold included, with the fewest false alarms that reaches a sensitivity."""
        index = class_index(positive, self._classes)
        ill = (self.labels == index) & (self._weights > 0)
        if not ill.any():
            raise ValueError(f"these rows hold no case of {positive!r}, so no sensitivity can be shown")
        _warn_of_few_positives(int(ill.sum()), sensitivity, positive)

        def judge(point: _Point) -> tuple[float, float, float]:
            probs = point.candidate.pick(point.candidate.paths.probs[:, :, index]).astype(np.float64)
            threshold = threshold_for(sensitivity, probs, ill, self._weights)
            return round(float(self._weights @ (~ill & (probs >= threshold))), 12), point.cost, threshold

        judged = [(judge(point), point) for point in self._within(mean_cost)]
        (_, _, threshold), best = min(judged, key=lambda pair: pair[0])
        if np.all(best.candidate.pick(best.candidate.paths.probs[:, :, index]) >= threshold):
            warnings.warn(
                f"a sensitivity of {sensitivity:g} is met only by calling every case {positive!r}",
                stacklevel=3,
            )
        return best.candidate.stop.replace(positive=self._classes[index], threshold=threshold)

    def _within(self, mean_cost: float | None) -> list[_Point]:
        points = [p for p in self._points if mean_cost is None or p.cost <= mean_cost * (1 + _ROUNDING)]
        if not points:
            raise ValueError(
                f"no Stop has a mean cost of {mean_cost:g} or less; the lowest that can be had is "
                f"{min(point.cost for point in self._points):g}"
            )
        most, required = max(p.cost for p in points), self._model.modalities.price_of(self._base.require)
        if mean_cost is not None and most <= required * (1 + _ROUNDING) < mean_cost:
            points += self._capped(float(f"{mean_cost:.12g}"))
        return points

    def _capped(self, budget: float) -> Iterable[_Point]:
        """Cases that look alike stop or go on together, so no threshold may afford a purchase. A cap can."""
        if self._base.budget is not None and self._base.budget <= budget:
            return ()
        return self._judge(sweep(self._model, self._x, self._base.replace(budget=budget)))


def threshold_for(sensitivity: float, probs: np.ndarray, ill: np.ndarray, weights: np.ndarray) -> float:
    """A threshold on the positive class's [N] `probs` that finds this share of the `ill` rows."""
    order = np.argsort(-probs[ill])
    found = np.cumsum(weights[ill][order]) / weights[ill].sum()
    last_needed = probs[ill][order][np.argmax(found >= sensitivity - _ROUNDING)] * (1 - 1e-4)
    # Halfway to the next row down finds the same rows here, and leaves a margin for new ones.
    return float(last_needed + probs[probs < last_needed].max(initial=0.0)) / 2


def _warn_of_few_positives(count: int, sensitivity: float, positive: Any) -> None:
    # Even with none missed, n cases show no more than this at 95% confidence.
    shown = _SIGNIFICANCE ** (1 / count)
    if shown < sensitivity or count < _FEWEST_ROWS:
        warnings.warn(
            f"{count} cases of {positive!r} are too few to show a sensitivity of {sensitivity:g}: "
            f"even finding them all shows only {shown:.3f} at 95% confidence",
            stacklevel=4,
        )
