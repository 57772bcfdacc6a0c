"""Drives the pursuit step over many rows, in chunks of one size, so that stopped cases cost no time."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from dmp_jax.core.case import Case, Outcome, Proposal
from dmp_jax.core.catalog import Catalog, Values
from dmp_jax.core.node import Array, concatenate, take
from dmp_jax.core.policy import Policy
from dmp_jax.core.stop import Limits, Reason, trimmed
from dmp_jax.core.trace import check_answered
from dmp_jax.inference.block import Block, Layout
from dmp_jax.inference.devices import on_each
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
    # The last chunk is padded with repeats. Every one is dispatched before the first result is awaited.
    chunks = (
        take(per_row, np.resize(rows[start : start + size], size)) for start in range(0, len(rows), size)
    )
    return take(concatenate([function(*shared, *chunk) for chunk in chunks]), slice(len(rows)))


@jax.jit
def encode_rows(encoder: Encoder, billed: Array, numbers: Array) -> Values:
    return jax.vmap(encoder.encode, (0, None))(numbers, billed)


class Batch:
    """At least one case in flight. The cases stay on the device, and only the open ones cost time.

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
        rules, layout = on_each((policy, catalog), mesh), Layout.of(policy, catalog, size, mesh)
        self._max_steps, self._capacity, limits = catalog.max_steps, layout.capacity, trimmed(limits)
        self.open = self._all = np.arange(len(values.features))
        self.index = 0
        self._blocks = [
            Block(layout, *rules, *take((limits, values), slice(start, start + layout.capacity)))
            for start in self._all[:: layout.capacity]
        ]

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
        return self._collect(Block.cases, self._all)

    def advance(self) -> Proposal:
        """Takes one step, and returns the proposals of the rows that were open before it."""
        self._advance_to(self.index + 1)
        proposals = self._collect(Block.proposals, self.open)
        check_answered(proposals.reason)
        self.open = self.open[proposals.reason == Reason.OPEN]
        return proposals

    def run(self, error_costs: Array) -> Outcome:
        """Takes every case to its end."""
        if not self.done:
            self._advance_to(self._max_steps)
        self.open = self.open[:0]
        return self.finish(error_costs)

    def current_probs(self) -> np.ndarray:
        """[B, K] the probabilities from `advise`."""
        return self._collect(Block.current_probs, self._all)

    def finish(self, error_costs: Array, rows: np.ndarray | None = None) -> Outcome:
        """Classifies these rising rows, or all, from what they hold now."""
        outcome = self._collect(Block.finish, self._all if rows is None else rows, error_costs)
        check_answered(outcome.reason)
        return outcome

    def _advance_to(self, index: int) -> None:
        for block, rows in self._by_block(self.open):
            block.advance(rows, self.index, index)
        self.index = index

    def _collect(self, method: Callable[..., Any], rows: np.ndarray, *arguments: Any) -> Any:
        return concatenate([method(block, own, *arguments) for block, own in self._by_block(rows)])

    def _by_block(self, rows: np.ndarray) -> list[tuple[Block, np.ndarray]]:
        numbers, own = np.divmod(rows, self._capacity)
        return [(self._blocks[number], own[numbers == number]) for number in np.unique(numbers)]
