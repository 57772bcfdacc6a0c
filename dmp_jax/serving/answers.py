"""Reads the values that a live case is told, one cell at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dmp_jax.tables.column import Value
from dmp_jax.tables.names import name_key, quoted, suggestion
from dmp_jax.tables.schema import Schema

Cell = Value


class AnswerReader:
    """Turns a user's values into cells, keyed by index into the schema's columns, and cells into numbers."""

    def __init__(self, schema: Schema) -> None:
        self._columns = schema.columns
        self._loose = {name_key(column.name): j for j, column in enumerate(schema.columns)}
        self._exact = {column.name: j for j, column in enumerate(schema.columns)}

    def read(self, values: Any, in_order: Sequence[int] | None = None) -> dict[int, Cell]:
        """Checks values given by column or, where `in_order` lists the columns, as a plain sequence."""
        if hasattr(values, "items"):
            return {j: self._cell(j, value) for j, value in self.by_index(values).items()}
        if in_order is None or not (isinstance(values, list | tuple) or getattr(values, "ndim", 0) == 1):
            example = {self._columns[in_order[0] if in_order else 0].name: 1}
            raise ValueError(f"give values by column, such as {example}, not as {quoted(values)}")
        if len(values) != len(in_order):
            raise ValueError(f"there are {len(values)} values for {len(in_order)} columns; give one for each")
        cells = values if isinstance(values, list | tuple) else np.asarray(values).tolist()
        return {j: self._cell(j, value) for j, value in zip(in_order, cells, strict=True)}

    def by_index(self, values: Mapping[Any, Any]) -> dict[int, Any]:
        """The same values under their columns' indices."""
        found = {}
        for name, value in values.items():
            if (j := self._exact.get(name)) is None and (j := self._loose.get(name_key(name))) is None:
                raise ValueError(f"the model has no column {quoted(name)}; {suggestion(name, self._exact)}")
            if j in found:
                raise ValueError(f"column {self._columns[j].name!r} is given twice; keep one")
            found[j] = value
        return found

    def restore(self, values: Mapping[str, Cell]) -> dict[int, Cell]:
        """Reads cells that were checked before, without repeating the warnings that they got."""
        return {
            j: value
            if isinstance(value, str) and self._columns[j].categories
            else self._columns[j].read(value)
            for j, value in self.by_index(values).items()
        }

    def number(self, j: int, cell: Cell) -> float:
        """The cell as `Schema.numbers` would give it."""
        return self._columns[j].number(cell)

    def _cell(self, j: int, value: Any) -> Cell:
        column = self._columns[j]
        cell = column.read(value)
        if column.is_far(number := column.number(cell)):
            column.warn_if_far(np.array([number + column.offset]))
        return cell
