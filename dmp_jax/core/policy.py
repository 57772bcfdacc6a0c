"""The policy protocol: pure functions of one case, on a pytree of parameters."""

import math
from typing import Any, ClassVar, Self

import numpy as np

from dmp_jax.core.node import Array, Node, static


class Evidence(Node):
    """All that a case has paid for or was given.

    Attributes:
        features: [F] encoded values; zero where not held or missing.
        held: [F] which features have been revealed.
        present: [F] which of those have a value.
        new: [F] which features the latest purchase revealed; at the start, all that are held.
        acquired: [M] which modalities are held.
        modality: the latest purchase; -1 at the start.
    """

    features: Array
    held: Array
    present: Array
    new: Array
    acquired: Array
    modality: Array


class Offer(Node):
    """What a case can buy now.

    Attributes:
        prices: [M] each modality's own price plus all that it still requires.
        own_prices: [M] each modality's own price.
        legal: [M] not held, pending, declined or forbidden, and within the money, steps and time left.
        money_left: after what is pending; infinite without a budget.
        tradeoff: what a purchase must be worth per unit of price; 0 asks for the lowest error.
        step: the number of purchases made. In `advise` a batch shares it, so indexing parameters by it is
            cheap; in `classify` each case has its own.
        steps_left: the number of purchases still allowed, the pending ones among them.
        pending: [M] ordered in this round, with results that are not known yet.
        rounds_left: this one included; infinite without a limit.
        time_left: from the start of this round; infinite without a deadline.
        delays: [M] the wait for each result.
        round_fees: [M] the fees that this round pays already, and that each would pay again in a later one.
        sequential: True where it is known before compiling that there are no rounds, so nothing is pending.
    """

    prices: Array
    own_prices: Array
    legal: Array
    money_left: Array
    tradeoff: Array
    step: Array
    steps_left: Array
    pending: Array
    rounds_left: Array
    time_left: Array
    delays: Array
    round_fees: Array
    sequential: bool = static(default=False)


class Advice(Node):
    """A policy's view of one case.

    Attributes:
        logits: [K] class scores, whose softmax is the probabilities; for a number, the label's mean and log
            variance. None stands for those of `classify`, which then runs between purchases only where a
            `confidence` or a history needs it.
        scores: [M] higher is bought first. A score of -inf or NaN is never bought.
        stop: the policy's wish to stop.
        worth: the highest `tradeoff` at which the policy would go on. A policy whose order of purchases
            does not depend on `tradeoff` gives this, and `calibrate` tries every value in one pass.
        wait: the wish to send off what is pending, and keep the rest of the money for a later round. With
            None, each round that is left gets an equal share of the money and the steps.
    """

    logits: Array
    scores: Array
    stop: Array = False
    worth: Array = math.inf
    wait: Array = None


class Policy(Node):
    """What a method learns. Subclass it, declare the parameters as fields, and write `advise`.

    Each function is written for one case and must be pure and deterministic. By default the state is the
    `Evidence` itself; a policy with a memory of its own overrides `start` and `observe`.

    Attributes:
        pools_intervals: whether a number's interval must not depend on how many modalities the case holds.
    """

    pools_intervals: ClassVar[bool] = False

    def start(self, evidence: Evidence) -> Any:
        """The state before any purchase, given the free and the already known values."""
        return evidence

    def observe(self, state: Any, evidence: Evidence, step: Array) -> Any:
        """The state after purchase number `step`, counted from 1 and shared by a batch."""
        return evidence

    def advise(self, state: Any, offer: Offer) -> Advice:
        """Scores the classes and the modalities. It must work in every state."""
        raise NotImplementedError

    def classify(self, state: Any, offer: Offer) -> Array:
        """The final [K] class scores. It runs once, after the stop, so it may be heavier than `advise`."""
        return self.advise(state, offer).logits

    def tradeoffs(self) -> np.ndarray:
        """One `tradeoff` for each way of buying that the policy has, for `calibrate` to try.

        Above the largest, only `Advice.worth` may make a difference.
        """
        return np.zeros(1)

    def panels(self) -> np.ndarray:
        """[P, M] sets that it buys whole under a budget of their price. `calibrate` tries those budgets."""
        return np.zeros((0, 0), bool)

    def without_validation_rows(self) -> Self:
        """This policy less any validation rows that `classify` remembers, so they can judge it fairly."""
        return self

    def stored_rows(self) -> int:
        """How many training rows can be read back from the parameters. `save` tells the user."""
        return 0
