"""Reading a table from a CSV, TSV, Excel or Parquet file."""

import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping

import pandas as pd

from dmp_jax.tables.blocks import Block, open_blocks
from dmp_jax.tables.columns import Interpreter, Kind
from dmp_jax.tables.names import listed, match_names, name_key, nearest, quoted
from dmp_jax.tables.schema import MAX_COLUMNS

_CHUNK_CELLS = 1 << 22
_CHUNK_ROWS = (1 << 9, 1 << 16)


class TableFile:
    """A table whose header has been found and whose rows have not yet been read.

    Args:
        path: The file. Its format is told by its content.
        expected: Names of columns that the caller looks for. They help to find the header, and a column that
            differs from one only in letter case, spaces or underscores takes its spelling.
        decimal: `"."` or `","`, for a file whose numbers leave the decimal mark in doubt.
        presume_point: Whether `1.234` may be taken to have a decimal point when nothing shows the mark.

    Attributes:
        names: The named columns, in the file's order.
        uses_decimal_comma: Whether some column has been read with a decimal comma.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        expected: Iterable[str] = (),
        decimal: str | None = None,
        presume_point: bool = True,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
        self.path, self._decimal, expected = os.fspath(path), decimal, list(expected)
        self._source = open_blocks(self.path, expected)
        self._presumed = self._source.presumed_decimal if presume_point else None
        self.uses_decimal_comma = False
        header = self._source.names
        if len(header) > MAX_COLUMNS:
            raise ValueError(f"{self.path} has more than {MAX_COLUMNS:,} columns. Delete those not needed.")
        spelling = {j: name for name, found in match_names(expected, header).items() for j in found}
        self._positions: dict[str, list[int]] = {}
        for position, name in enumerate(header):
            if name:
                self._positions.setdefault(spelling.get(position, name), []).append(position)
        self.names = list(self._positions)
        self._by_key = {name_key(name): name for name in self.names}

    def find(self, names: Collection[str], purpose: str) -> list[str]:
        """These columns as the attribute `names` spells them. `purpose` is for the error if one is absent."""
        found = {n: n if n in self._positions else self._by_key.get(name_key(n), "") for n in names}
        if absent := [name for name, spelling in found.items() if not spelling]:
            close = nearest(absent[0], (name for name in self.names if name not in found))
            hint = f"did you mean {quoted(close)}?" if close else f"its columns are {listed(self.names)}"
            raise ValueError(
                f"{self.path} has no column {listed(absent)}, {purpose}. Add it or correct the name; {hint}"
            )
        return [found[name] for name in names]

    def read(self, kinds: Mapping[str, Kind | None]) -> pd.DataFrame:
        """Reads the given columns, each as its kind, or as its values suggest if that is None.

        The index is the rows' numbers in the file.
        """
        return next(self.chunks(kinds, rows=sys.maxsize))

    def chunks(self, kinds: Mapping[str, Kind | None], *, rows: int | None = None) -> Iterator[pd.DataFrame]:
        """Like `read`, some `rows` at a time. There is at least one chunk, and the last may be empty."""
        names = self.find(kinds, "which is needed")
        for name in names:
            if len(positions := self._positions[name]) > 1:
                raise ValueError(
                    f"{self.path}: columns {positions[0] + 1} and {positions[1] + 1} are both called "
                    f"{quoted(name)}. Rename or delete one."
                )
        if rows is None:
            rows = min(max(_CHUNK_CELLS // len(self._source.names), _CHUNK_ROWS[0]), _CHUNK_ROWS[1])
        interpreter = Interpreter(self.path, kinds, self._decimal, self._presumed)

        def frame(block: Block) -> pd.DataFrame:
            interpreted = interpreter.frame(block)
            self.uses_decimal_comma = interpreter.uses_decimal_comma
            return interpreted

        return map(frame, self._source.blocks([self._positions[name][0] for name in names], rows))
