"""Chosen columns of a file, a block of rows at a time, as Arrow arrays that are not yet interpreted."""

import collections
import contextlib
import json
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dmp_jax.tables.cells import as_text
from dmp_jax.tables.delimited import DelimitedSheet
from dmp_jax.tables.margins import Margins
from dmp_jax.tables.names import clean, match_names, quoted
from dmp_jax.tables.sheets import Sheet, open_sheet
from dmp_jax.tables.streams import file_format
from dmp_jax.tables.workbook import Percentage, WorkbookSheet

# Python strings take ten times the room of Arrow's, so few are held at once.
_BATCH_CELLS = 1 << 16


class RawColumn(NamedTuple):
    """Each cell is null in at least one of `text` and `stored`."""

    text: pa.Array
    stored: pa.Array | None = None  # Numbers or durations that the file holds as such.
    is_percentage: np.ndarray | None = None  # Which stored fractions a spreadsheet shows as percentages.


class Block(NamedTuple):
    rows: np.ndarray  # [N] The rows' numbers in the file.
    columns: list[RawColumn]


class SheetBlocks:
    """Blocks of a CSV, TSV or Excel file."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self.names = sheet.header.names
        self.presumes_point = sheet.presumes_point

    def blocks(self, positions: Sequence[int], size: int, margins: Margins) -> Iterator[Block]:
        """Yields blocks of `size` rows, the last one shorter and perhaps empty."""

        def block(table: pa.Table) -> Block:
            rows, *fields = (column.combine_chunks() for column in table.columns)
            each = len(fields) // max(len(positions), 1)
            return Block(
                np.asarray(rows), [_raw(*fields[each * k : each * (k + 1)]) for k in range(len(positions))]
            )

        held, count = [], 0
        for piece in self._pieces(positions, margins):
            held.append(piece)
            count += len(piece)
            while count >= size:
                whole = pa.concat_tables(held)
                held, count = [whole[size:]], count - size
                yield block(whole[:size])
        yield block(pa.concat_tables(held))

    def _pieces(self, positions: Sequence[int], margins: Margins) -> Iterator[pa.Table]:
        """Some cases at a time, in order: their rows' numbers, and then the fields of each `RawColumn`."""
        width, waiting = len(self.names), collections.deque[tuple[int, pa.Table]]()

        def piece(numbers: Any, fields: Iterable[Any]) -> pa.Table:
            columns = [pa.array(numbers, pa.int64()), *fields]
            return pa.table(columns, names=list(map(str, range(len(columns)))))

        def from_cells(numbers: list[int], cells: list[Any]) -> pa.Table:
            flat, starts = self._flat(cells), np.arange(len(numbers)) * width
            return piece(numbers, (field.take(starts + j) for j in positions for field in flat))

        def take_whole(start: int, table: pa.Table) -> bool:
            if are_cases := margins.are_all_cases(table[0]):
                waiting.append((start, piece(start + np.arange(len(table)), (table[j] for j in positions))))
            return are_cases

        rows = self._sheet.rows(take_whole) if isinstance(self._sheet, DelimitedSheet) else self._sheet.rows()
        numbers, cells = list[int](), list[Any]()
        for number, row in margins.cases(rows, 2 * _BATCH_CELLS // width):
            while len(cells) >= _BATCH_CELLS or (waiting and waiting[0][0] < number):
                yield from_cells(numbers, cells) if cells else waiting.popleft()[1]
                numbers, cells = [], []
            numbers.append(number)
            cells += row
        yield from_cells(numbers, cells)
        yield from (table for _, table in waiting)

    def _flat(self, cells: list[Any]) -> tuple[pa.Array, ...]:
        """The fields of a `RawColumn`, for the cells of some rows one after another."""
        if not isinstance(self._sheet, WorkbookSheet):
            return (pa.array(cells, pa.large_string()),)
        return (
            as_text(cell if isinstance(cell, str) else None for cell in cells),
            pa.array([cell if isinstance(cell, float) else None for cell in cells], pa.float64()),
            pa.array([isinstance(cell, Percentage) for cell in cells], pa.bool_()),
        )


def _raw(text: pa.Array, stored: pa.Array | None = None, is_percentage: pa.Array | None = None) -> RawColumn:
    has_any = is_percentage is not None and is_percentage.true_count
    return RawColumn(text, stored, np.asarray(is_percentage) if has_any else None)


class ParquetBlocks:
    """Blocks of a Parquet file, whose rows are counted from 1."""

    presumes_point = True

    def __init__(self, path: str, expected: Sequence[str]) -> None:
        import pyarrow.parquet

        self._path = path
        with self._reading():
            self._schema = pyarrow.parquet.read_schema(path)
            # pandas saves an index of evenly spaced whole numbers as a note, with no column.
            notes = (self._schema.pandas_metadata or {}).get("index_columns", [])
        self.names = ["" if name.startswith("__index_level_") else clean(name) for name in self._schema.names]
        self._range = next((note for note in notes if isinstance(note, dict) and note.get("name")), None)
        if self._range and not match_names([str(self._range["name"])], self.names):
            self.names += list(match_names(expected, [str(self._range["name"])]))[:1]

    def blocks(self, positions: Sequence[int], size: int, margins: Margins) -> Iterator[Block]:
        """Yields at least one block, each of at most `size` rows. A Parquet file has no margins."""
        import pyarrow.parquet

        stored, done = self._schema.names, 0
        names = [stored[position] for position in positions if position < len(stored)]
        with self._reading(), pyarrow.parquet.ParquetFile(self._path, pre_buffer=False) as file:
            whole = file.metadata.num_rows <= size
            for batch in [file.read(names)] if whole else file.iter_batches(size, columns=names):
                rows = np.arange(done, done + batch.num_rows)
                columns = [
                    self._raw(
                        self.names[j], batch.column(stored[j]) if j < len(stored) else self._index(rows)
                    )
                    for j in positions
                ]
                yield Block(rows + 1, columns)
                done += batch.num_rows

    def _index(self, rows: np.ndarray) -> pa.Array:
        assert self._range is not None
        return pa.array(self._range["start"] + self._range["step"] * rows)

    def _raw(self, name: str, values: pa.Array | pa.ChunkedArray) -> RawColumn:
        if isinstance(values, pa.ChunkedArray):
            values = values.combine_chunks()
        kind = values.type
        if pa.types.is_nested(kind):
            raise ValueError(
                f"{self._path}, column {quoted(name)}: it holds lists or records. Give each value a column."
            )
        if any(
            test(kind)
            for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_duration)
        ):
            return RawColumn(pa.nulls(len(values), pa.large_string()), values)
        if getattr(kind, "storage_type", kind) == pa.binary(16):
            uuids = getattr(values, "storage", values).to_pylist()
            return RawColumn(as_text(code and str(uuid.UUID(bytes=code)) for code in uuids))
        return RawColumn(values.cast(pa.large_string()))

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, json.JSONDecodeError) as error:
            raise ValueError(
                f"{self._path} cannot be read as Parquet ({quoted(error, 100)}). Export it again."
            ) from None


def open_blocks(path: str, expected: list[str]) -> SheetBlocks | ParquetBlocks:
    if file_format(path) == "parquet":
        return ParquetBlocks(path, expected)
    return SheetBlocks(open_sheet(path, expected))
