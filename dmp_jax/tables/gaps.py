"""Tells the empty cells that nobody ordered from those that were asked for and had no result."""

import numpy as np

from dmp_jax.tables.log import Log, marked
from dmp_jax.tables.modalities import Modalities
from dmp_jax.tables.schema import Schema


def may_have_gaps(modalities: Modalities, log: Log | None) -> bool:
    return log is not None or modalities.not_ordered is not None


def column_groups(schema: Schema) -> list[np.ndarray]:
    """The columns that are always ordered together. Those that panels share form a group of their own."""
    groups = np.unique(schema.membership().T, axis=0, return_inverse=True)[1].ravel()
    return [np.flatnonzero(groups == group) for group in dict.fromkeys(groups.tolist())]


def unordered_cells(
    modalities: Modalities, schema: Schema, numbers: np.ndarray, log: Log | None
) -> np.ndarray:
    """[N, D] the cells of these numbers that a new case could have had, and the history lacks.

    The price list marks a test as `not ordered` where it has no value at all. A log says for itself which
    tests each case asked for.
    """
    members, empty = schema.membership(), np.isnan(numbers)
    flagged = np.isin(np.arange(len(modalities)), modalities.not_ordered or ())
    unasked = np.zeros((len(numbers), len(modalities)), bool)
    if log is not None:
        asked = marked(log.bought, modalities.names) | marked(log.declined, modalities.names)
        unasked = log.logged[:, None] & ~asked & ~modalities.book.free
    cells = np.zeros_like(empty)
    for columns in column_groups(schema):
        owners = members[:, columns[0]]
        skipped = unasked[:, owners].all(axis=1) | (flagged[owners].any() & empty[:, columns].all(axis=1))
        cells[:, columns] = empty[:, columns] & skipped[:, None]
    return cells


def by_modality(schema: Schema, cells: np.ndarray) -> np.ndarray:
    """[N, M] the modalities that have any of these [N, D] cells."""
    return np.stack([cells[:, list(members)].any(axis=1) for members in schema.members], axis=1)
