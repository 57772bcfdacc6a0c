"""Finding the row of column names among a sheet's first rows, under any titles and notes."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from dmp_jax.tables.names import clean, name_key

Cell = str | float
"""Text as it was typed, or a fraction that a spreadsheet stored as a number."""

HEAD_ROWS = 100
"""The header is looked for in this many rows."""


class Header(NamedTuple):
    row: int  # Counted from 1.
    names: list[str]  # Empty for a column without a name.
    found: int  # How many of the expected names it holds.


def is_blank(cells: Sequence[Cell]) -> bool:
    return not any(map(clean, cells))


def find_header(head: Sequence[Sequence[Cell]], expected: Sequence[str]) -> Header | None:
    """The row with the most expected names, or else the first that is about as full as those below it.

    Returns None if every row is blank.
    """
    keys = set(map(name_key, expected))
    candidates = []
    for row, cells in enumerate(head, start=1):
        names = [clean(cell) for cell in cells]
        if any(names):
            candidates.append(Header(row, names, len(keys.intersection(map(name_key, names))) if keys else 0))
    if not candidates:
        return None
    best = max(candidates, key=lambda header: (header.found, _width(header)))
    if best.found:
        return best
    usual = statistics.median_low(map(_filled, candidates))
    return next(header for header in candidates if _width(header) >= usual)


def _width(header: Header) -> int:
    """The first name may be lacking: data frames are saved with an unnamed index."""
    return _filled(header) + (not header.names[0])


def _filled(header: Header) -> int:
    return sum(map(bool, header.names))
