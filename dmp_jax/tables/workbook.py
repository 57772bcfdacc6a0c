"""The rows of an Excel workbook."""

import contextlib
import datetime
import functools
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

from dmp_jax.tables.header import HEAD_ROWS, Cell, find_header, is_blank
from dmp_jax.tables.names import quoted
from dmp_jax.tables.words import UNSAVED_FORMULA

MAX_UNPACKED_BYTES = 2 << 30

_Sheets = Iterator[tuple[str, Iterator[list[Cell]]]]


class Percentage(float):
    """A stored fraction that the spreadsheet shows as a percentage."""


class WorkbookSheet:
    """The visible sheet that has the most expected columns or, failing that, the widest header."""

    presumes_point = True

    def __init__(self, path: str, expected: Sequence[str], *, is_xlsx: bool) -> None:
        self._path = path
        self._sheets = _xlsx_sheets if is_xlsx else _xls_sheets
        with self._reading():
            heads = {title: list(itertools.islice(rows, HEAD_ROWS)) for title, rows in self._sheets(path)}
        headers = {title: header for title, head in heads.items() if (header := find_header(head, expected))}
        if not headers:
            raise ValueError(f"{path} is empty. It needs a row of column names, and rows below it.")
        merit = {title: (header.found, sum(map(bool, header.names))) for title, header in headers.items()}
        self._title = max(merit, key=merit.__getitem__)
        self.header = headers.pop(self._title)
        if any(other.found == self.header.found > 0 for other in headers.values()):
            warnings.warn(
                f"{path} has several sheets with these columns, and only {quoted(self._title)} is read. "
                "Hide or delete it to read another.",
                stacklevel=2,
            )

    def rows(self) -> Iterator[tuple[int, Sequence[Cell]]]:
        """The number and cells of each row under the header that is not blank, as wide as the header."""
        width = len(self.header.names)
        with self._reading():
            for title, rows in self._sheets(self._path):
                if title == self._title:
                    for row, cells in enumerate(rows, start=1):
                        if row > self.header.row and not is_blank(cells[:width]):
                            yield row, cells[:width] + [""] * (width - len(cells))

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The zip, XML and BIFF readers raise a dozen kinds between them.
            raise ValueError(
                f"{self._path} cannot be read as an Excel workbook ({quoted(error, 100)}). "
                "Save it again without a password, as .xlsx or as CSV."
            ) from None


def _xlsx_sheets(path: str) -> _Sheets:
    import openpyxl

    with open(path, "rb") as file:
        if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB")

        @functools.cache
        def book(*, data_only: bool) -> Any:
            with warnings.catch_warnings(action="ignore"):  # Of styles and extensions, which are not needed.
                return openpyxl.load_workbook(file, read_only=True, data_only=data_only)

        def rows(title: str, *, data_only: bool) -> Iterator[Any]:
            sheet = book(data_only=data_only)[title]
            sheet.reset_dimensions()  # Some programs state a wrong size, which would cut the table short.
            yield from sheet.rows

        for sheet in book(data_only=True).worksheets:
            if sheet.sheet_state == "visible":
                yield (
                    sheet.title,
                    _xlsx_rows(rows(sheet.title, data_only=True), rows(sheet.title, data_only=False)),
                )


def _xlsx_rows(values: Iterator[Any], formulas: Iterator[Any]) -> Iterator[list[Cell]]:
    """openpyxl gives a sheet's values or its formulas. The formulas are read only as far as a gap needs."""
    from openpyxl.cell.read_only import EMPTY_CELL

    numbered_formulas = enumerate(formulas)
    for number, row in enumerate(values):
        cells = [_cell(cell.value, cell.number_format) for cell in row]
        # A formula whose result is empty text has another data type.
        if gaps := [
            j for j, c in enumerate(row) if c.value is None and c is not EMPTY_CELL and c.data_type == "n"
        ]:
            written = next(found for at, found in numbered_formulas if at == number)
            for j in gaps:
                cells[j] = UNSAVED_FORMULA if written[j].data_type == "f" else ""
        yield cells


def _xls_sheets(path: str) -> _Sheets:
    import io

    import xlrd

    book = xlrd.open_workbook(path, formatting_info=True, logfile=io.StringIO())

    def convert(cell: Any) -> Cell:
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        if cell.ctype == xlrd.XL_CELL_DATE:
            return _cell(xlrd.xldate_as_datetime(cell.value, book.datemode), None)
        if cell.ctype == xlrd.XL_CELL_NUMBER:
            style = book.format_map.get(book.xf_list[cell.xf_index].format_key)
            return _cell(cell.value, style and style.format_str)
        return _cell(bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value, None)

    for sheet in book.sheets():
        if not sheet.visibility:
            yield sheet.name, ([convert(cell) for cell in row] for row in sheet.get_rows())


def _cell(value: object, number_format: str | None) -> Cell:
    """What the cell would be in a CSV export, except that a fraction stays a number."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if (
        isinstance(value, int | float)
        and "%" in (number_format or "")
        and "%" in re.sub(r'".*?"|\\.', "", str(number_format))
    ):
        return Percentage(f"{value:.15g}")
    if isinstance(value, float) and not (value.is_integer() and abs(value) < 1e16):
        return float(f"{value:.15g}")  # Excel's own precision: a formula's 0.1 + 0.2 is 0.3.
    if isinstance(value, int | float):
        padded = number_format is not None and re.fullmatch("0+", number_format)
        return str(int(value)).zfill(len(padded[0]) if padded else 0)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value)
