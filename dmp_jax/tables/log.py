"""A log of decisions: a table with the values that each case held, and a few columns on how it went."""

import dataclasses
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from dmp_jax.tables.column import Column, Value
from dmp_jax.tables.frames import distinct_cells, is_frame, where_in_table
from dmp_jax.tables.names import listed, name_key, quoted, split_names
from dmp_jax.tables.schema import Schema
from dmp_jax.tables.words import category, is_missing, truth

FIELDS = {
    f"dmp_{name}": name
    for name in ("prediction", "referred", "cost", "bought", "declined", "explored", "chance", "model")
}
"""The log's own columns. The prefix keeps them apart from the user's."""
_NEEDED = ("dmp_cost", "dmp_bought", "dmp_declined", "dmp_explored", "dmp_chance")


def entry(
    schema: Schema,
    values: Mapping[int, Value],
    *,
    bought: Sequence[str],
    declined: Sequence[str],
    **fields: Any,
) -> dict[str, Any]:
    """One row of a log. `values` are by index into the schema's columns, and `fields` are the rest."""
    columns = sorted(enumerate(schema.columns), key=lambda pair: pair[1].position)
    # An array's columns are found by position, so those that are not for sale keep their places.
    row = {} if isinstance(columns[0][1].name, str) else dict.fromkeys(map(str, range(schema.width)))
    row |= {str(column.name): _with_unit(column, values.get(j)) for j, column in columns}
    fields |= {"bought": "|".join(bought), "declined": "|".join(declined)}
    return row | {name: fields[field] for name, field in FIELDS.items()}


def model_tag(fingerprint: str) -> str:
    """How a log names a model. The letter keeps a spreadsheet from taking it for a number."""
    return f"m{fingerprint[:12]}"


def _with_unit(column: Column, value: Value) -> Value:
    """A model that is fitted on the log must learn the unit, or it could not read the next case."""
    return column.with_unit(f"{value:.15g}") if column.unit and isinstance(value, float) else value


def is_log(names: Container[Any]) -> bool:
    """Whether a table with these columns is a log. One that has lost some of its own is refused."""
    if not (found := [name for name in FIELDS if name in names]):
        return False
    if absent := [name for name in _NEEDED if name not in found]:
        raise ValueError(
            f"the table has the log's column {found[0]!r} but lacks {listed(absent)}; keep all the columns "
            "that start with dmp_, or none"
        )
    return True


@dataclasses.dataclass(frozen=True)
class Log:
    """The log's own columns for N rows. Rows from elsewhere may stand among them, and are not `logged`.

    Attributes:
        chance: [N] the chance that each case had of exploring; NaN if it is not logged, as is `cost`.
        bought: [N] names with "|" between them, as is `declined`.
        model: [N] as `model_tag` gives it.
    """

    chance: np.ndarray
    explored: np.ndarray
    cost: np.ndarray
    bought: np.ndarray
    declined: np.ndarray
    model: np.ndarray

    @classmethod
    def of(cls, x: Any) -> "Log":
        """Reads and checks a data frame's columns."""
        chance = _read(x, "dmp_chance", _share, "a share between 0 and 1")
        cost = _read(x, "dmp_cost", _amount, "an amount")
        explored = _read(x, "dmp_explored", lambda cell: (False, True).index(truth(cell)), "yes or no")
        if (wrong := np.ptp(1 * np.isnan([chance, cost, explored]), axis=0) > 0).any():
            raise ValueError(
                f"row {x.index[wrong.argmax()]}: dmp_cost, dmp_explored and dmp_chance must all be filled, "
                "or all be empty in a row that is not from a log"
            )
        texts = (_texts(x, name) for name in ("dmp_bought", "dmp_declined", "dmp_model"))
        return cls(chance, explored == 1, cost, *texts)

    def __getitem__(self, rows: Any) -> "Log":
        return Log(*(column[rows] for column in vars(self).values()))

    @property
    def logged(self) -> np.ndarray:
        return ~np.isnan(self.chance)


def split_log(x: Any) -> tuple[Any, Log | None]:
    """A table without the log's own columns, and those columns if it has them."""
    if not is_frame(x) or not is_log(x.columns):
        return x, None
    return x.drop(columns=list(FIELDS), errors="ignore"), Log.of(x)


def marked(texts: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """[N, M] which of these names each text lists. A name that has left the price list is passed over."""
    distinct, where = distinct_cells("", texts)
    keys = [name_key(name) for name in names]
    listed_keys = ({*map(name_key, split_names(text))} for text in distinct)
    return np.array([[key in found for key in keys] for found in listed_keys], bool)[where]


def _read(x: Any, name: str, read: Any, wanted: str) -> np.ndarray:
    distinct, where = distinct_cells(name, x[name])
    values = np.full(len(distinct), np.nan)
    for place, cell in enumerate(distinct):
        try:
            values[place] = np.nan if is_missing(cell) else read(cell)
        except (ValueError, TypeError):
            row = x.index[np.argmax(where == place)]
            raise ValueError(f"{where_in_table(name, row)}: {quoted(cell)} is not {wanted}") from None
    return values[where]


def _amount(cell: Any, most: float = np.inf) -> float:
    if not 0 <= float(cell) <= most:
        raise ValueError
    return float(cell)


def _share(cell: Any) -> float:
    return _amount(cell, 1)


def _texts(x: Any, name: str) -> np.ndarray:
    if name not in x:
        return np.full(len(x), "", object)
    distinct, where = distinct_cells(name, x[name])
    # pandas reads the name "3" as the number 3.0.
    texts = ["" if cell is None else cell if isinstance(cell, str) else category(cell) for cell in distinct]
    return np.array(texts, object)[where]
