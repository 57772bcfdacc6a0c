"""A made-up clinic, and the small files that stand for each format version.

For a new format version or method, add the missing files:  PYTHONPATH=tests python -m compatibility.samples
Files that exist are never written again.
"""

import json
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import dmp_jax as dmp
from dmp_jax.methods.lookup import built_in_methods
from dmp_jax.serving.model_file import FORMAT_VERSION

FOLDER = Path(__file__).parent
PRICE_LIST = [
    {"name": "age", "cost": "0", "columns": ["age"]},
    {"name": "draw", "cost": "0.7"},
    {"name": "sugar", "cost": "0.1", "columns": ["sugar"], "requires": ["draw"]},
    {"name": "lipids", "cost": "0.2", "columns": ["hdl", "ldl"], "requires": ["draw"]},
    {"name": "scan", "cost": "1.1", "columns": ["shadow"], "if_missing": "billed"},
    {"name": "biopsy", "cost": "2.35", "columns": ["grade"], "requires": ["scan"]},
]
SAVED_STOP = dmp.Stop(budget=3.6, confidence=0.97, positive="flu", threshold=0.4)
# What format version 2 added.
AIM = dmp.Aim(sensitivity=0.8, positive="flu", mean_cost=3, rounds=2)
STOP_IN_ROUNDS = SAVED_STOP.replace(rounds=2, deadline=30, refer_above=0.2)
NUMBER_AIM = dmp.Aim(rmse=3, width=8, coverage=0.8)
NUMBER_STOP = dmp.Stop(budget=3.6, confidence=0.5, coverage=0.8, stretch=1.1)
TIMING = {
    "draw": {"charged": "per round"},
    "sugar": {"delay": 1},
    "lipids": {"delay": 4},
    "scan": {"delay": 2},
    "biopsy": {"delay": 24},
}
ROUNDED = ("probs", "value", "low", "high")
SMALL = {
    "astc": {"depth": 2},
    "cstc": {"penalties": (0.01, 0.1), "depth": 2},
    "dag": {"penalties": (0, 0.05), "degree": 1},
    "datumwise": {"penalties": (0, 0.01), "iterations": 3},
    "dmp": {"width": 8, "steps": 100},
    "greedymiser": {"points": 3, "rounds": 10},
    "l1svm": {"points": 4},
    "lars": {"points": 4},
    "lookahead": {"effort": 0.05},
    "lptree": {"penalties": (0, 0.05), "degree": 1},
}


def clinic(rows, seed):
    """Numbers, a category and gaps. `RandomState` gives the same rows under every NumPy."""
    rng = np.random.RandomState(seed)
    y = rng.randint(3, size=rows)
    means = np.array([[0.3, 1, -1, 0, 1, -2], [0, -1, 0, 1, -1, 0], [-0.3, 0, 1, -1, 0, 2]])
    x = pd.DataFrame(
        means[y] + rng.normal(size=(rows, 6)), columns=["age", "sugar", "hdl", "ldl", "shadow", "grade"]
    ).round(2)
    x["shadow"] = np.where(x["shadow"] > 0, "dark", "clear")
    return x.mask(rng.random_sample(x.shape) < [0, 0.1, 0.05, 0, 0.1, 0.05]), np.array(
        ["cold", "flu", "well"]
    )[y]


def stays(rows, seed):
    """The clinic's patients, and their days in hospital."""
    x, y = clinic(rows, seed)
    return x, np.exp(1 + (y == "flu") + 0.3 * np.random.RandomState(seed).normal(size=rows))


def fit_with_every_option(name, target="class"):
    x, y = clinic(500, 0) if target == "class" else stays(500, 0)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(devices|checkpoint) had no effect")
        return dmp.fit(
            0,
            x,
            y,
            dmp.Modalities.from_rows(PRICE_LIST),
            method=built_in_methods()[name](**SMALL.get(name, {})),
            target=target,
            max_steps=3,
            budget=4,
            sample_weight=np.arange(len(y)) % 3 + 1,
            error_costs={("flu", "well"): 3} if target == "class" else None,
            groups=np.arange(len(y)) // 2,
            devices="all",
            checkpoint=folder,
            progress=False,
        )


def fit_with_an_aim():
    x, y = clinic(500, 0)
    return dmp.fit(
        0,
        x.assign(sugar=x["sugar"].map("{} mmol/L".format, na_action="ignore")),
        y,
        dmp.Modalities.from_rows([row | TIMING.get(row["name"], {}) for row in PRICE_LIST]),
        method=dmp.Lookahead(**SMALL["lookahead"]),
        aim=AIM,
        stakes=np.arange(len(y)) % 4 + 1,
        progress=False,
    )


def fit_a_number():
    x, days = stays(500, 0)
    prices, method = dmp.Modalities.from_rows(PRICE_LIST), dmp.Lookahead(**SMALL["lookahead"])
    return dmp.fit(0, x, days, prices, target="number", method=method, aim=NUMBER_AIM, progress=False)


def case_with_a_late_answer(model):
    state = dmp.start(model, STOP_IN_ROUNDS.replace(require=["sugar", "scan"]), known={"age": 0.5}, stakes=5)
    state = dmp.tell(model, state, "sugar", None, billed=True)
    state = dmp.tell(model, state, "scan", {"shadow": "dark"})
    return dmp.tell(model, state, "sugar", {"sugar": "0.4 mmol/L"})


def answers(model):
    """What a stored model must go on giving, under its own `Stop` and under two others."""
    x, stops = clinic(12, 1)[0], (None, dmp.Stop(exhaust=True), dmp.Stop(tradeoff=0.05, forbid="sugar"))
    traces = [dmp.pursue(model, x, stop) for stop in stops]
    exact = ("label", "order", "cost", "why") if model.classes else ("order", "cost", "why")
    return {name: [getattr(trace, name).tolist() for trace in traces] for name in exact} | {
        name: [getattr(trace, name).astype(float).round(5).tolist() for trace in traces]
        for name in (ROUNDED[:1] if model.classes else ROUNDED[1:])
    }


def standing(model, state):
    decision = dmp.decide(model, state)
    found = {"label": decision.label, "bill": decision.bill, "next": dmp.ask(model, state, top=2)}
    return found | {"probs": decision.probs.astype(float).round(5).tolist()}


def files_of(name):
    """A method's stored models, the oldest first."""
    return sorted(FOLDER.glob(f"version_*/{name}.dmp"))


def write_model(path, model, stop):
    dmp.save(model.replace(stop=stop), path)
    path.with_suffix(".json").write_text(json.dumps(answers(dmp.load(path))) + "\n")


def write_missing(folder):
    folder.mkdir(exist_ok=True)
    for name in built_in_methods():
        if not files_of(name):
            write_model(folder / f"{name}.dmp", fit_with_every_option(name), SAVED_STOP)
    if not (path := folder / "lookahead_networks.dmp").exists():
        with mock.patch("dmp_jax.methods.lookahead.closed_form.ClosedForm.fit", return_value=None):
            write_model(path, fit_with_every_option("lookahead"), SAVED_STOP)
    if not (path := folder / "lookahead_number.dmp").exists():
        write_model(path, fit_a_number(), NUMBER_STOP)
    if not (path := folder / "case.txt").exists():
        write_model(folder / "lookahead.dmp", fit_with_an_aim(), STOP_IN_ROUNDS)
        model = dmp.load(folder / "lookahead.dmp")
        state = case_with_a_late_answer(model)
        path.write_text(state.to_json() + "\n")
        path.with_suffix(".json").write_text(json.dumps(standing(model, state)) + "\n")


if __name__ == "__main__":
    write_missing(FOLDER / f"version_{FORMAT_VERSION}")
