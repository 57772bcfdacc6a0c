"""Drives the pursuit step over many rows, in chunks of one size, so that stopped cases cost no time."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from dmp_jax.core import step as core
from dmp_jax.core.case import Case, Outcome, Proposal
from dmp_jax.core.catalog import Catalog, Values
from dmp_jax.core.node import Array, concatenate, put, take
from dmp_jax.core.policy import Policy
from dmp_jax.core.stop import Limits, Reason
from dmp_jax.core.trace import check_answered
from dmp_jax.inference.devices import by_rows, on_each
from dmp_jax.inference.forks import check_not_forked
from dmp_jax.inference.model import Model
from dmp_jax.tables.encoding import Encoder

# Rows in one call: few enough for a processor's cache, or many enough to fill an accelerator.
_SMALL_CHUNK, _CPU_CHUNK, _ACCELERATOR_CHUNK = 64, 512, 8192
_CHUNKS_PER_BLOCK = 16


def chunk_size(num_rows: int) -> int:
    """One of two sizes, chosen by the rows alone: a new `Stop` must not bring a new shape to compile."""
    if num_rows < _CPU_CHUNK:
        return _SMALL_CHUNK
    return _CPU_CHUNK if jax.default_backend() == "cpu" else _ACCELERATOR_CHUNK


def blocks(num_rows: int, chunk: int | None = None) -> Iterator[slice]:
    """Splits a table into runs of rows that are in flight together, which bounds the memory used."""
    size = _CHUNKS_PER_BLOCK * (chunk or chunk_size(num_rows))
    return (slice(start, start + size) for start in range(0, max(num_rows, 1), size))


def map_rows(
    function: Callable[..., Any], shared: tuple[Any, ...], per_row: Any, rows: np.ndarray, size: int
) -> Any:
    """Calls `function(*shared, *chunk)` on the given rows of the tuple `per_row`, `size` rows at a time."""
    # Every chunk is dispatched before the first result is awaited.
    results = [function(*shared, *chunk) for _, chunk in _chunks(per_row, rows, size)]
    return take(concatenate(results), slice(len(rows)))


def _chunks(per_row: Any, rows: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, Any]]:
    """Runs of `rows`, each with its part of `per_row`. The last is padded to `size` with repeats."""
    for start in range(0, len(rows), size):
        yield rows[start : start + size], take(per_row, np.resize(rows[start : start + size], size))


@jax.jit
def encode_rows(encoder: Encoder, billed: Array, numbers: Array) -> Values:
    return jax.vmap(encoder.encode, (0, None))(numbers, billed)


@functools.partial(jax.jit, static_argnums=0)
def _begin(mesh: Mesh | None, policy: Policy, catalog: Catalog, limits: Limits, values: Values) -> Case:
    cases = jax.vmap(core.begin, (None, None, 0, 0))(policy, catalog, *by_rows((limits, values), mesh))
    return by_rows(cases, mesh)


@functools.partial(jax.jit, static_argnums=0)
def _step(
    mesh: Mesh | None, policy: Policy, catalog: Catalog, index: Array, *chunk: Any
) -> tuple[Case, Proposal]:
    step = jax.vmap(core.step, (None, None, 0, 0, 0, None))
    limits, cases, values = by_rows(chunk, mesh)
    return by_rows(step(policy, catalog, limits, cases, values, index), mesh)


@functools.partial(jax.jit, static_argnums=0)
def _finish(mesh: Mesh | None, policy: Policy, catalog: Catalog, costs: Array, *chunk: Any) -> Outcome:
    limits, cases = by_rows(chunk, mesh)
    return jax.vmap(core.finish, (None, None, 0, 0, None))(policy, catalog, limits, cases, costs)


@functools.partial(jax.jit, static_argnums=0)
def _current_probs(mesh: Mesh | None, policy: Policy, catalog: Catalog, *chunk: Any) -> Array:
    return jax.vmap(core.current_probs, (None, None, 0, 0))(policy, catalog, *by_rows(chunk, mesh))


class _Chunk(NamedTuple):
    """Cases on the device. `rows` says whose they are; any beyond its length are padding."""

    rows: np.ndarray
    limits: Limits
    cases: Case
    values: Values


class Batch:
    """At least one case in flight, advanced one purchase at a time.

    Cases stay on the device until so many have stopped that the rest fit in fewer chunks.

    Attributes:
        open: the rows that have not stopped. All have made `index` purchases.
    """

    def __init__(
        self,
        policy: Policy,
        catalog: Catalog,
        limits: Limits,
        values: Values,
        size: int,
        mesh: Mesh | None = None,
    ) -> None:
        self._shared = mesh, *on_each((policy, catalog), mesh)
        self._limits, self._values, self._size = limits, values, size
        self._max_steps = catalog.max_steps
        self.open = self._all = np.arange(len(values.features))
        self.index = 0
        self._chunks = [
            _Chunk(rows, limits, _begin(*self._shared, limits, values), values)
            for rows, (limits, values) in _chunks((limits, values), self._all, size)
        ]
        self._cases = jax.tree.map(
            lambda leaf: np.empty((len(self._all), *leaf.shape[1:]), leaf.dtype), self._chunks[0].cases
        )

    @classmethod
    def of(
        cls, model: Model, numbers: np.ndarray, limits: Limits, size: int, mesh: Mesh | None = None
    ) -> "Batch":
        """Opens a case for each row of [B, D] numbers."""
        check_not_forked()
        shared = model.encoder, model.catalog.billed
        values = map_rows(encode_rows, shared, (numbers,), np.arange(len(numbers)), size)
        return cls(model.policy, model.catalog, limits, values, size, mesh)

    @property
    def done(self) -> bool:
        return self.index == self._max_steps or not len(self.open)

    def fetch_cases(self) -> Case:
        """Copies all of them, stopped or not, to the host."""
        for chunk in self._chunks:
            put(self._cases, chunk.rows, take(jax.device_get(chunk.cases), slice(len(chunk.rows))))
        return self._cases

    def advance(self) -> Proposal:
        """Takes one step, and returns the proposals of the rows that were open before it."""
        if math.ceil(len(self.open) / self._size) < len(self._chunks):
            everything = self._limits, self.fetch_cases(), self._values
            self._chunks = [_Chunk(rows, *rest) for rows, rest in _chunks(everything, self.open, self._size)]
        results = [_step(*self._shared, np.int32(self.index), *chunk[1:]) for chunk in self._chunks]
        self._chunks = [c._replace(cases=cases) for c, (cases, _) in zip(self._chunks, results, strict=True)]
        were_open = np.searchsorted(np.concatenate([chunk.rows for chunk in self._chunks]), self.open)
        proposals = take(concatenate([proposals for _, proposals in results]), were_open)
        check_answered(proposals.reason)
        self.open = self.open[proposals.reason == Reason.OPEN]
        self.index += 1
        return proposals

    def run(self, error_costs: Array) -> Outcome:
        """Takes every case to its end."""
        while not self.done:
            self.advance()
        return self.finish(error_costs)

    def current_probs(self) -> np.ndarray:
        """[B, K] the probabilities from `advise`."""
        return self._map(_current_probs, self._shared, self._all)

    def finish(self, error_costs: Array, rows: np.ndarray | None = None) -> Outcome:
        """Classifies these rows, or all, from what they hold now."""
        outcome = self._map(_finish, (*self._shared, error_costs), self._all if rows is None else rows)
        check_answered(outcome.reason)
        return outcome

    def _map(self, function: Callable[..., Any], shared: tuple[Any, ...], rows: np.ndarray) -> Any:
        if len(rows) == sum(len(chunk.rows) for chunk in self._chunks) == len(self._all):
            results = [function(*shared, chunk.limits, chunk.cases) for chunk in self._chunks]
            return take(concatenate(results), rows)
        return map_rows(function, shared, (self._limits, self.fetch_cases()), rows, self._size)
