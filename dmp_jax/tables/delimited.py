"""The rows of a CSV or TSV file."""

import collections
import csv
import functools
import io
import itertools
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import charset_normalizer

from dmp_jax.tables.header import HEAD_ROWS, Cell, Header, find_header, is_blank
from dmp_jax.tables.streams import open_bytes

if TYPE_CHECKING:
    import pyarrow as pa

# Left to judge the language, the library takes French for Czech, and rare signs in UTF-8 for Windows-1252.
_FIRST_THAT_DECODES: dict[str, Any] = {
    "cp_isolation": ["utf_8", "utf_16", "utf_32", "cp1252"],
    "steps": 1,
    "chunk_size": 1,
    "threshold": float("inf"),
    "preemptive_behaviour": False,
}
# So much of a file tells its encoding. The rest need not fit in memory.
_HEAD_BYTES = 1 << 26
# A stretch has about so many cells. Its last rows are read one by one, since they may be the file's last.
_STRETCH_CELLS, _LAST_ROWS = 1 << 17, 100
_SEPARATORS = ",;\t|"
_SAVE_AS_UTF8 = "Save it as 'CSV UTF-8', as an Excel workbook or as Parquet."

TakeWhole = Callable[[int, "pa.Table"], bool]


class DelimitedSheet:
    """A text file whose encoding, separator and header have been worked out from its beginning."""

    def __init__(self, path: str, expected: Sequence[str], *, warn_of_ragged_rows: bool) -> None:
        self._path = path
        self._encoding = _encoding(path)
        self._warn_of_ragged_rows = warn_of_ragged_rows
        hint = re.fullmatch(r'"?sep=([^"\r\n])"?[,;\s]*', next(self._lines(), ""), re.IGNORECASE)
        readings = []
        for separator in hint[1] if hint else _SEPARATORS:
            head = self._head(separator)
            if hint:
                head[:1] = [[]]
            if header := find_header(head, expected):
                widths = [len(cells) for cells in head[header.row - 1 :] if not is_blank(cells)]
                fitting = widths.count(len(header.names)) if len(header.names) > 1 else 0
                usual_width = collections.Counter(widths).most_common(1)[0][0]
                readings.append(((header.found, fitting, len(header.names)), separator, header, usual_width))
        if not any(name.strip(_SEPARATORS + " ") for _, _, header, _ in readings for name in header.names):
            raise ValueError(f"{path} is empty. It needs a row of column names, and rows below it.")
        self.header: Header
        _, self._separator, self.header, self._usual_width = max(readings, key=lambda reading: reading[0])
        # Semicolons are what spreadsheets write in countries where the comma is the decimal mark.
        self.presumes_point = self._separator != ";"

    def rows(self, take_whole: TakeWhole | None = None) -> Iterator[tuple[int, Sequence[Cell]]]:
        """The number and cells of each row under the header that is not blank, as wide as the header.

        Args:
            take_whole: Is offered long stretches of regular rows, away from the file's two ends, as the first
                row's number and an Arrow table of text. Those that it takes are not yielded.
        """
        row, width, warn = self.header.row, len(self.header.names), self._warn_of_ragged_rows
        lines = self._lines()
        reader = functools.partial(csv.reader, delimiter=self._separator, skipinitialspace=True)
        collections.deque(itertools.islice(reader(lines), row), maxlen=0)

        def records() -> Iterator[list[str]]:
            nonlocal row
            count = _STRETCH_CELLS // width + 2 * _LAST_ROWS
            while stretch := list(itertools.islice(lines, count)):
                is_inner = row > self.header.row and len(stretch) == count
                table = self._regular(stretch) if take_whole and is_inner else None
                if take_whole and table and take_whole(row + 1, table[:-_LAST_ROWS]):
                    row, stretch = row + count - _LAST_ROWS, stretch[-_LAST_ROWS:]
                # Unless strict, a quote that is never closed swallows the rows after it.
                parser = reader(itertools.chain(stretch, lines), strict=True)
                while parser.line_num < len(stretch):
                    yield next(parser)

        try:
            for cells in records():
                row += 1
                if not (cells and cells[0] > " " and cells[0].isascii()) and is_blank(cells):
                    continue
                if len(cells) != width:
                    problem = f"{self._path}, row {row}: it has {len(cells)} cells and the header has {width}"
                    if not is_blank(cells[width:]):
                        raise ValueError(
                            f"{problem}. Put quotes around a value that holds {self._separator!r}, "
                            "or name the extra column."
                        )
                    is_note = (len(cells) == 1 and " " in cells[0]) or cells[0].endswith(":")
                    if warn and not is_note and (len(cells) < width or len(cells) != self._usual_width):
                        warn = False
                        warnings.warn(
                            f"{problem}. Such rows are taken to end in empty cells; check that no value "
                            "has slipped into another column.",
                            stacklevel=2,
                        )
                    cells = cells[:width] + [""] * (width - len(cells))
                yield row, cells
        except csv.Error as error:
            raise ValueError(
                f"{self._path}, row {row + 1}: a quote is not closed, text follows a closing quote, or a "
                f"cell is too long ({error}). Correct the row; a quote inside quotes is written twice."
            ) from None

    def _regular(self, lines: list[str]) -> "pa.Table | None":
        """The lines as Arrow reads them, in a fifth of the time, if it must agree with the csv module."""
        import pyarrow as pa
        import pyarrow.compute as pc
        import pyarrow.csv

        text, inner = "".join(lines), rf'[^{re.escape(self._separator)}\r\n"]'
        blank_or_misquoted = "^[^0-9A-Za-z]*$" + f'| "|{inner}"{inner}' * ('"' in text)
        if pc.match_substring_regex(pa.array(lines), blank_or_misquoted).true_count:
            return None
        data, names = text.encode(), list(map(str, range(len(self.header.names))))
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(column_names=names, block_size=len(data), use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=self._separator),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
            )
        except ValueError:
            return None
        return table if len(table) == len(lines) else None

    def _lines(self) -> Iterator[str]:
        try:
            with (
                open_bytes(self._path) as stream,
                io.TextIOWrapper(stream, self._encoding, newline="") as file,
            ):
                yield from file
        except UnicodeError:
            raise ValueError(f"{self._path} mixes text encodings or is damaged. {_SAVE_AS_UTF8}") from None

    def _head(self, separator: str) -> list[list[str]]:
        head = []
        try:
            for cells in csv.reader(self._lines(), delimiter=separator, skipinitialspace=True):
                head.append(cells)
                if len(head) == HEAD_ROWS:
                    break
        except csv.Error:
            pass  # Either this is not the separator, or `rows` will name the row.
        return head


def _encoding(path: str) -> str:
    with open_bytes(path) as file:
        head = file.read(_HEAD_BYTES) + file.readline()
    # The padding completes a UTF-16 or UTF-32 line end.
    match = charset_normalizer.from_bytes(head + bytes(-len(head) % 4), **_FIRST_THAT_DECODES).best()
    if match is None:
        raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. {_SAVE_AS_UTF8}")
    if match.encoding == "cp1252":
        warnings.warn(
            f"{path} is not UTF-8 and was read as Windows-1252. If names look wrong, save it as 'CSV UTF-8'.",
            stacklevel=2,
        )
    return "utf_8_sig" if match.encoding == "utf_8" else match.encoding
