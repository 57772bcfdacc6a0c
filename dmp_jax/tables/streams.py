"""Telling a file's format by its first bytes, whatever its name ends in, and unpacking compressed text."""

import bz2
import contextlib
import gzip
import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from dmp_jax.tables.names import listed, quoted

# A small compressed file can unpack to one endless line, which would be held in memory whole.
MAX_LINE_BYTES = 1 << 28

_ZIP = b"PK\x03\x04"
_FORMATS = {b"PAR1": "parquet", _ZIP: "xlsx", b"\xd0\xcf\x11\xe0": "xls"}


def file_format(path: str) -> str:
    """One of `parquet`, `xlsx`, `xls` and `text`. Only text may be compressed."""
    if not os.path.isfile(path):
        problem = "is a folder or a pipe, not a file" if os.path.exists(path) else "does not exist"
        raise ValueError(f"{path} {problem}. Give the path of a CSV, TSV, Excel or Parquet file.")
    with open_bytes(path) as file:
        found = _FORMATS.get(file.read(4), "text")
    if found != "text" and _unpacker(path):
        raise ValueError(f"{path} holds a workbook, a Parquet file or another archive. Unpack it first.")
    return found


@contextlib.contextmanager
def open_bytes(path: str) -> Iterator[IO[bytes]]:
    """A file's bytes, unpacked as they are read if it is compressed."""
    try:
        unpack = _unpacker(path)
        with unpack(path) if unpack else open(path, "rb") as file:
            yield io.BufferedReader(_BoundedLines(path, file), 1 << 16) if unpack else file
    except PermissionError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from None
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{path} cannot be read or unpacked ({quoted(error, 100)}). Copy it again."
        ) from None


def _unpacker(path: str) -> Callable[[str], Any] | None:
    with open(path, "rb") as file:
        start = file.read(10)
    if start.startswith(b"BZh") and start[4:] == b"1AY&SY":
        return bz2.open
    if start.startswith(_ZIP):
        return _open_zip if _is_archive(path) else None
    openers: dict[bytes, Any] = {
        b"\x1f\x8b": gzip.open,
        b"\xfd7zXZ": lzma.open,
        b"\x28\xb5\x2f\xfd": _open_zstd,
    }
    return next((opener for signature, opener in openers.items() if start.startswith(signature)), None)


def _is_archive(path: str) -> bool:
    """Whether a zip file is one of files, as opposed to a workbook, whole or damaged."""
    if not zipfile.is_zipfile(path):
        return path.lower().endswith(".zip")
    with zipfile.ZipFile(path) as archive:
        return not {"[Content_Types].xml", "mimetype"} & set(archive.namelist())


def _open_zip(path: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        # macOS adds hidden files of its own.
        names = [name for name in archive.namelist() if name.rpartition("/")[2][:1] not in ("", ".")]
        if len(names) != 1:
            raise ValueError(
                f"{path} holds {len(names)} files ({listed(names, 5)}), not one. Unpack the table."
            )
        return archive.open(names[0])


def _open_zstd(path: str) -> Any:
    import pyarrow

    return pyarrow.input_stream(path, compression="zstd")


class _BoundedLines(io.RawIOBase):
    """An unpacked stream that refuses a line of more than `MAX_LINE_BYTES`."""

    def __init__(self, path: str, file: IO[bytes]) -> None:
        self._path, self._file, self._line_bytes = path, file, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        self._line_bytes = 0 if b"\n" in data or b"\r" in data else self._line_bytes + len(data)
        if self._line_bytes > MAX_LINE_BYTES:
            raise ValueError(
                f"{self._path} has a line of more than {MAX_LINE_BYTES >> 20} MiB, so it is no table."
            )
        memoryview(buffer)[: len(data)] = data
        return len(data)
