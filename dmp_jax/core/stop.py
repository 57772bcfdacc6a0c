"""When a case stops: the user's settings, and the arrays that the pursuit step reads."""

import enum
import numbers
from decimal import Decimal
from typing import Any

import numpy as np

from dmp_jax.core.money import UNLIMITED
from dmp_jax.core.node import Array, Node, is_traced, static

# The numeric settings of a `Stop`, and the most that each may be.
AMOUNTS = {
    "budget": np.inf,
    "confidence": 1.0,
    "tradeoff": np.inf,
    "threshold": 1.0,
    "rounds": np.inf,
    "deadline": np.inf,
    "refer_above": 1.0,
    "coverage": 0.999,
    "stretch": np.inf,
}
COVERAGE = 0.9
"""Unless a `Stop` sets another."""


class Reason(enum.IntEnum):
    """Why a case stopped. When nothing more can be bought, that is the reason given."""

    OPEN = 0
    """It has not stopped."""
    CONFIDENT = 1
    """Its top probability reached `Stop.confidence`."""
    NOT_WORTH_IT = 2
    """The policy saw nothing worth its price."""
    BUDGET = 3
    """Nothing more fits the budget."""
    MAX_STEPS = 4
    """It made the most purchases that the model allows."""
    NOTHING_LEFT = 5
    """Everything is held, declined or forbidden."""
    ROUNDS = 6
    """It has had all its rounds."""
    DEADLINE = 7
    """Nothing more would arrive by the deadline."""
    FAILED = 8
    """The policy's numbers were NaN, so there is no answer. Outside `jit` this raises an error."""

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


class Stop(Node):
    """When to stop buying, and how to decide. A limit left unset does not apply.

    The numbers, and `exhaust`, may be arrays with one entry per row. Changing a setting compiles nothing,
    except the first use of `rounds` or `deadline`. Names are part of what your own `jit` compiles; `pursue`
    says how to avoid that.

    Attributes:
        budget: a hard cap on each case's bill.
        confidence: stop at this top probability or, for a number, once this share of its variance is gone.
        tradeoff: how much a purchase must be worth per unit of price. For methods that fix this in
            training it picks an operating point. Unset, it asks for the lowest error at any cost.
        exhaust: ignore the policy's wish to stop.
        require: modalities, by name or number, that are bought first.
        forbid: modalities that are never bought.
        positive: a class that is named when its probability reaches `threshold`, and only then.
        threshold: see `positive`.
        rounds: the most rounds. A round's purchases are ordered together, none knowing another's result.
        deadline: the longest wait for an answer, in the unit of the price list's `delay`.
        refer_above: refer a case to a person if the chance that its answer is wrong is above this. With
            `positive`, refer it if that class's probability is above this and under `threshold`.
        coverage: the share of new cases whose number lies within its interval. The default is 0.9.
        stretch: multiplies each side of an interval. `calibrate` sets it for the states that this `Stop`
            ends in.
    """

    budget: Array = None
    confidence: Array = None
    tradeoff: Array = None
    exhaust: Array = False
    require: Any = static(default=())
    forbid: Any = static(default=())
    positive: Any = static(default=None)
    threshold: Array = None
    rounds: Array = None
    deadline: Array = None
    refer_above: Array = None
    coverage: Array = None
    stretch: Array = None

    def __post_init__(self) -> None:
        for name in ("require", "forbid"):
            given = getattr(self, name)
            several = [given] if isinstance(given, str | numbers.Integral) else given
            object.__setattr__(self, name, () if given is None else tuple(map(_plain, several)))
        object.__setattr__(self, "positive", _plain(self.positive))
        for name in AMOUNTS:
            # JAX takes no Decimal, and a float is read back as its shortest decimal.
            if isinstance(value := getattr(self, name), Decimal):
                object.__setattr__(self, name, float(value))


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value


def check_range(name: str, value: Any) -> None:
    """Refuses a value of the `Stop` setting `name` that is not a number in its range."""
    try:
        values = np.asarray(value, np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{name} is {value!r}, which is not a number") from None
    wrong = ~((values >= 0) & (values <= AMOUNTS[name]))
    if wrong.any():
        allowed = "0 or more" if np.isinf(AMOUNTS[name]) else f"between 0 and {AMOUNTS[name]:g}"
        raise ValueError(f"{name} is {values[wrong].flat[0]:g}; it must be {allowed}")
    if name == "rounds" and (broken := values != np.floor(values)).any():
        raise ValueError(f"rounds is {values[broken].flat[0]:g}; it must be a whole number")


class Limits(Node):
    """A `Stop` for one case, as arrays of fixed shape.

    Attributes:
        budget: in whole ticks of the price list, not in money. `case_inputs` converts a `Stop`.
        required: [M].
        forbidden: [M].
        positive: a class index, or -1.
        deadline: in whole ticks of the delays.
        extras: [M] for a case that explores, the modalities' ranks from 1, of which the highest is bought
            first. All 0 for any other case.
    """

    budget: Array
    confidence: Array
    tradeoff: Array
    exhaust: Array
    required: Array
    forbidden: Array
    positive: Array
    threshold: Array
    rounds: Array = np.float32(np.inf)
    deadline: Array = np.int32(UNLIMITED)
    refer_above: Array = np.float32(np.inf)
    extras: Array = np.int32(0)
    coverage: Array = np.float32(COVERAGE)
    stretch: Array = np.float32(1)

    @property
    def in_rounds(self) -> Array:
        """Whether purchases are ordered together. Otherwise each is its own round."""
        return np.False_ if self.rounds is None else (self.rounds < np.inf) | (self.deadline < UNLIMITED)

    @classmethod
    def unlimited(cls, num_modalities: int) -> "Limits":
        """Limits that never stop a case."""
        return cls(
            budget=np.int32(UNLIMITED),
            confidence=np.float32(np.inf),
            tradeoff=np.float32(0),
            exhaust=np.False_,
            required=np.zeros(num_modalities, bool),
            forbidden=np.zeros(num_modalities, bool),
            positive=np.int32(-1),
            threshold=np.float32(0),
            extras=np.zeros(num_modalities, np.int32),
        )


def trimmed(limits: Limits) -> Limits:
    """If no case buys in rounds, limits that lack `rounds`. The step is then compiled without their rules."""
    return limits if is_traced(limits) or np.any(limits.in_rounds) else limits.replace(rounds=None)
