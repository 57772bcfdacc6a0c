"""Reading a price list: a row for each test or fee, with its cost, its columns and what it requires."""

import os
import re
import unicodedata
import warnings
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from dmp_jax.tables import numerals
from dmp_jax.tables.header import Cell, clean
from dmp_jax.tables.names import listed, match_names, name_key, nearest, quoted, suggestion
from dmp_jax.tables.sheets import open_sheet

MAX_ROWS = 5000

_FIELDS = ["name", "cost", "columns", "requires", "if_missing"]
_ALIASES = {"price": "cost", "column": "columns", "require": "requires"}
_IF_MISSING = ("declined", "billed")
# A currency is written as its sign, with or without a country (US$), or as a code in capitals (EUR).
_CURRENCY = r"(?:[A-Z]{0,2}¤|[A-Z]{3}|kr\.?|zł|Kč|Fr\.?|Rs\.?)"
_AMOUNT = re.compile(rf"(?P<sign>-?)(?P<before>{_CURRENCY})? ?(?P<number>.*?) ?(?P<after>{_CURRENCY})?")


class _Row(NamedTuple):
    where: str
    number: int
    name: str
    cost: Decimal
    cells: dict[str, str]


def read_price_list(path: str | os.PathLike[str], *, decimal: str | None = None) -> list[dict[str, Any]]:
    """Reads a price list from a CSV, TSV or Excel file.

    Args:
        path: A table with the columns `name` and `cost`, and optionally `columns`, `requires` and
            `if_missing`. Without `columns`, each name is that of a column.
        decimal: `"."` or `","`, for a file whose costs leave the decimal mark in doubt.

    Returns:
        For each row a dict of `name`, `cost` (a `Decimal`), `columns` and `requires` (tuples of names, the
        latter spelled as in `name`) and `if_missing` (`"declined"` or `"billed"`).

    Raises:
        ValueError: With the file, the row and the remedy.
    """
    rows = _read_rows(os.fspath(path), decimal)
    names = {name_key(row.name): row.name for row in rows}
    entries: list[dict[str, Any]] = [
        {
            "name": row.name,
            "cost": row.cost,
            "columns": _items(row.cells["columns"]) if "columns" in row.cells else (row.name,),
            "requires": _requirements(row, names),
            "if_missing": _if_missing(row),
        }
        for row in rows
    ]
    required = {name for entry in entries for name in entry["requires"]}
    for row, entry in zip(rows, entries, strict=True):
        if not entry["columns"] and row.name not in required:
            warnings.warn(
                f"{row.where}: {quoted(row.name)} has no columns and nothing requires it, so it is never "
                "charged. Fill in 'columns', name it under another row's 'requires', or delete it.",
                stacklevel=2,
            )
    return entries


def read_costs(path: str | os.PathLike[str], *, decimal: str | None = None) -> dict[str, Decimal]:
    """Reads only the names and costs of a price list, which may be a part of one, for repricing."""
    return {row.name: row.cost for row in _read_rows(os.fspath(path), decimal)}


def _read_rows(path: str, decimal: str | None) -> list[_Row]:
    sheet = open_sheet(path, [*_FIELDS, *_ALIASES], warn_of_ragged_rows=False)
    positions = _positions(path, sheet.header.names)
    table: dict[int, dict[str, Cell]] = {}
    for number, cells in sheet.rows():
        if len(table) == MAX_ROWS:
            raise ValueError(f"{path} has more than {MAX_ROWS:,} rows. Group columns into fewer modalities.")
        table[number] = {field: cells[position] for field, position in positions.items()}
    if not table:
        raise ValueError(f"{path} has no rows under its header. Add a row for each test.")

    costs = _costs(path, {n: cells["cost"] for n, cells in table.items()}, decimal, sheet.presumed_decimal)
    rows: dict[str, _Row] = {}
    for (number, fields), cost in zip(table.items(), costs, strict=True):
        where, name = f"{path}, row {number}", " ".join(clean(fields["name"]).split())
        if not name:
            raise ValueError(f"{where}: the name is empty. Name the test, or delete the row.")
        if "|" in name or any(unicodedata.category(character) == "Cc" for character in name):
            raise ValueError(f"{where}: the name {quoted(name)} holds '|' or a control character. Remove it.")
        if twin := rows.get(name_key(name)):
            raise ValueError(
                f"{where}: {quoted(name)} is also the name of row {twin.number}. Rename one, or list both "
                "rows' columns in one cell, with '|' between them."
            )
        rows[name_key(name)] = _Row(where, number, name, cost, {f: clean(c) for f, c in fields.items()})
    return list(rows.values())


def _positions(path: str, header: list[str]) -> dict[str, int]:
    found = match_names(_FIELDS, header)
    for alias, places in match_names(_ALIASES, header).items():
        found.setdefault(_ALIASES[alias], places)
    taken = {place for places in found.values() for place in places}
    others = [name for place, name in enumerate(header) if name and place not in taken]
    for field in _FIELDS:
        if len(found.get(field, ())) > 1:
            raise ValueError(f"{path} has more than one column called {field!r}. Keep one.")
        # Passing over a misspelt `requires` would silently drop every fee.
        if field not in found and (field in ("name", "cost") or nearest(field, others, likeness=0.75)):
            raise ValueError(
                f"{path} has no column {field!r}; its header reads {listed(filter(None, header))}. "
                "The header of a price list is: name, cost, columns, requires, if_missing."
            )
    return {field: places[0] for field, places in found.items()}


def _costs(path: str, cells: dict[int, Cell], decimal: str | None, presumed: str | None) -> Iterator[Decimal]:
    """Reads every cost with one decimal mark, and refuses several currencies."""
    amounts = {number: _amount(cell, f"{path}, row {number}") for number, cell in cells.items()}
    if len(currencies := {currency for _, currency in amounts.values() if currency}) > 1:
        raise ValueError(f"{path} gives costs in {listed(sorted(currencies))}. Convert them to one currency.")
    shown = next((next(iter(readings)) for readings, _ in amounts.values() if len(readings) == 1), None)
    mark = shown or decimal
    for number, (readings, _) in amounts.items():
        where, text = f"{path}, row {number}", clean(cells[number])
        if mark is None and len(set(readings.values())) > 1 and not (presumed and presumed in text):
            raise ValueError(
                f"{where}: the cost {quoted(text)} {numerals.ambiguity(readings)}. Write it without a "
                "thousands mark, or with a fourth decimal."
            )
        if (mark or ".") not in readings:
            raise ValueError(
                f"{where}: the cost {quoted(text)} does not fit the decimal "
                f"{numerals.MARK_NAMES[mark or '.']} of the other costs. Write them all in one way."
            )
        if (cost := Decimal(readings[mark or "."])) < 0:
            raise ValueError(f"{where}: the cost {quoted(text)} is negative. Write 0 for a free test.")
        yield cost.copy_abs()


def _amount(cell: Cell, where: str) -> tuple[dict[str, str], str]:
    """A cost under each decimal mark that fits it, and its currency."""
    if isinstance(cell, float):
        return dict.fromkeys(numerals.MARK_NAMES, repr(cell)), ""
    text = numerals.to_ascii(clean(cell))
    signs = "".join(character for character in text[:100] if unicodedata.category(character) == "Sc")
    parts = len(text) <= 100 and _AMOUNT.fullmatch(text.translate(dict.fromkeys(map(ord, signs), "¤")))
    if parts and (readings := numerals.readings(parts["sign"] + parts["number"])):
        return readings, (parts["before"] or parts["after"] or "").replace("¤", signs[:1])
    problem = f"the cost {quoted(text)} is not a number" if text else "the cost is empty"
    raise ValueError(f"{where}: {problem}. Write an amount such as 12.50, or 0 for a free test.")


def _items(cell: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(str.strip, cell.split("|")))))


def _requirements(row: _Row, names: dict[str, str]) -> tuple[str, ...]:
    requires = []
    for item in _items(row.cells.get("requires", "")):
        if name_key(item) in names:
            requires.append(names[name_key(item)])
        elif name_key(item) not in ("-", "none", "na", "n/a"):
            raise ValueError(
                f"{row.where}: {quoted(row.name)} requires {quoted(item)}, which has no row. Add one, or "
                f"put '|' between several requirements; {suggestion(item, names.values())}"
            )
    return tuple(dict.fromkeys(requires))


def _if_missing(row: _Row) -> str:
    word = name_key(row.cells.get("if_missing", "")) or "declined"
    if word not in _IF_MISSING:
        raise ValueError(
            f"{row.where}: if_missing is {quoted(row.cells['if_missing'])}. Write 'billed' if an empty "
            "result is paid for, and 'declined' or nothing if it is not."
        )
    return word
