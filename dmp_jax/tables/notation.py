"""How a column's cells are written: what a reader is told beforehand, and what it reports."""

from typing import Literal, NamedTuple

Kind = Literal["number", "time", "category", "yes/no"]

LARGEST = 1e30
"""No number may be larger, so that sums of them stay finite in float32."""

DAY_FIRST, MONTH_FIRST = "day first", "month first"


class Notation(NamedTuple):
    """By default nothing is known, and the cells decide.

    Attributes:
        kind: With "yes/no", words for yes and no are read as the numbers 1 and 0.
        unit: That of a column of numbers.
        convention: What settles `1,234` or `03/04/2024`: a decimal mark, `DAY_FIRST` or `MONTH_FIRST`.
        is_first_release: Whether the model is from release 0.1.0, which read true and false as 1 and 0 among
            any numbers, and a Parquet duration as its count of ticks.
    """

    kind: Kind | None = None
    unit: str | None = None
    convention: str | None = None
    is_first_release: bool = False
