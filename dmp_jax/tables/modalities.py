"""The price list: which columns are sold together, for how much, and after what."""

import collections
import functools
import graphlib
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from dmp_jax.core.money import Prices
from dmp_jax.core.node import Array, Node, static
from dmp_jax.core.price_book import PriceBook, Timing
from dmp_jax.tables.names import match_names, name_key, split_names, suggestion
from dmp_jax.tables.price_match import match_table

MAX_ITEMS = 5000
_KEYS = ("name", "cost", "columns", "requires", "if_missing", "delay", "charged")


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
        delays: each item's wait, if the list gives any.
        per_round: the fees that are charged in each round, if any are.
        not_ordered: the modalities whose gaps in a history mean that nobody ordered them, if there are any.
    """

    prices: Prices
    names: tuple[str, ...] = static()
    fees: tuple[str, ...] = static()
    columns: tuple[tuple[str | int, ...], ...] = static()
    requires: tuple[tuple[int, ...], ...] = static()
    billed: tuple[bool, ...] = static()
    width: int | None = static(default=None)
    delays: Prices | None = None
    per_round: tuple[int, ...] | None = static(default=None)
    not_ordered: tuple[int, ...] | None = static(default=None)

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
                none), `requires` (names of other rows), `if_missing` ("declined", "billed" or "not ordered"),
                `delay`, and for a fee `charged` ("once" or "per round").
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
        _refuse_twins(items)
        index = _NameIndex(names)
        for item in items:
            for name in item["requires"]:
                if index(name) is None:
                    hint = suggestion(name, names)
                    raise ValueError(f"{item['name']!r} requires {name!r}, which has no row; {hint}")
        requires = tuple(tuple(index(name) for name in item["requires"]) for item in items)
        _buying_order(requires, names)
        delays = [item["delay"] for item in items]
        return cls(
            prices=Prices.of([item["cost"] for item in items], names),
            names=tuple(names[:count]),
            fees=tuple(names[count:]),
            columns=tuple(item["columns"] for item in items[:count]),
            requires=requires,
            billed=tuple(item["if_missing"] == "billed" for item in items[:count]),
            delays=None if set(delays) == {None} else Prices.of([d or 0 for d in delays], names, "delay"),
            per_round=tuple(i for i, item in enumerate(items) if item["per_round"]) or None,
            not_ordered=tuple(m for m in range(count) if items[m]["if_missing"] == "not ordered") or None,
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
        items = np.isin(range(len(self.items)), self.with_needs(basket))
        return float(self.prices.money(self.book.bill(items)))

    def with_needs(self, basket: Iterable[str | int]) -> list[int]:
        """The items on the bill for these modalities."""
        chosen = [self.index(name) for name in basket]
        return sorted({*chosen, *self.needs[chosen].ravel().tolist()} - {len(self.items)})

    def index(self, name: str | int, *, fees: bool = False) -> int:
        """The number of a modality, or with `fees` of any item, given its name or number."""
        if isinstance(name, bool | np.bool_):
            raise ValueError(f"{name} names no modality; list modalities by name or number, not as a mask")
        names = self.items if fees else self.names
        position = name if isinstance(name, numbers.Integral) else self._position_of(name)
        if position is None or not 0 <= int(position) < len(names):
            raise ValueError(f"there is no modality {name!r}; {suggestion(name, names)}")
        return int(position)

    @functools.cached_property
    def _position_of(self) -> "_NameIndex":
        return _NameIndex(self.items)

    @functools.cached_property
    def needs(self) -> np.ndarray:
        """[M, R] all that each modality requires, laid out as `PriceBook.needs`."""
        order = np.array(_buying_order(self.requires, self.items))
        reach = (self._reach(self.requires) & ~np.eye(len(order), dtype=bool))[: len(self), order]
        needs = np.full((len(self), reach.sum(axis=1).max()), len(order), np.int32)
        for row, marked in zip(needs, reach, strict=True):
            row[: marked.sum()] = order[marked]
        return needs

    @functools.cached_property
    def book(self) -> PriceBook:
        """The list as arrays."""
        timing = None
        if self.delays is not None or self.per_round:
            fees_only = [() if item < len(self) else direct for item, direct in enumerate(self.requires)]
            through_fees = self._reach(fees_only)
            own = [through_fees[list(direct)].any(axis=0) for direct in self.requires[: len(self)]]
            timing = Timing(
                delays=self.delays,
                per_round=np.isin(range(len(self.items)), self.per_round or ()),
                own=np.take_along_axis(np.pad(own, [(0, 0), (0, 1)]), self.needs, axis=1),
            )
        return PriceBook(prices=self.prices, needs=self.needs, timing=timing)

    def _reach(self, requires: Sequence[Sequence[int]]) -> np.ndarray:
        """[I, I] each item with all that it requires, directly or not."""
        reach = np.eye(len(requires), dtype=bool)
        for item in _buying_order(requires, self.items):
            for direct in requires[item]:
                reach[item] |= reach[direct]
        return reach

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


def for_table(modalities: Modalities, columns: Sequence[str]) -> Modalities:
    """The part of a provider's list that a table with these columns can use."""
    priced = {column for sold in modalities.columns for column in sold if isinstance(column, str)}
    if len(match_names(priced, columns)) == len(priced):
        return modalities
    rows = [_as_row(modalities, item) for item in range(len(modalities.items))]
    return Modalities.from_rows(match_table(rows, columns))


def _as_row(modalities: Modalities, item: int) -> dict[str, Any]:
    """An item as `from_rows` takes it."""
    prices, delays, is_fee = modalities.prices, modalities.delays, item >= len(modalities)
    if_missing = "billed" if not is_fee and modalities.billed[item] else "declined"
    return {
        "name": modalities.items[item],
        "cost": prices.exact(prices.ticks[item]),
        "columns": () if is_fee else modalities.columns[item],
        "requires": tuple(modalities.items[required] for required in modalities.requires[item]),
        "if_missing": "not ordered" if item in (modalities.not_ordered or ()) else if_missing,
        "charged": "per round" if item in (modalities.per_round or ()) else "once",
    } | ({} if delays is None else {"delay": delays.exact(delays.ticks[item])})


class _NameIndex:
    """Finds a name as it is spelled or, where only one fits, up to case and spacing."""

    def __init__(self, names: Sequence[str]) -> None:
        keys = collections.Counter(map(name_key, names))
        self._loose = {name_key(name): i for i, name in enumerate(names) if keys[name_key(name)] == 1}
        self._exact = {name: i for i, name in enumerate(names)}

    def __call__(self, name: Any) -> Any:
        return self._exact.get(str(name), self._loose.get(name_key(name)))


def _refuse_twins(items: Sequence[Mapping[str, Any]]) -> None:
    """Names may differ only in case if they sell different columns, such as t and T."""
    alike: dict[str, list[Mapping[str, Any]]] = {}
    for item in items:
        for twin in alike.setdefault(name_key(item["name"]), []):
            own, other = set(item["columns"]), set(twin["columns"])
            if twin["name"] == item["name"] or not (own and other and own.isdisjoint(other)):
                raise ValueError(f"two rows are named {item['name']!r}; give each its own name")
        alike[name_key(item["name"])].append(item)


def _several(cell: Any) -> tuple[Any, ...]:
    if isinstance(cell, str):
        cell = split_names(cell)
    entries = [] if cell is None else cell if isinstance(cell, Iterable) else [cell]
    return tuple(
        dict.fromkeys(int(e) if isinstance(e, numbers.Integral) else str(e).strip() for e in entries)
    )


def _read_row(row: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(row, Mapping):
        # A data frame's records have NaN in their empty cells. An empty cost is refused later, by name.
        empty = {key for key, cell in row.items() if isinstance(cell, float) and np.isnan(cell)} - {"cost"}
        row = {
            key: None if key in empty else cell
            for key, cell in row.items()
            if key != "name" or key not in empty
        }
    if not isinstance(row, Mapping) or "name" not in row or "cost" not in row:
        raise ValueError(f"each row of a price list is a dict with a name and a cost, not {row!r}")
    name = str(row["name"]).strip()
    if not name or "|" in name:
        raise ValueError(f"{name!r} cannot name a modality: a name is not empty and holds no '|'")
    if stray := [key for key in row if key not in _KEYS and row[key] is not None]:
        raise ValueError(f"the row {name!r} has the unknown key {stray[0]!r}; {suggestion(stray[0], _KEYS)}")
    if_missing = name_key(row.get("if_missing") or "declined")
    if if_missing not in ("declined", "billed", "not ordered"):
        raise ValueError(
            f"if_missing of {name!r} is {row['if_missing']!r}; write declined, billed or not ordered"
        )
    charged = name_key(row.get("charged") or "once")
    if charged not in map(name_key, ("once", "per case", "per round")):
        raise ValueError(f"charged of {name!r} is {row['charged']!r}; write once or per round")
    if (per_round := charged == name_key("per round")) and _several(row.get("columns")):
        raise ValueError(f"{name!r} has columns, so it is bought once; only a fee can be charged per round")
    return {
        "name": name,
        "cost": row["cost"],
        "columns": _several(row.get("columns")),
        "requires": _several(row.get("requires")),
        "if_missing": if_missing,
        "delay": (row["delay"] or 0) if "delay" in row else None,
        "per_round": per_round,
    }


def _buying_order(requires: Sequence[Sequence[int]], names: Sequence[str]) -> list[int]:
    try:
        return list(graphlib.TopologicalSorter(dict(enumerate(requires))).static_order())
    except graphlib.CycleError as error:
        cycle = " requires ".join(repr(names[item]) for item in reversed(error.args[1]))
        raise ValueError(f"the requirements form a cycle: {cycle}; remove one of them") from None
