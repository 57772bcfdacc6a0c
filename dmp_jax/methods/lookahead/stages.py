"""The stages in which Lookahead's networks are trained."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from dmp_jax.core.node import Array, concatenate, take
from dmp_jax.inference.batch import map_rows
from dmp_jax.methods.lookahead.learning import JointTraining
from dmp_jax.methods.lookahead.policy import PurchasePolicy
from dmp_jax.methods.lookahead.rollouts import RolloutSetup, roll_out, squared_errors, standard_error
from dmp_jax.methods.lookahead.sizes import Sizes, Style
from dmp_jax.methods.lookahead.valuer import ValuedEnsemble
from dmp_jax.methods.predictors.networks import Ensemble
from dmp_jax.training import progress
from dmp_jax.training.splits import generator
from dmp_jax.training.task import Rows, Task

# Residual layers in each predicting network.
_DEPTH = 2
# The length of the short run that compares styles, and the share of its score that counts as a tie.
_TRIAL_STEPS, _TRIAL_TIE = 1100, 0.015
# Bounds the time that the refit takes.
_REFIT_ROWS = 100_000


def train_networks(
    key: Array, task: Task, sizes: Sizes, setup: RolloutSetup, validation: Rows, effort: float
) -> tuple[JointTraining, Any]:
    """Compares the styles in a short run, and trains the best. Returns that training and its parameters."""
    keys, rng = iter(jax.random.split(key, 4)), generator(key)
    training, params = _set_up(next(keys), task, sizes, setup, sizes.styles, sizes.trial_width)
    with progress.part(0.15), ThreadPoolExecutor(1) as pool:
        # A throwaway rollout compiles while the first rounds train, which need none.
        pool.submit(roll_out, generator(key), training.with_params(params), setup, take(validation, slice(1)))
        params = training.train(
            "Settings",
            next(keys),
            params,
            task.train,
            steps=min(sizes.steps // 3, round(_TRIAL_STEPS * effort) + 10),
            rounds=5,
            warm_up=2,
        )
    guide = training.with_params(params)
    styles = _best_styles(rng, guide, setup, validation, sizes)

    sizes = sizes.after_trial(styles[0])
    styles *= sizes.members // len(styles)
    training, params = _set_up(next(keys), task, sizes, setup, styles, sizes.width)
    rounds = sizes.rounds(len(task.train), setup.most_states)
    params = training.train(
        "Purchases",
        next(keys),
        params,
        task.train,
        steps=sizes.steps,
        rounds=rounds,
        warm_up=max(1, rounds * 3 // 16),
        guide=guide,
        breadth=0.5,
        validation=validation,
    )
    return training, params


def refit_networks(
    key: Array, training: JointTraining, params: Any, guide: PurchasePolicy, task: Task, sizes: Sizes
) -> Ensemble:
    """The predicting networks, after some training on the validation rows too."""
    rows = concatenate([task.train.thinned(_REFIT_ROWS), task.validation])
    refitted, _ = training.train(
        "Refit", key, params, rows, steps=sizes.steps // 4, rounds=2, warm_up=2, guide=guide, rate_scale=0.3
    )
    return training.networks.ensemble.replace(params=refitted, before_refit=params[0])


def _set_up(
    key: Array, task: Task, sizes: Sizes, setup: RolloutSetup, styles: tuple[Style, ...], width: int
) -> tuple[JointTraining, Any]:
    """A training run with one predictor for each style, and fresh parameters."""
    catalog, target = task.catalog, task.target.weighted_for(task.train.labels, task.train.weights)
    networks = ValuedEnsemble(
        ensemble=Ensemble(
            params=None,
            expanded=sizes.expanded,
            edges=sizes.edges,
            detail=np.array([style.detail for style in styles], np.float32),
            predictions=sizes.predictions,
            shape=(width, _DEPTH, task.num_outputs),
            kind=catalog.kind and target,
        ),
        valuer=None,
        planner=None,
        target=target,
        price_unit=np.float32(task.full_prices.mean() or 1),
        valuer_module=(sizes.valuer_width, catalog.num_modalities),
        screened=sizes.screened,
    ).with_fresh_planner(generator(key, 1), catalog.num_features)
    # An indicator moves by 1 in two features, where a binary number moves by 2 in one.
    spread = np.where(task.blank.encoder.is_number, 1, 0.7)
    training = JointTraining(
        networks=networks,
        policy=PurchasePolicy.of(networks, catalog),
        noise=np.outer([style.noise for style in styles], spread).astype(np.float32),
        dropout=np.array([style.dropout for style in styles], np.float32),
        setup=setup,
        batch_size=sizes.batch_size,
        weight_decay=sizes.weight_decay,
        trainer=task.trainer,
    )
    return training, networks.fresh_parameters(generator(key), catalog.num_features)


@jax.jit
def _each_estimate(networks: Ensemble, features: Array, present: Array) -> Array:
    def one(features: Array, present: Array) -> Array:
        return networks.target.estimate(networks.target.normalised(networks.each(features, present)[0]))

    return jax.vmap(jax.vmap(one, (None, 0)))(features, present)


def _best_styles(
    rng: np.random.Generator, policy: PurchasePolicy, setup: RolloutSetup, validation: Rows, sizes: Sizes
) -> tuple[Style, ...]:
    """A style for each member of the final ensemble: the best, and those not clearly worse."""
    assert isinstance(policy.forecaster, ValuedEnsemble)
    rollouts, ensemble = roll_out(rng, policy, setup, validation), policy.forecaster.ensemble
    per_row = validation.features, rollouts.present
    estimates = map_rows(_each_estimate, (ensemble,), per_row, np.arange(len(validation)), setup.chunk)
    scores = rollouts.average(squared_errors(estimates, validation))
    scores += np.array([style.risk for style in sizes.styles]) / len(validation)
    ranked = np.argsort(scores.mean(axis=0), kind="stable")
    behind = scores[:, ranked] - scores[:, ranked[:1]]
    close = ranked[behind.mean(axis=0) <= standard_error(behind)]
    if sizes.members == 1:
        # One large network trained for long overfits more than its trial shows, so ties go to caution.
        near = scores.mean(axis=0) <= scores.mean(axis=0).min() * (1 + _TRIAL_TIE)
        candidates = [sizes.styles[index] for index in {*close, *np.flatnonzero(near)}]
        return (max(candidates, key=lambda style: (-style.detail, style.noise)),)
    return tuple(sizes.styles[index] for index in np.resize(close, sizes.members))
