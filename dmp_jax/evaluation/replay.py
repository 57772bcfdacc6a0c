"""Runs test rows under many `Stop`s at once, and keeps what the figures are made from."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dmp_jax.core.node import Array, Node, concatenate, take
from dmp_jax.core.stop import Stop
from dmp_jax.inference.batch import Batch, blocks, chunk_size
from dmp_jax.inference.limits import resolve
from dmp_jax.inference.model import Model
from dmp_jax.tables.schema import UNKNOWN_CATEGORY


class Answers(Node):
    """[n, P] the class named for each row, and its bill, under each of P settings."""

    predicted: Array
    cost: Array


class Purchases(Node):
    """What n rows did under one setting.

    Attributes:
        order: [n, T] as in `Trace`.
        paid: [n, I] the modalities and fees on the bill.
        confidence: [n] the probability given to the answer.
    """

    order: Array
    paid: Array
    confidence: Array


class Run(Node):
    """One model's answers. `everything` is None where it cannot fairly be given every result."""

    chosen: Answers
    by_mean_cost: Answers
    by_budget: Answers
    everything: Answers | None
    purchases: Purchases


class Replay:
    """A model and its test rows. Answers index `classes`, of which a fold's model may lack some."""

    def __init__(self, model: Model, x: Any, classes: Sequence[Any]) -> None:
        self._model, self._numbers = model, model.schema.numbers(x)
        self._class_of = np.array([classes.index(label) for label in model.classes], np.int16)

    def run(
        self, chosen: Stop, by_mean_cost: list[Stop], by_budget: list[Stop], everything: Stop | None
    ) -> Run:
        answers, purchases = concatenate(list(self._pursue([chosen])))
        return Run(
            chosen=take(answers, np.s_[:, None]),
            by_mean_cost=self.answers(by_mean_cost),
            by_budget=self.answers(by_budget),
            everything=None if everything is None else self.answers([everything]),
            purchases=purchases,
        )

    def answers(self, stops: list[Stop]) -> Answers:
        count = len(self._numbers)
        if not stops:
            return Answers(predicted=np.zeros((count, 0), np.int16), cost=np.zeros((count, 0)))
        distinct = [stop for place, stop in enumerate(stops) if stop not in stops[:place]]
        flat = concatenate([answers for answers, _ in self._pursue(distinct)])
        return take(flat, np.arange(count)[:, None] + count * np.array([distinct.index(s) for s in stops]))

    def _pursue(self, stops: list[Stop]) -> Iterator[tuple[Answers, Purchases]]:
        """Every row under each stop in turn. A small fold fills one chunk with several stops."""
        model, count = self._model, len(self._numbers)
        limits = concatenate([resolve(model, stop, 1) for stop in stops])
        pairs = range(count * len(stops))
        for block in blocks(len(pairs)):
            setting, row = np.divmod(np.array(pairs[block]), count)
            batch = Batch.of(model, self._numbers[row], take(limits, setting), chunk_size(len(pairs)))
            outcome = batch.run(model.error_costs)
            named, cost = outcome.class_index, model.catalog.prices.money(outcome.spent)
            confidence = outcome.probs[np.arange(len(row)), named]
            yield (
                Answers(predicted=self._class_of[named], cost=cost),
                Purchases(order=outcome.order, paid=batch.fetch_cases().settled, confidence=confidence),
            )

    def gaps(self) -> np.ndarray:
        """[n, M] where a modality has no values at all."""
        filled = ~np.isnan(self._numbers)
        return np.stack([~filled[:, list(members)].any(axis=1) for members in self._model.schema.members], 1)

    def full_bills(self) -> np.ndarray:
        """[n] the bill for all that each row could have bought, so that a gap does not count as a saving."""
        modalities = self._model.modalities
        count, ticks = len(modalities), np.asarray(modalities.prices.ticks)
        involves = np.eye(count, len(ticks) + 1, dtype=np.float32)
        involves[np.arange(count)[:, None], modalities.needs] = 1
        declined = self.gaps() & ~np.array(modalities.billed)
        rows = np.flatnonzero(declined.any(axis=1))
        obtainable = declined[rows] @ involves[:, :count].T == 0
        bills = np.full(len(declined), modalities.total)
        bills[rows] = modalities.prices.money((obtainable @ involves[:, :-1] > 0) @ ticks)
        return bills

    def unknown_shares(self) -> dict[Any, float]:
        """For each column of categories, the share of rows with one that the model has not seen."""
        return {
            column.name: float(np.mean(codes == UNKNOWN_CATEGORY))
            for column, codes in zip(self._model.schema.columns, self._numbers.T, strict=True)
            if column.categories is not None
        }

    def repeated(self) -> int:
        """How many rows are exact copies of an earlier row."""
        return len(self._numbers) - len({hash(row.tobytes()) for row in self._numbers})


def can_hold_everything(model: Model) -> bool:
    """Whether the model was made for cases that buy it all. If not, it is no fair guide to doing so."""
    unbounded = model.stop.budget is None or model.stop.budget >= model.modalities.total
    return unbounded and model.catalog.max_steps == len(model.modalities)
