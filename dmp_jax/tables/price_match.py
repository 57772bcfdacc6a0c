"""Matching a provider's price list, which may sell far more than a table holds, to that table."""

import re
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from dmp_jax.tables.names import listed, match_names, name_key, nearest, quoted

# How alike two names must be for one to count as a misspelling of the other.
_MISSPELT = 0.75


def match_table(
    rows: Sequence[Mapping[str, Any]], columns: Sequence[str], not_for_sale: Collection[str] = ()
) -> list[dict[str, Any]]:
    """The rows that a table with these columns can use, spelled as it spells them. A warning names the rest.

    A modality that the table lacks and another requires stays on the bill, as a fee.

    Args:
        rows: As `Modalities.from_rows` takes them, with `columns` and `requires` as tuples.
        columns: The table's.
        not_for_sale: Those of them that nobody meant to price, such as the label.

    Raises:
        ValueError: A priced column seems misspelt, or the table has none of them.
    """
    priced = dict.fromkeys(name for row in rows for name in row["columns"] if isinstance(name, str))
    spelling: dict[Any, Any] = {
        name: columns[found[0]] for name, found in match_names(priced, columns).items()
    }
    absent = [name for name in priced if name not in spelling]
    spelling |= {name: name for row in rows for name in row["columns"] if not isinstance(name, str)}
    unpriced = set(columns) - set(spelling.values()) - set(not_for_sale)
    refuse_near_miss(absent, sorted(unpriced), "the table lacks the priced column")
    if absent and not spelling:
        raise ValueError(f"the table lacks every priced column, {listed(absent)}; it has {listed(columns)}")

    matched = [dict(row, columns=tuple(spelling[c] for c in row["columns"] if c in spelling)) for row in rows]
    if not absent:
        return matched
    needed = {name_key(row["name"]) for row in matched if row["columns"]}
    while (
        more := {name_key(n) for r in matched if name_key(r["name"]) in needed for n in r["requires"]}
        - needed
    ):
        needed |= more
    fees = [
        old["name"]
        for old, new in zip(rows, matched, strict=True)
        if old["columns"] and not new["columns"] and name_key(old["name"]) in needed
    ]
    still = f"; {listed(fees)} is still charged where it is required" if fees else ""
    warnings.warn(
        f"the table has no column {listed(absent)}, which is priced and not used{still}", stacklevel=2
    )
    exact = {row["name"] for row in matched if row["columns"]}
    loose = set(map(name_key, exact))
    return [r for r in matched if r["name"] in exact or name_key(r["name"]) in needed - loose]


def refuse_near_miss(absent: Iterable[str], spare: Sequence[str], problem: str) -> None:
    """Raises an error if an `absent` name was probably meant for one of the `spare` ones."""
    bare = {_bare(name): name for name in spare}
    for name in absent if spare else ():
        if any(_bare(part) in bare for part in re.split("[,;\n]", name)[1:]):
            raise ValueError(f"{problem} {quoted(name)}; put '|' between several names")
        if close := bare.get(_bare(name)) or nearest(name, spare, likeness=_MISSPELT):
            raise ValueError(
                f"{problem} {quoted(name)}; did you mean {quoted(close)}? If not, delete one of them"
            )


def _bare(name: str) -> str:
    """A name without punctuation or anything in brackets, such as a unit."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name_key(name)) or name
