"""Whatever a caller passes as a table, as a data frame or an array whose rows can be selected."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dmp_jax.tables.names import quoted
from dmp_jax.tables.notation import LARGEST


class SparseRows:
    """A SciPy sparse matrix, which is made dense only a block at a time."""

    ndim = 2

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix.tocsr()
        self.shape, self.dtype = matrix.shape, matrix.dtype

    def __len__(self) -> int:
        return self.shape[0]


def is_frame(x: Any) -> bool:
    return hasattr(x, "iloc") and hasattr(x, "columns")


def is_numeric(cells: Any) -> bool:
    return not is_frame(cells) and getattr(getattr(cells, "dtype", None), "kind", "O") in "biuf"


def is_one_row(x: Any) -> bool:
    """Whether this is a single case by column: a dict of values, or a row of a data frame."""
    if isinstance(x, Mapping):
        return bool(x) and all(isinstance(v, str | bytes) or not np.iterable(v) for v in x.values())
    return hasattr(x, "iloc") and not is_frame(x) and all(isinstance(name, str) for name in x.index)


def as_table(x: Any) -> Any:
    """A pandas data frame or a two-dimensional array. Anything with named columns becomes a data frame."""
    if is_frame(x) or isinstance(x, SparseRows):
        return x
    if isinstance(x, Mapping) or is_one_row(x) or (isinstance(x, list) and x and isinstance(x[0], Mapping)):
        import pandas as pd

        try:
            return pd.DataFrame([dict(x)] if is_one_row(x) else x)
        except (ValueError, TypeError) as error:
            raise ValueError(f"x must have the same number of values for each column ({error})") from None
    if hasattr(x, "to_pandas"):
        return as_table(x.to_pandas())
    if hasattr(x, "tocsr") and x.ndim == 2:
        return SparseRows(x)
    if np.ma.is_masked(x):
        x = x.astype(np.float64 if is_numeric(x) else object).filled(np.nan)
    table = np.asarray(x.toarray() if hasattr(x, "toarray") else x)
    if table.dtype.kind == "U" and isinstance(x, list | tuple):
        # NumPy would turn the numbers beside a category into text.
        table = np.array(x, object)
    if table.ndim != 2:
        raise ValueError(f"x must be a table with a row per case, but its shape is {table.shape}")
    return table


def take_rows(x: Any, rows: Any) -> Any:
    """Selects rows of a table, or of a column of labels, by position."""
    if isinstance(x, SparseRows):
        return SparseRows(x.matrix[rows])
    return x.iloc[rows] if hasattr(x, "iloc") else np.asarray(x)[rows]


def take_columns(x: Any, positions: int | list[int]) -> Any:
    """Selects one column of a table, or several, by position."""
    if isinstance(x, SparseRows):
        dense = x.matrix[:, np.atleast_1d(positions)].toarray()
        return dense if isinstance(positions, list) else dense[:, 0]
    return x.iloc[:, positions] if is_frame(x) else x[:, positions]


def with_cells_from(x: Any, rows: np.ndarray, positions: list[int], sources: np.ndarray) -> Any:
    """These [n] rows of a table, with the cells of the [n, d] source rows in the columns at d positions."""
    x = x.matrix.toarray() if isinstance(x, SparseRows) else x
    table = take_rows(x, rows).copy()
    for place in np.flatnonzero((sources != rows[:, None]).any(axis=0)):
        cells = take_rows(take_columns(x, positions[place]), sources[:, place])
        if is_frame(x):
            table.isetitem(positions[place], cells.array)
        else:
            table[:, positions[place]] = cells
    return table


def column_names(x: Any) -> list[str | int]:
    """A data frame's names as text, or positions if that is all they are."""
    if is_frame(x) and list(x.columns) != list(range(x.shape[1])):
        return [str(name) for name in x.columns]
    return list(range(x.shape[1]))


def as_floats(name: str | int, cells: Any, rows: Any) -> np.ndarray:
    """A numeric column as float64, with NaN for its gaps. `rows` names the cells in messages, if any."""
    is_series = hasattr(cells, "to_numpy")
    values = cells.to_numpy(np.float64, na_value=np.nan) if is_series else np.asarray(cells, np.float64)
    if (wrong := np.abs(values) > LARGEST).any():
        first = int(np.argmax(wrong))
        raise ValueError(
            f"{where_in_table(name, None if rows is None else rows[first])}: {values[first]:g} is too large. "
            f"Write a finite number below {LARGEST:g}, or nothing if there is no result."
        )
    return values


def distinct_cells(name: str | int, cells: Any) -> tuple[list[Any], np.ndarray]:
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


def where_in_table(column: str | int, row: Any) -> str:
    """How a message begins. A live answer has no row."""
    return f"column {quoted(column)}" if row is None else f"row {row}, column {quoted(column)}"
