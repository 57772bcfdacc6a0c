"""Pursuit over items whose values do not exist yet: an extractor runs only on the items that buy it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from dmp_jax.core import step as core
from dmp_jax.core.case import Case, Outcome
from dmp_jax.core.catalog import Catalog, Values
from dmp_jax.core.node import Array, concatenate, put, take
from dmp_jax.core.policy import Policy
from dmp_jax.core.stop import Limits, Reason, Stop
from dmp_jax.core.trace import Trace
from dmp_jax.inference.batch import map_rows
from dmp_jax.inference.exploration import with_exploration
from dmp_jax.inference.limits import resolve
from dmp_jax.inference.model import Model, check_model
from dmp_jax.inference.pursue import make_trace, pursue
from dmp_jax.inference.stakes import relative_stakes, staked
from dmp_jax.serving.extractors import Extractors, Workbench, batches, check_extractors, take_items
from dmp_jax.tables.encoding import Encoder
from dmp_jax.tables.names import listed

# One shape for every call, so that a model compiles once. It is small because few rows go far.
_CHUNK = 64


class ExtractorError(ValueError):
    """An extractor raised, or returned something unusable. The work done before is kept.

    Attributes:
        name: the extractor.
        failed: the positions of the items in the call that failed.
        finished: the positions of the items that have an answer.
        trace: their answers, in that order.
    """

    name: str
    failed: np.ndarray
    finished: np.ndarray
    trace: Trace
    _run: Callable[[Extractors | None], Trace]

    def resume(self, extractors: Extractors | None = None) -> Trace:
        """Goes on, with these extractors or the same ones, and repeats no call that succeeded."""
        return self._run(extractors)


def pursue_lazy(
    model: Model,
    items: Sequence[Any],
    extractors: Extractors,
    stop: Stop | None = None,
    *,
    batch_size: int = 256,
    stakes: Any = None,
    explore: Any = None,
    key: Any = None,
) -> Trace:
    """Classifies each item, computing only the modalities that it buys, once each.

    Args:
        model: from `fit` or `load`.
        items: anything that the extractors understand, such as paths or ids.
        extractors: by modality, a function from a list of n items to [n, columns] values. A row of
            None is all missing, which declines the modality unless it is `billed`. A fee may have an
            extractor too; those that require it directly are also passed `{fee: its output for their items}`.
        stop: replaces the model's saved `Stop`.
        batch_size: the most items in one call, and the most whose fees' outputs are in memory together.
        stakes: what is at risk in each item, as in `pursue`.
        explore: as in `pursue`.
        key: as in `pursue`.

    Raises:
        ExtractorError: an extractor failed. It holds the finished answers, and can resume.
    """
    check_model(model)
    parts = batches(items, batch_size)
    limits = staked(resolve(model, stop, len(items)), relative_stakes(model, stakes, len(items)))
    return _Job(model, items, parts, with_exploration(limits, explore, key)).run(extractors)


class _Job:
    """All the items, a batch at a time. After a failure, `run` picks up where it left off."""

    def __init__(self, model: Model, items: Any, parts: Sequence[range], limits: Limits) -> None:
        self._model, self._items, self._batches, self._limits = model, items, parts, limits
        self._parts = jax.device_put((model.policy, model.catalog, model.encoder))
        self._extractors: Extractors = {}
        self._outcomes: list[Outcome] = []
        self._current: _Batch | None = None

    def run(self, extractors: Extractors | None) -> Trace:
        if extractors is not None or not self._extractors:
            self._extractors = _by_item_name(self._model, extractors, self._limits)
        modalities = self._model.modalities
        sharing = {name for name in modalities.fees if name in self._extractors}
        fees = {
            name: [modalities.items[item] for item in required if modalities.items[item] in sharing]
            for name, required in zip(modalities.items, modalities.requires, strict=True)
        }
        for positions in self._batches[len(self._outcomes) :]:
            if self._current is None:
                bench = Workbench(take_items(self._items, positions), self._extractors, fees)
                limits = take(self._limits, slice(positions.start, positions.stop))
                self._current = _Batch(self._model, self._parts, limits, bench)
            self._current.bench.extractors = self._extractors
            try:
                self._current.pursue()
            except ExtractorError as error:
                self._add_finished_work(error, self._current, positions.start)
                raise
            self._outcomes.append(self._current.finish(np.arange(len(positions))))
            self._current = None
        return self._trace(self._outcomes)

    def _add_finished_work(self, error: ExtractorError, batch: "_Batch", first: int) -> None:
        stopped = batch.stopped()
        error.name, rows = batch.bench.running
        error.failed = first + np.array(rows)
        error.finished = np.append(np.arange(first), first + stopped)
        error.trace = self._trace(self._outcomes + ([batch.finish(stopped)] if len(stopped) else []))
        error._run = self.run

    def _trace(self, outcomes: list[Outcome]) -> Trace:
        if outcomes:
            return make_trace(self._model, concatenate(outcomes))
        return pursue(self._model, np.zeros((0, self._model.schema.width)), Stop())


def _by_item_name(model: Model, extractors: Any, limits: Limits) -> Extractors:
    check_extractors(extractors)
    modalities = model.modalities
    named = {modalities.items[modalities.index(name, fees=True)]: f for name, f in extractors.items()}
    needed = [modalities.names[m] for m in np.flatnonzero(~limits.forbidden.all(axis=0))]
    if absent := [name for name in needed if name not in named]:
        raise ValueError(f"there is no extractor for {listed(absent)}; add one, or use Stop(forbid=...)")
    return named


class _Batch:
    """Cases in step with each other. Values outlive a failure, so `pursue` can simply be run again."""

    def __init__(self, model: Model, parts: tuple[Any, ...], limits: Limits, bench: Workbench) -> None:
        self.bench, self._model, self._parts, self._limits = bench, model, parts, limits
        count = len(bench.items)
        self._numbers = np.full((count, len(model.schema.columns)), np.nan, np.float32)
        self._held = np.zeros(self._numbers.shape, bool)
        self._tried, self._available = np.zeros((2, count, len(model.modalities)), bool)
        self._cases: Any = None

    def pursue(self) -> None:
        rows = np.arange(len(self._numbers))
        while True:
            self._cases, free = self._map(_begin, (), (self._limits, self._numbers, self._available), rows)
            if not (wanted := free & ~self._tried).any():
                break
            for modality in np.flatnonzero(wanted.any(axis=0)).tolist():
                self._extract(modality, rows[wanted[:, modality]])
        chosen = np.zeros(len(rows), np.int32)
        # The open cases keep in step, so that a policy's parameters for a step are read once for them all.
        for index in map(np.int32, range(self._model.catalog.max_steps)):
            waiting = rows
            while len(waiting):
                chosen[waiting] = self._update(_request, index, (), waiting)
                waiting = waiting[self._cases.reason[waiting] == Reason.OPEN]
                for modality in np.unique(chosen[waiting]):
                    self._extract(modality, waiting[chosen[waiting] == modality])
                if len(waiting):
                    self._update(_receive, index, (self._numbers, self._available, chosen), waiting)
                waiting = waiting[~self._available[waiting, chosen[waiting]]]
            rows = rows[self._cases.reason[rows] == Reason.OPEN]

    def stopped(self) -> np.ndarray:
        return np.flatnonzero([] if self._cases is None else self._cases.reason != Reason.OPEN)

    def finish(self, rows: np.ndarray) -> Outcome:
        return self._map(_finish, (self._model.error_costs,), (self._limits, self._cases), rows)

    def _map(self, function: Callable[..., Any], shared: tuple[Any, ...], per_row: Any, rows: Array) -> Any:
        return map_rows(function, (self._parts, *shared), per_row, rows, _CHUNK)

    def _update(self, function: Callable[..., Any], index: Array, per_row: Any, rows: Array) -> Any:
        """Replaces these rows' cases by the function's first result, and returns its second."""
        changed, result = self._map(function, (index,), (self._limits, self._cases, *per_row), rows)
        put(self._cases, rows, changed)
        return result

    def _extract(self, modality: int, rows: np.ndarray) -> None:
        rows = rows[~self._tried[rows, modality]]
        if not len(rows):
            return
        members = self._model.schema.members[modality]
        columns = [self._model.schema.columns[j] for j in members]
        try:
            name = self._model.modalities.names[modality]
            cells = self.bench.cells(name, rows.tolist(), [column.name for column in columns])
            numbers = np.stack([column.numbers(cells[:, j]) for j, column in enumerate(columns)], axis=1)
        except Exception as error:
            raise ExtractorError(
                f"the extractor {self.bench.running[0]!r} failed ({type(error).__name__}: {error}); "
                "this error holds the finished answers, and its resume() goes on"
            ) from error
        block = np.ix_(rows, members)
        # The policy has seen a column that two modalities share, so its first value stands.
        self._numbers[block] = np.where(self._held[block], self._numbers[block], numbers)
        available = self._model.modalities.billed[modality] | ~np.isnan(self._numbers[block]).all(axis=1)
        self._held[block] |= np.reshape(available, (-1, 1))
        self._tried[rows, modality], self._available[rows, modality] = True, available


_Parts = tuple[Policy, Catalog, Encoder]


def _values(parts: _Parts, numbers: Array, available: Array) -> Values:
    _, catalog, encoder = parts
    return jax.vmap(encoder.encode, (0, None))(numbers, catalog.billed).replace(available=available)


@jax.jit
def _begin(parts: _Parts, limits: Limits, numbers: Array, available: Array) -> tuple[Case, Array]:
    cases = jax.vmap(core.begin, (None, None, 0, 0))(*parts[:2], limits, _values(parts, numbers, available))
    return cases, jax.vmap(core.free_to_take, (None, 0, 0))(parts[1], limits, cases)


@jax.jit
def _request(parts: _Parts, index: Array, limits: Limits, cases: Case) -> tuple[Case, Array]:
    cases, proposals = jax.vmap(core.request, (None, None, 0, 0, None))(*parts[:2], limits, cases, index)
    return cases, proposals.modality


@jax.jit
def _receive(
    parts: _Parts,
    index: Array,
    limits: Limits,
    cases: Case,
    numbers: Array,
    available: Array,
    modality: Array,
) -> tuple[Case, None]:
    receive = jax.vmap(core.receive, (None, None, 0, 0, 0, 0, None))
    return receive(*parts[:2], limits, cases, _values(parts, numbers, available), modality, index), None


@jax.jit
def _finish(parts: _Parts, error_costs: Array, limits: Limits, cases: Case) -> Outcome:
    return jax.vmap(core.finish, (None, None, 0, 0, None))(*parts[:2], limits, cases, error_costs)
