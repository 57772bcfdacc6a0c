"""A price list as arrays, and a row's values as the pursuit step reads them."""

import numpy as np

from dmp_jax.core.money import Prices
from dmp_jax.core.node import Array, Node, static
from dmp_jax.core.price_book import PriceBook, Timing
from dmp_jax.core.target import Target, or_classes


class Catalog(Node):
    """What the pursuit step knows of a problem: what can be bought, and what is predicted.

    Attributes:
        prices: as in `PriceBook`.
        needs: as in `PriceBook`.
        reveals: [M, F] the encoded features that each modality shows.
        billed: [M] whether a modality with no values is paid for rather than declined.
        overlapping: whether any feature belongs to two modalities.
        max_steps: T, the most purchases that a case can make.
        timing: as in `PriceBook`.
        kind: the target, if it is not a class.
    """

    prices: Prices
    needs: Array
    reveals: Array
    billed: Array
    overlapping: bool = static()
    max_steps: int = static()
    timing: Timing | None = None
    kind: Target | None = None

    @property
    def book(self) -> PriceBook:
        return PriceBook(prices=self.prices, needs=self.needs, timing=self.timing)

    @property
    def target(self) -> Target:
        return or_classes(self.kind)

    @property
    def num_modalities(self) -> int:
        return self.reveals.shape[0]

    @property
    def num_features(self) -> int:
        return self.reveals.shape[1]


def revealed(catalog: Catalog, held: np.ndarray) -> np.ndarray:
    """[..., F] on the host, the features that [..., M] modalities reveal."""
    if held.ndim == 1:
        return catalog.reveals[held].any(axis=0)
    if not catalog.overlapping:
        return held[..., catalog.reveals.argmax(axis=0)]
    return held.astype(np.float32) @ catalog.reveals.astype(np.float32) > 0


class Values(Node):
    """One case's encoded row, bought or not. Only the pursuit step reads it.

    Attributes:
        features: [F].
        present: [F] False where the value is missing or its category is unknown.
        available: [M] False where an attempt to buy would be declined.
    """

    features: Array
    present: Array
    available: Array
