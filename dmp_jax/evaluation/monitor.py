"""Checks a log of decisions against what the fit expected. It needs no labels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dmp_jax.core.node import take
from dmp_jax.evaluation.estimates import Resampler
from dmp_jax.evaluation.report.formats import interval, joined, money, percent
from dmp_jax.inference.model import Model
from dmp_jax.tables.column import UNKNOWN_CATEGORY
from dmp_jax.tables.log import marked, split_log

# A share has moved if it is this far from what was expected, and by this many standard errors.
_LEAST_CHANGE, _STANDARD_ERRORS = 0.05, 3
# A bill is worth a warning at this multiple of its aim, and a column if so many of its values are new.
_OVERSPEND, _OFTEN_OUTSIDE, _FEWEST_OUTSIDE = 1.05, 0.02, 5
_MOST_NAMED = 12


class Monitor:
    """The cases of a log that the model with this `tag` decided or, if there are none, all of them."""

    def __init__(self, model: Model, x: Any, tag: str) -> None:
        x, log = split_log(x)
        if log is None or not log.logged.any():
            raise ValueError("there is no logged case in it")
        own = log.logged & ((log.model == tag) | (log.model == ""))
        rows = np.flatnonzero(own if own.any() else log.logged)
        self._model, self._log, self._numbers = model, log[rows], model.schema.numbers(x, rows)
        self._is_own, self._others = bool(own.any()), int(log.logged.sum()) - len(rows)
        self._expected = model.expected if self._is_own else None
        self._aim = model.aim.mean_cost if self._is_own and model.aim else None
        # The fit knew nothing of exploration, so the cases that did not explore are set against it.
        self._usual = usual = self._log if self._log.explored.all() else self._log[~self._log.explored]
        every = np.arange(len(usual.cost))
        self._bill = take(Resampler(every, every, np.ones(len(every))).mean(usual.cost[:, None]), 0)
        self._shares = {
            kind: marked(getattr(usual, kind), model.modalities.names).mean(axis=0)
            for kind in ("bought", "declined")
        }

    def summary(self) -> Iterator[str]:
        log, usual = self._log, self._usual
        whose = "this model" if self._is_own else "another model, or at other prices"
        others = f", and {self._others:,} by others, which are left out here" * bool(self._others)
        yield f"The log holds {len(log.cost):,} cases decided by {whose}{others}."
        against = [f"the aim is at most {money(self._aim)}"] if self._aim is not None else []
        against += [f"the fit expected {money(self._expected.cost)}"] if self._expected else []
        which = " of those that did not explore" * (len(usual.cost) < len(log.cost))
        yield (
            f"The mean bill{which} is {money(self._bill.value)} ({interval(self._bill, money)})"
            f"{'; ' + joined(against) if against else ''}."
        )
        if log.explored.any():
            yield (
                f"{log.explored.sum():,} cases explored ({percent(log.explored.mean())}, at a chance of "
                f"{percent(log.chance.mean())}). With them the mean bill is {money(log.cost.mean())}."
            )
        for kind, shares in self._shares.items():
            expected = getattr(self._expected, kind, np.zeros(len(shares)))
            shown = [m for m in np.argsort(-shares, kind="stable") if shares[m] or expected[m] >= 0.005]
            yield f"{kind.capitalize()}: {self._listed(kind, shown) or 'nothing'}."
        outside = [f"{name} {percent(count / held)}" for name, count, held in self._outside()]
        yield f"Values outside training: {joined(outside, _MOST_NAMED) if outside else 'none'}."
        if self._is_own and self._expected is None:
            yield "Nothing is on record of what the fit expected under these limits and prices."

    def warnings(self) -> Iterator[str]:
        if self._aim is not None and self._bill.low > self._aim and self._bill.value > _OVERSPEND * self._aim:
            yield f"The mean bill, {money(self._bill.value)}, is clearly above the aim, {money(self._aim)}."
        for kind, shares in self._shares.items() if self._expected else ():
            assert self._expected is not None
            expected = np.array(getattr(self._expected, kind))
            middle = (shares + expected) / 2
            variance = middle * (1 - middle) * (1 / len(self._usual.cost) + 1 / self._expected.rows)
            moved = np.abs(shares - expected) > np.maximum(
                _LEAST_CHANGE, _STANDARD_ERRORS * np.sqrt(variance)
            )
            if moved.any():
                named = self._listed(kind, np.flatnonzero(moved).tolist())
                yield f"{kind.capitalize()} more or less often than the fit expected: {named}."
        often = [
            n for n, count, held in self._outside() if count >= max(_FEWEST_OUTSIDE, _OFTEN_OUTSIDE * held)
        ]
        if often:
            yield f"Values of {joined(often, _MOST_NAMED)} are often outside training; check, or fit again."
        if not self._log.chance.any():
            yield "No case had a chance of exploring, so the log cannot show what other tests are worth."

    def _listed(self, kind: str, modalities: list[int]) -> str:
        def one(m: int) -> str:
            expected = f" (expected {percent(getattr(self._expected, kind)[m], 0)})" if self._expected else ""
            return f"{self._model.modalities.names[m]} {percent(self._shares[kind][m], 0)}{expected}"

        return joined([*map(one, modalities)], _MOST_NAMED) if modalities else ""

    def _outside(self) -> list[tuple[str, int, int]]:
        """The columns with values outside training, the worst first: how many, and of how many."""
        found = []
        for column, numbers in zip(self._model.schema.columns, self._numbers.T, strict=True):
            numbers = numbers[~np.isnan(numbers)]
            if column.low is None or column.high is None:
                outside = (numbers == UNKNOWN_CATEGORY) & (column.categories is not None)
            else:
                low, high = (np.float32(end - column.offset) for end in (column.low, column.high))
                outside = (numbers < low) | (numbers > high)
            if outside.any():
                found.append((str(column.name), int(outside.sum()), len(numbers)))
        return sorted(found, key=lambda entry: -entry[1] / entry[2])
