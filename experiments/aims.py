"""Tests aims on new cases: fits on many draws from a table, and judges each on its test rows.

    python -m experiments.aims --table=tables/icu --rows=300 --mean_cost=20 --draws=200
    python -m experiments.aims --table=tables/icu --rows=2000 --assurance=0.9 --method=lookahead --draws=20
    python -m experiments.aims

A table's folder holds prices.csv, and table.csv.gz with a `label` of two classes and a `split` that is 2 for
the test rows. The rarer class must be found. Each draw is added to the results as it ends, so a run goes
on where it stopped. With no table, it only prints the results.
"""

import json
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from absl import app, flags
from scipy.stats import binom
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer

import dmp_jax as dmp
from dmp_jax.methods.lookup import method_from_text
from experiments.logistic import Logistic

_TABLE = flags.DEFINE_string("table", None, "The table's folder.")
_ROWS = flags.DEFINE_integer("rows", 300, "Rows in each draw.", lower_bound=20)
_DRAWS = flags.DEFINE_integer("draws", 20, "How many draws.", lower_bound=1)
_METHOD = flags.DEFINE_string("method", "logistic", "The quick logistic method, or one as for `dmp fit`.")
_MEAN_COST = flags.DEFINE_float("mean_cost", None, "The aim's mean bill.")
_ASSURANCE = flags.DEFINE_float("assurance", None, "The aim's assurance.")
_RESULTS = flags.DEFINE_string(
    "results", str(Path(__file__).with_name("results") / "aims.jsonl"), "Their file."
)
_SENSITIVITY = 0.9
_SETTING = ["table", "rows", "method", "mean_cost", "assurance"]


def peer_specificity(rows: pd.DataFrame, test: pd.DataFrame, positive: Any, assurance: float) -> float:
    """A tuned logistic model on every column of half the rows, with an exact threshold from the rest."""
    fitting, vouching = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    numbers = make_pipeline(
        QuantileTransformer(n_quantiles=100, output_distribution="normal"), SimpleImputer(add_indicator=True)
    )
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    search = GridSearchCV(
        LogisticRegression(max_iter=500), {"C": [0.01, 0.1, 1]}, scoring="neg_log_loss", cv=3
    )
    model = make_pipeline(encoder, search).fit(fitting.drop(columns="label"), fitting.label == positive)
    ill, well = (
        model.predict_proba(part.drop(columns="label"))[:, 1]
        for part in (vouching[vouching.label == positive], test[test.label != positive])
    )
    missed = np.sum(binom.cdf(np.arange(len(ill)), len(ill), 1 - _SENSITIVITY) <= 1 - assurance) - 1
    return float(np.mean(well < np.sort(ill)[missed])) if missed >= 0 else 0.0


def judge(draw: int, table: pd.DataFrame, prices: dmp.Modalities, setting: dict[str, Any]) -> dict[str, Any]:
    pool, test = (table[side].drop(columns="split") for side in (table.split < 2, table.split == 2))
    rows, positive = pool.sample(setting["rows"], random_state=draw), table.label.value_counts().idxmin()
    aim = dmp.Aim(
        sensitivity=_SENSITIVITY,
        positive=positive,
        mean_cost=setting["mean_cost"],
        assurance=setting["assurance"],
    )
    method = Logistic() if setting["method"] == "logistic" else method_from_text(setting["method"])
    started = time.process_time()
    try:
        model = dmp.fit(
            draw, rows.drop(columns="label"), rows.label, prices, aim=aim, method=method, progress=False
        )
    except ValueError as error:
        if not str(error).startswith("with an assurance"):
            raise
        return {"refused": True}
    seconds = time.process_time() - started
    trace, ill = dmp.pursue(model, test.drop(columns="label")), test.label.to_numpy() == positive
    figures = {
        "sensitivity": np.mean(trace.label[ill] == positive),
        "specificity": np.mean(trace.label[~ill] != positive),
        "bill": trace.cost.mean(),
        "seconds": seconds,
    }
    if aim.assurance is not None and aim.mean_cost is None:
        figures["peer"] = peer_specificity(rows, test, positive, aim.assurance)
    return {name: round(float(value), 4) for name, value in figures.items()}


def summary(draws: pd.DataFrame) -> pd.Series:
    fitted, cap = draws.dropna(subset="sensitivity"), draws.mean_cost.iloc[0]
    held = (fitted.sensitivity >= _SENSITIVITY) & ~(fitted.bill > cap)
    return pd.Series(
        {"draws": len(draws), "refused": len(draws) - len(fitted), "held": held.mean()}
        | fitted.reindex(columns=["sensitivity", "specificity", "peer", "bill", "seconds"]).mean().to_dict()
        | {"bill / aim": (fitted.bill / cap).mean(), "9 in 10 under": (fitted.bill / cap).quantile(0.9)}
    )


def main(_: Sequence[str]) -> None:
    path = Path(_RESULTS.value)
    records = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    if _TABLE.value is not None:
        folder = Path(_TABLE.value)
        table, prices = pd.read_csv(folder / "table.csv.gz"), dmp.Modalities.from_csv(folder / "prices.csv")
        values = folder.name, _ROWS.value, _METHOD.value, _MEAN_COST.value, _ASSURANCE.value
        setting = dict(zip(_SETTING, values, strict=True))
        done = {record["draw"] for record in records if setting.items() <= record.items()}
        for draw in sorted(set(range(_DRAWS.value)) - done):
            with warnings.catch_warnings(action="ignore"):
                records.append(setting | {"draw": draw} | judge(draw, table, prices, setting))
            with path.open("a") as file:
                print(json.dumps(records[-1]), file=file)
    results = pd.DataFrame(records).reindex(
        columns=[*_SETTING, "sensitivity", "specificity", "peer", "bill", "seconds"]
    )
    results = results.astype({"mean_cost": float, "assurance": float})
    print(results.groupby(_SETTING, dropna=False)[list(results)].apply(summary).round(3).to_string())


if __name__ == "__main__":
    app.run(main)
