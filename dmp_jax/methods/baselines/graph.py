"""What Lptree, DAG, CSTC and ASTC share: a case descends a graph whose nodes are baskets of modalities."""

import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core.catalog import revealed
from dmp_jax.core.node import Array
from dmp_jax.core.policy import Evidence
from dmp_jax.methods.fallback import Fallback, Plan
from dmp_jax.training.task import Task


def descend(
    fallback: Fallback, evidence: Evidence, baskets: Array, following: Array, logits: Array, depth: int
) -> Plan:
    """Goes from node 0 as far as what is held allows, and asks for the basket of the node where it halts.

    Args:
        fallback: tells what is held.
        evidence: the case.
        baskets: [V, M] all that must be held at each node.
        following: [V] where each node sends this case; itself, to stop. Read only if its basket is held.
        logits: [V, K] each node's class scores, likewise.
        depth: no path has more nodes.
    """
    baskets = jnp.asarray(baskets)
    ready = jnp.all(fallback.holds(evidence) | ~baskets, axis=1)

    def move(_: int, nodes: tuple[Array, Array]) -> tuple[Array, Array]:
        reached, ahead = nodes
        return jnp.where(ready[ahead], ahead, reached), jnp.where(ready[ahead], following[ahead], ahead)

    reached, ahead = jax.lax.fori_loop(0, depth, move, (jnp.int32(0), jnp.int32(0)))
    return Plan(
        wants=baskets[ahead], logits=logits[reached], on_path=fallback.holds_only(evidence, baskets[reached])
    )


class Pricing:
    """The price list on the host, for [..., M] baskets of modalities.

    Attributes:
        items: [M, I] each modality with all that it requires.
        free: [M] the basket that every case starts with.
        singles: [M, M] the least basket that holds each modality.
        item_prices: [I].
    """

    def __init__(self, task: Task) -> None:
        self._catalog, self._budget = task.catalog, task.limits.budget
        self._book = book = task.catalog.book
        self.items, self.free = book.requirements, book.free
        self.singles = self.items[:, : book.num_modalities] | self.free
        self.item_prices = book.prices.money(book.prices.ticks)

    def price(self, baskets: np.ndarray) -> np.ndarray:
        """The bill, with each fee and prerequisite once."""
        return self._catalog.prices.money(self._ticks(baskets))

    def allows(self, baskets: np.ndarray) -> np.ndarray:
        """Whether the budget and `max_steps` given to `fit` permit each basket."""
        steps = np.sum(baskets & ~self.free, axis=-1)
        return (self._ticks(baskets) <= self._budget) & (steps <= self._catalog.max_steps)

    def additions(self, basket: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[M] what each modality would add to one basket's bill, and [M] whether `fit` would allow that."""
        ticks = self._book.prices_given(self._book.items(basket)) * ~basket
        steps = np.sum((self.singles | basket) & ~self.free, axis=1)
        allowed = (self._ticks(basket) + ticks <= self._budget) & (steps <= self._catalog.max_steps)
        return self._catalog.prices.money(ticks), allowed & ~basket

    def features(self, baskets: np.ndarray) -> np.ndarray:
        """[..., F] what each basket reveals."""
        return revealed(self._catalog, baskets)

    def _ticks(self, baskets: np.ndarray) -> np.ndarray:
        return self._book.bill(self._book.items(baskets))
