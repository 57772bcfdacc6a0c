"""Fits the final classifier on the states that a trained policy reaches."""

import numpy as np

from dmp_jax.core.catalog import revealed
from dmp_jax.core.node import Array, take
from dmp_jax.methods.lookahead.panels import Level
from dmp_jax.methods.lookahead.policy import PurchasePolicy
from dmp_jax.methods.lookahead.rollouts import RolloutSetup, roll_out
from dmp_jax.methods.lookahead.valuer import ValuedEnsemble
from dmp_jax.methods.predictors.base import Predictor, States, TrainingData, sample
from dmp_jax.methods.predictors.blend import Blend
from dmp_jax.methods.predictors.boosted import Boosted
from dmp_jax.methods.predictors.extra_trees import ExtraTrees
from dmp_jax.methods.predictors.linear import Linear
from dmp_jax.methods.predictors.neighbours import Neighbours, most_rows
from dmp_jax.methods.predictors.panel_trees import PanelTrees
from dmp_jax.training.splits import generator
from dmp_jax.training.task import Rows, Task

# Those tried beside the networks, if there are any. A new kind of predictor is listed here.
PREDICTORS: tuple[type[Predictor], ...] = (Linear, ExtraTrees, PanelTrees, Neighbours, Boosted)
# These bound the memory and the time that the predictors take.
_MOST_STATES, _MOST_STATE_CELLS, _MOST_VALIDATION_ROWS = 100_000, 6_000_000, 2500
# The share of random purchases and of random starts, so that predictors also know states off the usual path.
_OFF_PATH = 0.1
# Scales the other predictors' prior weights where some modality is a model's probabilities.
_TRUST_BESIDE_PREDICTIONS = 0.02


def training_data(
    key: Array,
    policy: PurchasePolicy,
    setup: RolloutSetup,
    task: Task,
    levels: list[Level],
    **settings: float,
) -> TrainingData:
    """The states that rows reach, and the panels that may become openings. `settings` are Lookahead's."""
    rng, train, validation = generator(key), task.train, task.validation
    panels = np.array([panel for level in levels for panel in level.panels], bool)

    def reach(rows: Rows, exploration: float = _OFF_PATH) -> States:
        most = min(_MOST_STATES, _MOST_STATE_CELLS // rows.features.shape[1])
        chosen = rng.permutation(len(rows))[: max(most // 3, 256)]
        found = roll_out(
            rng, policy, setup, take(rows, chosen), exploration=exploration, head_start=_OFF_PATH
        )
        # Many rows with a few states each teach more than a few rows with all of theirs.
        reached = found.reached & (rng.random(found.reached.shape) < 0.7 * most / found.reached.sum())
        who, present, acquired = (
            chosen[np.nonzero(reached)[0]],
            found.present[reached],
            found.acquired[reached],
        )
        if len(panels):
            drawn = rng.integers(len(panels), size=len(chosen))
            who, acquired = np.append(who, chosen), np.vstack([acquired, panels[drawn]])
            present = np.vstack(
                [present, revealed(setup.catalog, panels)[drawn] & rows.values.present[chosen]]
            )
        return States(rows=rows, who=who, present=present, acquired=acquired)

    return TrainingData(
        key=key,
        rng=rng,
        train=train,
        validation=validation,
        states=reach(sample(rng, train, min(len(train), most_rows(train)))),
        validation_states=reach(sample(rng, validation, min(len(validation), _MOST_VALIDATION_ROWS)), 0),
        reach=reach,
        encoder=task.blank.encoder,
        catalog=task.catalog,
        num_estimates=task.num_estimates,
        effort=settings["effort"],
        keep_rows=bool(settings["keep_rows"]),
        refit=bool(settings["refit"]),
        trainer=task.trainer,
    )


def fit_classifier(data: TrainingData, policy: PurchasePolicy, setup: RolloutSetup) -> Blend:
    """Fits each predictor that applies, and blends them with the policy's own networks, if it has any."""
    is_value, predictors = np.ones(setup.catalog.num_features, bool), list[Predictor]()
    if isinstance(policy.forecaster, ValuedEnsemble):
        # Only the networks read other models' probabilities as such. The rest would learn the classes anew.
        predictors.append(policy.forecaster.ensemble)
        is_value = np.asarray(policy.forecaster.ensemble.readable(is_value))
    predictors += [kind.fit(data) for kind in PREDICTORS if is_value.any() and kind.applies(data)]
    prior = np.array([predictor.prior_weight(data) for predictor in predictors])
    prior[1:] *= 1.0 if is_value.all() else _TRUST_BESIDE_PREDICTIONS
    count = setup.catalog.num_modalities
    knots = np.array([1, max(2, 0.6 * setup.horizon), max(3, min(count, 2 * setup.horizon))], np.float32)
    return Blend.fit(predictors, prior, data.validation_states, knots)
