"""Rebuilds the README's table, and measures what each part of Lookahead is worth.

    python -m experiments.benchmark [--data_dir=data] [--tasks=letter,cube_nm] [--seeds=3]

Every column costs 1. A run that `--output` holds already is not repeated.
"""

import itertools
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from absl import app, flags

import dmp_jax as dmp
from dmp_jax.methods.lookahead.policy import BlendedPolicy
from dmp_jax.methods.lookahead.valuer import ValuedEnsemble
from dmp_jax.methods.lookup import method_from_text

_BUDGETS: dict[str, tuple[int, ...]] = dict.fromkeys(
    ("letter", "landsat", "miniboone", "forest_binary"), (2, 4, 6, 8, 10)
)
_BUDGETS["cube_nm"] = (3, 5, 7, 10)
_TASKS = flags.DEFINE_list("tasks", list(_BUDGETS), "Which tasks to run.")
_METHODS = flags.DEFINE_list("methods", ["lookahead", "fixed_order"], "As `dmp fit --method` takes them.")
_SEEDS = flags.DEFINE_integer("seeds", 1, "Each draws another split, and fits again.", lower_bound=1)
_DATA_DIR = flags.DEFINE_string("data_dir", None, "Holds the data sets. Default: download them.")
_OUTPUT = flags.DEFINE_string(
    "output", str(Path(__file__).parent / "results" / "benchmark.jsonl"), "Gets a line for each run."
)
_MOST_TEST_ROWS = 5000
# CUBE-NM's training and validation rows.
_SYNTHETIC_ROWS = 20_000, 4000

Rows = tuple[np.ndarray, np.ndarray]


class Task(NamedTuple):
    train: Rows
    validation: Rows
    test: Rows
    modalities: dmp.Modalities
    budgets: tuple[int, ...]


def load(name: str, seed: int) -> Task:
    if name not in _BUDGETS:
        raise app.UsageError(f"there is no task {name!r}; choose among {', '.join(_BUDGETS)}")
    if name == "cube_nm":
        x, y, modalities = dmp.datasets.cube_nm(jax.random.key(seed), sum(_SYNTHETIC_ROWS) + _MOST_TEST_ROWS)
        ends = np.cumsum(_SYNTHETIC_ROWS)
        train, validation, test = zip(np.split(x, ends), np.split(y, ends), strict=True)
        return Task(train, validation, test, modalities, _BUDGETS[name])
    split = dmp.datasets.load(name, data_dir=_DATA_DIR.value).split(seed)
    columns = split.x_train.shape[1]
    return Task(
        (split.x_train, split.y_train),
        (split.x_val, split.y_val),
        (split.x_test[:_MOST_TEST_ROWS], split.y_test[:_MOST_TEST_ROWS]),
        dmp.Modalities.from_groups(range(columns), np.ones(columns)),
        _BUDGETS[name],
    )


def bill_and_error(model: dmp.Model, task: Task, stop: dmp.Stop) -> tuple[float, float]:
    trace = dmp.pursue(model, task.test[0], stop)
    return float(trace.cost.mean()), float(np.mean(trace.label != task.test[1]))


def under_hard_caps(model: dmp.Model, task: Task) -> float:
    return float(np.mean([bill_and_error(model, task, dmp.Stop(budget=cap))[1] for cap in task.budgets]))


def under_mean_caps(model: dmp.Model, task: Task) -> float:
    """The test curve is read at each budget, so spending more than was asked gains nothing."""
    top = max(task.budgets)
    levels = (0.7 * min(task.budgets), *task.budgets)
    stops = (dmp.calibrate(model, *task.validation, mean_cost=level, budget=top) for level in levels)
    bills, errors = zip(*sorted(bill_and_error(model, task, stop) for stop in stops), strict=True)
    return float(np.interp(task.budgets, bills, errors).mean())


def without_each_part(policy: BlendedPolicy) -> Iterator[tuple[str, BlendedPolicy]]:
    """The fitted policy less one part. Every array keeps its shape, so nothing is compiled again."""
    if np.any(policy.openings.panels):
        yield "openings", policy.replace(openings=policy.openings.of(policy.openings.book))
    if isinstance(policy.forecaster, ValuedEnsemble):
        valuer = jax.tree.map(np.array, policy.forecaster.valuer)
        valuer["params"]["head"]["bias"].reshape(3, -1)[1] = -1e4
        yield "follow-ups", policy.replace(forecaster=policy.forecaster.replace(valuer=valuer))
    blend = policy.blend
    for place, predictor in enumerate(blend.predictors[1:], 1):
        others = np.arange(len(blend.predictors)) != place
        weights, own = (np.float32((table + 1e-3) * others) for table in (blend.weights, blend.panel_weights))
        yield (
            type(predictor).__name__,
            policy.replace(blend=blend.replace(weights=weights, panel_weights=own)),
        )
    yield "refit", policy.without_validation_rows()


def run(task: Task, method: str, seed: int) -> dict[str, Any]:
    started, top = time.process_time(), max(task.budgets)
    options: dict[str, Any] = {"validation": task.validation, "max_steps": top, "budget": top}
    model = dmp.fit(seed, *task.train, task.modalities, method=method_from_text(method), **options)
    found = {"fit, s": round(time.process_time() - started), "hard": under_hard_caps(model, task)}
    found["mean"] = under_mean_caps(model, task)
    if isinstance(model.policy, BlendedPolicy):
        for part, policy in without_each_part(model.policy):
            found[f"no {part}"] = under_hard_caps(model.replace(policy=policy), task)
    return {name: round(figure, 4) for name, figure in found.items()}


def main(argv: list[str]) -> None:
    output = Path(_OUTPUT.value)
    records = [json.loads(line) for line in output.read_text().splitlines()] if output.exists() else []
    for seed, name, method in itertools.product(range(_SEEDS.value), _TASKS.value, _METHODS.value):
        identity = {"task": name, "method": method, "seed": seed}
        if not any(identity.items() <= record.items() for record in records):
            records.append(identity | run(load(name, seed), method, seed))
            with output.open("a") as file:
                print(json.dumps(records[-1]), file=file)
    means = pd.DataFrame(records).drop(columns="seed").groupby(["task", "method"], sort=False).mean()
    print(means.round(4).to_string(na_rep=""))


if __name__ == "__main__":
    app.run(main)
