"""Rollout policy iteration, for several penalties side by side."""

import jax
import numpy as np

from dmp_jax.core.node import Array
from dmp_jax.methods.datum_wise.policy import LinearScores
from dmp_jax.methods.datum_wise.rollouts import Rollouts
from dmp_jax.methods.datum_wise.states import StateSampler
from dmp_jax.methods.linear_models import blind_risk, ridge_solve
from dmp_jax.training import progress
from dmp_jax.training.splits import generator
from dmp_jax.training.task import Task

# Validation states choose the class scores' ridge among these.
_CLASS_RIDGES = (1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0)
# The fewest and the most states that the class scores learn from, and the most inputs held in memory.
_CLASS_STATES = 10_000, 50_000
_MAX_CELLS = 4 * 10**7
# Ridges on the purchase scores' weights: for the values, which overfit more, and for what is held.
_VALUE_RIDGE, _MASK_RIDGE = 0.1, 0.01


def fit_classes(task: Task, sampler: StateSampler) -> np.ndarray:
    """[D, K] weights for the class actions. They end a rollout, so no policy or penalty bears on them."""
    count, features = task.catalog.reveals.shape
    size = min(int(np.clip(len(task.train), *_CLASS_STATES)), _MAX_CELLS // (1 + count + features))

    def normal_equations(size: int, validation: bool) -> tuple[np.ndarray, np.ndarray]:
        states = sampler.draw(size, validation=validation)
        inputs = sampler.inputs(states)
        targets = np.eye(task.num_classes, dtype=np.float32)[sampler.labels[states.row]]
        return (inputs.T @ inputs).astype(float) / size, (inputs.T @ targets).astype(float) / size

    training, (gram, moments) = normal_equations(size, False), normal_equations(size // 4, True)
    candidates = [ridge_solve(*training, ridge) for ridge in _CLASS_RIDGES]
    return min(candidates, key=lambda w: np.sum(w * (gram @ w - 2 * moments))).astype(np.float32)


def fit_purchases(inputs: np.ndarray, legal: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """Regresses [S, M, P] returns on [S, D] inputs where [S, M] `legal`, giving [P, D, M] weights.

    Most of a return is noise from its row, which all purchases in a state share. So each purchase is
    fitted as the states' mean return plus its own advantage, and that noise cannot reorder purchases.
    """
    size, count = legal.shape
    ridge = np.where(np.arange(inputs.shape[1] - 1) < count, _MASK_RIDGE, _VALUE_RIDGE)

    def regress(rows: Array, targets: np.ndarray) -> np.ndarray:
        chosen = inputs[rows]
        return ridge_solve((chosen.T @ chosen).astype(float) / size, chosen.T @ targets[rows] / size, ridge)

    mean = returns.sum(axis=1) / np.maximum(legal.sum(axis=1, keepdims=True), 1).astype(np.float32)
    advantages = np.stack([regress(legal[:, m], returns[:, m] - mean) for m in range(count)], axis=2)
    return (regress(legal.any(axis=1), mean)[..., None] + advantages).transpose(1, 0, 2)


def iterate(
    key: Array,
    task: Task,
    sampler: StateSampler,
    rollouts: Rollouts,
    penalties: np.ndarray,
    *,
    states: int,
    iterations: int,
    alpha: float,
    constrained: bool,
) -> list[LinearScores]:
    """The last greedy policy for each of the [P] penalties."""
    class_weights = fit_classes(task, sampler)
    count = task.catalog.num_modalities
    width = 1 + count if constrained else len(class_weights)
    weights = np.zeros((len(penalties), iterations + 1, len(class_weights), count), np.float32)
    # The first policy buys at random, and expects that to halve the cost of errors.
    weights[:, 0, :width] = 0.02 * blind_risk(task) * generator(key).normal(size=(width, count))
    weights[:, 0, 0] -= blind_risk(task) / 2
    shares = np.eye(iterations + 1, dtype=np.float32)[0]

    def policy(point: int, buy_weights: np.ndarray) -> LinearScores:
        return LinearScores(
            class_weights=class_weights,
            buy_weights=buy_weights,
            penalty=np.float32(penalties[point]),
            most_held=np.int32(count),
            error_costs=task.error_costs,
        )

    for iteration in progress.each(range(1, iterations + 1)):
        sample = sampler.draw(states)
        successors, legal = sampler.successors(sample)
        rollouts.load(successors)
        returns = np.zeros((*legal.shape, len(penalties)), np.float32)
        for point, penalty in enumerate(penalties):
            errors, spent = rollouts.run(
                jax.random.fold_in(key, iteration), policy(point, weights[point]), shares
            )
            returns[legal, point] = -errors - penalty * spent
        weights[:, iteration, :width] = fit_purchases(sampler.inputs(sample)[:, :width], legal, returns)
        shares *= alpha
        shares[iteration] = 1 - alpha
    return [policy(point, weights[point, -1]) for point in range(len(penalties))]
