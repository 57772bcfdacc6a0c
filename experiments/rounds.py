"""Measures what planning a round as a set is worth.

    python -m experiments.rounds --tasks=tasks/letter.npz,tasks/forest.npz --thyroid=tasks/thyroid.npz

A task file holds `x_` and `y_` for `train`, `val` and `test`, `group` and `cost`. Thyroid's last four columns
are its blood tests. A run that `--output` holds already is not repeated.
"""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from absl import app, flags

import dmp_jax as dmp
from dmp_jax.functional import Method
from dmp_jax.methods.lookahead.policy import BlendedPolicy
from dmp_jax.methods.lookahead.valuer import ValuedEnsemble

_TASKS = flags.DEFINE_list("tasks", [], "Task files in which every column costs 1.")
_THYROID = flags.DEFINE_string("thyroid", None, "The thyroid task's file.")
_MODELS_DIR = flags.DEFINE_string(
    "models_dir", None, "Keeps the fitted models, and reuses those that it holds."
)
_OUTPUT = flags.DEFINE_string(
    "output", str(Path(__file__).parent / "results" / "rounds.jsonl"), "Gets a line for each run."
)
_SEED = flags.DEFINE_integer("seed", 0, "For the fits.")
_BUDGETS, _LARGEST_BUDGET = (4, 6, 8), 10
_MOST_TEST_ROWS = 7000
# Turney's price of drawing blood, which his price of each blood test includes.
_DRAW, _BLOOD_TESTS = 2.1, 4


def fitted(name: str, task: Any, modalities: dmp.Modalities, method: Method, **options: Any) -> dmp.Model:
    path = Path(_MODELS_DIR.value or "", f"{name}_{type(method).__name__.lower()}_{_SEED.value}.dmp")
    if _MODELS_DIR.value and path.exists():
        return dmp.load(path)
    rows, validation = (task["x_train"], task["y_train"]), (task["x_val"], task["y_val"])
    model = dmp.fit(_SEED.value, *rows, modalities, method=method, validation=validation, **options)
    if _MODELS_DIR.value:
        path.parent.mkdir(parents=True, exist_ok=True)
        dmp.save(model, path)
    return model


def top_k(model: dmp.Model) -> dmp.Model:
    """Lookahead with an untrained planner, which rates each purchase as if it were the round's only one."""
    policy = model.policy
    assert isinstance(policy, BlendedPolicy)
    assert isinstance(policy.forecaster, ValuedEnsemble)
    networks = policy.forecaster.with_fresh_planner(np.random.default_rng(0), model.catalog.num_features)
    return model.replace(policy=policy.replace(forecaster=networks))


def measured(model: dmp.Model, task: Any, stop: dmp.Stop) -> dict[str, float]:
    trace = dmp.pursue(model, task["x_test"][:_MOST_TEST_ROWS], stop)
    wrong = trace.label != task["y_test"][:_MOST_TEST_ROWS]
    means = {"error": np.mean(wrong), "bill": np.mean(trace.cost), "wait": np.mean(trace.time)}
    return {name: round(float(mean), 5) for name, mean in means.items()}


def equal_price_runs(name: str, task: Any) -> Iterator[tuple[str, dmp.Model, dmp.Stop]]:
    """Under hard budgets."""
    modalities = dmp.Modalities.from_groups(task["group"], task["cost"])
    caps = {"max_steps": _LARGEST_BUDGET, "budget": _LARGEST_BUDGET}
    ours = fitted(name, task, modalities, dmp.Lookahead(), **caps)
    for method, model, limits in (("Lookahead", ours, (1, 2, 3, None)), ("top k", top_k(ours), (1, 2))):
        for rounds, budget in itertools.product(limits, _BUDGETS):
            yield method, model, dmp.Stop(budget=budget, rounds=rounds)
    fixed = fitted(name, task, modalities, dmp.baselines.FixedOrder(), **caps)
    for budget in _BUDGETS:
        yield "FixedOrder", fixed, dmp.Stop(budget=budget, rounds=1)


def thyroid_prices(costs: np.ndarray) -> dmp.Modalities:
    """Questions are answered at once. Blood tests take a day, and each round of them needs a draw."""
    rows = [{"name": f"column {j}", "cost": float(cost), "columns": [j]} for j, cost in enumerate(costs)]
    for row, cost in zip(rows[-_BLOOD_TESTS:], costs[-_BLOOD_TESTS:], strict=True):
        row.update(cost=round(float(cost) - _DRAW, 2), requires=["draw"], delay=1)
    return dmp.Modalities.from_rows([*rows, {"name": "draw", "cost": _DRAW, "charged": "per round"}])


def thyroid_runs(name: str, task: Any) -> Iterator[tuple[str, dmp.Model, dmp.Stop]]:
    """With no budget."""
    model = fitted(name, task, thyroid_prices(task["cost"]), dmp.Lookahead())
    for rounds in (1, 2, 3, None):
        yield "Lookahead", model, dmp.Stop(rounds=rounds)


def main(argv: list[str]) -> None:
    output = Path(_OUTPUT.value)
    records = [json.loads(line) for line in output.read_text().splitlines()] if output.exists() else []
    studies = [(Path(_THYROID.value), thyroid_runs)] if _THYROID.value else []
    for path, runs in [*studies, *((Path(path), equal_price_runs) for path in _TASKS.value)]:
        task = dict(np.load(path))
        for method, model, stop in runs(path.stem, task):
            run = {"task": path.stem, "seed": _SEED.value, "method": method}
            run |= {"rounds": stop.rounds, "budget": stop.budget}
            if not any(run.items() <= record.items() for record in records):
                records.append(run | measured(model, task, stop))
                with output.open("a") as file:
                    print(json.dumps(records[-1]), file=file)
    groups = pd.DataFrame(records).groupby(["task", "method", "rounds"], dropna=False)
    print(groups[["error", "bill", "wait"]].mean().round(4).to_string())


if __name__ == "__main__":
    app.run(main)
