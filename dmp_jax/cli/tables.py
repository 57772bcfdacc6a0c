"""From the files that the flags name to the rows that the library takes."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dmp_jax.cli.flags import Options, UsageError
from dmp_jax.cli.output import about
from dmp_jax.inference.model import Model
from dmp_jax.tables.cells import as_number, category
from dmp_jax.tables.modalities import Modalities
from dmp_jax.tables.names import fold, listed, quoted
from dmp_jax.tables.price_list import read_price_list

if TYPE_CHECKING:
    import pandas as pd

    from dmp_jax.tables.columns import Kind
    from dmp_jax.tables.files import TableFile

_ROLES: dict[str, Kind] = {"label": "text", "id": "verbatim", "weight": "number"}


class Labelled(NamedTuple):
    """Rows with their labels. `ids` and `weights` are None unless their flags were given."""

    x: pd.DataFrame
    y: pd.Series
    ids: np.ndarray | None = None
    weights: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Labelled:
        ids, weights = (None if part is None else part[rows] for part in (self.ids, self.weights))
        return Labelled(self.x.iloc[rows], self.y.iloc[rows], ids, weights)


def read_for_fitting(options: Options) -> tuple[Labelled, Modalities, bool]:
    """--data and --prices, checked against each other, and whether --data has decimal commas."""
    entries = read_price_list(options.prices, decimal=options.decimal) if options.prices else []
    priced = [column for entry in entries for column in entry["columns"]]
    table, roles = _open(options, priced, {role: getattr(options, role) for role in _ROLES})
    if not entries:
        priced = [name for name in table.names if name not in roles.values()]
        entries = [{"name": name.replace("|", "/"), "cost": 1, "columns": [name]} for name in priced]
        if not entries:
            raise ValueError(
                f"{table.path} has no columns to predict from. Add them, or check its separator."
            )
    spelling = dict(zip(priced, table.find(priced, f"which {options.prices} prices"), strict=True))
    with about(options.prices or table.path):
        modalities = Modalities.from_rows(
            entry | {"columns": [spelling[column] for column in entry["columns"]]} for entry in entries
        )
    kinds: dict[str, Kind | None] = dict.fromkeys(spelling.values())
    for role, name in roles.items():
        if name in kinds:
            raise ValueError(
                f"{options.prices}: {quoted(name)} is for sale, but it is also the --{role} column. "
                "Take it out of the price list."
            )
    if unused := [name for name in table.names if name not in kinds and name not in roles.values()]:
        warnings.warn(f"{table.path}: columns in no modality are never used: {listed(unused)}", stacklevel=2)
    for name in table.find(options.categories or (), "which --categories names"):
        if name in kinds:
            kinds[name] = "text"

    frame = table.read(kinds | {name: _ROLES[role] for role, name in roles.items()})
    # As categories, text such as "1", "2", "3+" is not taken for numbers again.
    x = frame[list(kinds)].astype({name: "category" for name in kinds if frame[name].dtype.kind != "f"})
    rows = _labelled(table.path, frame, x, roles)
    return rows._replace(y=_classes(table.path, rows.y)), modalities, table.uses_decimal_comma


def read_for_testing(options: Options, model: Model) -> Labelled:
    """Reads --data with its labels, as the model's columns and classes."""
    label = options.label or model.label_name
    if label is None:
        raise UsageError(f"{options.model} does not know its label's column; give --label=COLUMN")
    reader = _ModelColumns(options, model, {"label": label, "id": options.id, "weight": options.weight})
    frame = reader.table.read(reader.kinds)
    rows = _labelled(options.data, frame, reader.x(frame), reader.roles)
    known = {category(name): name for name in model.classes} | {str(name): name for name in model.classes}
    classes = {text: known.get(text, known.get(category(text))) for text in rows.y.unique()}
    if stray := [text for text, name in classes.items() if name is None]:
        raise ValueError(
            f"{options.data}, row {(rows.y == stray[0]).idxmax()}: the label {quoted(stray[0])} is not "
            f"one of the model's, {listed(model.classes)}. Correct it, or delete the row."
        )
    return rows._replace(y=rows.y.map(classes))


def read_for_predicting(options: Options, model: Model) -> Iterator[tuple[pd.DataFrame, list[str]]]:
    """Yields --data a chunk at a time, as the model's columns and the rows' ids, if any."""
    reader = _ModelColumns(options, model, {"id": options.id})
    previous, may_warn = None, not options.id
    for frame in reader.table.chunks(reader.kinds):
        rows = frame.index.to_numpy() if previous is None else np.append(previous, frame.index)
        if may_warn and len(before_gaps := rows[:-1][np.diff(rows) > 1]):
            may_warn = False
            warnings.warn(
                f"{options.data}, row {before_gaps[0] + 1}: blank rows get no prediction, so later ones move "
                "up. Give --id to match predictions to cases.",
                stacklevel=2,
            )
        previous = rows[-1] if len(rows) else None
        if (empty := frame.isna().all(axis=1)).any():
            warnings.warn(
                f"{options.data}, row {empty.idxmax()}: every value is missing. Delete it if it is no case.",
                stacklevel=2,
            )
        yield reader.x(frame), frame[reader.roles["id"]].fillna("").tolist() if options.id else []


class _ModelColumns:
    """Finds a model's columns in --data."""

    def __init__(self, options: Options, model: Model, roles: Mapping[str, str | None]) -> None:
        schema, modalities = model.schema, model.modalities
        self._named = all(isinstance(column.name, str) for column in schema.columns)
        wanted = [str(column.name) for column in schema.columns] if self._named else []
        self.table, self.roles = _open(options, wanted, roles, presume_point=not model.decimal_comma)
        if self._named:
            # A table need not hold what will never be bought.
            forbidden = {modalities.index(name) for name in model.stop.forbid}
            needed = {j for m, members in enumerate(schema.members) if m not in forbidden for j in members}
            columns = [schema.columns[j] for j in sorted(needed)]
            names = self.table.find([str(column.name) for column in columns], "which the model may buy")
            self._layout = wanted
        else:
            columns = list(schema.columns)
            self._layout = [n for n in self.table.names if n not in (*self.roles.values(), model.label_name)]
            if len(self._layout) != schema.width or any(map(_is_value, enumerate(self._layout))):
                raise ValueError(
                    f"{self.table.path}: the model was fitted on an array, so the table needs a header and "
                    f"the same {schema.width} columns in the same order; it has {listed(self._layout)}."
                )
            names = [self._layout[column.position] for column in columns]
        self.kinds: dict[str, Kind | None] = {
            name: "number" if column.categories is None else "text"
            for name, column in zip(names, columns, strict=True)
        }
        for role, name in self.roles.items():
            if name in self.kinds:
                raise UsageError(
                    f"--{role}: {quoted(name)} is one of the model's inputs; name another column"
                )
            self.kinds[name] = _ROLES[role]

    def x(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame.reindex(columns=self._layout)


def _is_value(numbered_name: tuple[int, str]) -> bool:
    """Whether a header's cell is a number other than its own position, and so a row of data."""
    position, name = numbered_name
    return as_number(name) not in (None, position, position + 1)


def _open(
    options: Options, columns: Sequence[str], roles: Mapping[str, str | None], *, presume_point: bool = True
) -> tuple[TableFile, dict[str, str]]:
    """Opens --data, and finds the columns that the flags in `roles` name."""
    from dmp_jax.tables.files import TableFile

    given = {role: name for role, name in roles.items() if name is not None}
    table = TableFile(
        options.data,
        expected=[*columns, *given.values()],
        decimal=options.decimal,
        presume_point=presume_point,
    )
    found = {role: table.find([name], f"for --{role}")[0] for role, name in given.items()}
    if len(set(found.values())) < len(found):
        raise UsageError(f"{' and '.join(f'--{role}' for role in found)} must name different columns")
    return table, found


def _labelled(path: str, frame: pd.DataFrame, x: pd.DataFrame, roles: Mapping[str, str]) -> Labelled:
    if frame.empty:
        raise ValueError(f"{path} has no rows under its header. Add a row for each case.")
    for role, name in roles.items():
        wrong = frame[name].isna() | (role == "weight" and frame[name] < 0)
        if wrong.any():
            problem = "missing or negative" if role == "weight" else "missing"
            others = f" (and in {wrong.sum() - 1:,} more rows)" if wrong.sum() > 1 else ""
            raise ValueError(
                f"{path}, row {wrong.idxmax()}, column {quoted(name)}: the {role} is {problem}{others}. "
                "Fill it in, or delete the row."
            )
    ids = frame[roles["id"]].map(fold).to_numpy(str) if "id" in roles else None
    weights = frame[roles["weight"]].to_numpy() if "weight" in roles else None
    if weights is not None and not weights.any():
        raise ValueError(
            f"{path}, column {quoted(roles['weight'])}: every weight is 0. Give some rows weight."
        )
    rows = Labelled(x, frame[roles["label"]], ids, weights)
    return rows if weights is None else rows.take(np.flatnonzero(weights))


def _classes(path: str, labels: pd.Series) -> pd.Series:
    """Gives each class its commonest spelling, and makes whole numbers numbers, so that 2 sorts before 10."""
    spellings: dict[str, list[str]] = {}
    for text in labels.value_counts().sort_index().sort_values(ascending=False, kind="stable").index:
        spellings.setdefault(category(text), []).append(text)
    if merged := next((texts for texts in spellings.values() if len(texts) > 1), None):
        warnings.warn(
            f"{path}: the labels {listed(merged)} count as one class. Rename them if they differ.",
            stacklevel=2,
        )
    whole = all(re.fullmatch("0|-?[1-9][0-9]{0,8}", key) for key in spellings)
    classes: dict[str, Any] = {
        t: int(key) if whole else texts[0] for key, texts in spellings.items() for t in texts
    }
    return labels.map(classes)
