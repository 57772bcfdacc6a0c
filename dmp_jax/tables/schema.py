"""From a user's table to one number per cell: the value, a category's code, or NaN where it is missing."""

import functools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array, Settings, is_traced, sampled
from dmp_jax.tables import ranges
from dmp_jax.tables.column import Column
from dmp_jax.tables.frames import (
    SparseRows,
    as_floats,
    as_table,
    column_names,
    is_frame,
    is_numeric,
    take_columns,
    take_rows,
)
from dmp_jax.tables.modalities import Modalities
from dmp_jax.tables.names import listed, name_key, suggestion
from dmp_jax.tables.notation import LARGEST, Notation

MAX_COLUMNS = 50_000
# The priced columns of a sparse matrix become dense in training, which past this takes many gigabytes.
MAX_SPARSE_CELLS = 500_000_000
_SAMPLED_ROWS = 100_000
_EVERY_ROW = slice(None)
# In a wide table, more warnings than this at once would hide each other.
_MOST_FAR_COLUMNS = 3


class Schema(Settings):
    """The D priced columns of a table.

    Attributes:
        columns: in the order in which the price list first names them.
        members: each modality's columns, as indices into `columns`.
        width: the number of columns of the training table, which an array must have too.
    """

    columns: tuple[Column, ...]
    members: tuple[tuple[int, ...], ...]
    width: int

    @classmethod
    def infer(cls, x: Any, modalities: Modalities) -> "Schema":
        """Finds the priced columns in a training table and learns their kinds."""
        x = as_table(x)
        names = column_names(x)
        if len(names) > MAX_COLUMNS:
            raise ValueError(f"the table has {len(names)} columns; the limit is {MAX_COLUMNS}")
        if modalities.width not in (None, len(names)):
            raise ValueError(f"the table has {len(names)} columns, but group lists {modalities.width}")
        finder = _Finder(x)
        places = [[finder.position(column) for column in columns] for columns in modalities.columns]
        index = {position: i for i, position in enumerate(dict.fromkeys(p for ps in places for p in ps))}
        if isinstance(x, SparseRows) and len(x) * len(index) > MAX_SPARSE_CELLS:
            raise ValueError(
                f"training would make {len(x):,} rows of {len(index):,} sparse columns dense, and the limit "
                f"is {MAX_SPARSE_CELLS:,} cells; price fewer columns, or reduce them first"
            )
        if unused := [name for position, name in enumerate(names) if position not in index]:
            warnings.warn(f"columns in no modality are never used: {listed(unused)}", stacklevel=2)
        # An array of numbers has no kinds to find, and may be a memory map, so a sample of it is enough.
        sample, rows = _selected(x, sampled(len(x), _SAMPLED_ROWS) if is_numeric(x) else _EVERY_ROW)
        return cls(
            columns=tuple(_infer_columns(sample, rows, {position: names[position] for position in index})),
            members=tuple(tuple(index[p] for p in positions) for positions in places),
            width=len(names),
        )

    def written_as(self, notations: Mapping[str, Notation]) -> "Schema":
        """With the units and conventions of the file whose cells became the training numbers."""

        def noted(column: Column) -> Column:
            notation = notations[str(column.name)]
            holds = "number" if notation.unit and column.holds == "yes/no" else column.holds
            return column.replace(holds=holds, unit=notation.unit, convention=notation.convention)

        return self.replace(columns=tuple(map(noted, self.columns)))

    def numbers(self, x: Any, rows: slice | np.ndarray = _EVERY_ROW) -> Array:
        """Converts rows to [B, D] float32. Data frames are matched by column name, arrays by position."""
        if is_traced(x):
            return self._traced_numbers(x)
        x, row_names = _selected(as_table(x), rows)
        positions = self.positions(x)
        if is_numeric(x) and all(column.categories is None for column in self.columns):
            picked = take_columns(x, positions)
            # An extreme of each column tells whether any of its values needs a closer look.
            extremes = np.array(
                [end.reduce(picked) for end in (np.fmin, np.fmax)] if len(picked) else [[0], [0]], float
            )
            if not np.any(np.abs(extremes) > LARGEST):
                offsets, lows, highs = self._offsets_and_ranges
                far = np.flatnonzero(ranges.is_far(extremes, lows, highs).any(axis=0))
                for j in far[:_MOST_FAR_COLUMNS]:
                    self.columns[j].warn_if_far(picked[:, j].astype(np.float64), row_names)
                return (picked - offsets if offsets.any() else picked).astype(np.float32, copy=False)
        converted = [
            c.numbers(take_columns(x, p), row_names) for c, p in zip(self.columns, positions, strict=True)
        ]
        return np.stack(converted, axis=1)

    def positions(self, x: Any) -> list[int]:
        """Where a table has each of the columns."""
        if is_frame(x) and all(isinstance(column.name, str) for column in self.columns):
            finder = _Finder(x)
            return [finder.position(column.name) for column in self.columns]
        self._check_width(x)
        if is_frame(x) and set(x.columns) == set(range(self.width)):
            return [x.columns.get_loc(column.position) for column in self.columns]
        return [column.position for column in self.columns]

    @functools.cached_property
    def _offsets_and_ranges(self) -> np.ndarray:
        """[3, D] each column's offset, low and high; the range has no width where there is none."""
        return np.array([(c.offset, c.low or 0.0, c.high or 0.0) for c in self.columns]).T

    def membership(self) -> np.ndarray:
        """[M, D] which columns each modality holds."""
        marked = np.zeros((len(self.members), len(self.columns)), bool)
        for row, members in zip(marked, self.members, strict=True):
            row[list(members)] = True
        return marked

    def _check_width(self, x: Any) -> None:
        if x.shape[-1] != self.width:
            raise ValueError(f"the table has {x.shape[-1]} columns, but the model was fitted on {self.width}")

    def _traced_numbers(self, x: Array) -> Array:
        self._check_width(x)
        if text := [column.name for column in self.columns if column.categories is not None]:
            raise ValueError(f"jit takes only numbers, but these columns hold categories: {listed(text)}")
        picked = jnp.asarray(x)[..., np.array([column.position for column in self.columns])]
        return (picked - np.array([column.offset for column in self.columns])).astype(jnp.float32)


class _Finder:
    """Finds a table's columns by position, by exact name, or by name up to case and spacing."""

    def __init__(self, x: Any) -> None:
        self.names = column_names(x)
        self.named = is_frame(x)
        self.folded: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            self.folded.setdefault(name_key(name), []).append(position)

    def position(self, column: str | int) -> int:
        if isinstance(column, int):
            if not 0 <= column < len(self.names):
                raise ValueError(f"column {column} is priced, but the table has {len(self.names)} columns")
            return column
        if not self.named:
            raise ValueError(f"the price list names columns such as {column!r}, so x must be a data frame")
        alike = self.folded.get(name_key(column), [])
        found = [position for position in alike if self.names[position] == column] or alike
        if not found:
            raise ValueError(
                f"the table lacks the priced column {column!r}; {suggestion(column, self.names)}"
            )
        if len(found) > 1:
            raise ValueError(f"the table has {len(found)} columns named {column!r}; rename all but one")
        return found[0]


def _selected(x: Any, rows: slice | np.ndarray) -> tuple[Any, Any]:
    """Some rows of a table, and what to call each in a message."""
    part = take_rows(x, rows)
    if is_frame(x):
        return part, part.index
    return part, range(len(x))[rows] if isinstance(rows, slice) else rows


def _infer_columns(x: Any, rows: Any, names: Mapping[int, str | int]) -> Iterator[Column]:
    """The columns at these positions. Those of text are read together, as one may settle another's marks."""
    text = {}
    if not is_numeric(x):
        dtypes = list(x.dtypes) if is_frame(x) else [x.dtype] * x.shape[1]
        text = {
            p: name
            for p, name in names.items()
            if dtypes[p].kind not in "biuf" and dtypes[p].name != "category"
        }
    values, notations = {}, {}
    if text:
        # The reader needs pandas and Arrow, which an array of numbers does without.
        from dmp_jax.tables.cells import Cells
        from dmp_jax.tables.reader import Reader

        reader = Reader(dict.fromkeys(text, Notation()))
        values = reader.read({p: Cells.of(name, take_columns(x, p), rows) for p, name in text.items()})
        notations = reader.notations
    for position, name in names.items():
        cells = take_columns(x, position)
        if cells.dtype.kind == "c":
            raise ValueError(f"column {name!r} holds complex numbers; give each part a column")
        if position in values:
            yield Column.of_values(name, position, values[position], notations[position])
        elif is_numeric(cells):
            yield Column.of_values(name, position, as_floats(name, cells, rows), Notation("number"))
        else:
            yield Column.of_categories(name, position, cells)
