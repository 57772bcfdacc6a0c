"""Checks and encodes the user's raw rows, giving the `Task` that a method learns from."""

import numbers
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from dmp_jax.core.catalog import Catalog
from dmp_jax.core.node import Array, sampled, take
from dmp_jax.core.policy import Policy
from dmp_jax.core.stop import Stop
from dmp_jax.inference.limits import resolve
from dmp_jax.inference.model import Model, digest
from dmp_jax.tables import labels as label_tools
from dmp_jax.tables.encoding import Encoder, Scaling
from dmp_jax.tables.modalities import Modalities
from dmp_jax.tables.names import fold
from dmp_jax.tables.schema import Schema, as_table, column_names, take_rows
from dmp_jax.training.splits import group_codes, split_rows
from dmp_jax.training.storage import encode
from dmp_jax.training.task import Rows, Task

_STATISTICS_ROWS = 100_000


def prepare(
    key: Array,
    x: Any,
    y: Any,
    modalities: Modalities | None = None,
    *,
    validation: tuple[Any, ...] | None = None,
    max_steps: int | None = None,
    budget: float | None = None,
    sample_weight: Any = None,
    error_costs: Mapping[Any, float] | None = None,
    groups: Any = None,
    scaling: Scaling = "standard",
    progress: bool = False,
) -> Task:
    """The first half of `fit`, whose arguments it shares. `scaling` is as in `Method`."""
    label_name = label_tools.label_name(y)
    x = as_table(x)
    groups = None if groups is None else group_codes(groups, len(x))
    x, y, weights = _labelled_rows(x, y, sample_weight, "x")
    groups = None if groups is None else _with_weight(groups, sample_weight)
    modalities = _unit_prices(x) if modalities is None else modalities
    if not isinstance(modalities, Modalities):
        raise ValueError("modalities must come from Modalities.from_groups, from_csv or from_rows")
    _refuse_priced_label(label_name, modalities, x)
    if max_steps is not None and (not isinstance(max_steps, numbers.Integral) or max_steps < 1):
        raise ValueError(f"max_steps is {max_steps!r}; it must be a whole number, 1 or more")

    schema = Schema.infer(x, modalities)
    x_val, training = x, (np.arange(len(x)), y, weights)
    classes = label_tools.find_classes(y)
    if validation is None:
        training, held_out = (take(training, rows) for rows in split_rows(key, y, groups=groups))
    else:
        if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
            raise ValueError("validation must be (x, y) or (x, y, sample_weight)")
        x_val, y_val, weights_val = (*validation, None)[:3]
        x_val, y_val, weights_val = _labelled_rows(x_val, y_val, weights_val, "validation")
        if (y.dtype.kind == "U") == (y_val.dtype.kind == "U"):
            y_val = label_tools.respelled(y_val, classes)
            classes = label_tools.find_classes(np.concatenate([y, y_val]))
        held_out = np.arange(len(x_val)), y_val, weights_val

    sample = training[0][sampled(len(training[0]), _STATISTICS_ROWS)]
    encoder = Encoder.fit(schema, schema.numbers(x, sample), scaling)
    catalog = Catalog(
        prices=modalities.prices,
        needs=modalities.needs,
        reveals=encoder.members[:, encoder.source],
        billed=np.array(modalities.billed),
        overlapping=bool(encoder.members.sum(axis=0).max() > 1),
        max_steps=min(int(max_steps or len(modalities)), len(modalities)),
    )
    blank = Model(
        policy=Policy(),
        modalities=modalities,
        catalog=catalog,
        encoder=encoder,
        error_costs=label_tools.error_cost_matrix(error_costs, classes),
        stop=Stop(budget=float(budget) if isinstance(budget, int | Decimal) else budget),
        schema=schema,
        classes=classes,
        validation_digest=digest(schema.numbers(x_val, held_out[0])),
        label_name=label_name,
    )
    return Task(
        train=_encode(blank, x, *training),
        validation=_encode(blank, x_val, *held_out),
        blank=blank,
        limits=take(resolve(blank, None, 1), 0),
        progress=progress,
    )


def _labelled_rows(x: Any, y: Any, sample_weight: Any, what: str) -> tuple[Any, np.ndarray, np.ndarray]:
    x = as_table(x)
    if not len(x):
        raise ValueError(f"{what} has no rows")
    rows = x, label_tools.read_labels(y, len(x)), label_tools.read_weights(sample_weight, len(x))
    return tuple(_with_weight(part, sample_weight) for part in rows)


def _with_weight(rows: Any, sample_weight: Any) -> Any:
    """Drops the rows of weight 0, which count as no rows at all."""
    if sample_weight is None or np.all(kept := np.asarray(sample_weight, np.float64) > 0):
        return rows
    return take_rows(rows, np.flatnonzero(kept))


def _unit_prices(x: Any) -> Modalities:
    names = [str(name).replace("|", "/").strip() or f"column {j}" for j, name in enumerate(column_names(x))]
    return Modalities.from_groups(np.arange(len(names)), np.ones(len(names)), names=names)


def _refuse_priced_label(label_name: str | None, modalities: Modalities, x: Any) -> None:
    if label_name is None:
        return
    names = column_names(x)
    for modality, columns in zip(modalities.names, modalities.columns, strict=True):
        spelled = [names[c] if isinstance(c, int) and 0 <= c < len(names) else c for c in columns]
        if fold(label_name) in map(fold, spelled):
            raise ValueError(
                f"the label {label_name!r} is also for sale, in {modality!r}, so the model could buy the "
                "answer; take it out of the price list and the table"
            )


def _encode(blank: Model, x: Any, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Rows:
    return Rows(
        values=encode(blank, x, rows),
        labels=label_tools.class_indices(labels, blank.classes),
        weights=(weights / weights.mean()).astype(np.float32),
    )
