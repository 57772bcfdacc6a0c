"""`cross_validate`: fits, calibrates and tests on different rows, several times over."""

import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from dmp_jax.core.money import to_decimal
from dmp_jax.core.node import Array, concatenate
from dmp_jax.core.stop import Stop
from dmp_jax.evaluation.cases import pick_cases
from dmp_jax.evaluation.fold import Fold
from dmp_jax.evaluation.points import Demands, Grid, check_stop
from dmp_jax.evaluation.result import Evaluation
from dmp_jax.evaluation.sample import Sample, count_folds, held_out_rows
from dmp_jax.evaluation.scoring import Scorer, assemble
from dmp_jax.inference.limits import resolve
from dmp_jax.methods.baselines.prefixes import MAX_CLASSES as MOST_BASELINE_CLASSES
from dmp_jax.tables.labels import class_index, class_indices, error_cost_matrix, find_classes, label_name
from dmp_jax.tables.modalities import Modalities
from dmp_jax.training.splits import as_key
from dmp_jax.training.task import Method

# Each fold would repeat these. The evaluation's own warnings say what matters of them, once.
_SAID_ONCE = (
    ".*(not seen in training|too few to show|only by calling every case|never used|only validation rows)"
)


def cross_validate(
    key: Array,
    x: Any,
    y: Any,
    modalities: Modalities | None = None,
    *,
    method: Method | None = None,
    groups: Any = None,
    folds: int | None = None,
    repeats: int = 1,
    max_steps: int | None = None,
    budget: float | None = None,
    sample_weight: Any = None,
    error_costs: Mapping[Any, float] | None = None,
    mean_cost: float | None = None,
    sensitivity: float | None = None,
    positive: Any = None,
    stop: Stop | None = None,
    baseline: bool = True,
    curves: bool = True,
    progress: bool = True,
) -> Evaluation:
    """Estimates how `fit`, and then `calibrate`, will do on new cases.

    Each split sets its test rows aside, fits on most of the rest, and calibrates on the remainder.

    Args:
        key: a JAX key or a seed.
        x: all the rows, as in `fit`.
        y: their labels.
        modalities: as in `fit`.
        method: as in `fit`.
        groups: [N] ids. Rows that share one stay on one side of every split, and are resampled together.
        folds: 1 holds out a fifth of the rows, 10,000 at most. The default is 5 folds for up to 3,000
            rows, and 1 for more.
        repeats: how often to do it all again with other splits.
        max_steps: as in `fit`.
        budget: as in `fit`.
        sample_weight: as in `fit`; it weights every figure too.
        error_costs: as in `fit`.
        mean_cost: as in `calibrate`.
        sensitivity: as in `calibrate`.
        positive: the class to give sensitivity and specificity for.
        stop: the setting to judge. `mean_cost` or `sensitivity` replaces its confidence and tradeoff.
        baseline: also fit a fixed order with boosted trees on the same splits, for up to 200 classes.
        curves: also judge other mean costs and budgets, and buying everything.
        progress: show a progress bar on standard error.
    """
    from tqdm import tqdm

    sample = Sample.of(x, y, sample_weight, groups)
    classes = find_classes(sample.y)
    costs = error_cost_matrix(error_costs, classes)
    demands = _read_demands(stop, budget, mean_cost, sensitivity, positive, classes)
    folds = count_folds(sample, folds, repeats)
    split_key, fit_key = jax.random.split(as_key(key))
    splits = held_out_rows(split_key, sample, folds, repeats)
    baseline = baseline and len(classes) <= MOST_BASELINE_CLASSES

    runs, baseline_runs = [], []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", _SAID_ONCE)
        for number, rows in enumerate(
            tqdm(splits, "testing", unit="split", leave=False, disable=not progress)
        ):
            fold = Fold(
                jax.random.fold_in(fit_key, number), sample, rows, demands, classes, costs, label_name(y)
            )
            model = fold.fit(modalities, method=method, max_steps=max_steps, budget=budget)
            resolve(model, demands.stop, 1)
            grid = Grid.of(model, demands.stop, curves)
            chosen, run = fold.run(model, grid)
            runs.append(run)
            if not number:
                truth = class_indices(fold.test.y, classes)
                cases = pick_cases(model, chosen, fold.test, run.chosen, truth, classes)
            if baseline:
                baseline_runs.append(fold.run_baseline(model, chosen, grid))
        tested = np.concatenate(splits)
        return assemble(
            model,
            sample,
            tested,
            Scorer(sample, tested, classes, costs, demands.positive),
            run=concatenate(runs),
            baseline=concatenate(baseline_runs) if baseline else None,
            grid=grid,
            demands=demands,
            cases=cases,
            folds=folds,
            repeats=repeats,
        )


def _read_demands(
    stop: Stop | None, budget: Any, mean_cost: Any, sensitivity: Any, positive: Any, classes: tuple[Any, ...]
) -> Demands:
    """Checks what can be checked before the first fit."""
    stop = Stop() if stop is None else stop
    check_stop(stop)
    positive = stop.positive if positive is None else positive
    if sensitivity is not None:
        if positive is None:
            raise ValueError("sensitivity needs positive, the class that must be found")
        sensitivity = float(to_decimal(sensitivity, "sensitivity"))
        if not 0 < sensitivity <= 1:
            raise ValueError(f"sensitivity is {sensitivity:g}; it must be above 0 and at most 1")
    return Demands(
        stop=stop.replace(budget=budget) if stop.budget is None else stop,
        mean_cost=None if mean_cost is None else float(to_decimal(mean_cost, "mean_cost")),
        sensitivity=sensitivity,
        positive=None if positive is None else classes[class_index(positive, classes)],
    )
