"""Picks the `Stop`s at which a model is tested, on validation rows alone."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

import dmp_jax as dmp
from dmp_jax import baselines
from dmp_jax.datasets import Split
from dmp_jax.stopping.calibration import chooser_for
from dmp_jax.stopping.chooser import Chooser
from dmp_jax.training.sample import Sample

# Validation rows that choose an operating point; more would change the choice little.
CHOOSING_ROWS = 5000
# `calibrate` may cut a case short, and our fallback network would then answer in the published method's name.
_JUDGED_AS_TRAINED = (
    dmp.DatumWise,
    baselines.ASTC,
    baselines.CSTC,
    baselines.DAG,
    baselines.GreedyMiser,
    baselines.L1SVM,
    baselines.LARS,
    baselines.Lptree,
)


class Score(NamedTuple):
    error: float
    cost: float


def score(model: dmp.Model, x: np.ndarray, y: np.ndarray, stop: dmp.Stop) -> Score:
    trace = dmp.pursue(model, x, stop)
    return Score(float(np.mean(trace.label != y)), float(trace.cost.mean()))


class OperatingPoints:
    """A model's trained operating points if it is a published baseline, and otherwise `calibrate`'s."""

    def __init__(self, model: dmp.Model, split: Split) -> None:
        self.model = model
        self._validation = (
            model.replace(policy=model.policy.without_validation_rows()),
            split.x_val[:CHOOSING_ROWS],
            split.y_val[:CHOOSING_ROWS],
        )
        tradeoffs = model.policy.tradeoffs() if isinstance(model.method, _JUDGED_AS_TRAINED) else ()
        self._trained = [dmp.Stop(tradeoff=float(tradeoff)) for tradeoff in tradeoffs]

    @functools.cached_property
    def _chooser(self) -> Chooser:
        return chooser_for(self.model, Sample.of(*self._validation[1:]), dmp.Stop(), dmp.Aim())

    @functools.cached_property
    def _scores(self) -> dict[dmp.Stop, Score]:
        return {stop: score(*self._validation, stop) for stop in [*self._trained, dmp.Stop(budget=0)]}

    def best(self, mean_cost: float | None = None) -> dmp.Stop:
        """The lowest validation error within a mean cost. Buying nothing is always among the choices."""
        if not self._trained:
            return self._chooser.choose(dmp.Aim(mean_cost=mean_cost))
        most = np.inf if mean_cost is None else mean_cost * (1 + 1e-9)
        affordable = {stop: found for stop, found in self._scores.items() if found.cost <= most}
        return min(affordable, key=affordable.__getitem__)

    def validation_score(self) -> Score:
        """At the best point."""
        return score(*self._validation, self.best())

    def sweep(self, mean_costs: Iterable[float]) -> list[dmp.Stop]:
        """Every trained operating point or, for a model with none, the best within each mean cost."""
        return self._trained or list(dict.fromkeys(map(self.best, mean_costs)))
