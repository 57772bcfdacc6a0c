"""`DatumWise`: its settings, and the operating points that it fits."""

import bisect
import functools
from collections.abc import Callable

import jax
import numpy as np

from dmp_jax.core.node import Array, sampled
from dmp_jax.methods.datum_wise.iteration import iterate
from dmp_jax.methods.datum_wise.policy import DatumWisePolicy, LinearScores
from dmp_jax.methods.datum_wise.rollouts import Rollouts
from dmp_jax.methods.datum_wise.states import StateSampler
from dmp_jax.methods.linear_models import blind_risk
from dmp_jax.methods.settings import check_choice, check_number, check_numbers, check_whole
from dmp_jax.training.splits import generator
from dmp_jax.training.task import Method, Task

# Default penalties, besides 0.
_SWEEP_POINTS = 7
# Some operating point should spend each of these shares of the highest bill, to within `_NEAR_ENOUGH`.
_SHARES_TO_COVER = np.linspace(0.9, 0.1, 9)
_NEAR_ENOUGH = 0.06
# The most rows on which an operating point's bill and error are measured.
_JUDGED_ROWS = 4096
# An iteration takes about states x M x horizon pursuit steps, over 8.
_STEP_ALLOWANCE = 3 * 10**6
# Larger problems are refused as too slow: modalities x horizon, and the work of a round's regressions.
_MAX_PAIRS = 200 * 200
_MAX_REGRESSION_WORK = 3 * 10**11


class DatumWise(Method):
    """A linear policy that buys or classifies, learned by rollout policy iteration.

    It minimises the cost of errors plus a penalty times the bill. Each penalty is an operating point, which
    `Stop(tradeoff=penalty)` picks.

    Attributes:
        penalties: the values of λ. By default a sweep scaled to the prices and the error costs, with points
            under a hard limit on purchases added wherever the sweep leaves a gap in mean cost.
        constrained: purchases depend only on which modalities are held, so all cases share one order.
        iterations: rounds of policy iteration.
        alpha: the chance that a step of a rollout follows the earlier mixture and not the newest policy.
        states: sampled in each round. By default 2,000 or one per row, and fewer beyond 38 modalities.
        masks: how many modalities a sampled state holds: "uniform", or "binomial" as published.
    """

    penalties: tuple[float, ...] | None = None
    constrained: bool = False
    iterations: int = 10
    alpha: float = 0.7
    states: int | None = None
    masks: str = "uniform"

    def __post_init__(self) -> None:
        object.__setattr__(self, "penalties", check_numbers("penalties", self.penalties))
        check_choice("constrained", self.constrained, (False, True))
        check_whole("iterations", self.iterations, 1, 1000)
        check_number("alpha", self.alpha, below=1)
        check_whole("states", self.states, 1, 10**6, optional=True)
        check_choice("masks", self.masks, ("uniform", "binomial"))

    def fit(self, key: Array, task: Task) -> DatumWisePolicy:
        _check_size(task)
        count = task.catalog.num_modalities
        affordable = max(200, _STEP_ALLOWANCE // (count * task.horizon))
        states = self.states or min(affordable, int(np.clip(len(task.train), 2000, 20_000)))
        penalties = _default_penalties(task) if self.penalties is None else np.array(self.penalties)
        sample_key, key = jax.random.split(key)
        sampler = StateSampler(task, self.masks, generator(sample_key))
        rollouts = Rollouts(task, max(states * count, _JUDGED_ROWS), self.iterations + 1)
        points = iterate(
            key,
            task,
            sampler,
            rollouts,
            penalties,
            states=states,
            iterations=self.iterations,
            alpha=self.alpha,
            constrained=self.constrained,
        )
        names = np.where(penalties > 0, penalties, penalties[penalties > 0].min(initial=1) / 1000).tolist()
        if self.penalties is None:
            rollouts.load(sampler.opened(sampler.rows(min(len(task.train), _JUDGED_ROWS))))
            _fill_gaps(points, names, lambda point: float(rollouts.run(key, point)[1].mean()))

        rows = sampled(len(task.validation), _JUDGED_ROWS)
        rollouts.load(sampler.opened(rows + len(task.train)))
        results = [
            tuple(np.array(rollouts.run(key, point)) @ task.validation.weights[rows]) for point in points
        ]
        # Repeats keep the policy's shape fixed, so that later fits reuse its compiled code.
        room = len(penalties) + (0 if self.penalties else 1 + len(_SHARES_TO_COVER))
        slots = np.resize(np.arange(len(points)), room)
        return DatumWisePolicy(
            points=jax.tree.map(lambda *leaves: np.stack(leaves)[slots], *points),
            names=np.array(names, np.float32)[slots],
            best=np.array(results.index(min(results)), np.int32),
        )


def _check_size(task: Task) -> None:
    count, features = task.catalog.reveals.shape
    if count * task.horizon > _MAX_PAIRS:
        raise ValueError(
            f"DatumWise tries every purchase in every state, which is too slow for {count} modalities; "
            f"group them into at most 200, or fit with max_steps={_MAX_PAIRS // count} or fewer"
        )
    if count * (count + features) ** 3 > _MAX_REGRESSION_WORK:
        raise ValueError(
            f"DatumWise fits a regression on all {features} features for each of {count} modalities, which "
            "is too slow; use fewer columns or groups, or another method"
        )


def _default_penalties(task: Task) -> np.ndarray:
    """From 0 to where a few modalities cost as much as all the errors that they could save."""
    most = max(4.0, task.catalog.num_modalities / 4)
    sweep = np.geomspace(0.15, most, _SWEEP_POINTS) * blind_risk(task) / (task.blank.modalities.total or 1)
    return np.array([0, *(float(f"{penalty:.3g}") for penalty in sweep)])


def _fill_gaps(points: list[LinearScores], names: list[float], bill: Callable[[LinearScores], float]) -> None:
    """Adds points until the mean bill takes every tenth of its range, if whole purchases allow it.

    Spending can jump as the penalty rises, and even a penalty of 0 stops early. So one added point never
    stops, and the others are the next dearer point under a hard limit on purchases.
    """
    never_stopping = points[0].buy_weights.copy()
    never_stopping[0] += 100 * points[0].error_costs.max()
    points.append(points[0].replace(buy_weights=never_stopping))
    names.append(names[0] / 100)
    bills = [bill(point) for point in points]
    most = bills[-1]
    for target in _SHARES_TO_COVER * most:
        distance = min(abs(spent - target) for spent in bills)
        if distance <= _NEAR_ENOUGH * most:
            continue
        parent = bills.index(min(spent for spent in bills if spent > target))

        @functools.cache
        def limited(held: int, point: LinearScores = points[parent]) -> float:
            return bill(point.replace(most_held=np.int32(held)))

        above = bisect.bisect_left(range(points[parent].most_held), target, key=limited)
        held = min(above, max(above - 1, 0), key=lambda held: abs(limited(held) - target))
        if abs(limited(held) - target) < distance:
            points.append(points[parent].replace(most_held=np.int32(held)))
            bills.append(limited(held))
            following = min((name for name in names if name > names[parent]), default=4 * names[parent])
            names.append(float(np.sqrt(names[parent] * following)))
