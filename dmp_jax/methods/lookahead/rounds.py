"""What goes into a round, and what is left for afterwards."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from dmp_jax.core.node import Array
from dmp_jax.core.policy import Offer

# A purchase that is less likely than this to be needed, once the round's results are in, waits for them.
_LEAST_NEED = 0.4
# Keeps float32 from losing a round that fits the deadline exactly, or a price that fits the money.
_ROUNDING = 1 + 1e-6
# How many more of a round's purchases are thought through for each one. The time grows with it.
_FARTHEST = 8


def _in_rounds(offer: Offer) -> Array:
    return jnp.isfinite(offer.rounds_left) | jnp.isfinite(offer.time_left)


def _share(choice: Array, offer: Offer) -> tuple[Array, Array]:
    """The money and steps that this round lacks of an equal share, among the rounds that `choice` fits."""
    time_after = offer.time_left * _ROUNDING - jnp.max(offer.delays * offer.pending.at[choice].set(True))
    rounds = jnp.minimum(offer.rounds_left, 1 + jnp.floor(time_after / (offer.delays[choice] + 1e-30)))
    count, reserved = offer.pending.sum(), jnp.sum(offer.own_prices * offer.pending)
    steps = jnp.minimum(offer.steps_left, count + offer.legal.sum())
    money = jnp.where(jnp.isfinite(offer.money_left), (offer.money_left + reserved) / rounds, jnp.inf)
    return money / _ROUNDING - reserved, steps / rounds - count


def can_join(rate: Array, offer: Offer) -> Array:
    """[M] what may join the round that is being planned.

    A purchase with no delay is better made once the results are in, and money is kept back for it.
    """
    instant = offer.delays == 0
    kept_back = jnp.sum(offer.prices * (instant & (rate > jnp.max(jnp.where(instant, 0, rate)))))
    fits = offer.prices + kept_back <= offer.money_left * _ROUNDING
    return offer.legal & (~(offer.pending.any() & _in_rounds(offer)) | (~instant & fits))


def exchanged(choice: Array, gains: Callable[[Array], Array], floor: Array, offer: Offer) -> Array:
    """The modality to order in place of `choice`, which the rest of the round may make redundant.

    The round's share of the budget is filled by gain per price. Then `choice` gives way to whatever adds
    most to those others, at no higher price or delay.

    Args:
        choice: the best, were it the round's last purchase.
        gains: gives the [M] gains beside [M] modalities whose results are not known.
        floor: the least gain per price that is worth buying.
        offer: as the policy was given it.
    """
    money, steps = _share(choice, offer)
    is_choice, prices = jnp.arange(len(offer.prices)) == choice, offer.prices
    delayed = offer.legal & (offer.delays > 0)

    def has_room(others: Array) -> Array:
        basket = others | is_choice
        return (prices @ basket < money) & (basket.sum() < jnp.minimum(steps, _FARTHEST + 1))

    def advance(search: tuple[Array, ...]) -> tuple[Array, ...]:
        _, filling, others, _ = search
        # One call serves both to fill the round and, the last time, to judge the exchange.
        gain = gains(offer.pending | others | (is_choice & filling))
        left = offer.money_left * _ROUNDING - prices @ (others | is_choice)
        rate = jnp.where(delayed & ~others & ~is_choice & (prices <= left), gain / (prices + 1e-30), -1)
        added = filling & (rate.max() >= floor) & (jnp.arange(len(rate)) == rate.argmax())
        rivals = delayed & ~others & (prices <= prices[choice]) & (offer.delays <= offer.delays[choice])
        best = jnp.where(others.any(), jnp.argmax(jnp.where(rivals, gain, -1)), choice)
        return filling, added.any() & has_room(others | added), others | added, best

    none = jnp.zeros_like(is_choice)
    wanted = _in_rounds(offer) & jnp.isfinite(money) & delayed[choice] & has_room(none)
    return jax.lax.while_loop(lambda search: search[0], advance, (wanted, wanted, none, choice))[-1]


def should_wait(choice: Array, need: Array, offer: Offer) -> Array:
    """Whether to leave a modality to a later round, given the [M] chance that each is then still needed."""
    need, price, fee = need[choice], offer.prices[choice], offer.round_fees[choice]
    pays = ((1 - need) * price >= need * fee) & (price + fee <= offer.money_left * _ROUNDING)
    return pays & ((jnp.minimum(*_share(choice, offer)) <= 0) | (need < _LEAST_NEED))
