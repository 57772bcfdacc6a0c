"""Interpreting a file's columns: what is missing, what is a number, and which decimal mark is in use."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dmp_jax.tables import numerals
from dmp_jax.tables.blocks import Block, RawColumn
from dmp_jax.tables.cells import MISSING, MISSING_NUMBER, holds_numbers
from dmp_jax.tables.header import clean
from dmp_jax.tables.names import quoted

Kind = Literal["number", "text", "verbatim"]
"""Text has missing values; verbatim text, such as an id, does not."""


class _Column:
    """A column's distinct texts, so that each is examined once."""

    def __init__(self, raw: RawColumn) -> None:
        encoded = raw.typed.fill_null("").dictionary_encode()
        self.stored = raw.stored
        self.codes = encoded.indices.to_numpy()
        self.texts = pc.ascii_trim_whitespace(encoded.dictionary)
        self._numerals = self.texts
        if not pc.all(pc.ascii_is_printable(self.texts), min_count=0).as_py():
            cleaned = [clean(text) for text in self.texts.to_pylist()]
            self.texts = pa.array(cleaned, pa.large_string())
            self._numerals = pa.array(map(numerals.to_ascii, cleaned), pa.large_string())

    def count_truth_values(self) -> None:
        """Reads true and false as 1 and 0, as a model fitted on a column of booleans does."""
        for word, digit in (("true", "1"), ("false", "0")):
            self._numerals = pc.if_else(
                self.among([word]), pa.scalar(digit, self._numerals.type), self._numerals
            )

    def among(self, words: Iterable[str]) -> np.ndarray:
        return _flags(pc.is_in(pc.ascii_lower(self._numerals), pa.array(list(words), pa.large_string())))

    def matching(self, pattern: str) -> np.ndarray:
        return _flags(pc.match_substring_regex(self._numerals, pattern))

    def first(self, distinct: np.ndarray) -> tuple[int, str]:
        """The position and text of the first cell among the flagged texts."""
        position = int(np.argmax(distinct[self.codes]))
        return position, self.texts[int(self.codes[position])].as_py()

    def as_text(self, *, verbatim: bool) -> Any:
        missing = self.among([""] if verbatim else MISSING)
        values = self.texts.take(pa.array(self.codes, mask=missing[self.codes]))
        if self.stored is not None:
            stored = pc.if_else(pc.is_nan(self.stored), None, self.stored)
            values = pc.coalesce(values, stored.cast(pa.large_string()))
        return values.to_pandas().array

    def as_numbers(self, valid: np.ndarray, mark: str) -> np.ndarray:
        texts = pc.if_else(valid, self._numerals, None)
        for character in numerals.GROUPING[mark]:
            texts = pc.replace_substring(texts, character, "")
        texts = pc.ascii_ltrim(pc.replace_substring(texts, ",", "."), "+")
        values = texts.cast(pa.float64()).to_numpy(zero_copy_only=False)[self.codes]
        if self.stored is None:
            return values
        return np.where(np.isnan(values), self.stored.to_numpy(zero_copy_only=False), values)


class _Numbers:
    """Which of a column's distinct texts are numbers, and under which decimal mark."""

    def __init__(self, column: _Column) -> None:
        self.column = column
        self.fits = {mark: column.matching(f"^{pattern}$") for mark, pattern in numerals.PATTERNS.items()}
        self.valid = self.fits["."] | self.fits[","]
        self.stray = ~self.valid & ~column.among(MISSING_NUMBER)
        self.ambiguous = self.fits["."] & self.fits[","] & column.matching("[.,]")

    def shown_mark(self) -> str | None:
        """The decimal mark of most of the numbers that leave no doubt of it."""
        points, commas = (np.sum(self.valid & ~self.fits[other]) for other in ",.")
        return None if points == commas == 0 else "." if points >= commas else ","

    def prevail(self) -> bool:
        """Whether the column is one of numbers, perhaps with mistakes, rather than one of categories."""
        counts = np.bincount(self.column.codes, minlength=len(self.valid))
        stored = self.column.stored
        numbers = counts[self.valid].sum() + (0 if stored is None else len(stored) - stored.null_count)
        if not self.stray.any():
            # "None" and "-" stand for a missing number only beside numbers.
            return bool(numbers or self.column.among(MISSING).all())
        others = zip(self.column.texts.filter(self.stray).to_pylist(), counts[self.stray], strict=True)
        return holds_numbers(numbers, self.valid.sum(), dict(others))


class Interpreter:
    """Turns the blocks of one file into data frames, keeping each column's kind and decimal mark throughout.

    Args:
        path: The file, for messages.
        kinds: By column, in the order of the blocks, its kind, or None to judge by the first block.
        decimal: The decimal mark, if the user has stated it.
        presumed_decimal: The mark that `1.234` is taken to hold when nothing else in the file shows one.
    """

    def __init__(
        self, path: str, kinds: Mapping[str, Kind | None], decimal: str | None, presumed_decimal: str | None
    ) -> None:
        self._path = path
        self._kinds = dict(kinds)
        self._judged = {name for name, kind in kinds.items() if kind is None}
        self._marks = dict.fromkeys(kinds, decimal) if decimal else {}
        self._presumed = presumed_decimal

    @property
    def uses_decimal_comma(self) -> bool:
        return "," in self._marks.values()

    def frame(self, block: Block) -> pd.DataFrame:
        values: dict[str, Any] = dict.fromkeys(self._kinds)
        numeric = {}
        for name, raw in zip(self._kinds, block.columns, strict=True):
            column = _Column(raw)
            if name not in self._judged and self._kinds[name] == "number":
                column.count_truth_values()
            if self._kinds[name] in ("number", None):
                numbers = _Numbers(column)
                if self._kinds[name] == "number" or numbers.prevail():
                    self._kinds[name], numeric[name] = "number", numbers
                    if name not in self._marks and (mark := numbers.shown_mark()):
                        self._marks[name] = mark
                    continue
                self._kinds[name] = "text"
            values[name] = column.as_text(verbatim=self._kinds[name] == "verbatim")
        shown = set(self._marks.values())
        for name, numbers in numeric.items():
            values[name] = self._numbers(name, numbers, block.rows, shown)
        return pd.DataFrame(values, index=pd.Index(block.rows, name="row"))

    def _numbers(self, name: str, numbers: _Numbers, rows: np.ndarray, shown: set[str]) -> np.ndarray:
        def locate(distinct: np.ndarray) -> tuple[str, str]:
            position, text = numbers.column.first(distinct)
            return f"{self._path}, row {rows[position]}, column {quoted(name)}: {quoted(text)}", text

        if numbers.stray.any():
            count = numbers.stray[numbers.column.codes].sum()
            others = f" (nor are {count - 1:,} more cells of the column)" if count > 1 else ""
            remedy = ", or name the column in --categories if it holds codes" if name in self._judged else ""
            raise ValueError(
                f"{locate(numbers.stray)[0]} is not a number{others}. Write a plain number without a unit, "
                f"or leave the cell empty{remedy}."
            )
        if name not in self._marks and numbers.ambiguous.any():
            if len(shown) == 1:
                (self._marks[name],) = shown
            elif self._presumed and "," not in shown and not numbers.column.matching(",").any():
                self._marks[name] = self._presumed
            else:
                where, text = locate(numbers.ambiguous)
                raise ValueError(
                    f"{where} {numerals.ambiguity(numerals.readings(text))}. Say which mark is the decimal "
                    "one with --decimal=point or --decimal=comma."
                )
        mark = self._marks.get(name, ".")
        if (misfit := numbers.valid & ~numbers.fits[mark]).any():
            raise ValueError(
                f"{locate(misfit)[0]} does not fit the decimal {numerals.MARK_NAMES[mark]} that the column "
                "is read with. Write all its numbers in one way."
            )
        values = numbers.column.as_numbers(numbers.valid, mark)
        if np.isinf(values).any():
            raise ValueError(
                f"{self._path}, row {rows[np.isinf(values).argmax()]}, column {quoted(name)}: the value is "
                "infinite. Write a finite number, or leave the cell empty."
            )
        return values


def _flags(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)
