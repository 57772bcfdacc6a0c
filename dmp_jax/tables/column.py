"""One priced column: what training showed of it, and how its cells become the model's numbers and back."""

import collections
import dataclasses
import datetime
import functools
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dmp_jax.core.node import Settings
from dmp_jax.tables import ranges, words
from dmp_jax.tables.frames import as_floats, distinct_cells, is_numeric, where_in_table
from dmp_jax.tables.names import fold, listed, quoted
from dmp_jax.tables.notation import LARGEST, Kind, Notation
from dmp_jax.tables.numerals import CURRENCY

Value = float | str | None
"""A checked answer, as JSON holds it: a number, a category, a time in ISO 8601, or None if it is missing."""

UNKNOWN_CATEGORY = -1.0
MAX_CATEGORIES = 10_000
# With more categories than this, most of them seen once, a column is probably an id or free text.
_FEW_CATEGORIES = 50
# Past this many standard deviations from zero, float32 keeps too few of the digits that vary.
_FAR_FROM_ZERO = 1e3
_SAMPLED_ROWS = 100_000
# So many percentages below 1, and none above, are probably fractions.
_MANY_FRACTIONS = 5


class CellWarning(UserWarning):
    """A cell is unlike those that the model learned from."""


class UnseenCategoryWarning(CellWarning):
    """A column holds a category that the training rows did not."""


class FarValueWarning(CellWarning):
    """A column holds a value far outside those of the training rows."""


class Column(Settings):
    """One priced column. A cell's *number* is its category's code, or its value less `offset`.

    A time's value is its seconds since 1970, in UTC. A model of release 0.1.0 has None from `holds` on.

    Attributes:
        name: its name in the training table, or its position in an array.
        position: its place in the training table.
        categories: its categories, or None if it holds numbers or times. Of two answers, no comes first.
        offset: subtracted before the cast to float32, which would otherwise blur values like timestamps.
        holds: its kind, or "nothing" if it was empty. Use `kind`, which every model has.
        unit: that of its numbers, if the training rows gave one.
        convention: the decimal mark, or the order of day and month, that the training rows showed.
        low: the least training value, leaving out any far from the rest. None for categories.
        high: the greatest such value.
    """

    name: str | int
    position: int
    categories: tuple[str, ...] | None = None
    offset: float = 0.0
    holds: str | None = None
    unit: str | None = None
    convention: str | None = None
    # They play no part in compiled code, so a model fitted on other rows need not compile again.
    low: float | None = dataclasses.field(default=None, compare=False)
    high: float | None = dataclasses.field(default=None, compare=False)

    @classmethod
    def of_values(cls, name: str | int, position: int, values: np.ndarray, notation: Notation) -> "Column":
        """Learns from the [N] numbers or times of the training rows."""
        if not len(values := values[~np.isnan(values)]):
            warnings.warn(f"column {name!r} has no values, so nothing is learned from it", stacklevel=2)
            return cls(name=name, position=position, holds="nothing")
        low, high = ranges.usual_range(values)
        usual = values[(low <= values) & (values <= high)]
        sample = usual[:: len(usual) // _SAMPLED_ROWS + 1]
        centre = float(np.float32(np.median(sample)))
        blurred = abs(centre) > _FAR_FROM_ZERO * np.std(sample) or abs(centre) > max(2**24, 2 * (high - low))
        is_binary = (
            not notation.unit and notation.kind != "time" and bool(np.all((usual == 0) | (usual == 1)))
        )
        return cls(
            name=name,
            position=position,
            offset=centre if (blurred and not is_binary) or notation.kind == "time" else 0.0,
            holds="yes/no" if is_binary else notation.kind,
            unit=notation.unit,
            convention=notation.convention,
            low=low,
            high=high,
        )

    @classmethod
    def of_categories(cls, name: str | int, position: int, cells: Any) -> "Column":
        """Learns from the [N] raw cells of the training rows."""
        distinct, where = distinct_cells(name, cells)
        counts: collections.Counter[str] = collections.Counter()
        spellings = collections.defaultdict(set)
        for cell, count in zip(distinct, np.bincount(where, minlength=len(distinct)).tolist(), strict=True):
            if not words.is_missing(cell) and not words.spreadsheet_error(cell):
                counts[words.category(cell)] += count
                spellings[words.category(cell)].add(str(cell).strip())
        if not counts:
            return cls.of_values(name, position, np.zeros(0), Notation())
        _check_categories(name, spellings, counts.total(), has_na="NA" in map(str, distinct))
        names = set(words.usual_spellings(counts).values())
        answers = words.yes_and_no(names)
        # The order, and so the model, does not depend on how yes and no are spelled.
        categories = sorted(names, key=lambda c: ("no", "yes")[answers[c]] if c in answers else c)
        holds = "yes/no" if len(answers) == len(names) else "category"
        return cls(name=name, position=position, categories=tuple(categories), holds=holds)

    @property
    def kind(self) -> Kind:
        """ "number", "time", "category" or "yes/no". In the last, no is the number 0 and yes is 1."""
        if self.holds in (None, "nothing"):
            return "number" if self.categories is None else "category"
        return self.holds  # type: ignore[return-value]

    @property
    def notation(self) -> Notation:
        """What a reader must be told. A column that was empty takes anything, so its text is left alone."""
        kind = "category" if self.categories is not None or self.holds == "nothing" else self.kind
        return Notation(kind, self.unit, self.convention, is_first_release=self.holds is None)

    def numbers(self, cells: Any, rows: Sequence[Any] | None = None) -> np.ndarray:
        """Converts [n] raw cells; `rows` names them in messages."""
        rows = range(len(cells)) if rows is None else rows
        if self.categories is not None or (self.holds == "nothing" and not is_numeric(cells)):
            return self._codes_of(cells, rows)
        values = self._values(cells, rows)
        self.warn_if_far(values, rows)
        return (values - self.offset).astype(np.float32)

    def read(self, answer: Any, *, decimal: str | None = None, dates: str | None = None) -> Value:
        """Checks one live answer, given as text or as a typed value. The options are as in `Reader`."""
        if isinstance(answer, str) and answer in self._codes:
            return answer
        if isinstance(answer, Mapping | list | tuple | set) or getattr(answer, "ndim", 0) > 0:
            wanted = "finite number" if self.kind == "number" else "category" if self.categories else "value"
            raise ValueError(f"column {self.name!r} takes one {wanted}, not {quoted(answer)}")
        if hasattr(answer, "item") and not isinstance(answer, np.datetime64 | np.timedelta64):
            answer = answer.item()
        if self.categories is not None or self.holds == "nothing":
            if np.isnan(code := self._codes_of([answer], None)[0]):
                return None
            return self.categories[int(code)] if self.categories and code >= 0 else str(answer)
        if isinstance(answer, float | int) and abs(answer) <= LARGEST and self.holds != "time":
            return float(answer)
        if answer is None or math.isnan(value := self._values([answer], None, decimal, dates).item()):
            return None
        return _as_time(value).isoformat(" ") if self.holds == "time" else value

    def number(self, value: Value) -> float:
        """The number of an answer that `read` has checked."""
        if isinstance(value, str) and self.holds == "time":
            return (datetime.datetime.fromisoformat(value) - _as_time(0)).total_seconds() - self.offset
        if isinstance(value, str):
            return self._codes.get(value, UNKNOWN_CATEGORY)
        return math.nan if value is None else value - self.offset

    def is_far(self, numbers: Any) -> Any:
        """Whether a number, or each of several, lies far outside the training range."""
        low, high = self.low or 0.0, self.high or 0.0
        if isinstance(numbers, float) and (low == high or low <= numbers + self.offset <= high):
            return np.False_  # Most live answers are spared the arrays.
        return ranges.is_far(np.asarray(numbers, np.float64) + self.offset, low, high)

    def far_message(self, number: float) -> str:
        """Says that this number is far outside the training range."""
        return f"{self.write(number)} is far outside the training range, {self.write_range()}"

    def warn_if_far(self, values: np.ndarray, rows: Sequence[Any] | None = None) -> None:
        """Names the first of these [n] values, with no offset taken off, that is far outside training."""
        if self.low is None or self.high is None:
            return
        if (far := ranges.is_far(values, self.low, self.high)).any():
            first = int(np.argmax(far))
            warnings.warn(
                f"{where_in_table(self.name, None if rows is None else rows[first])}: "
                f"{self.far_message(float(values[first]) - self.offset)}. Correct it, or leave it out if it "
                "stands for a missing value.",
                FarValueWarning,
                stacklevel=2,
            )
        # A spreadsheet stores 27% as 0.27, and pandas passes that on.
        are_fractions = self.unit == "%" and 0 < np.fmax.reduce(values, initial=0) <= 1 < self.high
        if are_fractions and (self.low > 1 or np.count_nonzero(values > 0) >= _MANY_FRACTIONS):
            warnings.warn(
                f"column {self.name!r} is in percent, and no value is above 1. If they are fractions, write "
                "0.27 as 27%.",
                FarValueWarning,
                stacklevel=2,
            )

    def write(self, number: float) -> str:
        """One of the model's numbers in the user's terms: a category, a date, or a value with its unit."""
        if math.isnan(number):
            return "missing"
        if self.categories is not None:
            return self.categories[int(number)] if number >= 0 else "unknown"
        value = float(number) + self.offset
        if self.holds == "time":
            # As coarsely as float32's rounding of the number allows.
            error = float(np.spacing(np.float32(abs(number))))
            step = next((s for s in (86400, 3600, 60) if abs(value - round(value / s) * s) <= error), 1)
            return re.sub("( 00:00)?:00$", "", _as_time(round(value / step) * step).isoformat(" "))
        if self.unit == "s" and min(value + 3600, self.high or 0) >= 3600:
            return str(datetime.timedelta(seconds=round(value)))
        digits = 12 if self.offset else 6
        text = f"{value:.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:.{digits}g}"
        return self.with_unit(text)

    def with_unit(self, numeral: str) -> str:
        if self.unit and not self.unit.isalpha() and re.fullmatch(CURRENCY, self.unit):
            return self.unit + numeral
        return numeral + ("" if self.unit in (None, "%") else " ") + (self.unit or "")

    def write_range(self) -> str:
        """The training range in the user's terms, or nothing if there is none."""
        return " to ".join(self.write(end - self.offset) for end in (self.low, self.high) if end is not None)

    @functools.cached_property
    def _codes(self) -> dict[str, float]:
        return {name: float(code) for code, name in enumerate(self.categories or ())}

    def _code(self, cell: Any) -> float:
        """The number of one cell of categories: its code, `UNKNOWN_CATEGORY`, or NaN if it is missing."""
        if words.is_missing(cell) or (self.holds == "nothing" and fold(cell) in words.MISSING_NUMBER):
            return math.nan
        if (name := words.category(cell)) not in self._codes and self.holds:
            answers = words.yes_and_no(self._codes)
            name = next((known for known, answer in answers.items() if answer is words.truth(name)), name)
        return self._codes.get(name, UNKNOWN_CATEGORY)

    def _codes_of(self, cells: Any, rows: Sequence[Any] | None) -> np.ndarray:
        distinct, where = distinct_cells(self.name, cells)
        codes = np.array([self._code(cell) for cell in distinct], np.float32)
        unseen = np.flatnonzero(codes == UNKNOWN_CATEGORY)
        for index in unseen if self.holds else ():
            if problem := words.spreadsheet_error(distinct[index]):
                place = where_in_table(
                    self.name, None if rows is None else rows[int(np.argmax(where == index))]
                )
                raise ValueError(f"{place}: {quoted(distinct[index])} {problem}")
        if len(unseen):
            warnings.warn(
                f"column {self.name!r} holds {listed((distinct[index] for index in unseen), 3)}, not seen in "
                "training and read as unknown",
                UnseenCategoryWarning,
                stacklevel=2,
            )
        return codes[where]

    def _values(
        self, cells: Any, rows: Sequence[Any] | None, decimal: str | None = None, dates: str | None = None
    ) -> np.ndarray:
        if is_numeric(cells) and self.holds != "time":
            return as_floats(self.name, cells, rows)
        # The reader needs pandas and Arrow, which an array of numbers does without.
        from dmp_jax.tables.cells import Cells
        from dmp_jax.tables.reader import Reader

        reader = Reader({self.name: self.notation}, decimal=decimal, dates=dates)
        return reader.read({self.name: Cells.of(self.name, cells, rows)})[self.name]


def _as_time(seconds: float) -> datetime.datetime:
    earliest, latest = -62135596800, 253402300799  # The years 1 and 9999.
    return datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=min(max(seconds, earliest), latest))


def _check_categories(name: str | int, spellings: Mapping[str, set[str]], rows: int, *, has_na: bool) -> None:
    """Refuses too many categories, and warns of those that may not be what the user means."""
    if len(spellings) > MAX_CATEGORIES:
        raise ValueError(
            f"column {name!r} has {len(spellings)} categories and the limit is {MAX_CATEGORIES}; "
            "if it is an id or free text, leave it out of the price list"
        )
    if len(spellings) > max(_FEW_CATEGORIES, rows / 2):
        warnings.warn(
            f"column {name!r} is read as {len(spellings)} categories, most of them seen once; leave it out "
            "if it is an id or free text",
            stacklevel=2,
        )
    codes = (spellings[code] for code in words.short_codes(spellings))
    if merged := next((sorted(spelled) for spelled in codes if len(spelled) > 1), None):
        warnings.warn(
            f"in column {name!r}, {listed(merged)} count as one category; rename them if they differ",
            stacklevel=2,
        )
    capitals = (
        text for spelled in spellings.values() for text in spelled if len(text) > 1 and text.isupper()
    )
    if has_na and any(words.truth(text) is None for text in capitals):
        warnings.warn(f"in column {name!r}, 'NA' is read as missing; rename it if it is a code", stacklevel=2)
