"""Builds a training table from extractors, and a price list from the time that they take."""

import json
import os
import statistics
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

import numpy as np

from dmp_jax.serving.extractors import Extractors, Workbench, batches, check_extractors, take_items
from dmp_jax.tables.atomic import replacing
from dmp_jax.tables.modalities import Modalities
from dmp_jax.tables.names import suggestion

if TYPE_CHECKING:
    import pandas as pd


class _Piece(NamedTuple):
    """What one extractor made of one batch. A fee's cells have no columns, and only a frame's have names."""

    cells: np.ndarray
    seconds: float
    names: list[str]


def extract(
    items: Sequence[Any],
    extractors: Extractors,
    *,
    requires: Mapping[str, str | Sequence[str]] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    batch_size: int = 32,
    progress: bool = True,
) -> tuple["pd.DataFrame", Modalities]:
    """Runs every extractor on every item, for `fit`.

    Args:
        items: as in `pursue_lazy`.
        extractors: as in `pursue_lazy`.
        requires: by extractor, the fees whose output it is passed. Whatever is required is a fee.
        cache_dir: a folder that keeps each finished call, so that a second run does only what is left. Calls
            are recognised by the extractor's name and the items, so rename an extractor that you change.
        batch_size: the most items in one call.
        progress: show a progress bar on standard error.

    Returns:
        The table, and a price list in microseconds per item: the median over the batches, which leaves
        out a slow first call.
    """
    import pandas as pd
    from tqdm.auto import tqdm

    check_extractors(extractors)
    runs, fees = batches(items, batch_size), _read_requires(extractors, requires or {})
    if not runs:
        raise ValueError("there are no items to extract from")
    is_fee = {fee for required in fees.values() for fee in required}
    # Refuses bad names and cycles now, before any time is spent.
    _price_list({name: [] if name in is_fee else [name] for name in extractors}, {}, fees)
    if cache_dir is not None:
        Path(cache_dir).mkdir(parents=True, exist_ok=True)

    pieces: dict[str, list[_Piece]] = {name: [] for name in extractors}
    for positions in tqdm(runs, "Extracting", disable=None if progress else True, leave=False):
        bench = Workbench(take_items(items, positions), extractors, fees)
        paths = {} if cache_dir is None else _paths(Path(cache_dir), extractors, bench.items)
        for name in extractors:
            if (piece := _load(paths[name]) if paths else None) is None:
                piece = _compute(bench, name, name in is_fee)
                if paths:
                    _store(paths[name], piece)
            pieces[name].append(piece)

    tables = {name: _table(name, parts) for name, parts in pieces.items()}
    seconds = {n: statistics.median(p.seconds / len(p.cells) for p in parts) for n, parts in pieces.items()}
    columns = {name: list(table.columns) for name, table in tables.items()}
    return pd.concat(tables.values(), axis=1), _price_list(columns, seconds, fees)


def _read_requires(extractors: Extractors, requires: Mapping[str, Any]) -> dict[str, list[str]]:
    fees = {name: [fee] if isinstance(fee, str) else list(fee) for name, fee in requires.items()}
    for name in [*fees, *(fee for required in fees.values() for fee in required)]:
        if name not in extractors:
            raise ValueError(
                f"requires names {name!r}, which has no extractor; {suggestion(name, extractors)}"
            )
    return {name: fees.get(name, []) for name in extractors}


def _price_list(
    columns: Mapping[str, list[str]], seconds: Mapping[str, float], fees: Mapping[str, list[str]]
) -> Modalities:
    return Modalities.from_rows(
        {
            "name": name,
            "cost": max(1, round(1e6 * seconds.get(name, 0))),
            "columns": columns[name],
            "requires": fees[name],
        }
        for name in columns
    )


def _compute(bench: Workbench, name: str, is_fee: bool) -> _Piece:
    rows = range(len(bench.items))
    if is_fee:
        bench.share(name, rows)
    cells = np.zeros((len(rows), 0)) if is_fee else bench.cells(name, rows)
    return _Piece(cells, bench.seconds[name], bench.names.get(name, []))


def _table(name: str, pieces: list[_Piece]) -> "pd.DataFrame":
    import pandas as pd

    own = list(dict.fromkeys(column for piece in pieces for column in piece.names))
    blocks = [
        pd.DataFrame(p.cells, columns=p.names).reindex(columns=own).to_numpy() if p.names else p.cells
        for p in pieces
    ]
    width = max(block.shape[1] for block in blocks)
    for block in blocks:
        # A batch in which every row was None could not show its width.
        if block.shape[1] != width and not pd.isna(block).all():
            raise ValueError(
                f"the extractor {name!r} returned {block.shape[1]} columns for some items and {width} for "
                "others; if you changed it, rename it or empty the cache"
            )
    cells = np.concatenate([b if b.shape[1] == width else np.full((len(b), width), np.nan) for b in blocks])
    names = [name] if width == 1 else [f"{name}[{j}]" for j in own or range(width)]
    return pd.DataFrame(cells, columns=names).infer_objects()


def _paths(folder: Path, extractors: Extractors, items: list[Any]) -> dict[str, Path]:
    import joblib

    batch = [joblib.hash(item) for item in items]
    return {n: folder / f"{quote(str(n), safe='')[:80]}-{joblib.hash((n, batch))}.npz" for n in extractors}


def _store(path: Path, piece: _Piece) -> None:
    cells = piece.cells
    if cells.dtype.kind == "O":
        # NumPy would pickle mixed cells, and reading a pickle can run code.
        text = json.dumps(cells.tolist(), default=lambda c: c.item() if hasattr(c, "item") else str(c))
        cells = np.array(text.encode())
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, cells=cells, seconds=piece.seconds, names=np.array(piece.names, str))


def _load(path: Path) -> _Piece | None:
    """The cached call, or None if it is absent or damaged."""
    try:
        with path.open("rb") as file, np.load(file) as saved:
            cells, seconds, names = saved["cells"], float(saved["seconds"]), saved["names"].tolist()
    except (FileNotFoundError, EOFError, ValueError, KeyError, zipfile.BadZipFile):
        return None
    return _Piece(cells if cells.ndim else np.array(json.loads(cells.item()), object), seconds, names)
