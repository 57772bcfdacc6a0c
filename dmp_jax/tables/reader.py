"""The one reader of numbers and times, for files, data frames and live answers."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from dmp_jax.tables.cells import Cells
from dmp_jax.tables.measurements import Measurements
from dmp_jax.tables.names import quoted
from dmp_jax.tables.notation import Notation
from dmp_jax.tables.times import Times
from dmp_jax.tables.words import category, yes_and_no

_IF_CODES = "; if the column holds codes, name it in --categories, or in Python give it the dtype category"
# A column with more different texts than this does not hold answers of yes and no.
_MOST_ANSWERS = 100


class Reader:
    """Reads a table's columns, perhaps a block of rows at a time, and keeps to what it has settled.

    A cell such as `1,234` or `03/04/2024` is settled by the first of these that applies: what the user has
    stated, the column's other cells, the other columns, the training rows, and what may be presumed.

    Args:
        expected: By column, what is known of it.
        decimal: The decimal mark, if the user has stated it.
        dates: `DAY_FIRST` or `MONTH_FIRST`, if the user has stated it.
        presume_point: Whether `1.234` may be taken to have a decimal point when nothing shows the mark.

    Attributes:
        notations: By column, how it has been read.
    """

    def __init__(
        self,
        expected: Mapping[Any, Notation],
        *,
        decimal: str | None = None,
        dates: str | None = None,
        presume_point: bool = True,
    ) -> None:
        self._expected, self._presume_point = expected, presume_point
        self._stated = {"number": decimal, "time": dates}
        self._settled: dict[Any, str] = {}
        self.notations = dict(expected)

    def read(self, columns: Mapping[Any, Cells]) -> dict[Any, np.ndarray]:
        """[N] the values of each column of numbers or times. Columns of categories are left out."""
        parsed = {}
        for name, cells in columns.items():
            known = self.notations[name]
            if (column := _parse(cells, known)) is None:
                self.notations[name] = known._replace(kind="category")
                continue
            column.check("" if self._expected[name].kind else _IF_CODES)
            self.notations[name] = known._replace(kind=known.kind or column.kind, unit=column.unit)
            if convention := self._settled.get(name) or self._stated[column.kind] or _shown(column):
                self._settled[name] = convention
            parsed[name] = column
        shown = set(self._settled.values())
        for name, column in parsed.items():
            if name not in self._settled and column.ambiguous.any():
                self._settled[name] = self._settle(column, shown & column.fits.keys(), self._expected[name])
            convention = self._settled.get(name)
            # Decimal points alone do not say what a comma would mean.
            if convention == "." and isinstance(column, Measurements) and not column.has_commas():
                continue
            if convention:
                self.notations[name] = self.notations[name]._replace(convention=convention)
        return {name: c.values(self._settled.get(name) or next(iter(c.fits))) for name, c in parsed.items()}

    def _settle(self, column: Measurements | Times, shown: set[str], expected: Notation) -> str:
        """The convention of a column whose own cells leave it open."""
        if len(shown) == 1:
            return next(iter(shown))
        presumed = column.presumed(point=self._presume_point)
        if (trained := expected.convention) and not shown:
            if trained != presumed and (presumed or column.kind == "time"):
                how = f"the {trained}" if column.kind == "time" else "a decimal comma"
                warnings.warn(
                    f"column {quoted(column.cells.name)} could be read in two ways, and is read with {how}, "
                    "as in training.",
                    stacklevel=2,
                )
            return trained
        if presumed and not shown:
            return presumed
        raise ValueError(column.doubt())


def _parse(cells: Cells, known: Notation) -> Measurements | Times | None:
    """The column as what it is known or found to hold, or None for categories."""
    if known.kind == "category":
        return None
    if known.kind:
        return Times(cells) if known.kind == "time" else Measurements(cells, known)
    if _says_yes_and_no(cells):
        return None
    numbers = Measurements(cells, known)
    if not numbers.are_all_bare() and (times := Times(cells)).prevail():
        return times
    return numbers if numbers.prevail() else None


def _says_yes_and_no(cells: Cells) -> bool:
    """Whether it does so in words, perhaps with 1 and 0 among them."""
    if not 0 < cells.filled.sum() <= _MOST_ANSWERS:
        return False
    levels = [
        *cells.texts.filter(cells.filled).to_pylist(),
        *np.unique(cells.numbers)[:_MOST_ANSWERS].tolist(),
    ]
    return any(map(str.isalpha, yes_and_no(set(map(category, levels)))))


def _shown(column: Measurements | Times) -> str | None:
    """The convention of most of the texts that fit only one."""
    (first, fits_first), (second, fits_second) = column.fits.items()
    for_first, for_second = np.sum(fits_first & ~fits_second), np.sum(fits_second & ~fits_first)
    return None if for_first == for_second == 0 else first if for_first >= for_second else second
