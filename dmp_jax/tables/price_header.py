"""Telling which of a price list's columns is which, under the headings that providers use."""

import re
import warnings
from collections.abc import Sequence

from dmp_jax.tables.names import listed, match_names, name_key, nearest, quoted

FIELDS = ["name", "cost", "columns", "requires", "if_missing", "delay", "charged"]
SYNONYMS = {"price": "cost", "column": "columns", "require": "requires"}
CHARGED = {
    **dict.fromkeys(["once", "per case", "once per case", "per patient", "one time", "one off"], "once"),
    **dict.fromkeys(["per round", "each round", "every round", "once per round"], "per round"),
}
NOTHING = ("", "-", "none", "na", "n/a")

# A heading counts if it holds one of these words, and its cells look right. The first words come first.
_COST_WORDS = [
    {"cost", "costs", "price", "prices"},
    {"charge", "fee", "amount", "rate", "tariff", "preis", "prix"},
]
_NOT_A_COST = {"code", "center", "centre", "id", "no", "group", "type", "year", "vat", "tax", "discount"}
_CURRENCY = {"currency", "currency code", "ccy", "curr"}
_NAME_WORDS = [
    {"name"},
    {"test", "item", "service", "procedure", "analyte", "modality", "feature", "panel"},
    {"description"},
]
_REQUIRES = re.compile(r"requir.*|pre ?req.*|depend.*|needs?|after")
_COLUMNS = re.compile(r"(?:table |data )?(?:columns?|fields?|features?|variables?)(?: names?| s)?")
_DELAY = re.compile(r"delays?(?: in)?(?: (\w+))?")
# By field, the headings and the cells that suggest it in a column that is not read.
_RESEMBLING = {
    "delay": (r".*\b(delays?|turn ?around|tat|wait(ing)?|lead time|latency)\b.*", ()),
    "charged": ("charged .*", ("per round", "each round", "every round")),
    "if_missing": ("(if|when) .*", ("billed", "not ordered")),
}
_AMOUNT = re.compile(r"(?:\W|[A-Z]{1,3})*[0-9][0-9.,' \u00a0\u202f]*.{0,4}|\W+")
# How alike a heading must be to a field's name to count as a misspelling of it.
_MISSPELT = 0.75


def words(text: str) -> str:
    """A heading or a keyword without its case and punctuation."""
    return " ".join(re.findall(r"[^\W_]+", name_key(text)))


def delay_unit(heading: str) -> str:
    """The unit in a heading such as `Delay (h)`."""
    return (match[1] or "") if (match := _DELAY.fullmatch(words(heading))) else ""


def find_fields(
    path: str, header: list[str], columns: Sequence[Sequence[str]], wanted: Sequence[str]
) -> dict[str, int]:
    """The position of each of the `wanted` fields that the list has, given each column's cells."""
    found = match_names(FIELDS, header)
    for synonym, places in match_names(SYNONYMS, header).items():
        found.setdefault(SYNONYMS[synonym], places)
    filled = [[cell for cell in cells if name_key(cell) not in NOTHING] for cells in columns]

    def others() -> list[int]:
        return [
            j for j, name in enumerate(header) if name and not any(j in places for places in found.values())
        ]

    def headed(choices: list[int], rankings: list[set[str]]) -> list[int]:
        matches = ([j for j in choices if ranking & set(words(header[j]).split())] for ranking in rankings)
        return next(filter(None, matches), [])

    def holds_amounts(j: int) -> bool:
        return 2 * sum(bool(_AMOUNT.fullmatch(cell)) for cell in filled[j]) > len(filled[j])

    def amounts() -> list[int]:
        # "Price incl. VAT" is a cost, and "VAT rate" is not.
        bare = {j: re.split(r" (?:in|ex|with|plus)", words(header[j]))[0] for j in others()}
        return [j for j in bare if holds_amounts(j) and _NOT_A_COST.isdisjoint(bare[j].split())]

    if "cost" not in found:
        found["cost"] = headed(amounts(), _COST_WORDS)
    if "name" not in found:
        text = [j for j in others() if len(filled[j]) > len(columns[j]) / 2 and not holds_amounts(j)]
        found["name"] = headed(text, _NAME_WORDS) or (text if len(text) == 1 else [])
    if "delay" not in found and (delays := [j for j in others() if _DELAY.fullmatch(words(header[j]))]):
        found["delay"] = delays
    if "columns" not in found:
        found["columns"] = [j for j in others() if _COLUMNS.fullmatch(words(header[j])) and filled[j]]
    for field in wanted:
        if len(places := found.get(field, [])) > 1:
            raise ValueError(
                f"{path} has more than one column called {field!r} or the like: "
                f"{listed(header[j] for j in places)}. Head only the right one {field!r}."
            )
        if field in ("name", "cost") and not places:
            raise _lacks(path, field, header)
    for j in others():
        if words(header[j]) in _CURRENCY and len(set(map(name_key, filled[j]))) > 1:
            warnings.warn(
                f"{path}: the column {quoted(header[j])} holds {listed(dict.fromkeys(filled[j]), 4)}, and is "
                "ignored. Convert the costs to one currency.",
                stacklevel=2,
            )
    if more := [header[j] for j in headed(amounts(), _COST_WORDS)]:
        used = quoted(header[found["cost"][0]])
        warnings.warn(f"{path}: the costs are those under {used}; {listed(more)} is ignored.", stacklevel=2)
    if "requires" in wanted:
        _find_requires(path, header, columns, others(), found)
    # A list from before these fields existed may have something else under their names.
    is_own = {"delay": lambda cell: re.search("[0-9]", cell), "charged": lambda cell: words(cell) in CHARGED}
    for field in is_own.keys() & wanted:
        for j in found.get(field, []):
            if filled[j] and not any(map(is_own[field], filled[j])):
                found[field] = []
                what = "waits, such as 2 h" if field == "delay" else "'once' or 'per round'"
                warnings.warn(
                    f"{path}: the column {quoted(header[j])} is ignored, since it holds "
                    f"{quoted(filled[j][0])} and not {what}.",
                    stacklevel=2,
                )
    for field in {"columns", "if_missing"} & set(wanted):
        if not found.get(field) and nearest(field, [header[j] for j in others()], likeness=_MISSPELT):
            raise _lacks(path, field, header)
    for field, (heading, cell) in _RESEMBLING.items():
        for j in others() if field in wanted and field not in found else ():
            is_headed = re.fullmatch(heading, words(header[j])) or nearest(
                field, [header[j]], likeness=_MISSPELT
            )
            if (is_headed and filled[j]) or any(words(text) in cell for text in filled[j]):
                warnings.warn(
                    f"{path}: the column {quoted(header[j])} is ignored. If it is meant as {field!r}, "
                    "head it so.",
                    stacklevel=2,
                )
    return {field: found[field][0] for field in wanted if found.get(field)}


def _find_requires(
    path: str,
    header: list[str],
    columns: Sequence[Sequence[str]],
    others: list[int],
    found: dict[str, list[int]],
) -> None:
    """Passing over the prerequisites would leave them off every bill, so any column of names is looked at."""
    names = [name_key(name) for name in columns[found["name"][0]]]
    known = set(names) - set(NOTHING)
    for j in others:
        entries = [
            (name_key(entry), own)
            for cell, own in zip(columns[j], names, strict=True)
            for entry in re.split(r"\\?\||[,;+&/\n]| and " if name_key(cell) not in known else r"\|", cell)
            if name_key(entry) not in NOTHING
        ]
        names_others = any(entry in known and entry != own for entry, own in entries)
        is_headed = _REQUIRES.fullmatch(words(header[j])) or nearest(
            "requires", [header[j]], likeness=_MISSPELT
        )
        if is_headed and "requires" not in found and entries and all(entry in known for entry, _ in entries):
            found["requires"] = [j]
        elif names_others or (is_headed and entries and "requires" not in found):
            warnings.warn(
                f"{path}: the column {quoted(header[j])} is ignored. If it names what must be paid for "
                "first, head it 'requires', and give each such item a row.",
                stacklevel=2,
            )


def _lacks(path: str, field: str, header: list[str]) -> ValueError:
    return ValueError(
        f"{path} has no column {field!r}; its header reads {listed(filter(None, header))}. "
        f"The header of a price list is: {', '.join(FIELDS)}. Only the first two are needed."
    )
