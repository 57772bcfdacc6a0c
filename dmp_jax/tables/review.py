"""What a user should know of a training table: how it was read, and what looks wrong in it."""

import collections
import itertools
import re
import warnings

import numpy as np

from dmp_jax.tables import words
from dmp_jax.tables.column import Column
from dmp_jax.tables.modalities import Modalities
from dmp_jax.tables.names import listed
from dmp_jax.tables.schema import Schema

OFTEN_MISSING = 0.1
"""A test that this share of the rows lack can move the figures."""
# The most columns that a line of the summary names.
_NAMED = 12
# A column is judged on a sample of the rows, and only if there are enough.
_SAMPLED_ROWS, _ENOUGH_ROWS = 2000, 20
# A column gives the label away if it leaves this share of the mistakes of a blind guess.
_NEARLY_NONE = 0.02
_ID_NAME = re.compile(r"(?i)(^|[\W_])(id|mrn|index|row|rowid|uid)$|(?-i:[a-z]I[dD])$")


def summary(schema: Schema) -> list[str]:
    """A line for each kind of column: its names, with their units, spans or numbers of categories."""

    def detail(column: Column) -> str:
        if column.kind == "category":
            return str(len(column.categories or ()))
        return column.write_range() if column.kind == "time" else column.unit or ""

    lines = []
    headings = {"number": "Numbers", "time": "Times", "yes/no": "Yes or no", "category": "Categories"}
    for kind, heading in (headings | {"nothing": "Empty"}).items():
        columns = [column for column in schema.columns if (column.holds or column.kind) == kind]
        if len(columns) > _NAMED:
            columns.sort(key=lambda column: not column.unit)
        named = [f"{c.name} ({detail(c)})" if detail(c) else str(c.name) for c in columns[:_NAMED]]
        more = f" and {len(columns) - _NAMED:,} more" if len(columns) > _NAMED else ""
        if columns:
            lines.append(f"{heading}: {', '.join(named)}{more}")
    return lines


def warn_of_odd_classes(*labels: np.ndarray) -> None:
    """Names the classes that look like mistakes, given the labels of each part of a table."""
    counts = collections.Counter(itertools.chain.from_iterable(part.tolist() for part in labels))
    if single := [label for label, count in counts.items() if count == 1]:
        warnings.warn(
            f"only one row has the label {listed(single)}; check that it is a class, and not a typing error, "
            "a total or a line cut short",
            stacklevel=2,
        )
    if missing := [label for label in counts if words.is_missing(label)]:
        warnings.warn(
            f"the label {listed(missing)} is a class; drop its rows if it means missing", stacklevel=2
        )


def warn_of_giveaways(schema: Schema, numbers: np.ndarray, labels: np.ndarray) -> None:
    """Names the columns that look like ids, or like records of the label. Rows are in the table's order."""
    if len(labels) < _ENOUGH_ROWS:
        return
    # Shuffled, so that rows with equal values do not stay sorted by their labels.
    rows = np.random.default_rng(0).permutation(len(labels))[:_SAMPLED_ROWS]
    classes, in_order = np.unique(labels[rows], return_inverse=True)[1], np.argsort(rows)
    ids, giveaways = [], []
    for column, values in zip(schema.columns, numbers[rows].T, strict=True):
        if column.kind == "number" and _is_id(
            column, values[in_order] + np.float64(column.offset), len(labels)
        ):
            ids.append(column.name)
        elif _gives_away(values, classes, ordered=column.kind != "category"):
            giveaways.append(column.name)
    if ids:
        warnings.warn(
            f"column {listed(ids)} looks like an id or a row number, which says nothing of a new case; leave "
            "it out of the table or the price list, or name it in --id",
            stacklevel=2,
        )
    if giveaways:
        warnings.warn(
            f"column {listed(giveaways)} alone nearly gives the label away; check that it is known before "
            "the outcome, and is not a record of it",
            stacklevel=2,
        )


def warn_of_gaps(modalities: Modalities, schema: Schema, numbers: np.ndarray) -> None:
    """Names the priced tests that would often count as declined."""
    shares = [np.isnan(numbers[:, list(members)]).all(axis=1).mean() for members in schema.members]
    often = [
        f"{modalities.names[m]!r} ({shares[m]:.0%} of rows)"
        for m in np.argsort(shares, kind="stable")[::-1]
        if shares[m] >= OFTEN_MISSING
        and not (modalities.billed[m] or modalities.book.free[m])
        and m not in (modalities.not_ordered or ())
    ]
    if often:
        more = f" and {len(often) - _NAMED:,} more" if len(often) > _NAMED else ""
        warnings.warn(
            f"often missing, and so read as declined and free: {', '.join(often[:_NAMED])}{more}. If an "
            "empty cell means that nobody ordered the test, set its if_missing to 'not ordered' in the price "
            "list, or the model and its figures will mislead",
            stacklevel=2,
        )


def _is_id(column: Column, values: np.ndarray, num_rows: int) -> bool:
    """Whole numbers that all differ and are packed close or in order, or many such under an id's name."""
    if np.any(values % 1 != 0):
        return False
    distinct, steps = len(np.unique(values)), np.sign(np.diff(values))
    if distinct >= _ENOUGH_ROWS and _ID_NAME.search(str(column.name)):
        return True
    return distinct == len(values) and bool(np.ptp(values) < 2 * num_rows or np.all(steps == steps[0]))


def _gives_away(values: np.ndarray, classes: np.ndarray, *, ordered: bool) -> bool:
    """Whether rows that are neighbours by value nearly always share a class. Gaps count as one value."""
    order = np.argsort(values, kind="stable")
    values, differ = np.nan_to_num(values[order], nan=np.inf), np.diff(classes[order]) != 0
    pairs = np.ones(len(differ), bool) if ordered else values[1:] == values[:-1]
    by_chance = pairs.sum() * (1 - np.sum((np.bincount(classes) / len(classes)) ** 2))
    # Between the classes' own stretches of an ordered column, the class must change.
    mistakes = differ[pairs].sum() - classes.max() * ordered
    return bool(
        2 * pairs.sum() >= len(pairs) and by_chance >= _ENOUGH_ROWS and mistakes <= _NEARLY_NONE * by_chance
    )
