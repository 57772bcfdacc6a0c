"""Compares `Flowchart` with CART, STreeD and the default method, at equal limits on the mean bill.

    python -m experiments.flowcharts --data_dir=data --tables_dir=tables

`data` holds UCI's `hepatitis` and `thyroid`, each with Peter Turney's `costs`. `tables` holds `icu` and
`credit`, each a `table.csv.gz` and a `prices.csv`. STreeD needs `pip install pystreed`. Each finished fold
is a line in --results, so a run goes on where the last one stopped.
"""

import itertools
import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from absl import app, flags
from sklearn.model_selection import RepeatedStratifiedKFold

import dmp_jax as dmp
from dmp_jax.core.aim import Aim
from dmp_jax.functional import Method, prepare
from dmp_jax.methods.recipe import Recipe
from dmp_jax.training.sample import Sample
from experiments import tree_peers
from experiments.priced_tables import Table, from_folder, hepatitis, thyroid

_SIZES = [8, 16]
# Limits on the mean bill, folds, and repeats.
_PLANS = {
    "heart": ([4.0, 30.0, 80.0, 160.0], 5, 2),
    "hepatitis": ([2.0, 5.0, 10.0, 20.0], 5, 2),
    "thyroid": ([10.0, 24.0, 28.0, 40.0], 3, 2),
    "icu": ([3.0, 10.0, 25.0, 60.0], 3, 2),
    "credit": ([0.25, 0.5, 1.0, 2.0], 3, 2),
}
_CONTENDERS = ["flowchart", "cart", "streed", "default"]

_DATA_DIR = flags.DEFINE_string("data_dir", "data", "The folder that holds hepatitis/ and thyroid/.")
_TABLES_DIR = flags.DEFINE_string("tables_dir", "tables", "The folder that holds icu/ and credit/.")
_RESULTS = flags.DEFINE_string("results", "experiments/results/flowcharts.jsonl", "Where folds are kept.")
_TABLES = flags.DEFINE_list("tables", list(_PLANS), "The tables to run.")
_RUN = flags.DEFINE_list("contenders", _CONTENDERS, "Those to run; all that have run are shown.")
_MOST_FOLDS = flags.DEFINE_integer("most_folds", 100, "Stop after this many of each table's folds.")


def load(name: str, data_dir: Path, tables_dir: Path) -> Table:
    readers: dict[str, Callable[[], Table]] = {
        "heart": dmp.datasets.heart,
        "hepatitis": lambda: hepatitis(data_dir / name),
        "thyroid": lambda: thyroid(data_dir / name),
    }
    x, y, modalities = readers[name]() if name in readers else from_folder(tables_dir / name)
    return x, np.asarray(y), modalities


def run(
    contender: str, table: Table, seed: int, train: np.ndarray, test: np.ndarray, limits: list[float]
) -> np.ndarray:
    """[sizes, limits, 2, test rows] mistakes and bills."""
    x, y, modalities = table

    def ours(method: Method) -> list[tree_peers.Result]:
        """As `fit` with each `Aim(mean_cost=limit)`, which would learn the same model each time."""
        recipe = Recipe(modalities=modalities, method=method, aim=Aim(mean_cost=limits[0]), stop=dmp.Stop())
        chooser = recipe.learn(seed, Sample.of(x.iloc[train], y[train]))
        traces = [dmp.pursue(chooser.model, x.iloc[test], chooser.choose(Aim(mean_cost=c))) for c in limits]
        return [(trace.label != y[test], trace.cost) for trace in traces]

    if contender == "flowchart":
        return np.array([ours(dmp.Flowchart(max_leaves=size)) for size in _SIZES])
    if contender == "default":
        return np.array([ours(dmp.Lookahead())] * len(_SIZES))
    task = prepare(0, x.iloc[train], y[train], modalities, validation=(x.iloc[test], y[test]))
    return np.array(getattr(tree_peers, contender)(task, _SIZES, limits))


def measure(name: str, path: Path) -> None:
    """Adds the folds that `path` lacks."""
    table, (limits, folds, repeats) = load(name, Path(_DATA_DIR.value), Path(_TABLES_DIR.value)), _PLANS[name]
    splitter = RepeatedStratifiedKFold(n_splits=folds, n_repeats=repeats, random_state=0)
    splits = itertools.islice(enumerate(splitter.split(*table[:2])), _MOST_FOLDS.value)
    done = {(line["table"], line["contender"], line["fold"]) for line in read(path)}
    for (fold, (train, test)), contender in itertools.product(splits, _RUN.value):
        if (name, contender, fold) in done:
            continue
        started = time.process_time()
        means = run(contender, table, fold, train, test, limits).mean(axis=3).round(5)
        line = {"table": name, "contender": contender, "fold": fold}
        line |= {"error": means[..., 0].tolist(), "bill": means[..., 1].tolist()}
        with path.open("a") as file:
            print(json.dumps(line | {"cpu_seconds": round(time.process_time() - started, 1)}), file=file)


def read(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def compare(lines: list[dict[str, Any]]) -> pd.DataFrame:
    """Means over the limits and the folds, and how far the flowchart is behind on the same folds.

    Folds share training rows, so the standard error has Nadeau and Bengio's correction.
    """
    rows = pd.DataFrame(
        line | {"leaves": size, "error": np.mean(line["error"][i]), "bill": np.mean(line["bill"][i])}
        for line in lines
        for i, size in enumerate(_SIZES)
    )
    keys = ["table", "leaves", "fold"]
    ours = rows[rows.contender == "flowchart"].set_index(keys).error.rename("ours")
    rows = rows.join(ours, on=keys).assign(behind=lambda rows: rows.ours - rows.error)
    means = rows.groupby(["table", "leaves", "contender"]).agg(
        folds=("fold", "count"),
        error=("error", "mean"),
        bill=("bill", "mean"),
        behind=("behind", "mean"),
        standard_error=("behind", "std"),
        cpu_seconds=("cpu_seconds", "mean"),
    )
    test_to_train = np.array([1 / (_PLANS[name][1] - 1) for name, *_ in means.index])
    return means.assign(standard_error=means.standard_error * np.sqrt(1 / means.folds + test_to_train))


def main(argv: list[str]) -> None:
    warnings.simplefilter("ignore")
    for name in _TABLES.value if _RUN.value else ():
        measure(name, Path(_RESULTS.value))
    print(compare(read(Path(_RESULTS.value))).round(4).to_string())


if __name__ == "__main__":
    app.run(main)
