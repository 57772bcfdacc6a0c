"""From a data set's name to its arrays."""

import contextlib
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dmp_jax.datasets import cache, catalog, readers
from dmp_jax.datasets.bundled import BUNDLED
from dmp_jax.datasets.cache import Arrays, Folder
from dmp_jax.datasets.dataset import Dataset
from dmp_jax.datasets.files import DataNotFoundError
from dmp_jax.tables.modalities import Modalities

# Prices that are shares of a total are rounded to one part in this many.
_SHARE_TICKS = 100_000


def load(name: str, *, data_dir: Folder | None = None, cache_dir: Folder | None = None) -> Dataset:
    """Loads one of the papers' data sets.

    Args:
        name: One of `DMP_SETS` or `DATUM_WISE_SETS`.
        data_dir: A folder that holds the set's files, at most four levels down. It is only read. Left out,
            the files are downloaded. Letter and Landsat ship in the package.
        cache_dir: Where downloads and arrays are kept. Left out: `dmp_jax` in the user's cache folder.

    Raises:
        DataNotFoundError: The files are not in `data_dir`, or could not be downloaded.
    """
    entry = catalog.find(name)
    paths = source_files(entry, data_dir, cache_dir)
    if paths[0].is_relative_to(BUNDLED):
        return _assemble(entry, _read(entry, paths))
    stored = f"{entry.reading_of or entry.name}-{cache.fingerprint(paths)}.npz"
    return _assemble(entry, cache.cached(cache.cache_folder(cache_dir) / stored, lambda: _read(entry, paths)))


def scene_images(
    *, data_dir: Folder | None = None, cache_dir: Folder | None = None
) -> tuple[list[bytes], np.ndarray]:
    """The JPEG files behind `load("scene")`, row for row, and their labels: items for `scene.extractors`."""
    entry = catalog.find("scene")
    paths = source_files(entry, data_dir, cache_dir)
    with _reading(entry, paths):
        return readers.corel_images(paths)


def source_files(entry: catalog.Entry, data_dir: Folder | None, cache_dir: Folder | None) -> list[Path]:
    """The paths of a data set's files, which are downloaded first if there is no `data_dir`."""
    folder = None if data_dir is None else Path(data_dir).expanduser()
    if folder is not None and not folder.is_dir():
        raise DataNotFoundError(f"data_dir {folder} is not a folder. Name the folder that holds the files.")
    paths = entry.locate(folder, cache.cache_folder(cache_dir))
    for path in paths:
        if not path.exists():
            raise DataNotFoundError(f"{entry.name} also needs {path}. Copy it there from the official files.")
    return paths


@contextlib.contextmanager
def _reading(entry: catalog.Entry, paths: Sequence[Path]) -> Iterator[None]:
    try:
        yield
    except (
        ValueError,
        KeyError,
        OSError,
        EOFError,
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        where = paths[0] if len(paths) == 1 else f"the files in {paths[0].parent}"
        raise ValueError(
            f"Cannot read {entry.name} from {where}: {error}. Replace it with a fresh official copy."
        ) from error


def _read(entry: catalog.Entry, paths: Sequence[Path]) -> Arrays:
    with _reading(entry, paths):
        arrays = entry.read(paths)
        if arrays["x"].shape[1:] != (entry.width,) or not len(arrays["x"]):
            raise ValueError(f"expected rows of {entry.width} values, found the shape {arrays['x'].shape}")
    return arrays


def _assemble(entry: catalog.Entry, arrays: Arrays) -> Dataset:
    y = np.isin(arrays["y"], entry.positive) if entry.reading_of else arrays["y"]
    seconds = None
    if "seconds" in arrays:
        seconds = dict(zip(arrays["timed"].tolist(), arrays["seconds"].tolist(), strict=True))

    columns = entry.modalities or {f"x{column + 1}": [column] for column in range(entry.width)}
    group = np.empty(entry.width, np.int32)
    for index, members in enumerate(columns.values()):
        group[list(members)] = index
    if seconds:
        costs = _shares(np.array([seconds[name] for name in columns]))
    else:
        costs = _shares(np.bincount(group)) if entry.priced_by_width else np.ones(len(columns))

    sizes = _fitting_sizes(entry.sizes, len(y), arrays.get("official_test"))
    subset = len(y) < (entry.official_rows or 0)
    notes = [
        f"A subset: {len(y):,} of the {entry.official_rows:,} official rows." if subset else "",
        "Too few rows for the paper's protocol, so errors are not comparable."
        if sizes != entry.sizes
        else "",
        entry.caveat,
    ]
    return Dataset(
        name=entry.name,
        x=arrays["x"].astype(np.float32, copy=False),
        y=y.astype(np.int32),
        class_names=tuple(arrays["class_names"].tolist()) if "class_names" in arrays else entry.class_names,
        modalities=Modalities.from_groups(group, costs, names=tuple(columns)),
        group=group,
        costs=costs,
        names=tuple(columns),
        sizes=sizes,
        grouped_by_gain=entry.grouped_by_gain,
        official_test=arrays.get("official_test"),
        seconds=seconds,
        subset=subset,
        comparable=sizes == entry.sizes and not entry.caveat,
        note=" ".join(filter(None, notes)),
        citation=entry.citation,
    )


def _shares(amounts: np.ndarray) -> np.ndarray:
    """Shares as short positive decimals that sum to exactly 1, so that a budget of 1 buys everything."""
    ticks = np.maximum(np.rint(amounts / amounts.sum() * _SHARE_TICKS), 1)
    ticks[ticks.argmax()] += _SHARE_TICKS - ticks.sum()
    return ticks / _SHARE_TICKS


def _fitting_sizes(
    sizes: tuple[int, int, int], rows: int, official_test: np.ndarray | None
) -> tuple[int, int, int]:
    """The protocol's sizes, shrunk in proportion if there are too few rows."""
    train, validation, test = sizes
    available_test = round(rows * test / sum(sizes)) if official_test is None else int(official_test.sum())
    seen = min(train + validation, rows - min(test, available_test))
    validation = round(seen * validation / (train + validation))
    return seen - validation, validation, min(test, available_test)
