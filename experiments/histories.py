"""Makes gaps in complete tables, and measures what is estimated and learned from them against the truth.

    python -m experiments.histories --study=estimate --table=tables/bank --gaps=model,cheap,outcome --draws=30
    python -m experiments.histories --study=retrain --table=tables/bank --gaps=model,cheap,outcome --draws=3
    python -m experiments.histories --study=real --table=tables/icu
    python -m experiments.histories

A table's folder is as in `priced_tables.py`. The gaps are made by:

    model     an earlier model, with 5% exploration
    log       the same, but retraining has only the logs, and not the first model's complete rows
    cheap     a rule on a cheap column: a work-up for 90% of the cases above its median, and 20% of the rest
    outcome   the same for 90% of the rarest class, and 20% of the rest
    greedy    the earlier model with no exploration
    strict    a work-up for every case above the cheap column's median, and no other
    hidden    a work-up for 90% of the cases in which a result of it is above its median, and 20% of the rest

A work-up is the three tests that take most of a model's money. Except under `strict`, each of them departs
from the rule in one case of ten. Each draw is added to the results as it ends, so a run goes on where it
stopped. With no table, it only prints the results.
"""

import functools
import io
import json
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from absl import app, flags

import dmp_jax as dmp
from dmp_jax.cli.log import LogWriter
from dmp_jax.methods.lookup import method_from_text
from experiments.logistic import Logistic
from experiments.priced_tables import from_folder

_STUDY = flags.DEFINE_enum("study", "estimate", ["estimate", "retrain", "real"], "What to measure.")
_TABLE = flags.DEFINE_string("table", None, "The table's folder.")
_GAPS = flags.DEFINE_list("gaps", "model,cheap,outcome", "How the gaps are made.")
_DRAWS = flags.DEFINE_integer("draws", 1, "How many draws.", lower_bound=1)
_METHOD = flags.DEFINE_string("method", "FixedOrder", "The quick logistic method, or one as for `dmp fit`.")
_RESULTS = flags.DEFINE_string(
    "results", str(Path(__file__).with_name("results") / "histories.jsonl"), "Their file."
)
_SETTING = ["study", "table", "method", "gaps"]
# The rows of the first model, and of each history.
_FIRST_ROWS, _ROWS = 1000, 4000
# Mean bills, as shares of the whole price list: the earlier model's when another is judged, and all others.
_EARLIER_SPEND, _SPEND = 0.3, 0.5
_EXPLORE, _GENERATIONS, _WORK_UP, _MOST_TEST_ROWS = 0.05, 3, 3, 10_000

Record = dict[str, Any]


class Table:
    """A table in a seeded order: the first model's rows, those of three histories, and the test rows."""

    def __init__(self, folder: Path, method: str, seed: int) -> None:
        x, y, self.prices = from_folder(folder)
        order = np.random.default_rng(seed).permutation(len(y))
        self.x, self.y = x.iloc[order].reset_index(drop=True), y[order]
        self.method, self.seed = Logistic() if method == "logistic" else method_from_text(method), seed
        self.positive = pd.Series(y).value_counts().idxmin()
        self.test = np.arange(_FIRST_ROWS + _GENERATIONS * _ROWS, len(y))[:_MOST_TEST_ROWS]

    def rows(self, generation: int) -> np.ndarray:
        return np.arange(_ROWS) + _FIRST_ROWS + generation * _ROWS

    def fit(self, x: pd.DataFrame, y: np.ndarray, prices: dmp.Modalities) -> dmp.Model:
        aim = dmp.Aim(mean_cost=round(_SPEND * prices.total, 6))
        return dmp.fit(self.seed, x, y, prices, aim=aim, method=self.method, progress=False)

    def fit_on(self, rows: np.ndarray) -> dmp.Model:
        return self.fit(self.x.iloc[rows], self.y[rows], self.prices)

    def first_model(self, spend: float) -> dmp.Model:
        """Its `Stop` is set by the bills of the test rows, which spares the three fits in folds."""
        x, y, aim = self.x[:_FIRST_ROWS], self.y[:_FIRST_ROWS], dmp.Aim(mean_cost=spend * self.prices.total)
        model = dmp.fit(self.seed, x, y, self.prices, method=self.method, progress=False)
        return model.replace(aim=aim, stop=dmp.calibrate(model, self.x.iloc[self.test[:1000]], None, aim=aim))

    @functools.cached_property
    def earlier(self) -> dmp.Model:
        return self.first_model(_EARLIER_SPEND)

    @functools.cached_property
    def complete(self) -> dmp.Model:
        return self.fit_on(self.rows(0))

    @functools.cached_property
    def work_up(self) -> list[int]:
        usage = dmp.pursue(self.complete, self.x.iloc[self.rows(0)]).acquired.mean(axis=0)
        return sorted(np.argsort(-usage * self.prices.costs, kind="stable")[:_WORK_UP].tolist())

    @property
    def marked(self) -> dmp.Modalities:
        """The price list with `not ordered` for the work-up."""
        return self.prices.replace(not_ordered=tuple(self.work_up))

    def log(self, model: dmp.Model, rows: np.ndarray, explore: float, seed: int) -> pd.DataFrame:
        text, x = io.StringIO(), self.x.iloc[rows]
        LogWriter(text, model, explore).write(x, dmp.pursue(model, x, explore=explore, key=seed), {})
        return pd.read_csv(io.StringIO(text.getvalue()))

    def with_gaps(self, gaps: str, rows: np.ndarray, seed: int) -> pd.DataFrame:
        if gaps in ("model", "greedy"):
            return self.log(self.earlier, rows, _EXPLORE * (gaps == "model"), seed)
        rng, x = np.random.default_rng(seed), self.x.iloc[rows].copy()
        dear = [column for m in self.work_up for column in self.prices.columns[m]]
        numbers, ill = self.x.select_dtypes("number"), self.y == self.positive
        numbers = numbers.loc[:, numbers.columns.isin(dear) == (gaps == "hidden")]
        above = numbers > numbers.median()
        high = ill if gaps == "outcome" else above[above.corrwith(pd.Series(ill)).abs().idxmax()].to_numpy()
        ordered = high[rows] if gaps == "strict" else rng.random(len(x)) < np.where(high[rows], 0.9, 0.2)
        for m in self.work_up:
            had = ordered ^ (rng.random(len(x)) < 0.1 * (gaps != "strict"))
            for column in self.prices.columns[m]:
                x[column] = x[column].where(had)
        return x

    def truth(self, model: dmp.Model, rows: np.ndarray, stop: dmp.Stop | None = None) -> Record:
        trace, y = dmp.pursue(model, self.x.iloc[rows], stop), self.y[rows]
        found = np.mean(trace.label[y == self.positive] == self.positive)
        return {"error": np.mean(trace.label != y), "bill": trace.cost.mean(), "sensitivity": found}

    @functools.cached_property
    def pool_truth(self) -> Record:
        return self.truth(self.complete, np.arange(_FIRST_ROWS + _ROWS, len(self.y)))

    @functools.cached_property
    def complete_width(self) -> float:
        """That of the error's interval on as many complete rows as a history has."""
        error = dmp.evaluate(
            self.complete, self.x.iloc[self.rows(1)], self.y[self.rows(1)], curves=False
        ).error
        return error.high - error.low

    def at_equal_spend(self, name: str, model: dmp.Model) -> Record:
        """The test error once the test rows' own bills, and no label, have set the `Stop`."""
        x, mean_cost = self.x.iloc[self.test[:2000]], _SPEND * self.prices.total
        equal = self.truth(model, self.test, dmp.calibrate(model, x, None, mean_cost=mean_cost))
        own = {f"{name} own {figure}": value for figure, value in self.truth(model, self.test).items()}
        return {name: equal["error"], f"{name} spend": equal["bill"]} | own


@functools.cache
def table_for(folder: Path, method: str, seed: int) -> Table:
    return Table(folder, method, seed)


def estimate(folder: Path, method: str, gaps: str, draw: int) -> Record:
    """Judges one model on a history that is drawn from the rows that it has not seen. They give the truth."""
    table = table_for(folder, method, 0)
    pool = np.arange(_FIRST_ROWS + _ROWS, len(table.y))
    rows = np.random.default_rng([draw, 1]).choice(pool, _ROWS, replace=False)
    x, y, model = table.with_gaps(gaps, rows, draw), table.y[rows], table.complete
    replay = dmp.pursue(model, x)
    record = {f"true {name}": value for name, value in table.pool_truth.items()}
    record |= {"replay error": np.mean(replay.label != y), "replay bill": replay.cost.mean()}
    model = model if gaps in ("model", "greedy") else model.replace(modalities=table.marked)
    try:
        found = dmp.evaluate(model, x, y, positive=table.positive, curves=False)
    except ValueError as error:
        if "cannot show" not in str(error):
            raise
        return record | {"refused": 1}
    for name, figure in (("error", found.error), ("bill", found.cost), ("sensitivity", found.sensitivity)):
        assert figure is not None
        record |= {name: figure.value, f"{name} low": figure.low, f"{name} high": figure.high}
    width = table.complete_width
    return record | {
        "refused": 0,
        "warned": _is_warned(found),
        "complete width": width,
        "rows": found.effective_rows,
    }


def _is_warned(found: dmp.Evaluation) -> bool:
    return any(words in text for text in found.warnings for words in ("history lacks", "not be checked"))


def retrain(folder: Path, method: str, gaps: str, draw: int) -> Record:
    """Fits on the gaps as declined, as not ordered, and on the complete rows."""
    table = table_for(folder, method, draw)
    if gaps not in ("model", "log"):
        x, y = table.with_gaps(gaps, table.rows(0), draw), table.y[table.rows(0)]
        models = {"corrected": table.fit(x, y, table.marked), "declined": table.fit(x, y, table.prices)}
        models["complete"] = table.complete
        return {k: v for name, model in models.items() for k, v in table.at_equal_spend(name, model).items()}
    model, logs = table.first_model(_SPEND), [table.x[:_FIRST_ROWS]]
    record, first = table.at_equal_spend("generation 0", model), _FIRST_ROWS * (gaps == "log")
    for generation in range(_GENERATIONS):
        logs.append(table.log(model, table.rows(generation), _EXPLORE, draw * _GENERATIONS + generation))
        x = pd.concat(logs, ignore_index=True)[first:]
        model = table.fit(x, table.y[x.index], table.prices)
        record |= table.at_equal_spend(f"generation {generation + 1}", model)
    last = f"generation {_GENERATIONS}"
    record |= {name.replace(last, "corrected"): value for name, value in record.items()}
    declined = table.fit(x[table.x.columns], table.y[x.index], table.prices)
    complete = table.fit_on(x.index.to_numpy())
    return record | table.at_equal_spend("declined", declined) | table.at_equal_spend("complete", complete)


def real(folder: Path, method: str, gaps: str, draw: int) -> Record:
    """Judges one model on a table's own gaps, read as `gaps`: billed, declined or not ordered."""
    x, y, prices = from_folder(folder)
    train, test = np.array_split(np.random.default_rng(draw).permutation(len(y)), 2)
    priced, positive = ~prices.book.free, pd.Series(y).value_counts().idxmin()
    declined = prices.replace(billed=(False,) * len(prices))
    readings = {
        "billed": prices.replace(billed=tuple(priced.tolist())),
        "declined": declined,
        "not ordered": declined.replace(not_ordered=tuple(np.flatnonzero(priced).tolist())),
    }
    aim = dmp.Aim(sensitivity=0.8, positive=positive, mean_cost=_SPEND * prices.total)
    model = dmp.fit(
        draw,
        x.iloc[train],
        y[train],
        readings[gaps],
        aim=aim,
        method=method_from_text(method),
        progress=False,
    )
    catalog = model.catalog.replace(billed=np.zeros(len(prices), bool))
    new = model.replace(modalities=readings["not ordered"], catalog=catalog)
    record: Record = {}
    for name, judged in (("as read", model), ("corrected", new)):
        found = dmp.evaluate(judged, x.iloc[test], y[test], curves=False)
        for figure in ("cost", "error", "sensitivity"):
            record |= {f"{name} {figure} {end}": value for end, value in vars(getattr(found, figure)).items()}
    return record | {"rows": found.effective_rows, "warned": _is_warned(found)}


def summary(draws: pd.DataFrame) -> Iterator[tuple[str, float]]:
    yield "draws", len(draws)
    if draws.study.iloc[0] == "estimate":
        yield from draws[["refused", "true error", "replay error", "true bill", "replay bill"]].mean().items()
        if len(draws := draws[draws.refused == 0]):
            yield from draws[["warned", "error", "bill", "rows"]].mean().items()
            yield "bill within 10%", np.mean(abs(draws.bill / draws["true bill"] - 1) <= 0.1)
            for name in ("error", "bill", "sensitivity"):
                covers = draws[f"true {name}"].between(draws[f"{name} low"], draws[f"{name} high"])
                yield f"{name} covered", covers.mean()
            yield "width", np.mean((draws["error high"] - draws["error low"]) / draws["complete width"])
        return
    means = draws.drop(columns=[*_SETTING, "draw"]).dropna(axis=1).mean()
    yield from means.filter(regex="value$|^rows|^generation .$|^[a-z]+( spend| own bill)?$").items()
    if draws.study.iloc[0] == "retrain" and (gap := means["declined"] - means["complete"]) > 0:
        yield "closed", (means["declined"] - means["corrected"]) / gap


def main(_: Sequence[str]) -> None:
    path = Path(_RESULTS.value)
    records = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    study = {"estimate": estimate, "retrain": retrain, "real": real}[_STUDY.value]
    for draw in range(_DRAWS.value if _TABLE.value else 0):
        for gaps in ("billed", "declined", "not ordered") if study is real else _GAPS.value:
            folder = Path(str(_TABLE.value))
            setting = dict(zip(_SETTING, (_STUDY.value, folder.name, _METHOD.value, gaps), strict=True))
            if any((setting | {"draw": draw}).items() <= record.items() for record in records):
                continue
            with warnings.catch_warnings(action="ignore"):
                found = study(folder, _METHOD.value, gaps, draw)
            records.append(setting | {"draw": draw} | {k: round(float(v), 5) for k, v in found.items()})
            with path.open("a") as file:
                print(json.dumps(records[-1]), file=file)
    for _study, results in pd.DataFrame(records).groupby("study") if records else ():
        rows = {setting[1:]: dict(summary(draws)) for setting, draws in results.groupby(_SETTING)}
        print(pd.DataFrame(rows).T.round(3).to_string(), end="\n\n")


if __name__ == "__main__":
    app.run(main)
