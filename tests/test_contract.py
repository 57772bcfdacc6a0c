"""`check_method` passes a sound method and names the clause that a broken one fails."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dmp_jax as dmp
from dmp_jax.functional import Method, static
from dmp_jax.testing import contract
from support import NaiveBayes, NaiveBayesPolicy

FAULTS = ["nan", "gives up", "contrary", "false worth"]
FITS = itertools.count()


class FaultyPolicy(NaiveBayesPolicy):
    """The fault is an array, so that all faults share their compiled code."""

    fault: jax.Array
    points: jax.Array
    unsaveable: object = static(default=None)

    def advise(self, state, offer):
        advice = super().advise(state, offer)
        nan, gives_up, contrary, false_worth = self.fault
        logits = jnp.where(nan, advice.logits / state.held[1:].sum(), advice.logits)
        return advice.replace(
            logits=jnp.where(contrary, -logits, logits),
            scores=jnp.where(gives_up & (offer.step > 1), -jnp.inf, advice.scores),
            worth=jnp.where(false_worth & (offer.tradeoff > 0), jnp.inf, advice.worth),
        )

    def tradeoffs(self):
        return np.asarray(self.points)


class Faulty(Method):
    fault: str = ""

    def fit(self, key, task):
        if self.fault == "raises":
            raise KeyError("lost")
        if self.fault == "returns nothing":
            return None
        sound = NaiveBayes().fit(key, task)
        return FaultyPolicy(
            log_prior=sound.log_prior,
            means=sound.means + (next(FITS) if self.fault == "unseeded" else 0),
            reveals=sound.reveals,
            fault=np.array(FAULTS) == self.fault,
            points=np.array([-1.0 if self.fault == "negative tradeoff" else 0.0]),
            unsaveable=len if self.fault == "holds a function" else None,
        )


def test_a_sound_method_passes():
    dmp.testing.check_method(Faulty())


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raises", "'fit': KeyError"),
        ("returns nothing", "'fit': ValueError: a method's fit must return a Policy"),
        ("nan", "'finite probabilities': some probabilities are not finite"),
        ("unseeded", "'determinism': .* in a second fit"),
        ("gives up", "'exhaust'"),
        ("contrary", "'better than chance'"),
        ("negative tradeoff", r"'calibrate': tradeoffs\(\) gave"),
        ("false worth", "'calibrate': asked for a mean cost"),
        ("holds a function", "'save and load': .*cannot save"),
    ],
)
def test_a_broken_method_is_caught(fault, message):
    with pytest.raises(AssertionError, match=f"Faulty fails ({message})"):
        dmp.testing.check_method(Faulty(fault=fault))


def mixed_in(trace, signal):
    return trace.replace(probs=0.9 * trace.probs + 0.1 * np.eye(3)[signal.astype(int)])


# A policy cannot break these clauses, since the pursuit step keeps them. So the step is broken instead.
BROKEN_PURSUITS = {
    "budgets and bills': a case spent": lambda m, x, s: dmp.pursue(m, x, s.replace(budget=None)),
    "budgets and bills': .* was billed": lambda m, x, s: dmp.pursue(dmp.reprice(m, {"draw": 0.6}), x, s),
    "declined and billed gaps": lambda m, x, s: dmp.pursue(m, np.nan_to_num(x), s),
    "require and forbid": lambda m, x, s: dmp.pursue(m, x, s.replace(forbid=())),
    "row independence": lambda m, x, s: mixed_in(dmp.pursue(m, x, s), np.roll(x[:, 0], 1) > 0),
    "unbought values": lambda m, x, s: mixed_in(dmp.pursue(m, x, s), x[:, 5] > 0),
}


@pytest.mark.parametrize("clause", BROKEN_PURSUITS)
def test_a_broken_pursuit_is_caught(clause, monkeypatch):
    monkeypatch.setattr(contract, "pursue", BROKEN_PURSUITS[clause])
    with pytest.raises(AssertionError, match=f"fails '{clause}"):
        dmp.testing.check_method(Faulty())


def test_a_class_in_place_of_a_method_is_a_mistake_in_the_call():
    with pytest.raises(ValueError, match="settings object"):
        dmp.testing.check_method(NaiveBayes)
