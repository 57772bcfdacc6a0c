"""A fitted model: a policy, with all that it needs to read a table and keep a bill."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from dmp_jax.core.catalog import Catalog
from dmp_jax.core.node import Array, Node, static
from dmp_jax.core.policy import Policy
from dmp_jax.core.stop import Stop
from dmp_jax.tables.encoding import Encoder
from dmp_jax.tables.modalities import Modalities
from dmp_jax.tables.schema import Schema


class Model(Node):
    """What `fit` returns. It is a pytree, so it can be passed into `jit`.

    Attributes:
        policy: what was learned.
        modalities: the price list.
        catalog: the same as arrays, for the pursuit step.
        encoder: turns a row's numbers into the policy's features.
        error_costs: [K, K] the cost of each [truth, prediction].
        stop: what `pursue` uses when it is given none.
        schema: turns a table into numbers.
        classes: the labels, sorted.
        method: the settings that it was fitted with, or None if it was trained by hand.
        validation_digest: identifies the validation rows, in any order.
        label_name: the name of the label's column, if it had one.
        decimal_comma: True if it was fitted from a file with decimal commas, so that `1.234` is in doubt.
    """

    policy: Policy
    modalities: Modalities
    catalog: Catalog
    encoder: Encoder
    error_costs: Array
    stop: Stop
    schema: Schema = static()
    classes: tuple[Any, ...] = static()
    method: Any = static(default=None)
    validation_digest: str | None = static(default=None)
    label_name: str | None = static(default=None)
    decimal_comma: bool | None = static(default=None)

    def __repr__(self) -> str:
        return f"Model({self.method}, {len(self.modalities)} modalities, {len(self.classes)} classes)"


def digest(numbers: np.ndarray) -> str:
    """Identifies the rows of [N, D] numbers, in whatever order. Repeats count, as few may be distinct."""
    return hashlib.sha256(
        b"".join(sorted(row.tobytes() for row in np.nan_to_num(numbers, nan=np.inf)))
    ).hexdigest()


def has_learned_from(model: Model, x: Any) -> bool:
    """Whether this table is the validation rows, and the final classifier went on to learn from them."""
    remembers = model.policy.without_validation_rows() is not model.policy
    return remembers and digest(model.schema.numbers(x)) == model.validation_digest


def fair_on(model: Model, x: Any) -> Model:
    """The model that these rows can judge fairly: itself, or itself as it was before learning from them."""
    return (
        model.replace(policy=model.policy.without_validation_rows()) if has_learned_from(model, x) else model
    )


def reprice(model: Model, prices: Mapping[Any, Any]) -> Model:
    """Returns the model with new prices for the named modalities and fees, without fitting again.

    Its saved `Stop` is kept; `calibrate` again if that was chosen to meet a mean cost.
    """
    modalities = model.modalities.repriced(prices)
    return model.replace(modalities=modalities, catalog=model.catalog.replace(prices=modalities.prices))
