"""The loop of the guide: predict with a log, check it, join the labels, and fit again."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dmp_jax

LOGGING = ("--log=log.csv", "--explore=0.3", "--seed=1", "--confidence=0.8")


def with_labels(**more):
    log = pd.read_csv("log.csv", dtype=str, keep_default_na=False)
    log.assign(diagnosis=pd.read_csv("heart.csv").diagnosis, **more).to_csv("labelled.csv", index=False)


def test_the_log_holds_what_was_bought_and_nothing_else(predict):
    answers, model = pd.DataFrame(predict(*LOGGING).rows), dmp_jax.load("heart.dmp")
    log, table = pd.read_csv("log.csv"), pd.read_csv("heart.csv")
    assert log.dmp_bought.tolist() == answers.bought.tolist()
    assert log.dmp_cost.tolist() == answers.cost.astype(float).tolist()
    assert set(log.dmp_chance) == {0.3}
    assert 60 < (log.dmp_explored == "yes").sum() < 120
    for name, (column,) in zip(model.modalities.names, model.modalities.columns, strict=True):
        bought = np.array([name in names.split("|") for names in answers.bought])
        assert log[column].notna().tolist() == bought.tolist()
        assert log[column][bought].tolist() == table[column][bought].tolist()
    assert log.dmp_declined[log.dmp_explored == "yes"].notna().tolist() == (
        table[log.dmp_explored == "yes"].isna().any(axis=1).tolist()
    )


def test_a_live_case_gives_the_same_row(predict):
    predict("--log=log.csv", "--explore=1", "--seed=1", "--budget=60", "--confidence=0.8")
    model, case = dmp_jax.load("heart.dmp"), pd.read_csv("heart.csv").iloc[0]
    state = dmp_jax.start(model, dmp_jax.Stop(budget=60, confidence=0.8), explore=1, key=1 << 32)
    while names := dmp_jax.ask(model, state):
        columns = model.modalities.columns[model.modalities.index(names[0])]
        state = dmp_jax.tell(model, state, names[0], {column: case[column] for column in columns})
    row = json.loads(json.dumps(dmp_jax.decide(model, state).to_dict()))
    logged = json.loads(pd.read_csv("log.csv").iloc[0].to_json())
    assert row == logged | {"dmp_explored": True, "dmp_referred": False, "dmp_declined": ""}


def test_evaluate_sets_a_log_against_what_the_fit_expected(fit, dmp):
    assert fit("--mean_cost=40", "--model=heart.dmp").status == 0
    table = pd.read_csv("heart.csv")
    table.assign(age=table.age + 30, chest_pain=None).to_csv("odd.csv", index=False)
    outputs = []
    for data in ("heart.csv", "odd.csv"):
        dmp("predict", "--model=heart.dmp", f"--data={data}", "--log=log.csv", "--explore=0.2", "--seed=0")
        outputs.append(result := dmp("evaluate", "--model=heart.dmp", "--data=log.csv"))
        log = pd.read_csv("log.csv").query("dmp_explored == 'no'")
        assert f"did not explore is {log.dmp_cost.mean():.2f}" in result.out
        assert re.search(r"the aim is at most 40.00 and the fit expected [34]\d\.\d\d", result.out)
    usual, odd = outputs
    assert "warning" not in usual.err
    assert "Values outside training: none." in usual.out
    assert "Declined more or less often than the fit expected: chest pain 100% (expected 0%)" in odd.err
    assert "Values of age are often outside training" in odd.err
    assert (
        "--report needs labels"
        in dmp("evaluate", "--model=heart.dmp", "--data=log.csv", "--report=r.html").error
    )


def test_fit_reads_a_log_with_the_same_price_list(predict, fit, dmp):
    predict(*LOGGING)
    with_labels(day=pd.date_range("2024-01-01", periods=303).strftime("%d/%m/%Y"))
    result = fit("--data=labelled.csv", "--time=day")
    assert result.status == 0
    assert "never used" not in result.err
    assert "often missing" not in result.err
    result = dmp("evaluate", "--model=heart.dmp", "--data=labelled.csv", "--confidence=0.8")
    assert "decided by this model" in result.out
    assert "holds every test that this setting asks for" in result.out
    assert "--time needs a column of dates" in fit("--data=labelled.csv", "--time=chest_pain").error


def test_units_and_text_that_looks_like_a_formula_come_back_as_they_were(dmp):
    rng = np.random.default_rng(0)
    sign = rng.choice(["+ve", "-ve", "=1+1"], 80)
    table = pd.DataFrame(
        {"sign": sign, "dose": [f"{n} mg" for n in rng.integers(-9, 9, 80)], "y": sign == "+ve"}
    )
    table.to_csv("small.csv", index=False)
    fit = "fit", "--label=y", "--method=support:NaiveBayes"
    dmp(*fit, "--data=small.csv", "--model=first.dmp")
    dmp("predict", "--model=first.dmp", "--data=small.csv", "--log=log.csv", "--explore=1")
    assert set(pd.read_csv("log.csv").sign) == {"'+ve", "'-ve", "'=1+1"}
    pd.read_csv("log.csv").assign(y=table.y).to_csv("labelled.csv", index=False)
    assert dmp(*fit, "--data=labelled.csv", "--model=second.dmp").status == 0
    first, second = (dmp_jax.load(name).schema.columns for name in ("first.dmp", "second.dmp"))
    assert first == second
    assert second[1].unit == "mg"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("dmp_chance", "chance", "lacks 'dmp_chance'"),
        (",0.3,m", ",30,m", "row 2, column 'dmp_chance': 30.0 is not a share"),
        (",0.3,m", ",,m", "row 2: dmp_cost, dmp_explored and dmp_chance must all be filled"),
    ],
)
def test_a_damaged_log_is_refused(predict, dmp, old, new, message):
    predict(*LOGGING)
    Path("log.csv").write_text(Path("log.csv").read_text().replace(old, new, 1))
    assert message in dmp("evaluate", "--model=heart.dmp", "--data=log.csv").error
