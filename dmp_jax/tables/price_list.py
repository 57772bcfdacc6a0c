"""Reading a price list: a row for each test or fee, with its cost, its columns and what it requires."""

import itertools
import os
import re
import unicodedata
import warnings
from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from dmp_jax.tables import numerals
from dmp_jax.tables.header import Cell
from dmp_jax.tables.names import clean, listed, match_names, name_key, quoted, split_names, suggestion
from dmp_jax.tables.price_header import (
    CHARGED,
    FIELDS,
    NOTHING,
    SYNONYMS,
    delay_unit,
    find_fields,
    words,
)
from dmp_jax.tables.price_match import match_table, refuse_near_miss
from dmp_jax.tables.sheets import open_sheet
from dmp_jax.tables.words import spreadsheet_error

MAX_ROWS = 5000

_IF_MISSING = ("declined", "billed", "not ordered")
_MONEY = re.compile(
    rf"(?P<sign>-?)(?P<before>{numerals.CURRENCY})? ?(?P<number>.*?) ?(?P<after>{numerals.CURRENCY})?"
)
_FREE = ("free", "no charge", "included")
_NO_WAIT = (*NOTHING, "immediate", "instant")

_Readings = tuple[dict[str, str], str]
"""An amount under each decimal mark that fits it, and its currency or unit."""


class _Row(NamedTuple):
    number: int
    name: str
    cells: dict[str, Cell]  # By field.

    def text(self, field: str) -> str:
        return clean(self.cells.get(field, ""))


def read_price_list(path: str | os.PathLike[str], *, decimal: str | None = None) -> list[dict[str, Any]]:
    """Reads a price list from a CSV, TSV or Excel file, as `PriceList.entries` gives it."""
    return PriceList(path, decimal=decimal).entries()


def read_costs(
    path: str | os.PathLike[str], items: Sequence[str], *, decimal: str | None = None
) -> dict[str, Decimal]:
    """Reads only the costs of a model's `items`, for repricing. The list may hold fewer, or others too."""
    return PriceList(path, decimal=decimal, fields=["name", "cost"]).costs(items)


class PriceList:
    """A price list whose columns have been found. A row is checked only if it is used.

    Args:
        path: A table with a name and a cost in each row. Without `columns`, each name is that of a column.
        decimal: `"."` or `","`, for a file whose costs leave the decimal mark in doubt.
        fields: Those to read.

    Raises:
        ValueError: With the file, the row and the remedy.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, decimal: str | None = None, fields: Sequence[str] = FIELDS
    ) -> None:
        self._path, self._decimal = os.fspath(path), decimal
        sheet = open_sheet(self._path, [*FIELDS, *SYNONYMS], warn_of_ragged_rows=False)
        table = dict(itertools.islice(sheet.rows(), MAX_ROWS + 1))
        if len(table) > MAX_ROWS:
            raise ValueError(f"{path} has more than {MAX_ROWS:,} rows. Group columns into fewer modalities.")
        if not table:
            raise ValueError(f"{path} has no rows under its header. Add a row for each test.")
        columns = [list(map(clean, cells)) for cells in zip(*table.values(), strict=True)]
        positions = find_fields(self._path, sheet.header.names, columns, fields)
        self._headings = {field: sheet.header.names[j] for field, j in positions.items()}
        self._presumes_point = sheet.presumes_point
        self._rows = [
            _Row(
                number,
                " ".join(clean(cells[positions["name"]]).split()),
                {f: cells[j] for f, j in positions.items()},
            )
            for number, cells in table.items()
        ]

    @property
    def columns(self) -> list[str]:
        """The names of all the columns that it prices."""
        return [column for row in self._rows for column in self._columns_of(row)]

    def entries(
        self, table: Sequence[str] | None = None, not_for_sale: Collection[str] = ()
    ) -> list[dict[str, Any]]:
        """The rows for `Modalities.from_rows`; given a `table`'s columns, as `match_table` leaves them.

        Each has `name`, `cost` (a `Decimal`), `columns` and `requires` (tuples of names) and `if_missing`.
        It has `delay` (a `Decimal`) and `charged` only if the file has those columns.
        """
        outlines = self._outlines()
        if table is not None:
            try:
                outlines = match_table(outlines, table, not_for_sale)
            except ValueError as error:
                raise ValueError(f"{self._path}: {error}") from None
        rows = [outline.pop("row") for outline in outlines]
        self._check_names(rows)
        costs = self._amounts(rows, "cost")
        delays = self._amounts(rows, "delay") if "delay" in self._headings else {}
        for row, entry in zip(rows, outlines, strict=True):
            entry |= {
                "cost": costs[row.number],
                "requires": self._requirements(row, entry["requires"], rows),
                "if_missing": self._if_missing(row),
            }
            entry |= {"delay": delays[row.number]} if delays else {}
            entry |= {"charged": self._charged(row)} if "charged" in self._headings else {}
        return outlines

    def costs(self, items: Sequence[str]) -> dict[str, Decimal]:
        """The cost of each of these items that the list has. A warning names its other rows."""
        found = match_names(items, [row.name for row in self._rows])
        rows = [self._rows[place] for places in found.values() for place in places]
        others = [row.name for row in self._rows if row not in rows]
        refuse_near_miss(
            others, [item for item in items if item not in found], f"{self._path}: the model has no"
        )
        if not rows:
            raise ValueError(
                f"{self._path} prices none of the model's items, {listed(items)}. Correct its names."
            )
        if others:
            warnings.warn(
                f"{self._path}: the model has no {listed(others)}, so its price is not used", stacklevel=2
            )
        for places in found.values():
            self._check_names([self._rows[place] for place in places], may_differ_by_case=False)
        costs = self._amounts(rows, "cost")
        return {item: costs[self._rows[places[0]].number] for item, places in found.items()}

    def _where(self, row: _Row) -> str:
        return f"{self._path}, row {row.number}"

    def _columns_of(self, row: _Row) -> tuple[str, ...]:
        names = split_names(row.text("columns")) if "columns" in row.cells else (row.name,)
        return tuple(name for name in names if name not in ("", "-"))

    def _outlines(self) -> list[dict[str, Any]]:
        """What each row sells and requires, leaving out headings and notes."""
        known = {name_key(row.name) for row in self._rows} - {""}
        outlines = [
            {
                "row": row,
                "name": row.name,
                "columns": self._columns_of(row),
                "requires": [
                    n
                    for n in split_names(row.text("requires"))
                    if name_key(n) in known or name_key(n) not in NOTHING
                ],
            }
            for row in self._rows
        ]
        required = {name_key(name) for outline in outlines for name in outline["requires"]}
        kept = []
        for row, outline in zip(self._rows, outlines, strict=True):
            if row.name and not outline["columns"] and name_key(row.name) not in required:
                warnings.warn(
                    f"{self._where(row)}: {quoted(row.name)} has no columns and nothing requires it, so it "
                    "is never charged. Fill in 'columns', name it under another row's 'requires', or delete "
                    "it.",
                    stacklevel=2,
                )
                if not row.text("cost"):
                    continue
            kept.append(outline)
        if not kept:
            raise ValueError(f"{self._path} has no row with a cost. Add a row for each test.")
        return kept

    def _check_names(self, rows: Sequence[_Row], *, may_differ_by_case: bool = True) -> None:
        alike: dict[str, list[_Row]] = {}
        for row in rows:
            where, name = self._where(row), row.name
            if not name:
                raise ValueError(f"{where}: the name is empty. Name the test, or delete the row.")
            if "|" in name or any(unicodedata.category(character) == "Cc" for character in name):
                raise ValueError(
                    f"{where}: the name {quoted(name)} holds '|' or a control character. Remove it."
                )
            for field in row.cells:
                if problem := spreadsheet_error(row.cells[field]):
                    raise ValueError(f"{where}: its {field}, {quoted(row.text(field))}, {problem}")
            for twin in alike.setdefault(name_key(name), []):
                columns = set(self._columns_of(row)), set(self._columns_of(twin))
                if twin.name == name or not (
                    may_differ_by_case and all(columns) and columns[0].isdisjoint(columns[1])
                ):
                    raise ValueError(
                        f"{where}: {quoted(name)} is also the name of row {twin.number}. Rename one, or list "
                        "both rows' columns in one cell, with '|' between them."
                    )
            alike[name_key(name)].append(row)

    def _requirements(self, row: _Row, wanted: Sequence[str], rows: Sequence[_Row]) -> tuple[str, ...]:
        if not wanted:
            return ()
        names = [other.name for other in rows]
        found = (
            match_names(wanted, names) if set(wanted) - set(names) else {n: [names.index(n)] for n in wanted}
        )
        for item in wanted:
            if item not in found:
                raise ValueError(
                    f"{self._where(row)}: {quoted(row.name)} requires {quoted(item)}, which has no row. Add "
                    f"one, or put '|' between several requirements; {suggestion(item, names)}"
                )
        return tuple(dict.fromkeys(names[found[item][0]] for item in wanted))

    def _if_missing(self, row: _Row) -> str:
        if (word := words(row.text("if_missing")) or "declined") not in _IF_MISSING:
            raise ValueError(
                f"{self._where(row)}: if_missing is {quoted(row.text('if_missing'))}. Write 'billed' if an "
                "empty result is paid for, 'declined' or nothing if it is not, and 'not ordered' if nobody "
                "asked for the test."
            )
        return word

    def _charged(self, row: _Row) -> str:
        text = row.text("charged")
        if name_key(text) not in NOTHING and words(text) not in CHARGED:
            raise ValueError(
                f"{self._where(row)}: charged is {quoted(text)}. Write 'per round', or 'once' or nothing; or "
                "rename the column if it means something else."
            )
        return CHARGED.get(words(text), "once")

    def _amounts(self, rows: Sequence[_Row], field: str) -> dict[int, Decimal]:
        """By row number, the costs or the delays, read with one decimal mark and in one currency or unit."""
        read = _money if field == "cost" else _delay
        amounts = {row.number: read(row.cells[field], self._where(row)) for row in rows}
        stated = delay_unit(self._headings[field]) if field == "delay" else ""
        units = {numerals.unit_key(u): u for u in (stated, *(unit for _, unit in amounts.values())) if u}
        if len(units) > 1:
            raise ValueError(
                f"{self._path} gives {field}s in {listed(sorted(units.values()))}. Convert them to one "
                f"{'currency' if field == 'cost' else 'unit'}."
            )
        shown = next((next(iter(readings)) for readings, _ in amounts.values() if len(readings) == 1), None)
        mark, found = shown or self._decimal, {}
        for row in rows:
            (readings, unit), text = amounts[row.number], row.text(field)
            where = f"{self._where(row)}: the {field} {quoted(text)}"
            presumed = (self._presumes_point and "." in text) or (unit in ("$", "£") and "." not in text)
            if mark is None and len(set(readings.values())) > 1 and not presumed:
                raise ValueError(
                    f"{where} {numerals.ambiguity(readings)}. Write it without a thousands mark, or with a "
                    "fourth decimal."
                )
            if (mark or ".") not in readings:
                raise ValueError(
                    f"{where} does not fit the decimal {numerals.MARK_NAMES[mark or '.']} of the other "
                    f"{field}s. Write them all in one way."
                )
            if (amount := Decimal(readings[mark or "."])) < 0:
                raise ValueError(f"{where} is negative. Write 0 or more.")
            found[row.number] = amount.copy_abs()
        return found


def _stored(number: float) -> dict[str, str]:
    return dict.fromkeys(numerals.MARK_NAMES, repr(number))


def _money(cell: Cell, where: str) -> _Readings:
    if isinstance(cell, float):
        return _stored(cell), ""
    text = " ".join(numerals.to_ascii(clean(cell)).split())
    if name_key(text) in _FREE:
        return _stored(0), ""
    if parts := len(text) <= 100 and _MONEY.fullmatch(text):
        currency, number = parts["before"] or parts["after"] or "", parts["sign"] + parts["number"]
        # An accounting format shows zero as a dash, and 12,- is twelve.
        if number in ("-", "—", "-??"):
            if not currency:
                warnings.warn(f"{where}: the cost {quoted(text)} is read as 0.", stacklevel=2)
            return _stored(0), currency
        if readings := numerals.readings(re.sub(r"[.,]-{1,2}$", "", number)):
            return readings, currency
    problem = f"the cost {quoted(text)} is not a number" if text else "the cost is empty"
    raise ValueError(f"{where}: {problem}. Write an amount such as 12.50, or 0 for a free test.")


def _delay(cell: Cell, where: str) -> _Readings:
    if isinstance(cell, float):
        return _stored(cell), ""
    if name_key(text := numerals.to_ascii(clean(cell))) in _NO_WAIT:
        return _stored(0), ""
    amount = numerals.split_amount(text)
    if not amount or amount.is_limit or not (readings := numerals.readings(amount.numeral)):
        raise ValueError(
            f"{where}: the delay {quoted(text)} is not one number. Write one such as 2 or 2 h, or nothing "
            "for no wait; or rename the column if it means something else."
        )
    return readings, amount.unit
