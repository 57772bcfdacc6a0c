"""Exact money: whole ticks of a power of ten chosen for the price list."""

from collections.abc import Sequence
from decimal import ROUND_FLOOR, Context, Decimal, InvalidOperation
from typing import Any

import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array, Node, is_traced

UNLIMITED = 2**31 - 1
# Leaves room in an int32 for `UNLIMITED`.
_MAX_TOTAL_TICKS = 2 * 10**9
# Keeps every amount, and every gain per price, well inside float32.
_MAX_DECIMALS = 20
# Two roundings of a float32: of the budget, and of its product with the ticks in a unit.
_FLOAT32_ROUNDING = 2.5e-7
# The caller's own decimal context must not round a bill.
_EXACT = Context(prec=60, rounding=ROUND_FLOOR)


def to_decimal(value: Any, what: str) -> Decimal:
    """Reads an amount as its shortest decimal, so that float32 22.78 is 22.78."""
    try:
        amount = Decimal(str(np.asarray(value)[()] if hasattr(value, "dtype") else value))
    except InvalidOperation:
        amount = Decimal("NaN")
    if amount.is_nan():
        raise ValueError(f"{what} is {value!r}, which is not a number")
    if amount < 0:
        raise ValueError(f"{what} is {value}; it cannot be negative")
    return amount


def _floor_ticks(amount: Decimal, decimals: int) -> int:
    return int(amount.scaleb(decimals, _EXACT))


class Prices(Node):
    """What each item costs.

    Attributes:
        ticks: [I] int32, the modalities and then the fees.
        decimals: a tick is `10 ** -decimals`.
        ticks_per_unit: `10 ** decimals`, rounded on the host because devices disagree about powers.
    """

    ticks: Array
    decimals: Array
    ticks_per_unit: Array

    @classmethod
    def of(cls, costs: Sequence[Any], names: Sequence[str], what: str = "price") -> "Prices":
        """Chooses the coarsest tick that keeps every price whole.

        A list with more than nine digits between its total and its last decimal is rounded down, so
        that a basket still fits a budget equal to its own price.
        """
        amounts = [to_decimal(c, f"the {what} of {name!r}") for c, name in zip(costs, names, strict=True)]
        for amount, name in zip(amounts, names, strict=True):
            if amount > 10**_MAX_DECIMALS or 0 < amount < Decimal(10) ** -(_MAX_DECIMALS - 5):
                raise ValueError(f"the {what} of {name!r} is {amount}; use 0, or from 1e-15 to 1e20")
        needed = max(-int(amount.normalize(_EXACT).as_tuple().exponent) for amount in amounts)
        decimals = min(max(needed, 0), _MAX_DECIMALS)
        while sum(_floor_ticks(amount, decimals) for amount in amounts) > _MAX_TOTAL_TICKS:
            decimals -= 1
        ticks = [_floor_ticks(amount, decimals) for amount in amounts]
        for count, amount, name in zip(ticks, amounts, names, strict=True):
            if count < amount.scaleb(decimals, _EXACT) * Decimal("0.99"):
                raise ValueError(
                    f"the {what} of {name!r} ({amount}) is too small to count beside a total of "
                    f"{sum(amounts)}; round it to a multiple of {10.0**-decimals:g}"
                )
        return cls(
            ticks=np.array(ticks, np.int32),
            decimals=np.array(decimals, np.int32),
            ticks_per_unit=np.array(10.0**decimals, np.float32),
        )

    def exact(self, ticks: Any) -> Decimal:
        """A number of ticks as a decimal, for printing."""
        return Decimal(int(ticks)).scaleb(-int(self.decimals), _EXACT)

    def money(self, ticks: Array) -> Array:
        """Ticks as floats: on the host the float64 nearest to the exact amount, when traced float32."""
        if is_traced((self, ticks)):
            return jnp.asarray(ticks, jnp.float32) / self.ticks_per_unit
        decimals = int(self.decimals)
        return np.asarray(ticks, np.float64) * 10 ** max(-decimals, 0) / 10.0 ** max(decimals, 0)

    def budget_ticks(self, budget: Array) -> Array:
        """The most ticks that fit each budget."""
        if is_traced((self, budget)):
            scaled = jnp.clip(jnp.asarray(budget, jnp.float32) * self.ticks_per_unit, 0, 2.1e9)
            nearest = jnp.round(scaled)
            on_a_tick = jnp.abs(scaled - nearest) <= _FLOAT32_ROUNDING * scaled
            ticks = jnp.where(on_a_tick, nearest, jnp.floor(scaled)).astype(jnp.int32)
            return jnp.where(ticks > _MAX_TOTAL_TICKS, UNLIMITED, ticks)
        distinct, where = np.unique(np.asarray(budget), return_inverse=True)
        most = self.exact(UNLIMITED)
        amounts = [min(to_decimal(value, "the budget"), most) for value in distinct]
        counts = np.array([_floor_ticks(amount, int(self.decimals)) for amount in amounts], np.int32)
        return counts[where].reshape(np.shape(budget))
