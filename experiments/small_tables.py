"""Compares a method with the best fixed panel and logistic regression on heart and hepatitis, at real prices.

    python -m experiments.small_tables --data_dir=data

`data/hepatitis` holds UCI's `hepatitis.data` and Peter Turney's `costs/hepatitis.expense`.
"""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags
from scipy.special import expit
from sklearn.metrics import log_loss
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedKFold
from tqdm import tqdm

import dmp_jax as dmp
from dmp_jax.functional import prepare
from dmp_jax.methods.linear_models import fit_logistic
from dmp_jax.methods.lookup import method_from_text
from experiments.priced_tables import Table, hepatitis

_DATA_DIR = flags.DEFINE_string(
    "data_dir", None, "The folder that holds hepatitis/. Without it, heart alone."
)
_METHOD = flags.DEFINE_string("method", "lookahead", "The method, written as for `dmp fit`.")
_REPEATS = flags.DEFINE_integer("repeats", 3, "Repeats of the five-fold cross-validation.", lower_bound=1)
_FOLDS = 5
_PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0)


def best_panels(table: Table, train: np.ndarray, test: np.ndarray, budgets: list[float]) -> list[np.ndarray]:
    """The test rows' mistakes, at each budget, of the panel and the penalty that cross-validate best."""
    x, y, modalities = table
    task = prepare(0, x.iloc[train], y[train], modalities, validation=(x.iloc[test], y[test]))
    features, labels = task.train.features, task.train.labels
    inner = list(StratifiedKFold(4, shuffle=True, random_state=0).split(features, labels))

    def logits(panel: frozenset[int], penalty: float, rows: np.ndarray, new: np.ndarray) -> np.ndarray:
        columns = task.catalog.reveals[list(panel)].any(axis=0)
        fitted = fit_logistic(
            features[rows][:, columns], labels[rows], np.ones(len(rows)), penalty, solver="newton-cholesky"
        )
        return fitted.decision_function(new[:, columns])

    @functools.cache
    def loss(panel: frozenset[int], penalty: float = 0.3) -> float:
        scores = np.zeros(len(labels))
        for kept, held in inner:
            scores[held] = logits(panel, penalty, kept, features[held]) if panel else 0
        return log_loss(labels, expit(scores))

    def grown(budget: float, merit: Callable[[float, float], float]) -> list[frozenset[int]]:
        """Every panel on the way of a forward selection."""
        path: list[frozenset[int]] = [frozenset()]
        while True:
            panel = path[-1]
            wider = [panel | {m} for m in range(len(modalities)) if m not in panel]
            merits = {
                other: merit(
                    loss(panel) - loss(other), modalities.price_of(other) - modalities.price_of(panel)
                )
                for other in wider
                if modalities.price_of(other) <= budget
            }
            if not merits:
                return path[1:]
            path.append(max(merits, key=merits.__getitem__))

    mistakes = []
    for budget in budgets:
        panels = grown(budget, lambda gain, price: gain) + grown(budget, lambda gain, price: gain / price)
        panel = min(panels, key=loss)
        penalty = min(_PENALTIES, key=functools.partial(loss, panel))
        guesses = logits(panel, penalty, np.arange(len(labels)), task.validation.features) > 0
        mistakes.append(guesses != task.validation.labels)
    return mistakes


def compare(name: str, table: Table, budgets: list[float]) -> pd.DataFrame:
    """Out-of-fold errors under each hard budget. The standard error is that of the paired difference."""
    x, y, modalities = table
    wrong = np.zeros((2, len(budgets), len(y)))
    folds = RepeatedStratifiedKFold(n_splits=_FOLDS, n_repeats=_REPEATS.value, random_state=0).split(x, y)
    for seed, (train, test) in enumerate(tqdm(list(folds), desc=name)):
        method = method_from_text(_METHOD.value)
        model = dmp.fit(seed, x.iloc[train], y[train], modalities, method=method, progress=False)
        ours = [dmp.pursue(model, x.iloc[test], dmp.Stop(budget=b)).label != y[test] for b in budgets]
        wrong[:, :, test] += np.array([ours, best_panels(table, train, test, budgets)]) / _REPEATS.value
    return pd.DataFrame(
        {
            "table": name,
            "budget": budgets,
            _METHOD.value: wrong[0].mean(axis=1),
            "fixed panel": wrong[1].mean(axis=1),
            "standard error": (wrong[0] - wrong[1]).std(axis=1) / len(y) ** 0.5,
        }
    )


def main(argv: list[str]) -> None:
    x, y, modalities = dmp.datasets.heart()
    print(compare("heart", (x, np.asarray(y), modalities), [2, 4, 30, 110, 220, 330]).round(3), flush=True)
    if _DATA_DIR.value:
        print(
            compare("hepatitis", hepatitis(Path(_DATA_DIR.value) / "hepatitis"), [2, 5, 10, 20, 45]).round(3)
        )


if __name__ == "__main__":
    app.run(main)
