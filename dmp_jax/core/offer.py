"""What a case may buy next: the rules of money, steps, prerequisites and time."""

import jax.numpy as jnp

from dmp_jax.core.case import Case
from dmp_jax.core.catalog import Catalog
from dmp_jax.core.money import UNLIMITED
from dmp_jax.core.node import Array, Node
from dmp_jax.core.policy import Offer
from dmp_jax.core.stop import Limits, Reason


class Terms(Node):
    """The terms on which a case could have each modality. Money and time are in ticks.

    Attributes:
        price: [M] with the prerequisites that it lacks.
        later_price: [M] the same in a later round.
        wait: [M] for its own result.
        ready: [M] it is not held or pending, and its prerequisites have arrived.
        left: [M] it would show something new, and it or a prerequisite could be ordered now.
        obstacle: [M] the `Reason` why it and its prerequisites do not fit the limits; `OPEN` if they do.
        reserved: the price of what is pending.
    """

    price: Array
    later_price: Array
    wait: Array
    ready: Array
    left: Array
    obstacle: Array
    reserved: Array

    @property
    def legal(self) -> Array:
        return self.left & (self.obstacle == Reason.OPEN)

    @property
    def dead_end(self) -> Array:
        """The `Reason` to give if nothing is legal: the obstacle of whatever came nearest."""
        nearest = jnp.max(self.obstacle * self.left)
        return jnp.where(nearest > 0, nearest, Reason.NOTHING_LEFT.value)


def _pending(limits: Limits, case: Case) -> Array:
    """A constant where there are no rounds, which lets the compiler drop all that depends on it."""
    return jnp.zeros_like(case.ruled_out) if limits.rounds is None else case.pending


def find_terms(catalog: Catalog, limits: Limits, case: Case, index: Array) -> Terms:
    """The terms after `index` purchases."""
    book, pending = catalog.book, _pending(limits, case)
    covered, reserved = book.due_together(case.settled, pending, limits.in_rounds)
    price, wait = book.prices_given(covered), book.waits_given(case.settled)
    lacking = ~book.needed(case.acquired, True)
    unordered = ~case.acquired & ~pending
    ready = unordered & ~lacking.any(axis=1)

    left = unordered & ~case.ruled_out & ~jnp.any(lacking & book.needed(case.ruled_out, False), axis=1)
    left &= ready | jnp.any(book.needed(ready, False), axis=1)
    if catalog.overlapping:
        reveals = jnp.asarray(catalog.reveals, jnp.float32)
        unseen = ~case.held & (pending.astype(jnp.float32) @ reveals == 0)
        left &= (reveals @ unseen.astype(jnp.float32) > 0) | limits.required

    purchases = index + pending.sum() + 1 + jnp.sum(~book.needed(~unordered, True), axis=1)
    obstacle = jnp.int32(Reason.OPEN)
    if limits.rounds is not None:
        rounds, time = book.in_sequence(wait, case.acquired, limits.in_rounds)
        late = (time > limits.deadline - case.clock.elapsed) & limits.in_rounds
        obstacle = jnp.where(late, Reason.DEADLINE.value, obstacle)
        obstacle = jnp.where(rounds > limits.rounds - case.clock.rounds, Reason.ROUNDS.value, obstacle)
    obstacle = jnp.where(purchases > catalog.max_steps, Reason.MAX_STEPS.value, obstacle)
    obstacle = jnp.where(price > limits.budget - case.spent - reserved, Reason.BUDGET.value, obstacle)
    later_price = price if book.timing is None else book.prices_given(book.carried_over(covered))
    return Terms(
        price=price,
        later_price=later_price,
        wait=wait,
        ready=ready,
        left=left,
        obstacle=obstacle,
        reserved=reserved,
    )


def offer_on(terms: Terms, catalog: Catalog, limits: Limits, case: Case, index: Array) -> Offer:
    """The terms as a policy sees them, in money and time rather than ticks."""
    prices, delays = catalog.prices, catalog.book.delays
    money_left = prices.money(limits.budget - case.spent - terms.reserved)
    time_left = delays.money(limits.deadline - case.clock.elapsed)
    return Offer(
        prices=prices.money(terms.price),
        own_prices=prices.money(jnp.asarray(prices.ticks)[: catalog.num_modalities]),
        legal=terms.legal,
        money_left=jnp.where(limits.budget == UNLIMITED, jnp.inf, money_left),
        tradeoff=limits.tradeoff,
        step=index,
        steps_left=catalog.max_steps - index,
        pending=_pending(limits, case),
        rounds_left=jnp.float32(jnp.inf if limits.rounds is None else limits.rounds - case.clock.rounds),
        time_left=jnp.where(limits.deadline == UNLIMITED, jnp.inf, time_left),
        delays=delays.money(terms.wait),
        round_fees=prices.money(terms.later_price - terms.price),
        sequential=limits.rounds is None,
    )


def make_offer(catalog: Catalog, limits: Limits, case: Case, index: Array) -> tuple[Offer, Array]:
    """What is for sale after `index` purchases, and the `Reason` to give if nothing is legal."""
    terms = find_terms(catalog, limits, case, index)
    return offer_on(terms, catalog, limits, case, index), terms.dead_end
