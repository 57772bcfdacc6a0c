"""From a user's table to one number per cell: the value, a category's code, or NaN where it is missing."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array, Settings, is_traced, sampled
from dmp_jax.tables.cells import as_number, category, holds_numbers, is_missing
from dmp_jax.tables.modalities import Modalities
from dmp_jax.tables.names import listed, name_key, quoted, suggestion

UNKNOWN_CATEGORY = -1.0
MAX_CATEGORIES = 10_000
MAX_COLUMNS = 50_000
_LARGEST = 1e30
_FEW_CATEGORIES = 50
_SAMPLED_ROWS = 100_000
_EVERY_ROW = slice(None)


class UnseenCategoryWarning(UserWarning):
    """A column holds a category that the training rows did not."""


class Column(Settings):
    """One priced column.

    Attributes:
        name: its name in the training table, or its position in an array.
        position: its place in the training table.
        categories: its sorted categories, or None if it holds numbers.
        offset: subtracted before the cast to float32, which would otherwise blur values like timestamps.
    """

    name: str | int
    position: int
    categories: tuple[str, ...] | None = None
    offset: float = 0.0

    def numbers(self, cells: Any, rows: Sequence[Any] | None = None) -> np.ndarray:
        """Converts [n] raw cells; `rows` names them in messages."""
        if self.categories is None:
            return (_parse_numbers(self.name, cells, rows) - self.offset).astype(np.float32)
        distinct, where = _distinct(self.name, cells)
        codes = {name: float(code) for code, name in enumerate(self.categories)}
        values = [np.nan if is_missing(c) else codes.get(category(c), UNKNOWN_CATEGORY) for c in distinct]
        if unseen := [c for c, value in zip(distinct, values, strict=True) if value == UNKNOWN_CATEGORY]:
            warnings.warn(
                f"column {self.name!r} holds {listed(unseen, 3)}, not seen in training and read as unknown",
                UnseenCategoryWarning,
                stacklevel=2,
            )
        return np.array(values, np.float32)[where]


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
        if unused := [name for position, name in enumerate(names) if position not in index]:
            warnings.warn(f"columns in no modality are never used: {listed(unused)}", stacklevel=2)
        # An array of numbers has no kinds to find, and may be a memory map, so a sample of it is enough.
        sample, rows = _selected(x, sampled(len(x), _SAMPLED_ROWS) if _is_numeric(x) else _EVERY_ROW)
        return cls(
            columns=tuple(_infer_column(names[p], p, _cells(sample, p), rows) for p in index),
            members=tuple(tuple(index[p] for p in positions) for positions in places),
            width=len(names),
        )

    def numbers(self, x: Any, rows: slice | np.ndarray = _EVERY_ROW) -> Array:
        """Converts rows to [B, D] float32. Data frames are matched by column name, arrays by position."""
        if is_traced(x):
            return self._traced_numbers(x)
        x, row_names = _selected(as_table(x), rows)
        if is_frame(x) and all(isinstance(column.name, str) for column in self.columns):
            finder = _Finder(x)
            positions = [finder.position(column.name) for column in self.columns]
        else:
            self._check_width(x)
            if is_frame(x) and set(x.columns) == set(range(self.width)):
                x = x[list(range(self.width))]
            positions = [column.position for column in self.columns]
        if not is_frame(x) and x.dtype.kind in "biuf" and all(c.categories is None for c in self.columns):
            picked = x[:, positions]
            if not np.any(np.abs(picked) > np.float64(_LARGEST)):
                offsets = np.array([column.offset for column in self.columns])
                return (picked - offsets if offsets.any() else picked).astype(np.float32, copy=False)
        converted = [c.numbers(_cells(x, p), row_names) for c, p in zip(self.columns, positions, strict=True)]
        return np.stack(converted, axis=1)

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


def is_frame(x: Any) -> bool:
    return hasattr(x, "iloc") and hasattr(x, "columns")


def as_table(x: Any) -> Any:
    """A pandas data frame, or a two-dimensional array; a dict of columns becomes a data frame."""
    if isinstance(x, Mapping):
        import pandas as pd

        return pd.DataFrame(x)
    if is_frame(x):
        return x
    if hasattr(x, "to_pandas"):
        return x.to_pandas()
    if np.ma.is_masked(x):
        x = x.astype(np.float64 if _is_numeric(x) else object).filled(np.nan)
    table = np.asarray(x.toarray() if hasattr(x, "toarray") else x)
    if table.dtype.kind == "U" and isinstance(x, list | tuple):
        # NumPy would turn the numbers beside a category into text.
        table = np.array(x, object)
    if table.ndim != 2:
        raise ValueError(f"x must be a table with a row per case, but its shape is {table.shape}")
    return table


def take_rows(x: Any, rows: Any) -> Any:
    """Selects rows of a table, or of a column of labels, by position."""
    return x.iloc[rows] if hasattr(x, "iloc") else np.asarray(x)[rows]


def column_names(x: Any) -> list[str | int]:
    """A data frame's names as text, or positions if that is all they are."""
    if is_frame(x) and list(x.columns) != list(range(x.shape[1])):
        return [str(name) for name in x.columns]
    return list(range(x.shape[1]))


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


def _cells(x: Any, position: int) -> Any:
    return x.iloc[:, position] if is_frame(x) else x[:, position]


def _selected(x: Any, rows: slice | np.ndarray) -> tuple[Any, Any]:
    """Some rows of a table, and what to call each in a message."""
    part = take_rows(x, rows)
    if is_frame(x):
        return part, part.index
    return part, range(len(x))[rows] if isinstance(rows, slice) else rows


def _is_numeric(cells: Any) -> bool:
    return not is_frame(cells) and getattr(getattr(cells, "dtype", None), "kind", "O") in "biuf"


def _distinct(name: str | int, cells: Any) -> tuple[list[Any], np.ndarray]:
    """The distinct cells, and each cell's index among them, so that text is parsed once per spelling."""
    try:
        if hasattr(cells, "factorize"):
            where, distinct = cells.factorize()
            return [*distinct.tolist(), None], np.where(where < 0, len(distinct), where)
        index: dict[Any, int] = {}
        # NaN is not equal to itself, so each would otherwise count as a new spelling.
        plain = (None if isinstance(c, float) and c != c else c for c in np.asarray(cells, object).tolist())
        where = np.array([index.setdefault(cell, len(index)) for cell in plain], np.intp)
    except (TypeError, NotImplementedError):
        raise ValueError(f"column {name!r} holds lists or records; give each value a column") from None
    return list(index), where


def _parse_numbers(name: str | int, cells: Any, rows: Sequence[Any] | None) -> np.ndarray:
    if not _is_numeric(cells):
        distinct, where = _distinct(name, cells)
        parsed = [as_number(cell) for cell in distinct]
        values = np.array([np.inf if value is None else value for value in parsed], np.float64)[where]
    elif hasattr(cells, "to_numpy"):
        values = cells.to_numpy(np.float64, na_value=np.nan)
    else:
        values = np.asarray(cells, np.float64)
    if (wrong := np.abs(values) > _LARGEST).any():
        first = int(np.argmax(wrong))
        cell = np.asarray(cells, object)[first]
        raise ValueError(
            f"column {name!r} holds numbers, but row {first if rows is None else rows[first]} has "
            f"{quoted(cell)}; write a finite number below {_LARGEST:g} there, with a decimal point and no "
            "unit, or leave the cell empty"
        )
    return values


def _infer_column(name: str | int, position: int, cells: Any, rows: Sequence[Any] | None) -> Column:
    if cells.dtype.kind in "mMc":
        raise ValueError(f"column {name!r} holds {cells.dtype} values; turn them into plain numbers")
    if not _is_numeric(cells) and (categories := _infer_categories(name, cells)):
        return Column(name=name, position=position, categories=categories)
    values = _parse_numbers(name, cells, rows)
    values = values[~np.isnan(values)]
    if not len(values):
        warnings.warn(f"column {name!r} has no values, so nothing is learned from it", stacklevel=2)
        # A column of text whose few values all fell among other rows must still accept them.
        is_text = hasattr(cells, "iloc") and not _is_numeric(cells)
        return Column(name=name, position=position, categories=() if is_text else None)
    centre = float(np.float32(np.median(values)))
    return Column(name=name, position=position, offset=centre if abs(centre) > 1e3 * np.std(values) else 0.0)


def _infer_categories(name: str | int, cells: Any) -> tuple[str, ...]:
    """The column's sorted categories, or none if it holds numbers."""
    distinct, where = _distinct(name, cells)
    counts = np.bincount(where, minlength=len(distinct)).tolist()
    filled = {cell: count for cell, count in zip(distinct, counts, strict=True) if not is_missing(cell)}
    if cells.dtype.name != "category":
        values = {cell: as_number(cell) for cell in filled}
        numbers = [filled[cell] for cell, value in values.items() if value is not None and value == value]
        others = {str(cell).strip(): filled[cell] for cell, value in values.items() if value is None}
        if holds_numbers(sum(numbers), len(numbers), others):
            return ()
    spellings: dict[str, set[str]] = {}
    for cell in filled:
        spellings.setdefault(category(cell), set()).add(str(cell).strip())
    if len(spellings) > MAX_CATEGORIES:
        raise ValueError(
            f"column {name!r} has {len(spellings)} categories and the limit is {MAX_CATEGORIES}; "
            "if it is an id or free text, leave it out of the price list"
        )
    if len(spellings) > max(_FEW_CATEGORIES, sum(filled.values()) / 2):
        warnings.warn(
            f"column {name!r} is read as {len(spellings)} categories, most of them seen once; leave it out "
            "if it is an id or free text, and turn dates into numbers",
            stacklevel=2,
        )
    # In a short code, such as the genotypes AA, Aa and aa, the case may be the meaning.
    codes = (s for key, s in spellings.items() if len(key) <= 2 and key.isalpha() and key != "no")
    if merged := next((sorted(spelled) for spelled in codes if len(spelled) > 1), None):
        warnings.warn(
            f"in column {name!r}, {listed(merged)} count as one category; rename them if they differ",
            stacklevel=2,
        )
    if "NA" in [c for c in distinct if isinstance(c, str)] and any(
        text.isupper() for spelled in spellings.values() for text in spelled if len(text) > 1
    ):
        warnings.warn(f"in column {name!r}, 'NA' is read as missing; rename it if it is a code", stacklevel=2)
    return tuple(sorted(spellings))
