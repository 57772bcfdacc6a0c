"""The price list: which columns are sold together, for how much, and after what."""

import functools
import graphlib
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from dmp_jax.core.money import Prices
from dmp_jax.core.node import Array, Node, static
from dmp_jax.tables.names import fold, name_key, suggestion

MAX_ITEMS = 5000
_KEYS = ("name", "cost", "columns", "requires", "if_missing")


class Modalities(Node):
    """M groups of columns with their prices, and any fees. Build it with one of the `from_` methods.

    Attributes:
        prices: of the modalities and then the fees.
        names: of the modalities.
        fees: the names of the fees.
        columns: each modality's columns, by name or by position.
        requires: for each modality and then each fee, the items that it requires directly.
        billed: for each modality, whether it is paid for even when it has no values.
        width: the number of columns that the table must have, if known.
    """

    prices: Prices
    names: tuple[str, ...] = static()
    fees: tuple[str, ...] = static()
    columns: tuple[tuple[str | int, ...], ...] = static()
    requires: tuple[tuple[int, ...], ...] = static()
    billed: tuple[bool, ...] = static()
    width: int | None = static(default=None)

    @classmethod
    def from_groups(cls, group: Any, costs: Any, *, names: Sequence[str] | None = None) -> "Modalities":
        """Groups the columns of an array.

        Args:
            group: [D] the modality of each column, from 0; -1 for a column that is not for sale.
            costs: [M] the price of each modality.
            names: [M] their names; by default "0", "1" and so on.
        """
        group = np.asarray(group)
        if group.ndim != 1 or group.dtype.kind not in "iuf" or np.any(group % 1 != 0):
            raise ValueError("group must list one whole number for each column: its modality")
        if np.ndim(costs) != 1:
            raise ValueError("costs must list one price for each modality")
        # A pandas series would hand out its float32 prices widened, with their rounding on show.
        costs = list(np.asarray(costs) if hasattr(costs, "dtype") else costs)
        names = [str(m) for m in range(len(costs))] if names is None else list(names)
        if len(names) != len(costs):
            raise ValueError(f"there are {len(names)} names for {len(costs)} costs")
        if stray := sorted(set(group.tolist()) - set(range(-1, len(costs)))):
            raise ValueError(f"group names modality {stray[0]}, but costs covers 0 to {len(costs) - 1}")
        if empty := sorted(set(range(len(costs))) - set(group.tolist())):
            raise ValueError(f"modality {empty[0]} has a price but no column in group")
        rows = (
            {"name": name, "cost": cost, "columns": np.flatnonzero(group == m).tolist()}
            for m, (name, cost) in enumerate(zip(names, costs, strict=True))
        )
        return cls.from_rows(rows).replace(width=len(group))

    @classmethod
    def from_csv(cls, path: str | os.PathLike[str]) -> "Modalities":
        """Reads a price list from a CSV, TSV or Excel file."""
        from dmp_jax.tables.price_list import read_price_list

        rows = read_price_list(path)
        try:
            return cls.from_rows(rows)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    @classmethod
    def from_rows(cls, rows: Iterable[Mapping[str, Any]]) -> "Modalities":
        """Builds a price list from dicts.

        Args:
            rows: each has a `name` and a `cost`, and may have `columns` (names or positions; a fee has
                none), `requires` (names of other rows) and `if_missing` ("declined" or "billed").
        """
        items = [_read_row(row) for row in rows]
        if len(items) > MAX_ITEMS:
            raise ValueError(
                f"the price list has {len(items)} rows; group columns to stay within {MAX_ITEMS}"
            )
        items.sort(key=lambda item: not item["columns"])
        count = sum(bool(item["columns"]) for item in items)
        if not count:
            raise ValueError("the price list has no row with columns, so there is nothing to buy")
        names = [item["name"] for item in items]
        index: dict[str, int] = {}
        for position, name in enumerate(names):
            if index.setdefault(name_key(name), position) != position:
                raise ValueError(f"two rows are named {name!r}; give each its own name")
        for item in items:
            for name in item["requires"]:
                if name_key(name) not in index:
                    hint = suggestion(name, names)
                    raise ValueError(f"{item['name']!r} requires {name!r}, which has no row; {hint}")
        requires = tuple(tuple(index[name_key(name)] for name in item["requires"]) for item in items)
        _buying_order(requires, names)
        return cls(
            prices=Prices.of([item["cost"] for item in items], names),
            names=tuple(names[:count]),
            fees=tuple(names[count:]),
            columns=tuple(item["columns"] for item in items[:count]),
            requires=requires,
            billed=tuple(item["billed"] for item in items[:count]),
        )

    def __len__(self) -> int:
        return len(self.names)

    @property
    def items(self) -> tuple[str, ...]:
        """The names of the modalities and then the fees."""
        return self.names + self.fees

    @property
    def costs(self) -> Array:
        """[M] each modality's own price."""
        return self.prices.money(self.prices.ticks[: len(self)])

    @property
    def total(self) -> float:
        """The bill for buying everything."""
        return self.price_of(range(len(self)))

    def price_of(self, basket: Iterable[str | int]) -> float:
        """The bill for these modalities and all that they require."""
        return float(self.prices.money(np.asarray(self.prices.ticks)[self.with_needs(basket)].sum()))

    def with_needs(self, basket: Iterable[str | int]) -> list[int]:
        """The items on the bill for these modalities."""
        chosen = [self.index(name) for name in basket]
        return sorted({*chosen, *self.needs[chosen].ravel().tolist()} - {len(self.items)})

    def index(self, name: str | int, *, fees: bool = False) -> int:
        """The number of a modality, or with `fees` of any item, given its name or number."""
        if isinstance(name, bool | np.bool_):
            raise ValueError(f"{name} names no modality; list modalities by name or number, not as a mask")
        names = self.items if fees else self.names
        position = name if isinstance(name, numbers.Integral) else self._positions.get(name_key(name), -1)
        if not 0 <= int(position) < len(names):
            raise ValueError(f"there is no modality {name!r}; {suggestion(name, names)}")
        return int(position)

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        return {name_key(name): position for position, name in enumerate(self.items)}

    @functools.cached_property
    def needs(self) -> np.ndarray:
        """[M, R] all that each modality requires, laid out as `Catalog.needs`."""
        order = np.array(_buying_order(self.requires, self.items))
        reach = np.zeros((len(order), len(order)), bool)
        for item in order:
            for direct in self.requires[item]:
                reach[item] |= reach[direct]
                reach[item, direct] = True
        reach = reach[: len(self), order]
        needs = np.full((len(self), reach.sum(axis=1).max()), len(order), np.int32)
        for row, marked in zip(needs, reach, strict=True):
            row[: marked.sum()] = order[marked]
        return needs

    def repriced(self, costs: Mapping[Any, Any]) -> "Modalities":
        """A copy in which the named modalities and fees have new prices."""
        if not hasattr(costs, "items"):
            raise ValueError(f"new prices must be a dict, {{name: price}}, not a {type(costs).__name__}")
        amounts: list[Any] = [self.prices.exact(ticks) for ticks in np.asarray(self.prices.ticks)]
        # A pandas series would hand out its float32 prices widened.
        pairs = (
            zip(costs.keys(), np.asarray(costs), strict=True) if hasattr(costs, "dtype") else costs.items()
        )
        for name, cost in pairs:
            amounts[self.index(name, fees=True)] = cost
        return self.replace(prices=Prices.of(amounts, self.items))


def _several(cell: Any) -> tuple[Any, ...]:
    if isinstance(cell, str):
        cell = [part for part in cell.split("|") if part.strip()]
    entries = [] if cell is None else cell if isinstance(cell, Iterable) else [cell]
    return tuple(
        dict.fromkeys(int(e) if isinstance(e, numbers.Integral) else str(e).strip() for e in entries)
    )


def _read_row(row: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(row, Mapping):
        # A data frame's records have NaN in their empty cells. An empty cost is refused later, by name.
        empty = {key for key, cell in row.items() if isinstance(cell, float) and np.isnan(cell)} - {"cost"}
        row = {key: cell for key, cell in row.items() if key not in empty}
    if not isinstance(row, Mapping) or "name" not in row or "cost" not in row:
        raise ValueError(f"each row of a price list is a dict with a name and a cost, not {row!r}")
    name = str(row["name"]).strip()
    if not name or "|" in name:
        raise ValueError(f"{name!r} cannot name a modality: a name is not empty and holds no '|'")
    if stray := [key for key in row if key not in _KEYS]:
        raise ValueError(f"the row {name!r} has the unknown key {stray[0]!r}; {suggestion(stray[0], _KEYS)}")
    if_missing = fold(row.get("if_missing") or "declined")
    if if_missing not in ("declined", "billed"):
        raise ValueError(f"if_missing of {name!r} is {row['if_missing']!r}; write declined or billed")
    return {
        "name": name,
        "cost": row["cost"],
        "columns": _several(row.get("columns")),
        "requires": _several(row.get("requires")),
        "billed": if_missing == "billed",
    }


def _buying_order(requires: Sequence[Sequence[int]], names: Sequence[str]) -> list[int]:
    try:
        return list(graphlib.TopologicalSorter(dict(enumerate(requires))).static_order())
    except graphlib.CycleError as error:
        cycle = " requires ".join(repr(names[item]) for item in reversed(error.args[1]))
        raise ValueError(f"the requirements form a cycle: {cycle}; remove one of them") from None
