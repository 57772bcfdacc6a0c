"""Races what a user runs: whole models against LightGBM and a linear classifier, and the command."""

import dataclasses
import functools
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

import dmp_jax as dmp
from dmp_jax.datasets.bundled import BUNDLED
from experiments.timing.clock import OURS, Race, Spent, now, race
from experiments.timing.releases import FIRST, first_release
from experiments.timing.workload import Workload

_VALIDATION_ROWS = 4096
# As (leaves, `cegb_tradeoff`), with every column at a price of 1 per row that reads it.
_BOOSTERS = (63, 1e-4), (255, 0.0)
_LIBRARIES = "import absl.flags, flax.linen, jax, numpy, optax, pandas, safetensors, tqdm"


def whole_models(workload: Workload) -> Iterator[Race]:
    x, booster = workload.batch, _best_booster(workload)
    y = workload.split.y_test[: len(x)]

    def boosted() -> np.ndarray:
        return np.argmax(booster.predict(x, num_threads=torch.get_num_threads()), axis=1)

    def ours() -> np.ndarray:
        return dmp.pursue(model, x).label

    model = workload.lookahead_model()
    with first_release(workload.folder).process() as call:
        path = call(_own_model, dataclasses.replace(workload, folder=workload.folder / FIRST))
        rivals = {OURS: ours, FIRST: lambda: Spent(call(_pursue, path, x)[0]), "LightGBM": boosted}
        timings = race(rivals, workload.rounds)
        labels = ours(), call(_pursue, path, x)[1], boosted()
    note = "errors, in this order: " + ", ".join(f"{np.mean(label != y):.4f}" for label in labels)
    yield Race("Lookahead, whole", len(x), "row", timings, note)


def _own_model(workload: Workload) -> Path:
    workload.folder.mkdir(exist_ok=True)
    dmp.save(workload.lookahead_model(), path := workload.folder / "latest.dmp")
    return path


_loaded = functools.cache(dmp.load)


def _pursue(path: Path, x: np.ndarray) -> tuple[float, np.ndarray]:
    model, started = _loaded(path), now()
    labels = dmp.pursue(model, x).label
    return now() - started, labels


def _best_booster(workload: Workload) -> lightgbm.Booster:
    """The one with the lowest validation error, each stopped early on the validation rows."""
    split, boosters = workload.split, []
    for leaves, tradeoff in _BOOSTERS:
        path = workload.folder / f"lightgbm-{leaves}-{tradeoff}-{len(split.y_train)}.txt"
        if not path.exists():
            settings: dict[str, Any] = {
                "objective": "multiclass",
                "num_class": len(workload.data.class_names),
            }
            settings |= {"num_leaves": leaves, "lambda_l2": 1.0, "metric": "multi_error", "verbose": -1}
            if tradeoff:
                settings |= {
                    "cegb_tradeoff": tradeoff,
                    "cegb_penalty_feature_lazy": [1] * split.x_train.shape[1],
                }
            lightgbm.train(
                settings | {"num_threads": torch.get_num_threads()},
                lightgbm.Dataset(split.x_train, split.y_train),
                10 if workload.quick else 300,
                valid_sets=[lightgbm.Dataset(split.x_val, split.y_val)],
                callbacks=[lightgbm.early_stopping(20, verbose=False)],
            ).save_model(path)
        boosters.append(lightgbm.Booster(model_file=path))
    x, y = split.x_val[:_VALIDATION_ROWS], split.y_val[:_VALIDATION_ROWS]
    return min(boosters, key=lambda booster: np.mean(np.argmax(booster.predict(x), axis=1) != y))


def datum_wise(workload: Workload) -> Iterator[Race]:
    """Its authors claim that it is as fast as a linear classifier."""
    split, x = workload.split, workload.batch
    model = workload.model(dmp.DatumWise(penalties=(0.001,), iterations=2, states=500))
    linear = LogisticRegression(max_iter=10_000, tol=0.01).fit(split.x_train[:2000], split.y_train[:2000])
    rivals: dict[str, Callable[[], Any]] = {
        OURS: lambda: dmp.pursue(model, x),
        "Logistic regression": lambda: linear.predict_proba(x),
    }
    timings = race(rivals, workload.rounds)
    yield Race("DatumWise", len(x), "row", timings, f"{dmp.pursue(model, x).cost.mean():.1f} purchases")


def command(workload: Workload) -> Iterator[Race]:
    """Whole processes. The first `dmp predict` fills the cache of compiled code."""
    model, heart = workload.folder / f"heart{'-quick' * workload.quick}.dmp", BUNDLED / "heart"
    data = f"--data={heart / 'heart.csv'}", f"--model={model}"

    def run(*arguments: str) -> None:
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    if not model.exists():
        method = "fixed_order" if workload.quick else "lookahead"
        run(
            "-m",
            "dmp_jax",
            "fit",
            *data,
            f"--prices={heart / 'prices.csv'}",
            "--label=diagnosis",
            f"--method={method}",
        )
    rivals = {
        OURS: lambda: run("-m", "dmp_jax", "predict", *data),
        "Importing": lambda: run("-c", _LIBRARIES),
    }
    yield Race("dmp predict on heart", 1, "run", race(rivals, workload.rounds))
