"""Reading a column as times, in seconds since 1970 in UTC.

pandas parses them. It fills in whatever a text leaves out, and swaps day and month when one order fails, so
the patterns here choose which texts it sees, and find which order each one allows.
"""

import itertools
import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from dateutil.parser import parserinfo

from dmp_jax.tables.cells import SINCE_1970, Cells, matching, seconds
from dmp_jax.tables.names import quoted
from dmp_jax.tables.notation import DAY_FIRST, MONTH_FIRST

_CLOCK = r"[0-9]+:[0-5][0-9]"
DURATION = rf"(?i)^(-?[0-9]+ days?,? \+?)?{_CLOCK}(:[0-5][0-9](\.[0-9]+)?)?( ?[ap]\.?m\.?)?$"
"""A length of time, or a time of day."""

_YEAR_AND_MONTH = "(?:19|20)[0-9]{2}[-/][0-9]{1,2}"
_YEAR_FIRST = rf"(?:[0-9]{{4}}(?:(?:[-/ ]|\. ?)[0-9]{{1,2}}){{2}}\.?|{_YEAR_AND_MONTH}|[0-9]{{8}})"
# With dots and a short year, only two digits each tell a date from a version number.
_YEAR_LAST = r"[0-9]{1,2}(?:[-/][0-9]{1,2}[-/]|\. ?[0-9]{1,2}\. ?[0-9]{2}|[-/][0-9]{2})(?:[0-9]{2}){1,2}"
_YEAR_LAST += r"|[0-9]{2}\.[0-9]{2}\.[0-9]{2}"
_MONTH, _WEEKDAY = ("|".join(itertools.chain(*names)) for names in (parserinfo.MONTHS, parserinfo.WEEKDAYS))
_NAMED_MONTH = rf"(?:.*[^a-z])?(?:{_MONTH})(?:[^a-z].*)?[0-9]{{2}}"
_DAY = rf"{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED_MONTH}|[0-9]{{4}}[- ]?Q[1-4]"
_DATE = rf"(?i)^(?:{_CLOCK}\S* |(?:{_WEEKDAY}),? )?(?:{_DAY})(?:$|[ T,:])"
_TIME = rf"{_CLOCK}[0-9:.,]*(?i: ?[ap]\.?m\.?)?(?: ?(?:Z|UTC|GMT))?(?: ?[+-][0-9:]+)?"
_AROUND_TIME = re.compile(rf"(.*?)(?:^|(?:[ T,:]| at )+)({_TIME})( [A-Z]{{2,4}}T\b)?(.*?)(?: \(.*\))?", re.S)
# The first number of a date that begins with its day and its month, in either order.
_LEADING = re.compile(r"(?:[A-Za-z]+,? )?([0-9]{1,2})(?:[-/.] ?[0-9]+){2}")
# A year of two digits is one of the hundred that end with this.
_LAST_SHORT_YEAR = 2039


class Times:
    """Which of a column's T distinct texts are times, and under which order of day and month.

    Attributes:
        fits: By order, [T] the texts that are times under it.
        ambiguous: [T] those that are a different time under each.
    """

    kind, unit = "time", None

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self._seconds = np.full((2, len(cells.texts)), np.nan)
        self._short_year = np.zeros(len(cells.texts), bool)
        self._zone = ""
        texts = pc.replace_substring_regex(cells.plain, "([0-9]+)年([0-9]+)月([0-9]+)日", r"\1-\2-\3")
        texts = pc.replace_substring_regex(texts, "^(Q[1-4])[-/ ]([0-9]{4})$", r"\2\1")
        # As a spreadsheet shows a month.
        texts = pc.replace_substring_regex(texts, f"(?i)^({_MONTH})-([0-9]{{2}})$", r"1-\1-\2")
        self._dated = matching(texts, _DATE)
        if (iso := self._dated & matching(texts, "^[0-9]{4}")).any():
            self._seconds[:, iso] = seconds(_parse(texts.filter(iso).to_pandas(), format="ISO8601"))
        if (rest := self._dated & np.isnan(self._seconds[0])).any():
            # Days and clock times recur far more than their pairs do, so each is parsed apart.
            days, clocks, zones = zip(*map(_split, texts.filter(rest).to_pylist()), strict=True)
            self._zone = max(zones)
            where, distinct = pd.factorize(np.array(days, object))
            self._seconds[:, rest] = _read_days(distinct)[:, where] + _read_clocks(clocks)
            self._short_year[rest] = np.array([not re.search("[0-9]{4}", day) for day in distinct])[where]
        self.fits = dict(zip((DAY_FIRST, MONTH_FIRST), ~np.isnan(self._seconds), strict=True))
        self._valid = self.fits[DAY_FIRST] | self.fits[MONTH_FIRST]
        self.ambiguous = np.abs(self._seconds[0] - self._seconds[1]) > 0

    def prevail(self) -> bool:
        """Whether the column is one of times, perhaps with mistakes. Eight digits alone are a number."""
        cells = self.cells
        half = (cells.counts[cells.filled].sum() + len(cells.numbers)) / 2
        dated = self._dated & ~matching(cells.plain, "^[0-9]+$")
        # Beside 2012-13, 2011-12 is a season and not a month.
        if not self._valid[months := matching(cells.plain, f"^{_YEAR_AND_MONTH}$")].all():
            dated &= ~months
        if cells.unit == SINCE_1970 or cells.counts[dated & self._valid].sum() > half:
            return True
        if cells.counts[dated].sum() > half:
            warnings.warn(
                f"column {quoted(cells.name)} is not read as times, since "
                f"{quoted(cells.first(dated & ~self._valid)[1])} is no whole date. If it holds dates, write "
                "them as 2024-03-21.",
                stacklevel=2,
            )
        return False

    def check(self, other_remedy: str) -> None:
        """Refuses a cell that is no time."""
        cells, remedy = self.cells, f"Write one such as 2024-03-21 or 2024-03-21 14:30{other_remedy}."
        stray = cells.filled & ~self._valid
        cells.refuse(stray, "is not a date", cells.or_delete(stray) + remedy)
        if cells.stored is not None and len(cells.numbers) and cells.unit != SINCE_1970:
            place = cells.place(int(np.argmax(~np.isnan(cells.stored))))
            raise ValueError(f"{place}: {cells.numbers[0]:.15g} is a number, not a date. {remedy}")
        if self._zone:
            warnings.warn(
                f"column {quoted(cells.name)}: a zone's name, such as {quoted(self._zone)}, is ignored. If "
                "the zones differ, write offsets such as +01:00.",
                stacklevel=2,
            )
        if self._short_year.any():
            warnings.warn(
                f"column {quoted(cells.name)} has years of two digits, which are taken to stand last and to "
                f"lie from {_LAST_SHORT_YEAR - 99} to {_LAST_SHORT_YEAR}.",
                stacklevel=2,
            )

    def presumed(self, *, point: bool) -> str | None:
        """The order to take when nothing shows one. Those who write dates with dots put the day first."""
        return DAY_FIRST if matching(self.cells.plain.filter(self.ambiguous), r"^[0-9]+\.").all() else None

    def doubt(self) -> str:
        """The message for a column whose order stays open."""
        place, text = self.cells.first(self.ambiguous)
        return (
            f"{place}: in {quoted(text)} the day and the month could be swapped. Write dates as 2024-03-21, "
            "or give the command --dates=day_first or --dates=month_first."
        )

    def values(self, order: str) -> np.ndarray:
        """[N] the seconds, with NaN where there is no time."""
        problem = f"does not have its {order}, as the column's dates are read"
        self.cells.refuse(self._valid & ~self.fits[order], problem, "Write day and month in one order.")
        values = self._seconds[int(order == MONTH_FIRST), self.cells.codes]
        return values if self.cells.stored is None else np.where(np.isnan(values), self.cells.stored, values)


def read_durations(texts: Sequence[str]) -> np.ndarray:
    """The seconds of texts that match `DURATION`; a time of day counts from midnight."""
    if not texts:
        return np.zeros(0)
    with_seconds = [text + ":00" * (text.count(":") == 1) for text in texts]
    durations = np.array(pd.to_timedelta(with_seconds, errors="coerce").total_seconds())
    on_a_clock = np.array([text.lower().rstrip(".").endswith("m") for text in texts])
    durations[on_a_clock] = _read_clocks(np.array(texts)[on_a_clock].tolist())
    return durations


def _split(text: str) -> tuple[str, str, str]:
    """The day, the clock and the zone's name."""
    if not (parts := _AROUND_TIME.fullmatch(text)):
        return text.rstrip(".").replace(" Q", "Q"), "0:00", ""
    before, clock, zone, after = parts.groups("")
    return (before + after).strip(" .-"), clock, zone.strip()


def _parse(texts: object, *, format: str = "mixed", dayfirst: bool = False) -> pd.DatetimeIndex:
    with warnings.catch_warnings(action="ignore"):  # Of the order that it falls back on.
        return pd.DatetimeIndex(
            pd.to_datetime(texts, format=format, dayfirst=dayfirst, errors="coerce", utc=True)
        )


def _read_days(days: np.ndarray) -> np.ndarray:
    """[2, n] the seconds with the day first and with the month first."""
    found = np.full((2, len(days)), np.nan)
    leading = np.array([int(m[1]) if (m := _LEADING.match(day)) else 0 for day in days])
    short_year = np.array([not re.search("[0-9]{4}", day) for day in days])
    for row, dayfirst in zip(found, (True, False), strict=True):
        times = _parse(days, dayfirst=dayfirst)
        times = times.where(~short_year | (times.year <= _LAST_SHORT_YEAR), times - pd.DateOffset(years=100))
        in_order = (leading == 0) | (leading == (times.day if dayfirst else times.month))
        # A text with no year gets the year 1.
        row[:] = np.where(in_order & (times.year > 1), seconds(times), np.nan)
    found[:, leading == 0] = found[1, leading == 0]
    if (year_first := np.array([bool(re.fullmatch(_YEAR_FIRST, day)) for day in days])).any():
        # Where the month is too large, pandas would take it for the day.
        iso = [re.sub(r"\. ", "-", day) for day in days[year_first]]
        found[:, year_first] = seconds(_parse(iso, format="ISO8601"))
    return found


def _read_clocks(clocks: Sequence[str]) -> np.ndarray:
    where, distinct = pd.factorize(np.array(clocks, object))
    # dateutil reads GMT+1 as POSIX does, which is the reverse of what people mean.
    return seconds(_parse(["1970-01-01 " + re.sub("(GMT|UTC)(?=[+-])", "", clock) for clock in distinct]))[
        where
    ]
