"""A table as people write it gives the clean table's predictions, or a message that names the cause."""

import csv
import datetime
import gzip
import io
import re
import warnings
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import dmp_jax

FIT = ["fit", "--label=sick", "--method=support:NaiveBayes", "--model=new.dmp"]
HEADER = ["patient", "weight", "share", "count", "drawn", "smoker", "ward", "sick"]
LIMIT = 9.99  # What "<10" is read as.


def clean_rows(count, seed):
    rng = np.random.default_rng(seed)
    return [
        [
            f"P{row}",
            round(rng.normal(1200 + 150 * sick, 200), 1),
            int(rng.integers(5, 60) + 20 * sick),
            LIMIT if (found := int(rng.integers(0, 60) + 20 * sick)) < 10 else found,
            datetime.datetime(2024, 1, 1) + datetime.timedelta(int(rng.integers(200) + 80 * sick)),
            int(rng.random() < 0.3 + 0.4 * sick),
            ["east", "west", "north"][rng.integers(2) + sick],
            sick,
        ]
        for row, sick in enumerate(rng.integers(2, size=count).tolist())
    ]


ANSWERS = [("no", "yes"), ("N", "Y"), ("FALSE", "TRUE"), (0, 1), (False, True), ("No ", "yes.")]
FORMS = st.fixed_dictionaries(
    {
        "container": st.sampled_from([",", ";", "\t", "gzip", "xlsx"]),
        "comma": st.booleans(),
        "thousands": st.booleans(),
        "unit": st.sampled_from(["{}", "{} g", "{}g", "{} kg/m2"]),
        "percent": st.sampled_from(["{}", "{}%", "{} %"]),
        "limit": st.sampled_from([None, "<10", "< 10"]),
        "date": st.sampled_from([None, "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y %I:%M %p"]),
        "answers": st.lists(st.sampled_from(ANSWERS), min_size=1, max_size=3),
        "head": st.sampled_from([[], [["", "", "", "per mL", "", "", "", ""]]]),
        "foot": st.lists(
            st.sampled_from([[], ["Total", 99999, 999, 999, "", "", "", 30], ["Source: us"]]), max_size=2
        ),
    }
)


def write(path, rows, form):
    def number(value):
        text = f"{value:,}" if form["thousands"] else str(value)
        return text.translate(str.maketrans(".,", ",.")) if form["comma"] else text

    def answer(row, value):
        return form["answers"][row % len(form["answers"])][value]

    body = [
        [
            patient,
            form["unit"].format(number(weight)),
            form["percent"].format(share),
            (count == LIMIT and form["limit"]) or number(count),
            drawn.strftime(form["date"]) if form["date"] else drawn,
            answer(row, smoker),
            ward.title() if row % 5 else ward,
            answer(row + 1, sick),
        ]
        for row, (patient, weight, share, count, drawn, smoker, ward, sick) in enumerate(rows)
    ]
    lines = [HEADER, *form["head"], *body, *form["foot"]]
    if form["container"] == "xlsx":
        book = openpyxl.Workbook()
        for line in lines:
            book.active.append(line)
        book.save(path)
        return
    text = io.StringIO()
    csv.writer(text, delimiter=form["container"].replace("gzip", ",")).writerows(lines)
    Path(path).write_bytes(
        (gzip.compress if form["container"] == "gzip" else bytes)(text.getvalue().encode())
    )


def risks(result):
    """The probability of yes, however that is spelled."""
    (yes,) = [name for name in result.rows[0] if re.fullmatch(r"p_(y.*|true|1)", name, re.IGNORECASE)]
    return [(float(row[yes]), row["bought"]) for row in result.rows]


def test_any_mix_of_forms_gives_the_clean_predictions_or_names_the_cause(dmp):
    old, new = clean_rows(80, 0), clean_rows(6, 1)

    def fit_and_predict():
        fitted = dmp(*FIT, "--data=old", "--id=patient")
        return fitted if fitted.status else dmp("predict", "--model=new.dmp", "--data=new", "--budget=4")

    for path, rows in (("old", old), ("new", new)):
        pd.DataFrame(rows, columns=HEADER).to_csv(path, index=False)
    expected, agreed = risks(fit_and_predict()), []

    @settings(
        max_examples=30,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(FORMS, FORMS, st.booleans())
    def check(old_form, new_form, same_units):
        if same_units:
            new_form |= {name: old_form[name] for name in ("unit", "percent")}
        write("old", old, old_form)
        write("new", new, new_form)
        result = fit_and_predict()
        agreed.append(not result.status)
        if result.status:
            assert re.search(
                r"row \d+, column '(weight|share)': .*(has a unit|the column's unit is)", result.error
            )
            assert not same_units
        else:
            assert risks(result) == expected

    check()
    assert np.mean(agreed) > 0.5


@pytest.fixture
def written(dmp):
    """Fits new.dmp to a table with units, limits, dates and mixed answers, and gives the command's result."""
    form = {"container": ",", "comma": False, "thousands": False, "unit": "{} g", "percent": "{}%"}
    form |= {"limit": "<10", "date": "%d/%m/%Y", "answers": ANSWERS[:2], "head": [], "foot": []}
    write("old.csv", clean_rows(80, 0), form)
    return dmp(*FIT, "--data=old.csv", "--id=patient")


def test_fit_says_how_it_read_the_table_and_the_model_keeps_it(written):
    assert "\n  Numbers: weight (g), share (%), count\n  Times: drawn (2024-01-" in written.err
    assert "\n  Yes or no: smoker\n  Categories: ward (3)\n" in written.err
    weight = dmp_jax.load("new.dmp").schema.columns[0]
    weights = [row[1] for row in clean_rows(80, 0)]
    assert (weight.kind, weight.unit) == ("number", "g")
    assert min(weights) <= weight.low < weight.high <= max(weights)


@pytest.mark.usefixtures("written")
def test_a_file_a_data_frame_and_a_live_case_agree(dmp):
    model, table = dmp_jax.load("new.dmp"), pd.read_csv("old.csv")
    expected = [float(row["confidence"]) for row in dmp("predict", "--model=new.dmp", "--data=old.csv").rows]
    np.testing.assert_allclose(dmp_jax.pursue(model, table).probs.max(axis=1), expected, atol=1e-4)
    for row in (0, 1, 2):
        case, state = table.iloc[row].to_dict(), dmp_jax.start(model)
        with warnings.catch_warnings(action="ignore"):  # One date alone may not show its order.
            assert dmp_jax.pursue(model, case).probs.max() == pytest.approx(expected[row], abs=1e-4)
            while names := dmp_jax.ask(model, state):
                state = dmp_jax.tell(model, state, names[0], [case[names[0]]])
        resumed = dmp_jax.resume(model, state.to_json())
        assert dmp_jax.decide(model, resumed).probs.max() == pytest.approx(expected[row], abs=1e-4)


@pytest.mark.usefixtures("written")
def test_ask_shows_the_unit_and_asks_again_about_a_far_value(dmp):
    def ask(typed):
        return dmp("ask", "--model=new.dmp", "--require=weight", "--budget=1", typed=typed)

    corrected = ask("13000\n1.3 kg\n1300 g\n")
    assert "weight (a number, in g)" in corrected.out
    assert "13000 g is far outside the training range" in corrected.out
    assert "'1.3 kg' is in 'kg'" in corrected.out
    assert corrected.out.partition("Prediction")[2] == ask("1300\n").out.partition("Prediction")[2]
    assert "100%" in ask("13000\n13000\n").out.partition("Prediction")[2]


def test_the_order_of_day_and_month_can_be_stated(dmp):
    days = pd.date_range("2024-01-01", periods=12, freq="MS").repeat(5)
    pd.DataFrame({"drawn": days.strftime("%d/%m/%Y"), "sick": days.month > 6}).to_csv("old.csv", index=False)
    assert "--dates=day_first" in dmp(*FIT, "--data=old.csv").error
    assert "drawn (2024-01-01 to 2024-12-01)" in dmp(*FIT, "--data=old.csv", "--dates=day_first").err


def test_a_providers_whole_list_is_used_as_saved(fit, predict):
    Path("lab.csv").write_text(
        'Test,Unit Price\nBlood tests\nAge, $-   \nCholesterol,"$1,050.00 "\n'
        'Splint,POA\nSplint,$9\nTotal,"$1,059"\n'
    )
    result = fit("--prices=lab.csv")
    assert "no column 'Blood tests', 'Splint', 'Total'" in result.err
    assert dmp_jax.load("new.dmp").modalities.costs.tolist() == [0, 1050]
    result = predict("--prices=lab.csv", "--require=cholesterol", "--budget=1052.1")
    assert ({row["cost"] for row in result.rows}, "'Splint'" in result.err) == ({"1052.10"}, True)
    Path("lab.csv").write_text("Test,Unit Price\nAge,1\nCholestrol,5\n")
    for result in (fit("--prices=lab.csv"), predict("--prices=lab.csv")):
        assert "'Cholestrol'; did you mean 'cholesterol'?" in result.error


def test_columns_that_differ_only_in_case_are_two_modalities(dmp):
    pd.DataFrame({"t": range(40), "T": [0.5, 2.5] * 20, "sick": [0, 1] * 20}).to_csv("old.csv", index=False)
    Path("both.csv").write_text("name,cost\nt,1\nT,1\n")
    for flags in ([], ["--prices=both.csv"]):
        assert dmp(*FIT, "--data=old.csv", *flags).status == 0
        rows = dmp("predict", "--model=new.dmp", "--data=old.csv", "--require=T", "--budget=1").rows
        assert [(row["bought"], row["prediction"]) for row in rows] == [("T", "0"), ("T", "1")] * 20


def test_a_column_that_was_empty_takes_anything_later(dmp):
    pd.DataFrame({"marker": [0.5, 2.5] * 20, "culture": None, "sick": [0, 1] * 20}).to_csv(
        "old.csv", index=False
    )
    Path("new.csv").write_text("marker,culture\n0.5,growth\n2.5,7\n2.5,\n")
    assert "Empty: culture" in dmp(*FIT, "--data=old.csv").err
    rows = dmp("predict", "--model=new.dmp", "--data=new.csv").rows
    assert [row["prediction"] for row in rows] == ["0", "1", "1"]


def test_na_among_codes_is_pointed_out(fit, edit):
    edit("heart.csv", ",female,", ",NA,")
    edit("heart.csv", ",male,", ",EU,", -1)
    assert "'NA' is read as missing" in fit().err


@pytest.mark.parametrize(
    ("old", "message"), [("male", "row 2, column 'sex':"), ("healthy", "row 2: the label")]
)
def test_a_failed_formula_is_refused(fit, edit, old, message):
    edit("heart.csv", f",{old}", ",#REF!")
    assert f"{message} '#REF!' is a spreadsheet's error" in fit().error
