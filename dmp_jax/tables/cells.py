"""One column's cells, from a file, a data frame or a live answer, in the form in which they are read."""

import functools
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dmp_jax.tables import numerals
from dmp_jax.tables.frames import as_floats, distinct_cells, is_numeric, where_in_table
from dmp_jax.tables.names import clean, quoted
from dmp_jax.tables.words import MISSING_NUMBER, spreadsheet_error

SINCE_1970 = "seconds since 1970"
"""The unit of cells that are stored as times."""

# Where nearly all of the first cells differ, finding the equal ones takes longer than examining them twice.
_PROBED_CELLS, _NEARLY_ALL = 10_000, 0.9


class Cells:
    """N cells, each text or a stored number. Texts that often recur are kept, and examined, once.

    Args:
        name: The column's name.
        text: [N] null or empty where a cell holds a stored number or nothing.
        stored: [N] the numbers that were never text, with NaN elsewhere, or None if there are none.
        unit: The unit that the source states, if any.
        rows: [N] what to call each row in a message, or None for a live answer.

    Attributes:
        texts: [T] the texts, trimmed.
        plain: [T] the same with plain signs and digits.
        codes: [N] each cell's index in `texts`.
    """

    def __init__(
        self,
        name: str | int,
        text: pa.Array,
        stored: np.ndarray | None = None,
        *,
        unit: str | None = None,
        rows: Any = None,
    ) -> None:
        self.name, self.stored, self.unit, self._rows = name, stored, unit, rows
        text = text.fill_null("")
        if len(text[:_PROBED_CELLS].unique()) > _NEARLY_ALL * _PROBED_CELLS:
            self.codes = np.arange(len(text), dtype=np.int32)
        else:
            encoded = text.dictionary_encode()
            self.codes, text = encoded.indices.to_numpy(), encoded.dictionary
        self.texts = self.plain = pc.ascii_trim_whitespace(text)
        if not pc.all(pc.ascii_is_printable(self.texts), min_count=0).as_py():
            cleaned = [clean(text) for text in self.texts.to_pylist()]
            self.texts, self.plain = as_text(cleaned), as_text(map(numerals.to_ascii, cleaned))

    @classmethod
    def of(cls, name: str | int, values: Any, rows: Any = None) -> "Cells":
        """From a pandas series, a NumPy array or a list."""
        no_text, dtype = pa.nulls(len(values), pa.large_string()), getattr(values, "dtype", np.dtype(object))
        if is_numeric(values):
            return cls(name, no_text, as_floats(name, values, rows), rows=rows)
        if dtype.kind == "M":
            return cls(name, no_text, seconds(pd.to_datetime(values, utc=True)), unit=SINCE_1970, rows=rows)
        if dtype.kind == "m":
            durations = pd.Series(values).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
            return cls(name, no_text, durations, unit="s", rows=rows)
        distinct, where = distinct_cells(name, values)
        distinct = [pd.Timedelta(c) if isinstance(c, np.timedelta64) else c for c in distinct]
        stored = np.array([_stored(cell) for cell in distinct], np.float64)
        text = as_text(
            str(c) if s != s and c is not None else "" for c, s in zip(distinct, stored, strict=True)
        )
        return cls(
            name,
            text.take(where),
            None if np.isnan(stored).all() else as_floats(name, stored[where], rows),
            rows=rows,
        )

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """[T] how many cells hold each text."""
        return np.bincount(self.codes, minlength=len(self.texts))

    @functools.cached_property
    def filled(self) -> np.ndarray:
        """[T] which texts do not stand for a missing number."""
        return ~self.among(MISSING_NUMBER)

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        """The stored numbers alone."""
        return np.zeros(0) if self.stored is None else self.stored[~np.isnan(self.stored)]

    def among(self, words: Iterable[str]) -> np.ndarray:
        """[T] which texts are one of these words, in any letter case."""
        return pc.is_in(pc.ascii_lower(self.plain), as_text(words)).to_numpy(zero_copy_only=False)

    def first(self, flagged: np.ndarray) -> tuple[str, str]:
        """For a message, the place and the text of the first cell among the [T] flagged texts."""
        position = int(np.argmax(flagged[self.codes]))
        return self.place(position), self.texts[int(self.codes[position])].as_py()

    def place(self, position: int) -> str:
        return where_in_table(self.name, None if self._rows is None else self._rows[position])

    def or_delete(self, flagged: np.ndarray) -> str:
        """A first remedy, if the only one of the [T] flagged texts stands where notes and units do."""
        if self._rows is None or self.counts[flagged].sum() != 1 or not flagged[self.codes[[0, -1]]].any():
            return ""
        return "If the row holds units, a total or a note, delete it. "

    def refuse(self, flagged: np.ndarray, problem: str, remedy: str) -> None:
        """Raises an error that names the first of the [T] flagged texts, if there is one."""
        if flagged.any():
            place, text = self.first(flagged)
            count = self.counts[flagged].sum()
            more = f" (as with {count - 1:,} more cells of the column)" if count > 1 else ""
            raise ValueError(
                f"{place}: {quoted(text)} {spreadsheet_error(text) or f'{problem}{more}. {remedy}'}"
            )


def as_text(texts: Iterable[str | None]) -> pa.Array:
    return pa.array(list(texts), pa.large_string())


def matching(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def seconds(times: Any) -> np.ndarray:
    """pandas times in UTC as seconds since 1970, with NaN for NaT."""
    return (pd.DatetimeIndex(times).tz_localize(None).to_numpy() - np.datetime64(0, "s")) / np.timedelta64(
        1, "s"
    )


def _stored(cell: Any) -> float:
    """The number that a Python object is, or NaN if it is to be read as text."""
    if isinstance(cell, str | np.datetime64 | complex) or not hasattr(cell, "__float__"):
        return np.nan
    try:
        return float(cell) if isinstance(cell, numbers.Number) or not np.ndim(cell) else np.nan
    except OverflowError:
        return np.inf
