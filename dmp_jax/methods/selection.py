"""Selects modalities by gain per price: one after another, with fees and prerequisites, or each alone."""

from collections.abc import Callable, Iterator

import numpy as np

from dmp_jax.core.catalog import Catalog
from dmp_jax.core.node import Array

# The loss of a classifier that holds these [M] modalities.
Loss = Callable[[np.ndarray], float]


class Basket:
    """The modalities chosen so far, starting with the free ones, and what the others would add."""

    def __init__(self, catalog: Catalog) -> None:
        self._book, self._count = catalog.book, catalog.num_modalities
        self._paid = np.zeros(self._book.num_items, bool)
        self._paid[: self._count] = self._book.free
        self.order: list[int] = np.flatnonzero(self.held).tolist()

    @property
    def held(self) -> np.ndarray:
        """[M] a copy."""
        return self._paid[: self._count].copy()

    @property
    def spent(self) -> int:
        """The bill, in ticks."""
        return int(self._book.bill(self._paid))

    def prices(self) -> np.ndarray:
        """[M] in ticks, each modality with all that it still requires."""
        return self._book.prices_given(self._paid) * ~self.held

    def price(self, modalities: list[int]) -> int:
        """In ticks, for these modalities together."""
        return int(self._book.bill(self._book.requirements[modalities].any(axis=0) & ~self._paid))

    def purchases(self, modality: int) -> list[int]:
        """The modality's missing prerequisites, and then itself."""
        chain = *self._book.needs[modality], modality
        return [int(m) for m in chain if m < self._count and not self._paid[m]]

    def held_with(self, *modalities: int) -> np.ndarray:
        """[M] what would be held after buying these."""
        held = self.held
        held[[m for modality in modalities for m in self.purchases(modality)]] = True
        return held

    def shared_fees(self) -> Iterator[np.ndarray]:
        """For each unpaid item that several modalities require, those modalities."""
        needs, unpaid = self._book.needs, ~self._paid & (self._book.prices.ticks > 0)
        items, counts = np.unique(
            needs[self._book.needed(unpaid, False) & ~self.held[:, None]], return_counts=True
        )
        for item in items[counts > 1]:
            yield np.flatnonzero((needs == item).any(axis=1) & ~self.held)

    def add(self, modality: int) -> None:
        self.order += self.purchases(modality)
        self._paid |= self._book.requirements[modality]


class Rates:
    """Each modality's gain per price. Gains are dear to measure, so most are remembered from earlier."""

    # How many of the modalities behind one fee are tried together.
    _BUNDLE_SIZES = (2, 4)

    def __init__(self, basket: Basket, loss: Loss) -> None:
        self._basket, self._loss = basket, loss
        self._gains = np.full(len(basket.held), np.inf)

    def ranked(self, fresh: int) -> list[list[int]]:
        """The possible next purchases, best first, after measuring the `fresh` most promising again.

        A purchase is one modality, or a few that share a fee which none of them could justify alone.
        """
        basket = self._basket
        left = np.flatnonzero(~basket.held)
        prices = basket.prices()
        before = self._loss(basket.held)
        promising = left[np.argsort(-rate(self._gains[left], prices[left]), kind="stable")][:fresh]
        for modality in promising:
            self._gains[modality] = before - self._loss(basket.held_with(modality))
        rates = rate(self._gains, prices)
        options = [(rates[m], [int(m)]) for m in (promising if len(promising) else left)]
        for members in list(basket.shared_fees())[:fresh]:
            members = members[np.argsort(-rates[members], kind="stable")].tolist()
            for size in sorted({min(size, len(members)) for size in self._BUNDLE_SIZES}):
                gain = before - self._loss(basket.held_with(*members[:size]))
                options.append((rate(gain, basket.price(members[:size])), members[:size]))
        return [purchase for _, purchase in sorted(options, key=lambda option: -option[0])]


# Picks the next purchase from those ranked.
Chooser = Callable[[Basket, list[list[int]]], list[int]]


def forward_order(
    catalog: Catalog, loss: Loss, measurements: int, choose: Chooser = lambda basket, ranked: ranked[0]
) -> np.ndarray:
    """[M] the free modalities, and then the others by gain per price.

    Every modality is measured once. After about `measurements` more calls of `loss`, the rest are placed by
    their last known gains.
    """
    basket = Basket(catalog)
    rates = Rates(basket, loss)
    fresh = catalog.num_modalities
    measurements += fresh
    while not basket.held.all():
        ranked = rates.ranked(fresh)
        for purchase in [choose(basket, ranked)] if fresh else ranked:
            for modality in purchase:
                basket.add(modality)
        # The first places matter most, so each takes a fixed share of what is left.
        measurements -= len(ranked) + 1
        fresh = max(measurements // 8, 4) if measurements > 0 else 0
    return np.array(basket.order)


def rate(gain: Array, price: Array) -> Array:
    """Gain per price in ticks. Of two that gain nothing, the cheaper is rated higher."""
    price = np.maximum(price, 1e-3)
    return np.where(gain > 0, gain / price, (gain - 1e-9) * price)


def explained(values: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[F] the variance of [N, E] targets that each of [N, F] values explains alone. The weights sum to 1."""
    centred = values - (weights @ values).astype(values.dtype)
    return np.square((targets.T * weights) @ centred).sum(axis=0) / (weights @ np.square(centred) + 1e-9)


def most_telling(told: np.ndarray, prices: np.ndarray, count: int) -> np.ndarray:
    """The places of those that tell most, either outright or for their price."""
    ranks = np.argsort(np.argsort([-told, -told / (prices + 1e-9)]))
    return np.argsort(ranks.min(axis=0), kind="stable")[:count]
