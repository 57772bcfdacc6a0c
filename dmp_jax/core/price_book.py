"""What an item needs, what it adds to a bill, and how long it takes. NumPy and JAX arrays are read alike."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core.money import Prices
from dmp_jax.core.node import Array, Node, is_traced, namespace


class Timing(Node):
    """A price list's `delay` and `charged` columns.

    Attributes:
        delays: each item's wait, counted in exact ticks as money is; None without that column.
        per_round: [I] the fees that are paid again in each round.
        own: [M, R] marks those of `needs` that a modality requires itself, and not through another modality.
    """

    delays: Prices | None
    per_round: Array
    own: Array


class PriceBook(Node):
    """Items 0 to M-1 are the modalities; the fees follow, up to I. Amounts are in ticks.

    A *basket* is a mask over the modalities. `settled` is a mask over the items that need no more payment.

    Attributes:
        prices: each item's own price.
        needs: [M, R] all that each modality requires, directly or not, each item after the items that it
            requires itself. Padded with I.
        timing: None if the list gives no delays and charges every fee once.
    """

    prices: Prices
    needs: Array
    timing: Timing | None

    @property
    def num_modalities(self) -> int:
        return len(self.needs)

    @property
    def num_items(self) -> int:
        return len(self.prices.ticks)

    def needed(self, per_item: Array, padding: int | bool) -> Array:
        """Looks up [I] or [M] values for `needs`, giving [M, R]; slots past the values get `padding`."""
        xp = namespace(self.needs, per_item)
        filler = xp.full(self.num_items + 1 - len(per_item), padding, per_item.dtype)
        return xp.concatenate([per_item, filler])[self.needs]

    @functools.cached_property
    def requirements(self) -> np.ndarray:
        """[M, I] on the host, each modality with all that it requires."""
        return self._marked(np.asarray(self.needs))

    def items(self, baskets: Array) -> Array:
        """[..., I] the modalities of [..., M] baskets, with all that they require."""
        return self._union(baskets, self.needs)

    def bill(self, items: Array) -> Array:
        """[...] the price of [..., I] items, which may be marked or counted."""
        return (items * self.prices.ticks).sum(axis=-1, dtype=np.int32)

    def due(self, settled: Array, modality: Array) -> Array:
        """[I] what is charged when a modality is bought, once its prerequisites are held."""
        xp = namespace(self, settled, modality)
        items = xp.append(xp.asarray(self._charged)[modality], modality)
        return xp.any(xp.arange(self.num_items)[:, None] == items, axis=1) & ~settled

    def due_together(self, settled: Array, basket: Array, one_round: Array) -> tuple[Array, Array]:
        """The [I] items that would then be settled, and the bill, for a basket in one round or one by one."""
        due = self._union(basket, self._charged) & ~settled
        if self.timing is None:
            return settled | due, self.bill(due)
        separate = self.timing.per_round & ~one_round
        again = (self._per_round_fees * basket).sum(dtype=np.int32) * ~one_round
        return settled | (due & ~separate), self.bill(due & ~separate) + again

    def payments(self, items: np.ndarray, order: np.ndarray, rounds: np.ndarray) -> np.ndarray:
        """[n, I] on the host, how often each case paid for its [n, I] items, given [n, T] as in `Trace`."""
        counts = items.astype(np.int32)
        if self.timing is None:
            return counts
        for fee in np.flatnonzero(self.timing.per_round & ~self.costless):
            pays = np.append(np.any((self.needs == fee) & self.timing.own, axis=1), False)[order]
            paid_up_to = np.maximum.accumulate(np.where(pays, rounds, -1), axis=1)
            new_round = np.diff(paid_up_to, axis=1, prepend=-1) > 0
            counts[:, fee] = np.sum(pays & (new_round | (rounds < 0)), axis=1)
        return counts

    def prices_given(self, settled: Array) -> Array:
        """[M] what each modality would add to the bill, with the prerequisites that it still lacks."""
        owed, ticks = ~self.needed(settled, True), self.needed(self.prices.ticks, 0)
        price = self.prices.ticks[: self.num_modalities]
        if self.timing is not None:
            owed &= self._charged < self.num_items
            lacking = owed & (self.needs < self.num_modalities)
            # A modality that waits for a prerequisite falls in a later round, and pays for that one.
            owed |= lacking.any(axis=1, keepdims=True) & self._repeated
            price = price + (self.needed(self._per_round_fees, 0) * lacking).sum(axis=1, dtype=np.int32)
        return price + (ticks * owed).sum(axis=1, dtype=np.int32)

    @property
    def full_prices(self) -> Array:
        """[M] each modality's price when nothing is held."""
        return self.prices_given(np.zeros(self.num_items, bool))

    @property
    def costless(self) -> Array:
        """[I] the items with no price and no delay."""
        return (self.prices.ticks == 0) & (self.delays.ticks == 0)

    @property
    def free(self) -> Array:
        """[M] the modalities that a case takes at the start: they and all that they need are costless."""
        return self.costless[: self.num_modalities] & self.needed(self.costless, True).all(axis=1)

    @property
    def delays(self) -> Prices:
        """Each item's wait. In a list that gives none, whatever has a price takes 1."""
        if self.timing is not None and self.timing.delays is not None:
            return self.timing.delays
        priced = (self.prices.ticks > 0).astype(np.int32)
        return Prices(ticks=priced, decimals=np.int32(0), ticks_per_unit=np.float32(1))

    def waits_given(self, settled: Array) -> Array:
        """[M] each modality's wait: the longest of its own and those of the fees that are due with it."""
        xp, delays = namespace(self, settled), self.delays.ticks
        fees = ~self.needed(settled, True) & (self.needs >= self.num_modalities)
        of_fees = self.needed(delays, 0) * (fees & (self._charged < self.num_items))
        return xp.maximum(delays[: self.num_modalities], of_fees.max(axis=1, initial=0))

    def in_sequence(self, waits: Array, held: Array, matters: Array) -> Array:
        """[2, M] the rounds and the time that each modality takes, with its longest chain of prerequisites.

        Chains are followed only if that `matters`.
        """
        xp, lacking = namespace(self, waits, held, matters), ~self.needed(held, True)
        own = xp.stack([xp.sign(waits), waits])

        def lengthen(search: tuple[Array, Array]) -> tuple[Array, Array]:
            before = xp.stack([self.needed(amounts, 0) for amounts in search[1]])
            longer = own + xp.max(before * lacking, axis=2)
            return xp.any(longer != search[1]), longer

        search = matters & lacking.any(), own
        if xp is jnp and lacking.size:
            return jax.lax.while_loop(lambda search: search[0], lengthen, search)[1]
        while lacking.size and search[0]:
            search = lengthen(search)
        return search[1]

    def carried_over(self, settled: Array) -> Array:
        """[I] what stays settled when a round ends."""
        return settled if self.timing is None else settled & ~(self.timing.per_round & ~self.costless)

    @property
    def _repeated(self) -> Array:
        """[M, R] the per-round fees that each modality pays itself."""
        assert self.timing is not None
        return self.needed(self.timing.per_round, False) & self.timing.own

    @property
    def _per_round_fees(self) -> Array:
        return (self.needed(self.prices.ticks, 0) * self._repeated).sum(axis=1, dtype=np.int32)

    @property
    def _charged(self) -> Array:
        """`needs` without the per-round fees of prerequisites, which were paid in their own rounds."""
        if self.timing is None:
            return self.needs
        others = self.needed(self.timing.per_round, False) & ~self.timing.own
        return namespace(self).where(others, self.num_items, self.needs)

    def _marked(self, needs: Array) -> Array:
        marked = np.eye(self.num_modalities, self.num_items + 1, dtype=bool)
        places = np.arange(self.num_modalities)[:, None], needs
        if is_traced(needs):
            return jnp.asarray(marked).at[places].set(True)[:, :-1]
        marked[places] = True
        return marked[:, :-1]

    def _union(self, baskets: Array, needs: Array) -> Array:
        if not needs.shape[1]:
            fees = [(0, 0)] * (baskets.ndim - 1) + [(0, self.num_items - self.num_modalities)]
            return namespace(baskets).pad(baskets, fees)
        return baskets.astype(np.float32) @ self._marked(needs).astype(np.float32) > 0
