"""`Lookahead`: its settings, and the stages of its fit."""

import numbers
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar

import jax
import numpy as np

from dmp_jax.core.node import Array, concatenate, take
from dmp_jax.core.target import Classes
from dmp_jax.inference.batch import map_rows
from dmp_jax.methods.lookahead.classifier import fit_classifier
from dmp_jax.methods.lookahead.learning import JointTraining
from dmp_jax.methods.lookahead.planning import fit_planner
from dmp_jax.methods.lookahead.policy import BlendedPolicy, PurchasePolicy
from dmp_jax.methods.lookahead.rollouts import RolloutSetup, brier, roll_out
from dmp_jax.methods.lookahead.sizes import Sizes, Style
from dmp_jax.methods.lookahead.valuer import ValuedEnsemble
from dmp_jax.methods.predictors.base import sample
from dmp_jax.methods.predictors.networks import Ensemble
from dmp_jax.tables.encoding import Scaling
from dmp_jax.training.splits import generator
from dmp_jax.training.task import Method, Rows, Task

# Residual layers in each predicting network.
_DEPTH = 2
# The length of the short run that compares styles, and the share of its score that counts as a tie.
_TRIAL_STEPS, _TRIAL_TIE = 1100, 0.015
# These bound the time that validation and the refit take.
_MOST_VALIDATION_ROWS, _REFIT_ROWS = 2500, 100_000
# Candidate floors, as the share of the starting uncertainty that the whole price list would have to buy.
_FLOORS = (0.003, 0.01, 0.03)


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

        training, params = _set_up(next(keys), task, sizes, setup, sizes.styles, sizes.trial_width)
        with ThreadPoolExecutor(1) as pool:
            # A throwaway rollout compiles while the first rounds train, which need none.
            pool.submit(
                roll_out, generator(key), training.with_params(params), setup, take(validation, slice(1))
            )
            params = training.train(
                "Settings",
                next(keys),
                params,
                task.train,
                steps=min(sizes.steps // 3, round(_TRIAL_STEPS * self.effort) + 10),
                rounds=5,
                warm_up=2,
            )
        guide = training.with_params(params)
        styles = _best_styles(rng, guide, setup, validation, sizes)

        if sizes.members == 1 and not styles[0].detail:
            sizes = sizes.smooth()
            styles *= sizes.members
        training, params = _set_up(next(keys), task, sizes, setup, styles, sizes.width)
        rounds = max(4, min(16, sizes.steps // 150))
        params = training.train(
            "Purchases",
            next(keys),
            params,
            task.train,
            steps=sizes.steps,
            rounds=rounds,
            warm_up=rounds // 8 + 1,
            guide=guide,
            breadth=0.5,
            validation=validation,
        )
        policy = _tuned(rng, training.with_params(params), setup, validation)

        blend = fit_classifier(next(keys), policy, setup, task, **vars(self))
        if self.refit:
            params = training.train(
                "Refit",
                next(keys),
                params,
                concatenate([task.train.thinned(_REFIT_ROWS), task.validation]),
                steps=sizes.steps // 4,
                rounds=2,
                warm_up=2,
                guide=policy,
                rate_scale=0.3,
            )
            networks, *others = blend.predictors
            networks = networks.replace(params=params[0], before_refit=policy.networks.ensemble.params)
            blend = blend.replace(predictors=(networks, *others))
        policy = fit_planner(next(keys), policy, setup, task, sizes.planner_steps)
        return BlendedPolicy(**vars(policy), blend=blend, refitted=np.bool_(self.refit))


def _set_up(
    key: Array, task: Task, sizes: Sizes, setup: RolloutSetup, styles: tuple[Style, ...], width: int
) -> tuple[JointTraining, Any]:
    """A training run with one predictor for each style, and fresh parameters."""
    catalog = task.catalog
    own_prices = catalog.prices.money(catalog.prices.ticks[: catalog.num_modalities]).astype(np.float32)
    networks = ValuedEnsemble(
        ensemble=Ensemble(
            params=None,
            expanded=sizes.expanded,
            edges=sizes.edges,
            detail=np.array([style.detail for style in styles], np.float32),
            predictions=sizes.predictions,
            shape=(width, _DEPTH, task.num_classes),
        ),
        valuer=None,
        planner=None,
        target=task.target.weighted_for(task.train.labels, task.train.weights),
        price_unit=np.float32(task.full_prices.mean() or 1),
        valuer_module=(sizes.valuer_width, catalog.num_modalities),
    ).with_fresh_planner(generator(key, 1), catalog.num_features)
    # An indicator moves by 1 in two features, where a binary number moves by 2 in one.
    spread = np.where(task.blank.encoder.is_number, 1, 0.7)
    training = JointTraining(
        policy=PurchasePolicy(networks=networks, training_prices=own_prices, floor=np.float32(0)),
        noise=np.outer([style.noise for style in styles], spread).astype(np.float32),
        dropout=np.array([style.dropout for style in styles], np.float32),
        setup=setup,
        batch_size=sizes.batch_size,
        weight_decay=sizes.weight_decay,
        trainer=task.trainer,
    )
    return training, networks.fresh_parameters(generator(key), catalog.num_features)


@jax.jit
def _each_log_probs(networks: Ensemble, features: Array, present: Array) -> Array:
    def one(features: Array, present: Array) -> Array:
        return jax.nn.log_softmax(networks.each(features, present)[0])

    return jax.vmap(jax.vmap(one, (None, 0)))(features, present)


def _best_styles(
    rng: np.random.Generator, policy: PurchasePolicy, setup: RolloutSetup, validation: Rows, sizes: Sizes
) -> tuple[Style, ...]:
    """A style for each member of the final ensemble: the best, and those not clearly worse."""
    rollouts = roll_out(rng, policy, setup, validation)
    per_row = validation.features, rollouts.present
    log_probs = map_rows(
        _each_log_probs, (policy.networks.ensemble,), per_row, np.arange(len(validation)), 256
    )
    scores = rollouts.average(brier(log_probs, validation))
    scores += np.array([style.risk for style in sizes.styles]) / len(validation)
    ranked = np.argsort(scores.mean(axis=0), kind="stable")
    behind = scores[:, ranked] - scores[:, ranked[:1]]
    close = ranked[behind.mean(axis=0) <= _standard_error(behind)]
    if sizes.members == 1:
        # One large network trained for long overfits more than its trial shows, so ties go to caution.
        near = scores.mean(axis=0) <= scores.mean(axis=0).min() * (1 + _TRIAL_TIE)
        candidates = [sizes.styles[index] for index in {*close, *np.flatnonzero(near)}]
        return (max(candidates, key=lambda style: (-style.detail, style.noise)),)
    return tuple(sizes.styles[index] for index in np.resize(close, sizes.members))


def _standard_error(differences: np.ndarray) -> np.ndarray:
    return differences.std(axis=0) / len(differences) ** 0.5


def _tuned(
    rng: np.random.Generator, policy: PurchasePolicy, setup: RolloutSetup, validation: Rows
) -> PurchasePolicy:
    """Sets the floor under which a purchase is not worth making at any `tradeoff`."""
    rollouts = roll_out(rng, policy, setup, validation)
    assert isinstance(policy.networks.target, Classes)
    miss_costs = policy.networks.target.miss_costs
    scores = brier(rollouts.log_probs, validation) * miss_costs[validation.labels, None]
    prior = np.bincount(validation.labels, validation.weights, len(miss_costs)) / validation.weights.sum()
    uncertainty = float(jax.jit(ValuedEnsemble.uncertainty)(policy.networks, np.log(prior + 1e-9)))
    prices = setup.catalog.prices
    total = float(prices.money(prices.ticks.sum())) or 1.0
    for share in _FLOORS:
        floor = share * uncertainty / total
        last = np.cumprod(rollouts.worth[:, :-1] >= floor, axis=1).sum(axis=1)
        harm = scores[np.arange(len(last)), last] - scores[:, -1]
        if harm.mean() > _standard_error(harm) + 0.002 * scores[:, -1].mean():
            break
        policy = policy.replace(floor=np.float32(floor))
    return policy
