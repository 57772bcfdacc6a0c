"""Stakes scale a case's error costs, so its purchases are worth more and it must be surer to stop."""

from typing import Any, TypeVar

import numpy as np

from dmp_jax.core.node import Array, is_traced, namespace
from dmp_jax.core.stop import Limits, Stop
from dmp_jax.inference.model import Model

# A stake of 0 counts as this share of the typical one, so that it can be divided by.
_LEAST = 1e-9

Rule = TypeVar("Rule", Stop, Limits)


def read_stakes(stakes: Any, num_rows: int) -> np.ndarray:
    """[N] checked amounts, from one for each row or one for all."""
    try:
        amounts = np.asarray(stakes, np.float64)
    except (TypeError, ValueError):
        raise ValueError("stakes must be numbers, such as each loan's amount") from None
    if amounts.shape not in ((), (num_rows,)):
        raise ValueError(f"stakes has the shape {amounts.shape}; give one value, or one for each row")
    if (wrong := ~(np.isfinite(amounts) & (amounts >= 0))).any():
        raise ValueError(f"stakes holds {amounts[wrong].flat[0]:g}; each must be a number, 0 or more")
    return np.broadcast_to(amounts, num_rows)


def relative_stakes(model: Model, stakes: Any, num_rows: int) -> Array:
    """[N] stakes as multiples of the model's typical one; None if there are none."""
    if stakes is None:
        return None
    stakes = stakes if is_traced(stakes) else read_stakes(stakes, num_rows)
    return namespace(stakes).maximum(stakes / (model.typical_stake or 1), _LEAST).astype(np.float32)


def staked(rule: Rule, relative: Array) -> Rule:
    """The `tradeoff` and `confidence` for cases with these relative stakes."""
    if relative is None:
        return rule
    xp, tradeoff, confidence = namespace(rule, relative), rule.tradeoff, rule.confidence
    if confidence is not None:
        # A confidence of 0 means "buy nothing" at any stake.
        confidence = xp.where(confidence > 0, xp.maximum(1 - (1 - confidence) / relative, 0), confidence)
    return rule.replace(tradeoff=None if tradeoff is None else tradeoff / relative, confidence=confidence)
