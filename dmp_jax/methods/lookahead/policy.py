"""The fitted Lookahead: what it buys, when it stops, and what it answers."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core.catalog import Catalog
from dmp_jax.core.node import Array, only_if
from dmp_jax.core.policy import Advice, Evidence, Offer, Policy
from dmp_jax.methods.lookahead.forecaster import Forecast, Forecaster, State
from dmp_jax.methods.lookahead.openings import Openings
from dmp_jax.methods.lookahead.rounds import can_join, exchanged, should_wait
from dmp_jax.methods.predictors.blend import Blend

# These find the rate at which the money runs out to within 5%.
_BISECTIONS = 8


class PurchasePolicy(Policy):
    """Buys the best gain per price.

    Attributes:
        forecaster: predicts, and forecasts what each purchase brings.
        openings: what to buy first under a hard budget.
        training_prices: [M] own prices in training, to tell how far today's have moved.
        floor: the gain per price under which purchases did not help on the validation rows.
    """

    forecaster: Forecaster
    openings: Openings
    training_prices: Array
    floor: Array

    @staticmethod
    def of(forecaster: Forecaster, catalog: Catalog) -> "PurchasePolicy":
        """With no openings and no floor."""
        own_prices = catalog.prices.money(catalog.prices.ticks[: catalog.num_modalities])
        return PurchasePolicy(
            forecaster=forecaster,
            openings=Openings.of(catalog.book),
            training_prices=own_prices.astype(np.float32),
            floor=np.float32(0),
        )

    def start(self, evidence: Evidence) -> State:
        return self.forecaster.assess(evidence.features, evidence.present, evidence.acquired)

    def observe(self, state: State, evidence: Evidence, step: Array) -> State:
        return self.start(evidence)

    def _inflation(self, offer: Offer) -> Array:
        """The geometric mean ratio of today's prices to those of training."""
        priced = (self.training_prices > 0) & (offer.own_prices > 0)
        logs = jnp.log(jnp.where(priced, offer.own_prices / self.training_prices, 1))
        return jnp.exp(logs.sum() / jnp.maximum(priced.sum(), 1))

    def _opening(self, state: State, offer: Offer) -> Array:
        return self.openings.wanted(state.acquired, offer, self._inflation(offer))

    def plans(self, forecast: Forecast, offer: Offer) -> tuple[Array, Array]:
        """The [M] gain and cost of each purchase, with whatever follow-up raises its rate and fits."""
        inflation = self._inflation(offer)
        price = offer.prices + 1e-6 * inflation * self.forecaster.price_unit
        later_cost = forecast.later_cost * inflation
        room = jnp.clip((offer.money_left - offer.prices) / (later_cost + 1e-30), 0, 1)
        share = room * (offer.steps_left > 1) * (forecast.later_gain * price > forecast.gain * later_cost)
        return forecast.gain + share * forecast.later_gain, price + share * later_cost

    @jax.jit
    def rank(self, state: State, offer: Offer) -> tuple[Advice, Array]:
        """Rates each modality as the round's next purchase; with it, the [M] chance that each is needed."""
        forecast, need = state.forecast, jnp.ones_like(offer.prices)
        if not offer.sequential:
            forecast, need = only_if(
                offer.pending.any(), lambda: self.forecaster.plan(state, offer.pending), (forecast, need)
            )
        gain, cost = self.plans(forecast, offer)
        joining = offer.legal if offer.sequential else can_join(jnp.where(offer.legal, gain / cost, 0), offer)
        rate = jnp.where(joining, gain / cost, 0)
        worthwhile = joining & (rate >= self.floor / self._inflation(offer))
        # With a tradeoff, money that is left over has a value, and the best rate first saves the most.
        first = only_if(
            (offer.tradeoff == 0) & (offer.money_left < jnp.inf),
            lambda: first_of_basket(rate, jnp.where(worthwhile, offer.prices, 0), offer.money_left),
            jnp.zeros_like(joining),
        )
        opening = joining & self._opening(state, offer)
        first = jnp.where(opening.any(), opening, first)
        advice = Advice(
            logits=state.prediction,
            scores=jnp.where(joining, rate + jnp.where(first, 2 * rate.max(), 0), -jnp.inf),
            stop=~(worthwhile | opening).any(),
            worth=self._worth(rate.max(), state.prediction, offer.step + offer.pending.sum()),
        )
        return advice, need

    def advise(self, state: State, offer: Offer) -> Advice:
        def gains(pending: Array) -> Array:
            return self.forecaster.plan(state, pending)[0].gain

        advice, need = self.rank(state, offer)
        if offer.sequential:
            return advice
        first = advice.scores.argmax()
        choice = exchanged(first, gains, self.floor / self._inflation(offer), offer)
        free = ~self._opening(state, offer)[first]
        promoted = (jnp.arange(len(need)) == choice) & (choice != first) & free
        return advice.replace(
            scores=jnp.where(promoted, jnp.inf, advice.scores), wait=should_wait(first, need, offer) & free
        )

    def _worth(self, rate: Array, prediction: Array, step: Array) -> Array:
        """The error that going on would remove per unit of price, if error falls in step with uncertainty."""
        # The first purchases mostly prepare the later ones. Counted as they are, they would be the worst on a
        # path, and a tradeoff that thins the later ones would stop every case at the start.
        groundwork = 1 + 2 / (1 + step) ** 2
        return rate * self.forecaster.risk(prediction) / self.forecaster.uncertainty(prediction) * groundwork

    def tradeoffs(self) -> np.ndarray:
        least = 10.0 ** np.floor(np.log10(1e-7 / float(self.forecaster.price_unit)))
        # At equal prices and with no opening, a tradeoff of 0 gives the same order, and need not be tried.
        equal = np.all(np.asarray(self.training_prices) == np.asarray(self.forecaster.price_unit))
        return np.array([least] if equal and not np.any(self.openings.panels) else [0.0, least])

    def panels(self) -> np.ndarray:
        panels = np.asarray(self.openings.panels)
        return panels[panels.any(axis=1)]


class BlendedPolicy(PurchasePolicy):
    """Its answers come from a blend, which runs between purchases only where they are needed.

    Attributes:
        blend: gives the probabilities, or the value.
        refitted: whether the blend has learned from the validation rows.
    """

    blend: Blend
    refitted: Array

    def advise(self, state: State, offer: Offer) -> Advice:
        # A case must stop on the probabilities that it is then answered with, not on the networks' own.
        return super().advise(state, offer).replace(logits=None)

    def classify(self, state: State, offer: Offer) -> Array:
        scores = self.blend.scores(state.features, state.present, state.acquired)
        return self.forecaster.target.revised(state.prediction, scores)

    def without_validation_rows(self) -> Self:
        if not self.refitted:
            return self
        return self.replace(blend=self.blend.without_validation_rows(), refitted=np.False_)

    def stored_rows(self) -> int:
        return self.blend.stored_rows()


@jax.jit
def first_of_basket(rate: Array, price: Array, money: Array) -> Array:
    """[M] marks the largest gain in the best basket that the money buys; nothing, if it buys everything.

    Taking the best rate first can nibble a budget until the one test that matters no longer fits. A
    `price` of zero keeps a modality out.
    """

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = jnp.sqrt(low) * jnp.sqrt(high)
        overflows = jnp.sum(price * (rate >= middle)) > money
        return jnp.where(overflows, middle, low), jnp.where(overflows, high, middle)

    # Bisect for the rate at which the money runs out, since sorting is slow on a CPU.
    low, high = jax.lax.fori_loop(0, _BISECTIONS, halve, (rate.max() * 1e-5, rate.max() * 1.001))
    gain, inside = rate * price, rate >= high
    # One at the margin earns its place if it brings more than the share of the others that it pushes out.
    spent = jnp.sum(price * inside)
    displaced = jnp.sum(gain * inside) * (spent + price - money) / (spent + 1e-30)
    gain *= inside | ((rate >= low) & (gain > displaced))
    return (jnp.arange(len(rate)) == jnp.argmax(gain)) & (gain > 0) & (price.sum() > money)
