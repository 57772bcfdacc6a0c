"""Measures how many cases must be referred to a person for the others' answers to keep to an error.

    python -m experiments.referral --task=tasks/landsat.npz --error=0.05 --budget=4

A task file is as in `rounds.py`.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from absl import app, flags

import dmp_jax as dmp

_TASK = flags.DEFINE_string("task", None, "The task's file.", required=True)
_ERROR = flags.DEFINE_float("error", 0.05, "The error allowed among the answered cases.")
_BUDGET = flags.DEFINE_float("budget", 4, "The cap on each bill.")
_SEEDS = flags.DEFINE_integer("seeds", 3, "How many fits of each kind.", lower_bound=1)


def main(_: Sequence[str]) -> None:
    task = np.load(_TASK.value)
    x, y = (np.concatenate([task[f"{name}_train"], task[f"{name}_val"]]) for name in "xy")
    prices = dmp.Modalities.from_groups(task["group"], task["cost"])
    methods = dmp.Lookahead(), dmp.baselines.FixedOrder()
    for seed, assurance, method in itertools.product(range(_SEEDS.value), (None, 0.9), methods):
        aim = dmp.Aim(error=_ERROR.value, refer=True, budget=_BUDGET.value, assurance=assurance)
        model = dmp.fit(seed, x, y, prices, aim=aim, method=method, budget=_BUDGET.value, progress=False)
        trace = dmp.pursue(model, task["x_test"])
        error = np.mean((trace.label != task["y_test"])[~trace.referred])
        print(
            f"{type(method).__name__}, assurance {assurance}, seed {seed}: "
            f"error {error:.4f}, referred {trace.referred.mean():.3f}, bill {trace.cost.mean():.2f}",
            flush=True,
        )


if __name__ == "__main__":
    app.run(main)
