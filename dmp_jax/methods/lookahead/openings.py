"""Openings: the panel that a case buys first, given its budget."""

from collections.abc import Sequence
from typing import Self

import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array, Node
from dmp_jax.core.policy import Offer
from dmp_jax.core.price_book import PriceBook

# A fixed number, so that every set of openings shares one compiled program. The last ends their range.
SLOTS = 11
# Keeps float32 from losing a panel that fits the budget exactly.
_ROUNDING = 1 + 1e-5


class Openings(Node):
    """A panel for each of L ranges of budget. It may be empty.

    Attributes:
        book: the prices of training.
        levels: [L] the rising budgets at which the ranges start, padded with infinity.
        panels: [L, M].
    """

    book: PriceBook
    levels: Array
    panels: Array

    @classmethod
    def of(cls, book: PriceBook, ticks: Sequence[int] = (), panels: Sequence[np.ndarray] = ()) -> Self:
        """From the starts of the ranges, in ticks. Ranges past the last of `panels` have none."""
        levels, padded = np.full(SLOTS, np.inf, np.float32), np.zeros((SLOTS, book.num_modalities), bool)
        levels[: len(ticks)] = book.prices.money(np.array(ticks, np.int32))
        padded[: len(panels)] = np.reshape(panels, (-1, book.num_modalities))
        return cls(book=book, levels=levels, panels=padded)

    def wanted(self, acquired: Array, offer: Offer, inflation: Array) -> Array:
        """[M] what the case still lacks of its opening; nothing, if any of that cannot be had."""
        taken = acquired | offer.pending
        budget = offer.money_left / inflation + self.book.prices.money(self.book.bill(self.book.items(taken)))
        level = jnp.sum(self.levels <= budget * _ROUNDING) - 1
        lacking = jnp.asarray(self.panels)[level] & ~taken
        # With a tradeoff, money that is left over has a value, and the budget is no longer the plan.
        return lacking & (level >= 0) & (offer.tradeoff == 0) & jnp.all(offer.legal | ~lacking)
