"""`Lookahead`: its settings, and the stages of its fit."""

import numbers
from typing import ClassVar

import jax
import numpy as np

from dmp_jax.core.node import Array
from dmp_jax.core.target import Classes
from dmp_jax.methods.lookahead.classifier import fit_classifier, training_data
from dmp_jax.methods.lookahead.closed_form import ClosedForm
from dmp_jax.methods.lookahead.forecaster import Forecaster
from dmp_jax.methods.lookahead.panels import choose_openings, find_levels
from dmp_jax.methods.lookahead.planning import fit_planner
from dmp_jax.methods.lookahead.policy import BlendedPolicy, PurchasePolicy
from dmp_jax.methods.lookahead.rollouts import RolloutSetup, roll_out, squared_errors, standard_error
from dmp_jax.methods.lookahead.sizes import Sizes
from dmp_jax.methods.lookahead.stages import refit_networks, train_networks
from dmp_jax.methods.predictors.base import sample
from dmp_jax.tables.encoding import Scaling
from dmp_jax.training import progress
from dmp_jax.training.splits import generator
from dmp_jax.training.task import Method, Rows, Task

# Bounds the time that validation takes.
_MOST_VALIDATION_ROWS = 2500
# Candidate floors, as the share of what can be learned that the whole price list would have to buy.
_FLOORS = (0.003, 0.01, 0.03)
# What can be learned counts as at least this share of the starting uncertainty.
_LEAST_LEARNED = 0.1


class Lookahead(Method):
    """Buys the most information per price, counting the purchases that each one would open up.

    One fit serves every budget and price list. It sizes and regularises itself from the data's shape and
    the validation rows.

    Attributes:
        effort: scales the length of training, and so the fitting time.
        keep_rows: let the final classifier compare a case with training rows. They are then stored in the
            model, encoded but readable, if that helped on the validation rows.
        refit: once the settings are chosen, let the final classifier learn from the validation rows too.
            `calibrate` still judges fairly on those rows, but `pursue` looks too good on them.
    """

    effort: float = 1.0
    keep_rows: bool = True
    refit: bool = True

    scaling: ClassVar[Scaling] = "rank"
    targets = ("class", "number")

    def __post_init__(self) -> None:
        if not isinstance(self.effort, numbers.Real) or not 0 < self.effort <= 100:
            raise ValueError(f"effort is {self.effort!r}; it must be a number above 0 and at most 100")
        for name in ("keep_rows", "refit"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise ValueError(f"{name} is {getattr(self, name)!r}; it must be True or False")

    def fit(self, key: Array, task: Task) -> BlendedPolicy:
        keys, rng = iter(jax.random.split(key, 7)), generator(key)
        sizes = Sizes.of(task, self.effort)
        setup = RolloutSetup(catalog=task.catalog, limits=task.limits, horizon=sizes.horizon)
        validation = sample(rng, task.validation, min(len(task.validation), _MOST_VALIDATION_ROWS))

        # Only the networks read other models' predictions as such.
        closed_form = ClosedForm.fit(task) if sizes.predictions is None else None
        if closed_form is None:
            if sizes.screened is not None:
                setup = setup.replace(limits=task.limits.replace(forbidden=~sizes.screened))
            with progress.part(0.7):
                training, params = train_networks(next(keys), task, sizes, setup, validation, self.effort)
            policy = training.with_params(params)
            levels = find_levels(rng, policy, setup, task, sizes.search_rows)
        else:
            # It takes only a few rollouts, which run for less time than they compile.
            setup = setup.replace(optimisation=0)
            policy, levels = PurchasePolicy.of(closed_form, task.catalog), []
        policy = _tuned(rng, policy, setup, validation)

        data = training_data(next(keys), policy, setup, task, levels, **vars(self))
        with progress.part(0.3):
            blend = fit_classifier(data, policy, setup)
        policy = policy.replace(openings=choose_openings(policy, blend, setup, levels, validation))
        blend = blend.with_panels(policy.openings.panels, task.catalog, validation)
        if self.refit:
            blend = blend.refit(data)
        if closed_form is None:
            with progress.part(0.3):
                policy = fit_planner(next(keys), policy, setup, task, sizes.planner_steps)
            if self.refit:
                networks = refit_networks(next(keys), training, params, policy, task, sizes)
                blend = blend.replace(predictors=(networks, *blend.predictors[1:]))
        return BlendedPolicy(**vars(policy), blend=blend, refitted=np.bool_(self.refit))


def _tuned(
    rng: np.random.Generator, policy: PurchasePolicy, setup: RolloutSetup, validation: Rows
) -> PurchasePolicy:
    """Sets the floor under which a purchase is not worth making at any `tradeoff`."""
    rollouts = roll_out(rng, policy, setup, validation)
    target, last = policy.forecaster.target, rollouts.prediction[:, -1]
    scores = squared_errors(target.estimate(rollouts.prediction), validation)
    if isinstance(target, Classes):
        scores *= target.miss_costs[validation.labels, None]
    predictions = np.vstack([target.prior(validation.labels, validation.weights, last.shape[1]), last])
    start, *ends = np.asarray(jax.jit(Forecaster.uncertainty)(policy.forecaster, predictions))
    learned = max(start - np.mean(ends), _LEAST_LEARNED * start)
    prices = setup.catalog.prices
    total = float(prices.money(prices.ticks.sum())) or 1.0
    for share in _FLOORS:
        floor = share * learned / total
        last = np.cumprod(rollouts.worth[:, :-1] >= floor, axis=1).sum(axis=1)
        harm = scores[np.arange(len(last)), last] - scores[:, -1]
        if harm.mean() > standard_error(harm) + 0.002 * scores[:, -1].mean():
            break
        policy = policy.replace(floor=np.float32(floor))
    return policy
