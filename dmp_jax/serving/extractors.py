"""Calls the user's extractors, sharing each fee's output among those that require it."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any

import jax
import numpy as np

from dmp_jax.tables.frames import is_frame
from dmp_jax.tables.names import listed, match_names

Extractors = Mapping[str, Callable[..., Any]]


def check_extractors(extractors: Any) -> None:
    if not isinstance(extractors, Mapping) or not extractors:
        raise ValueError("extractors must be a dict from each modality's name to its function")
    for name, function in extractors.items():
        if not callable(function):
            raise ValueError(f"the extractor {name!r} is a {type(function).__name__}; give a function")


def batches(items: Any, batch_size: int) -> list[range]:
    """Checks the items, and splits their positions into runs."""
    if isinstance(items, str | bytes | Mapping) or not all(
        hasattr(items, a) for a in ("__len__", "__getitem__")
    ):
        raise ValueError(f"items must be a list with one entry per case, not a {type(items).__name__}")
    if not isinstance(batch_size, numbers.Integral) or batch_size < 1:
        raise ValueError(f"batch_size is {batch_size!r}; it must be a whole number, 1 or more")
    return [range(len(items))[start : start + batch_size] for start in range(0, len(items), batch_size)]


def take_items(items: Any, positions: range) -> list[Any]:
    by_position = getattr(items, "iloc", items)
    return [by_position[i] for i in positions]


class Workbench:
    """One batch of items, with what the fees' extractors have made of each so far.

    Attributes:
        seconds: the time spent in each extractor.
        names: the columns of the last data frame from each extractor, if they were text.
        running: the extractor called last, and the rows that it was given.
    """

    def __init__(self, items: list[Any], extractors: Extractors, fees: Mapping[str, Sequence[str]]) -> None:
        """`fees` lists, for each extractor, the fees with extractors that it requires directly."""
        self.items, self.extractors, self._fees = items, extractors, fees
        self.seconds: dict[str, float] = {}
        self.names: dict[str, list[str]] = {}
        self.running: tuple[str, Sequence[int]] = "", ()
        self._shared: dict[str, dict[int, Any]] = {}
        self._joiners: dict[str, Callable[[list[Any]], Any]] = {}

    def cells(self, name: str, rows: Sequence[int], columns: Sequence[Any] | None = None) -> np.ndarray:
        """[n, width] a modality's raw values; if its `columns` are given, in their order."""
        output = self._call(name, rows)
        if is_frame(output):
            output = output if columns is None else _in_order(output, columns, name)
            self.names[name] = list(output.columns) if all(isinstance(c, str) for c in output.columns) else []
        cells = _as_cells(output, 1 if columns is None else len(columns))
        width = cells.shape[-1] if columns is None and cells.ndim else len(columns or ())
        if cells.shape != (len(rows), width) or not width:
            raise ValueError(
                f"the extractor {name!r} was given {len(rows)} items and returned the shape {cells.shape}; "
                f"it must return a row for each item{'' if columns is None else f', with {width} columns'}"
            )
        return cells

    def share(self, fee: str, rows: Sequence[int]) -> Any:
        """A fee's output for these rows. It is computed once for each."""
        done = self._shared.setdefault(fee, {})
        if fresh := [row for row in rows if row not in done]:
            parts, self._joiners[fee] = _split(self._call(fee, fresh), fee, len(fresh))
            done.update(zip(fresh, parts, strict=True))
        return self._joiners[fee]([done[row] for row in rows])

    def _call(self, name: str, rows: Sequence[int]) -> Any:
        shared = {fee: self.share(fee, rows) for fee in self._fees[name]}
        items, function = [self.items[row] for row in rows], self.extractors[name]
        self.running, started = (name, rows), perf_counter()
        output = function(items, shared) if shared else function(items)
        # JAX returns before it has computed.
        output = np.asarray(output) if isinstance(output, jax.Array) else output
        self.seconds[name] = self.seconds.get(name, 0.0) + perf_counter() - started
        return output


def _in_order(frame: Any, columns: Sequence[Any], name: str) -> Any:
    """A data frame's columns by name, if it has these names, and otherwise as they stand."""
    if set(columns) <= set(frame.columns):
        return frame[list(columns)]
    # `extract` puts a frame's names in brackets after the extractor's.
    wanted = [c[len(name) + 1 : -1] if c.startswith(f"{name}[") else c for c in columns if isinstance(c, str)]
    found = match_names(wanted, list(map(str, frame.columns)))
    if not found:
        return frame
    if wrong := [column for column in wanted if len(found.get(column, ())) != 1]:
        raise ValueError(
            f"the extractor {name!r} must return one column {listed(wrong)}, but has {listed(frame.columns)}"
        )
    return frame.iloc[:, [found[column][0] for column in wanted]]


def _as_cells(output: Any, default_width: int) -> np.ndarray:
    if isinstance(output, list | tuple):
        # None stands for a whole row of missing values.
        shape = next((np.shape(row) for row in output if row is not None), (default_width,))
        output = [np.full(shape, np.nan).tolist() if row is None else row for row in output]
    cells = np.asarray(output)
    if cells.dtype.kind in "US":
        # NumPy would turn the numbers beside a category into text.
        cells = np.array(output, object)
    return cells[:, None] if cells.ndim == 1 else cells


def _split(output: Any, fee: str, count: int) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """A fee's output by item, and the function that puts some of them together again."""
    if isinstance(output, Mapping):
        split = {key: _split(value, fee, count) for key, value in output.items()}
        joiners = {key: join for key, (_, join) in split.items()}
        return (
            [{key: parts[i] for key, (parts, _) in split.items()} for i in range(count)],
            lambda rows: {key: join([row[key] for row in rows]) for key, join in joiners.items()},
        )
    if not hasattr(output, "__len__") or len(output) != count:
        raise ValueError(f"the extractor {fee!r} was given {count} items; it must return one entry for each")
    if is_frame(output) or (isinstance(output, np.ndarray | jax.Array) and output.dtype != object):
        return list(np.asarray(output)), np.stack
    return list(output), list
