"""The user's labels, row weights and error costs, as arrays."""

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dmp_jax.core.money import to_decimal
from dmp_jax.tables.cells import category
from dmp_jax.tables.names import listed, suggestion

MAX_CLASSES = 1000


def read_labels(y: Any, num_rows: int) -> np.ndarray:
    """Checks that there is one label for each row, and none is missing."""
    # In a list, NumPy would turn a NaN beside text into the class "nan".
    labels = np.asarray(y, object if isinstance(y, list | tuple) else None)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.shape != (num_rows,):
        raise ValueError(f"x has {num_rows} rows, but y has the shape {labels.shape}; give one label per row")
    if labels.dtype.kind in "fO":
        missing = np.array([is_absent(label) for label in labels.tolist()], bool)
        if missing.any():
            row = y.index[missing.argmax()] if hasattr(y, "iloc") else missing.argmax()
            raise ValueError(f"row {row} has no label; fill it in or drop the row")
    # Python objects become one type, so that they sort.
    return np.array(labels.tolist()) if labels.dtype.kind == "O" else labels


def label_name(y: Any) -> str | None:
    """The name of a series of labels, or of a data frame's only column."""
    names = list(y.columns) if hasattr(y, "columns") else [getattr(y, "name", None)]
    return names[0] if len(names) == 1 and isinstance(names[0], str) else None


def is_absent(label: Any) -> bool:
    return label is None or (
        not isinstance(label, str) and str(label) in ("nan", "inf", "-inf", "<NA>", "NaT")
    )


def find_classes(labels: np.ndarray) -> tuple[Any, ...]:
    """The distinct labels, sorted."""
    if labels.dtype.kind not in "biufU":
        raise ValueError(f"labels must be numbers or text, not {labels.dtype}; convert them first")
    classes = tuple(np.unique(labels).tolist())
    if len(classes) < 2:
        raise ValueError(f"the labels hold only one class, {listed(classes)}; at least two are needed")
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"there are {len(classes)} classes and the limit is {MAX_CLASSES}; is it the label?")
    return classes


def respelled(labels: np.ndarray, classes: Sequence[Any]) -> np.ndarray:
    """Validation labels in the spelling of the training `classes`. Any other is kept, with a warning."""
    distinct, where = np.unique(labels, return_inverse=True)
    spelled = distinct.tolist()
    for place, label in enumerate(spelled):
        with contextlib.suppress(ValueError):
            spelled[place] = classes[class_index(label, classes)]
    if new := [label for label in spelled if label not in classes]:
        warnings.warn(
            f"only validation rows have the label {listed(new)}, so it is not learned", stacklevel=2
        )
    return np.array(spelled)[where]


def class_index(label: Any, classes: Sequence[Any]) -> int:
    """Finds a class: exactly or, where only one fits, up to case and spacing."""
    if label in classes:
        return classes.index(label)
    alike = [k for k, known in enumerate(classes) if category(known) == category(label)]
    if len(alike) != 1:
        raise ValueError(f"the model knows no class {label!r}; {suggestion(label, classes)}")
    return alike[0]


def class_indices(labels: np.ndarray, classes: Sequence[Any]) -> np.ndarray:
    """[N] the index of each label's class."""
    distinct, where = np.unique(labels, return_inverse=True)
    return np.array([class_index(label, classes) for label in distinct.tolist()], np.int32)[where]


def read_weights(sample_weight: Any, num_rows: int) -> np.ndarray:
    """[N] weights; all ones if none are given."""
    if sample_weight is None:
        return np.ones(num_rows)
    try:
        weights = np.asarray(sample_weight, np.float64)
    except (TypeError, ValueError):
        raise ValueError("sample_weight must hold numbers") from None
    if weights.shape != (num_rows,):
        raise ValueError(f"x has {num_rows} rows, but sample_weight has the shape {weights.shape}")
    if not np.all(np.isfinite(weights) & (weights >= 0)) or not weights.any():
        raise ValueError("sample_weight must be finite, not negative, and not all zero")
    return weights


def error_cost_matrix(error_costs: Mapping[Any, Any] | None, classes: Sequence[Any]) -> np.ndarray:
    """[truth, prediction] costs. A mistake that is not listed costs 1, and a right answer 0."""
    matrix = 1 - np.eye(len(classes), dtype=np.float32)
    if not isinstance(error_costs, Mapping | None):
        raise ValueError("error_costs must be a dict, {(truth, prediction): cost}")
    for pair, cost in (error_costs or {}).items():
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise ValueError(f"error_costs has the key {pair!r}; each key is a pair (truth, prediction)")
        amount = float(to_decimal(cost, f"the error cost of {pair!r}"))
        if amount > 1e20:
            raise ValueError(f"the error cost of {pair!r} is {cost}; it must be finite")
        matrix[class_index(pair[0], classes), class_index(pair[1], classes)] = amount
    if np.all(matrix == matrix[:, :1]):
        raise ValueError("error_costs makes every prediction cost the same, so there is nothing to learn")
    return matrix
