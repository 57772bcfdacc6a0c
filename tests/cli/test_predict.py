import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dmp_jax
from compatibility.samples import FOLDER, clinic
from dmp_jax.tables import files
from support import blobs, quick_fit


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(files, "_CHUNK_ROWS", (101, 101))


def test_output_agrees_with_the_library_and_a_recount(predict):
    rows = predict("--budget=100").rows
    trace = dmp_jax.pursue(dmp_jax.load("heart.dmp"), pd.read_csv("heart.csv"), dmp_jax.Stop(budget=100))
    assert [row["prediction"] for row in rows] == trace.label.tolist()
    assert [row["reason"] for row in rows] == trace.why.tolist()
    np.testing.assert_allclose([float(row["confidence"]) for row in rows], trace.probs.max(1), atol=1e-4)
    np.testing.assert_allclose([float(row["p_healthy"]) for row in rows], trace.probs[:, 1], atol=1e-4)
    prices = pd.read_csv("prices.csv", index_col="name", dtype=str)
    for row, bought in zip(rows, trace.bought, strict=True):
        assert row["bought"] == "|".join(bought)
        items = {*bought, *prices.loc[list(bought), "requires"].dropna()}
        assert row["cost"] == str(sum(Decimal(prices.loc[item, "cost"]) for item in items))


def test_formats_and_chunk_sizes_change_nothing(predict, request):
    expected = predict().rows
    request.getfixturevalue("small_chunks")
    pd.read_csv("heart.csv").to_parquet("heart.parquet")
    pd.read_csv("heart.csv").to_excel("heart.xlsx", index=False)
    for name in ("heart.csv", "heart.parquet", "heart.xlsx"):
        assert predict(f"--data={name}").rows == expected


def test_a_flag_replaces_only_its_own_limit(predict):
    saved = dmp_jax.Stop(budget=2, require=["blood pressure"])
    dmp_jax.save(dmp_jax.load("heart.dmp"), "heart.dmp", stop=saved)
    assert {row["cost"] for row in predict().rows} == {"2.00"}
    assert {(row["cost"], row["bought"]) for row in predict("--budget=1").rows} == {
        ("1.00", "blood pressure")
    }
    assert {row["bought"] for row in predict("--require=", "--confidence=0").rows} == {""}
    assert {row["prediction"] for row in predict("--positive=Disease", "--threshold=0").rows} == {"disease"}


def test_repricing_changes_the_bill(predict):
    Path("today.csv").write_text("name;cost\nBlood draw;0,125\n")
    rows = predict("--prices=today.csv", "--require=cholesterol", "--budget=6").rows
    assert {row["cost"] for row in rows} == {"5.295"}


def test_table_need_not_hold_a_forbidden_column(predict):
    expected = predict("--forbid=fluoroscopy").rows
    pd.read_csv("heart.csv").drop(columns="vessels").to_csv("heart.csv", index=False)
    assert predict("--forbid=fluoroscopy").rows == expected
    assert "heart.csv has no column 'vessels'" in predict().error


def test_ids_are_copied_and_nothing_starts_a_formula(fit, predict, edit):
    edit("prices.csv", "chest pain,", "@pain,")
    edit("heart.csv", ",disease", ",=1+1", -1)
    edit("heart.csv", ",healthy", ",-1", -1)
    assert fit().status == 0
    ids = ["007", "NA", "", "=A1", "+x", "-5", "1.50"]
    pd.read_csv("heart.csv")[:7].assign(case=ids).to_csv("new.csv", index=False)
    rows = predict("--model=new.dmp", "--data=new.csv", "--id=case", "--require=@pain").rows
    assert [row["case"] for row in rows] == ["007", "NA", "", "'=A1", "'+x", "-5", "1.50"]
    assert {row["prediction"] for row in rows} == {"'=1+1", "-1"}
    assert all(row["bought"].startswith("'@pain") for row in rows)


@pytest.mark.usefixtures("small_chunks")
def test_late_mistake_leaves_the_old_output_whole(predict):
    assert predict("--output=out.csv").out == ""
    before, listing = Path("out.csv").read_text(), sorted(os.listdir())
    assert before == predict().out
    with open("heart.csv", "a") as file:
        file.write("old" + "," * 13)
    assert "heart.csv, row 305, column 'age': 'old'" in predict("--output=out.csv").error
    assert (Path("out.csv").read_text(), sorted(os.listdir())) == (before, listing)


@pytest.mark.usefixtures("small_chunks")
def test_unseen_category_is_mentioned_once(predict, edit):
    edit("heart.csv", ",female,", ",other,", -1)
    result = predict()
    assert len(result.rows) == 303
    assert result.err == "warning: column 'sex' holds 'other', not seen in training and read as unknown\n"


def test_row_of_units_is_pointed_out(predict, edit):
    edit("heart.csv", "\n", "\n-,,,-,-" + "," * 9 + "\n")
    assert "row 2: every value is missing" in predict().err


def test_no_rows_give_only_a_header(predict):
    pd.read_csv("heart.csv")[:0].to_csv("heart.csv", index=False)
    assert predict().out == "prediction,confidence,cost,bought,reason,p_disease,p_healthy\n"


def test_model_fitted_on_an_array_reads_columns_by_position(predict):
    x, y = blobs()
    model = quick_fit(x, y)
    dmp_jax.save(model, "array.dmp")
    pd.DataFrame(x).to_csv("named.csv", index=False)
    rows = predict("--model=array.dmp", "--data=named.csv").rows
    assert [int(row["prediction"]) for row in rows] == dmp_jax.pursue(model, x).label.tolist()
    pd.DataFrame(x).to_csv("bare.csv", index=False, header=False)
    assert "needs a header" in predict("--model=array.dmp", "--data=bare.csv").error


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--output=heart.dmp", "is also the file of --model"),
        ("--output=link.csv", "is also the file of --data"),
        ("--model=prices.csv", "prices.csv is not a whole dmp_jax model file"),
        ("--data=absent.csv", "absent.csv does not exist"),
        ("--threshold=0.3", "--threshold needs --positive"),
        ("--positive=disease", "--positive needs --threshold"),
        ("--forbid=x-ray", "--forbid: there is no modality 'x-ray'"),
        ("--id=age", "one of the model's inputs"),
        ("--method=dmp", "only for loading your own"),
    ],
)
def test_mistakes_are_named(predict, flag, message):
    os.link("heart.csv", "link.csv")
    assert message in predict(flag).error


def test_a_flag_changes_the_limit_of_a_stored_model(dmp):
    x, _ = clinic(70, 3)
    x.to_csv("clinic.csv", index=False)
    path = FOLDER / "version_1" / "dmp.dmp"

    def check(budget):
        rows = dmp("predict", f"--model={path}", "--data=clinic.csv", f"--budget={budget}").rows
        model = dmp_jax.load(path)
        trace = dmp_jax.pursue(model, x, model.stop.replace(budget=budget))
        assert [(row["prediction"], float(row["cost"])) for row in rows] == [
            *zip(trace.label, trace.cost, strict=True)
        ]

    dmp_jax.save(dmp_jax.load(path), "rich.dmp", stop=dmp_jax.Stop(budget=Decimal("3e9")))
    assert dmp("predict", "--model=rich.dmp", "--data=clinic.csv").rows
    check(1.0)
    check(3.0)


def test_a_model_fitted_on_booleans_reads_them_from_any_file(dmp):
    x = pd.DataFrame({"smoker": np.arange(40) % 2 == 0})
    dmp_jax.save(quick_fit(x, x["smoker"].map({True: "ill", False: "well"}).to_numpy()), "smoker.dmp")
    x[:2].to_parquet("smoker.parquet")
    Path("smoker.csv").write_text("smoker\nTRUE\nfalse\n")
    for name in ("smoker.csv", "smoker.parquet"):
        rows = dmp("predict", "--model=smoker.dmp", f"--data={name}").rows
        assert [row["prediction"] for row in rows] == ["ill", "well"]


def test_names_take_an_underscore_for_a_space_and_a_wrong_one_is_a_usage_error(predict):
    assert predict("--forbid=chest_pain").rows == predict("--forbid=chest pain").rows != predict().rows
    assert predict("--forbid=nonesuch").status == 2


def test_a_blank_row_among_cases_is_pointed_out_unless_there_are_ids(predict):
    table = pd.read_csv("heart.csv")[:4].assign(case=list("abcd"))
    table.reindex([0, 1, -1, 2, 3]).to_csv("heart.csv", index=False)
    result = predict()
    assert len(result.rows) == 4
    assert "row 4: blank rows get no prediction" in result.err
    assert predict("--id=case").err == ""


def test_output_may_be_a_pipe(predict):
    pd.read_csv("heart.csv")[:3].to_csv("heart.csv", index=False)
    read_end, write_end = os.pipe()
    assert predict(f"--output=/dev/fd/{write_end}").status == 0
    os.close(write_end)
    with open(read_end) as pipe:
        assert pipe.read() == predict().out
