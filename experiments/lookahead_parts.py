"""Measures what each part of Lookahead is worth, by taking it out of a fitted model.

    python -m experiments.lookahead_parts --tasks_dir=tasks

A task is `NAME.npz`, with `x_` and `y_` for `train`, `val` and `test`, `group` and `cost`. `targets.json`
beside it gives each task's `grid` of budgets.
"""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from absl import app, flags

import dmp_jax as dmp
from dmp_jax.methods.lookahead.policy import BlendedPolicy
from dmp_jax.methods.predictors.boosted import Boosted
from dmp_jax.methods.predictors.neighbours import Neighbours

_TASKS_DIR = flags.DEFINE_string("tasks_dir", None, "The folder of task files.")
_SEED = flags.DEFINE_integer("seed", 0, "For the fits.")
_MOST_TEST_ROWS = 7000


def without_predictor(policy: BlendedPolicy, kind: type) -> BlendedPolicy | None:
    """The policy with one predictor silenced; None if validation had already dropped it."""
    others = np.array([not isinstance(predictor, kind) for predictor in policy.blend.predictors])
    weights = (np.array(policy.blend.weights) + 1e-3) * others
    return None if others.all() else policy.replace(blend=policy.blend.replace(weights=weights))


def without_follow_ups(policy: BlendedPolicy) -> BlendedPolicy:
    """A greedy policy: the valuer's forecast of later gains is forced to zero."""
    valuer = jax.tree.map(np.array, policy.networks.valuer)
    valuer["params"]["head"]["bias"].reshape(3, -1)[1] = -1e4
    return policy.replace(networks=policy.networks.replace(valuer=valuer))


def worth_of_parts(model: dmp.Model, task: Any, grid: list[float]) -> dict[str, float]:
    """The test error under hard caps, averaged over the grid, whole and without each part."""
    x, y = task["x_test"][:_MOST_TEST_ROWS], task["y_test"][:_MOST_TEST_ROWS]
    policy = model.policy
    assert isinstance(policy, BlendedPolicy)

    def error(policy: BlendedPolicy | None, tradeoff: float | None = None) -> float:
        if policy is None:
            return np.nan
        stops = (dmp.Stop(budget=budget, tradeoff=tradeoff) for budget in grid)
        return float(
            np.mean([dmp.pursue(model.replace(policy=policy), x, stop).label != y for stop in stops])
        )

    return {
        "whole": error(policy),
        "no follow-ups": error(without_follow_ups(policy)),
        "no basket": error(policy, tradeoff=float(policy.tradeoffs()[-1])),
        "no vote": error(without_predictor(policy, Neighbours)),
        "no trees": error(without_predictor(policy, Boosted)),
        "no refit": error(policy.without_validation_rows()),
    }


def main(argv: list[str]) -> None:
    folder, table = Path(_TASKS_DIR.value or ""), {}
    for name, target in json.loads((folder / "targets.json").read_text()).items():
        task, top = np.load(folder / f"{name}.npz"), float(max(target["grid"]))
        model = dmp.fit(
            _SEED.value,
            task["x_train"],
            task["y_train"],
            dmp.Modalities.from_groups(task["group"], task["cost"]),
            validation=(task["x_val"], task["y_val"]),
            max_steps=int(np.sum(np.cumsum(np.sort(task["cost"])) <= top)),
            budget=top,
        )
        table[name] = worth_of_parts(model, task, target["grid"])
    print(pd.DataFrame(table).round(4).to_string())


if __name__ == "__main__":
    flags.mark_flag_as_required("tasks_dir")
    app.run(main)
